//! Counts what the histories really put to the test. A check that is never reached proves nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// What any few dozen histories reach.
const COMMON: &[&str] = &[];
/// What takes a thousand to be sure of.
const RARE: &[&str] = &[];

/// Its clones share their counts.
#[derive(Clone, Default)]
pub struct Coverage(Arc<Mutex<BTreeMap<String, u64>>>);

impl Coverage {
    pub fn count(&self, what: impl Into<String>) {
        *self.0.lock().entry(what.into()).or_default() += 1;
    }

    pub fn print(&self) {
        for (what, count) in self.0.lock().iter() {
            println!("{count:>9}  {what}");
        }
    }

    /// What so many histories should have reached, and did not.
    pub fn missing(&self, histories: u64) -> Vec<&'static str> {
        let mut expected = Vec::new();
        if histories >= super::DEFAULT_SEEDS.end {
            expected.extend(COMMON);
        }
        if histories >= 1000 {
            expected.extend(RARE);
        }
        expected.retain(|what: &&str| !self.0.lock().contains_key(*what));
        expected
    }
}
