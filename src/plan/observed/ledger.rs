//! The savings ledger between saves. A new leader starts from the stored one, and from its own first reconcile.

use crate::api::ledger::{Ledger, Net};
use crate::api::workload_size::Status;
use crate::base::schedule::{Span, Time};

pub const COUNT_EVERY: Span = Span::minutes(30);
/// While there is anything to count, no two reconciles are this far apart unless the clock has jumped.
const LONGEST_GAP: Span = Span(2 * COUNT_EVERY.0);

#[derive(Debug, Default)]
pub struct LedgerState {
    pub ledger: Option<Ledger>,
    counted_until: Time,
    /// Whether the ledger's rate is one that this process saw at its last reconcile.
    is_watching: bool,
}

impl LedgerState {
    /// Enters the last rate for the time since it was taken, and takes `rate`, which is `None` if pods cannot be seen.
    pub fn advance(&mut self, stored: Option<&Status>, rate: Option<Net>, now: Time) {
        if self.ledger.is_none() {
            self.ledger = stored.and_then(|status| status.savings.clone());
        }
        if !self.is_watching {
            // An earlier leader's clock may be ahead of this one.
            self.counted_until = self.counted_until.max(stored.map(|status| status.saved_at).unwrap_or_default());
        } else if let Some(ledger) = &mut self.ledger
            && now - self.counted_until <= LONGEST_GAP
        {
            ledger.accrue(self.counted_until, now);
        }
        self.counted_until = self.counted_until.max(now);
        self.is_watching = rate.is_some();

        let rate = rate.unwrap_or_default();
        if self.ledger.is_some() || rate != Net::default() {
            self.ledger.get_or_insert_with(|| Ledger { since: now, ..Ledger::default() }).rate = rate;
        }
    }
}
