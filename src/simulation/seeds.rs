//! Which seeded histories to run, and running them side by side.

use std::ops::Range;

use parking_lot::Mutex;

pub fn chosen(by_default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("PODFIT_SIMULATION") else { return by_default };
    let seeds = text.split_once("..").and_then(|(first, last)| Some(first.parse().ok()?..last.parse().ok()?));
    seeds.filter(|seeds| !seeds.is_empty()).expect("PODFIT_SIMULATION must be a range, such as 0..1000 or 42..43")
}

/// Panics once all have run, if any did not pass.
pub fn run_all(seeds: Range<u64>, passes: impl Fn(u64) -> bool + Sync) {
    let (remaining, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next_seed = || remaining.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    if !passes(seed) {
                        failed.lock().push(seed);
                    }
                }
            });
        }
    });
    let mut failed = failed.into_inner();
    failed.sort_unstable();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
