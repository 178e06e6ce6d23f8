//! Seeded months under an HPA, each beside the same month without podfit. `make simulate-hpa` runs many more of them.

use std::f64::consts::TAU;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::autoscaler::{Autoscaled, Spec};
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::simulation::seeds;

const HOURS: usize = 30 * 24;

/// The demand of each hour, in cores: a daily cycle with noise, and perhaps a trend, a change of level and surges.
fn demand(rng: &mut StdRng, parked_capacity: f64) -> Vec<f64> {
    let level = parked_capacity * *[0.05, 0.15, 0.3, 0.3, 0.6, 0.9, 1.5, 3.0, 8.0].choose(rng).unwrap();
    let (swing, noise) = (rng.random_range(0.0..0.8), rng.random_range(0.01..0.2));
    let growth: f64 = *[1.0, 1.0, 1.0, 0.3, 3.0].choose(rng).unwrap();
    let (changes_at, change) = (rng.random_range(0..HOURS), *[1.0, 1.0, 1.0, 0.4, 1.5, 4.0].choose(rng).unwrap());
    let mut hours: Vec<f64> = (0..HOURS)
        .map(|hour| {
            let cycle = 1.0 - swing * (0.5 + 0.5 * (TAU * hour as f64 / 24.0).cos());
            let trend = growth.powf(hour as f64 / HOURS as f64) * if hour >= changes_at { change } else { 1.0 };
            level * cycle * trend * (1.0 - rng.random_range(0.0..noise))
        })
        .collect();
    for _ in 0..*[0, 0, 1, 3].choose(rng).unwrap() {
        let (start, length, factor) = (rng.random_range(0..HOURS), rng.random_range(1..6), rng.random_range(2.0..10.0));
        hours.iter_mut().skip(start).take(length).for_each(|cores| *cores *= factor);
    }
    hours
}

/// The replicas after the HPA has looked. As in `Autoscaled::react`, it does not scale down just after it has scaled up.
fn without_podfit(spec: Spec, before: u32, cores: f64, declared: f64) -> u32 {
    let (mut replicas, mut has_scaled_up) = (before, false);
    for _ in 0..10 {
        let desired = spec.desired(replicas, cores, f64::from(replicas) * declared);
        has_scaled_up |= desired > replicas;
        replicas = if has_scaled_up { desired.max(replicas) } else { desired };
    }
    replicas
}

/// Returns what the history reached.
fn run(seed: u64) -> Vec<&'static str> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let least = rng.random_range(1..=3);
    let spec =
        Spec { least, most: least + rng.random_range(1..=7), percent: rng.random_range(10..=17) * 5, container: None };
    let millicores: u32 = *[200, 500, 1000].choose(rng).unwrap();
    let (declared, target) = (f64::from(millicores) / 1000.0, f64::from(spec.percent) / 100.0);
    let hours = demand(rng, f64::from(least) * target * declared);
    let mut hpa = Autoscaled::of(&format!("app {millicores}m 128Mi"), spec);
    hpa.web.set_node("4000", "1Ti");
    hpa.web.set_policy(json!({"memory": {"change": "Never"}}));

    let (mut alone, mut was_pinned, mut was_lowered) = (least, false, false);
    let (mut reserved, mut reserved_alone) = (0.0, 0.0);
    let (mut last_request, mut answered_surges) = (declared, 0);
    let peak_of = |hours: &[f64]| hours.iter().copied().fold(0.0, f64::max);
    for (hour, cores) in hours.iter().copied().enumerate() {
        alone = without_podfit(spec, alone, cores, declared);
        was_pinned |= alone == spec.most;
        hpa.react(cores);
        let has_woken = hpa.replicas() > alone;
        // Pods are sampled once their start is over, and the HPA looks again when podfit has had its say.
        for (minutes, is_sampled) in [(10, true), (20, false), (30, false)] {
            reserved += hpa.requested() * f64::from(minutes) / 60.0;
            reserved_alone += f64::from(alone) * declared * f64::from(minutes) / 60.0;
            hpa.web.idle(Span::minutes(minutes.into()));
            if is_sampled {
                // A round of samples is added up when the next begins.
                hpa.sample(cores, 100.0);
                hpa.web.now = hpa.web.now + Span(1);
                hpa.sample(cores, 100.0);
                hpa.web.settle();
            }
            hpa.react(cores);
            alone = without_podfit(spec, alone, cores, declared);
        }

        // Both bounds come from the demand alone, so a request that fed on itself would pass one.
        let request = hpa.requested() / f64::from(hpa.replicas());
        let recent_peak = peak_of(&hours[hour.saturating_sub(12 * 24)..hour]);
        let lowest = declared.min(recent_peak / (f64::from(least) * target)) * 0.99;
        let highest = declared.max(1.1 * peak_of(&hours[..=hour]) / f64::from(spec.most) + 0.001);
        assert!(
            (lowest..=highest + 1e-9).contains(&request),
            "hour {hour}: {request} is outside {lowest}..{highest} for {spec:?}"
        );
        was_lowered |= request < declared * 0.99;
        answered_surges += u32::from(has_woken && request > last_request + 1e-9);
        last_request = request;
    }
    // A surge just after a decrease has the HPA overshoot until its next look, before anything has been saved. podfit answers it
    // with the declared request, or with a new one if it has seen the demand first.
    let returns = hpa.web.driver.events.iter().filter(|event| event.reason == Reason::HPAScaledOut).count();
    let overshoot = f64::from(answered_surges) * f64::from(spec.most) * declared / 2.0;
    if !was_pinned {
        assert!(
            reserved <= reserved_alone + overshoot + 1e-6,
            "{reserved} core-hours were reserved, and {reserved_alone} without podfit"
        );
        let (at_end, alone_at_end) = (hpa.requested(), f64::from(alone) * declared);
        assert!(at_end <= alone_at_end + 1e-9, "it ends with {at_end} cores, and with {alone_at_end} without podfit");
    }
    let reached = [
        ("lowered", was_lowered),
        ("pinned", was_pinned),
        ("returned", returns > 0),
        ("more in total", !was_pinned && reserved > reserved_alone + 1e-6),
    ];
    reached.into_iter().filter_map(|(what, happened)| happened.then_some(what)).collect()
}

#[test]
fn over_a_month_no_request_ratchets_and_no_more_is_reserved_than_without_podfit() {
    let reached = parking_lot::Mutex::new(std::collections::BTreeMap::<&str, usize>::new());
    seeds::run_all(seeds::chosen(0..6), |seed| {
        let outcome = std::panic::catch_unwind(|| run(seed)).inspect_err(|_| println!("seed {seed} failed"));
        outcome.map(|all| all.into_iter().for_each(|what| *reached.lock().entry(what).or_default() += 1)).is_ok()
    });
    let reached = reached.into_inner();
    println!("{reached:?}");
    assert!(["lowered", "pinned", "returned"].iter().all(|what| reached.contains_key(what)), "{reached:?}");
}
