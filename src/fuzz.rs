//! What the targets in fuzz/ call. Each takes any bytes, panics at a fault, and returns whether the input was of use.
//! Only a fuzzing build exports them.

use crate::api::agent::Report;
use crate::base::quantity::Quantity;

pub use crate::cli::fuzz_csv as csv;
pub use crate::usage::prometheus::fuzz_reply as prometheus;
pub use crate::webhook::fuzz::review;

/// What parses must print as the same amount, and agree with the standard library where that can read it.
pub fn quantity(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Ok(amount) = text.parse::<Quantity>() else { return false };
    assert_eq!(amount.to_string().parse(), Ok(amount));
    assert!(amount <= Quantity::LARGEST);
    if let Ok(number) = text.parse::<f64>() {
        assert!((amount.units() - number).abs() <= 0.001 + number * 1e-12, "{text} became {amount}");
    }
    true
}

/// What parses must be written as the same report.
pub fn report(bytes: &[u8]) -> bool {
    let Ok(report) = Report::parse(bytes) else { return false };
    let again = Report::parse(&serde_json::to_vec(&report).unwrap()).unwrap();
    assert_eq!((again.alarms, again.usage.len()), (report.alarms, report.usage.len()));
    true
}

#[test]
fn every_seed_gets_past_its_parser() {
    let targets = [
        ("csv", csv as fn(&[u8]) -> bool),
        ("prometheus", prometheus),
        ("quantity", quantity),
        ("report", report),
        ("review", review),
    ];
    for (name, target) in targets {
        let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for seed in seeds.map(|seed| seed.unwrap().path()) {
            assert!(target(&std::fs::read(&seed).unwrap()), "{}", seed.display());
        }
    }
}
