//! The recommender on generated usage, and the format in which learned usage is stored.

mod adaptive;
mod learning;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::replay::{Row, replay};
use super::score::Score;
use super::*;
use crate::api::policy::{Mode, Profile, ResourceTuning};
use crate::base::resources::Amounts;
use crate::fixtures::quantity;
use crate::model::settings::Settings;

/// A midnight.
const START: i64 = 1_767_225_600;
const MIB: f64 = 1_048_576.0;

fn learned(resource: Resource, samples: impl IntoIterator<Item = (i64, f64)>) -> LearnedUsage {
    let mut learned = LearnedUsage::default();
    for (at, usage) in samples {
        learned.observe("app", Observation { resource, at: Time(START + at), usage, started: None });
    }
    learned
}

fn estimate(learned: &LearnedUsage, resource: Resource) -> Option<Estimate> {
    learned.estimate("app", resource, Profile::Steady, &ResourceTuning::default(), learned.newest()?)
}

fn request(learned: &LearnedUsage, resource: Resource) -> Quantity {
    estimate(learned, resource).unwrap().request
}

fn slots(days: i64) -> impl Iterator<Item = i64> {
    (0..days * DAY).step_by(SLOT as usize)
}

fn row(at: i64, cores: f64, bytes: f64) -> Row {
    Row { at: Time(START + at), usage: PerResource { cpu: Some(cores), memory: Some(bytes) } }
}

fn sizes(rows: &[Row], profile: Profile) -> Vec<Amounts> {
    let mut settings = Settings::merge(Mode::Auto, &[]);
    settings.profile = profile;
    replay(rows, &settings).sizes
}

#[test]
fn an_estimate_lists_its_steps() {
    let learned = learned(Resource::Memory, [(0, 60.0 * MIB), (30, 100.0 * MIB)]);
    assert_eq!(
        estimate(&learned, Resource::Memory).unwrap().steps.lines(Resource::Memory).iter().collect::<Vec<_>>(),
        [
            "the highest daily peak is 100Mi",
            "a margin of 3% gives 103Mi",
            "a quarter of the usual daily swing gives 108Mi",
            "widening for a short history gives 135Mi",
        ]
    );
}

#[test]
fn the_margin_narrows_until_a_week_is_known() {
    let after = |days| request(&learned(Resource::Cpu, slots(days).map(|at| (at, 0.3))), Resource::Cpu).millis();
    assert_eq!([1, 4, 8, 12].map(after), [415, 380, 332, 332]);
}

#[test]
fn one_wild_cpu_sample_moves_nothing() {
    for (count, wild) in [(3, 0), (3, 1), (3, 2), (100, 50)] {
        let learned = learned(Resource::Cpu, (0..count).map(|n| (n * 30, if n == wild { 790.0 } else { 0.3 })));
        assert_eq!(request(&learned, Resource::Cpu), quantity("415m"));
    }
}

#[test]
fn a_time_with_many_replicas_weighs_no_more_than_one_with_few() {
    let replicas = |at: i64| if at % DAY < 20 * HOUR { vec![(at, 0.1); 100] } else { vec![(at, 1.0)] };
    assert!(request(&learned(Resource::Cpu, slots(2).flat_map(replicas).take(50_000)), Resource::Cpu) > quantity("1"));
}

#[test]
fn a_start_up_peak_is_covered_until_the_next_start() {
    let mut learned = LearnedUsage::default();
    let mut run = |from_day: i64, days: i64, peak: f64| {
        let started = Time(START + from_day * DAY);
        for age in slots(days) {
            let usage = MIB * if age == 0 { peak } else { 1024.0 };
            let at = started + Span(age);
            learned.observe("app", Observation { resource: Resource::Memory, at, usage, started: Some(started) });
        }
        request(&learned, Resource::Memory)
    };
    assert_eq!(run(0, 30, 2867.0), quantity("2954Mi"));
    assert_eq!(run(30, 1, 1024.0), quantity("1055Mi"));
}

#[test]
fn a_peak_is_forgotten_after_two_weeks_of_use_but_not_after_idle_weeks() {
    let peak_after = |days: std::ops::RangeInclusive<i64>| {
        let later = days.map(|day| (day * DAY, 1e6));
        learned(Resource::Memory, [(0, 1e9)].into_iter().chain(later)).memory_peak("app").unwrap()
    };
    assert_eq!([peak_after(60..=60), peak_after(1..=13), peak_after(1..=14)], ["1G", "1G", "1M"].map(quantity));
}

#[test]
fn bad_data_gives_no_estimate_and_is_told_from_no_data() {
    let bad = learned(Resource::Memory, [(0, f64::NAN), (30, -1.0), (60, f64::INFINITY)]);
    assert_eq!(bad.memory_peak("app"), None);
    assert_eq!(Resource::ALL.map(|resource| bad.coverage("app", resource).ends_invalid()), [false, true]);
    let mended = learned(Resource::Memory, [(0, f64::NAN), (30, 1e6)]);
    assert!(!mended.coverage("app", Resource::Memory).ends_invalid());
}

#[test]
fn two_samples_a_week_apart_allow_no_change() {
    let coverage = learned(Resource::Memory, [(0, 1e6), (7 * DAY, 1e6)]).coverage("app", Resource::Memory);
    assert!(!coverage.allows_increase(Span::days(7), false) && !coverage.covers(Span::days(7), false));
    assert_eq!(coverage.runs(), 2);
}

#[test]
fn runs_are_counted_by_their_starts_however_close() {
    let mut learned = LearnedUsage::default();
    for (started, at) in [(0, 20), (2, 21), (0, 50), (120, 140), (122, 141), (240, 260)] {
        let (at, started) = (Time(START + at), Some(Time(START + started)));
        learned.observe("app", Observation { resource: Resource::Cpu, at, usage: 1.0, started });
    }
    assert_eq!(learned.coverage("app", Resource::Cpu).runs(), 3);
}

#[test]
fn a_backfill_replaces_only_a_shorter_history() {
    let of_days = |days, usage| learned(Resource::Memory, slots(days).map(|at| (at, usage)));
    for (own_days, expected) in [(1, "2M"), (3, "1M")] {
        let mut learned = of_days(own_days, 1e6);
        learned.adopt(of_days(2, 2e6));
        assert_eq!(learned.memory_peak("app"), Some(quantity(expected)));
    }
}

#[test]
fn a_month_of_wild_usage_fits_in_a_few_kib_and_survives_encoding() {
    let mut random = StdRng::seed_from_u64(1);
    let mut learned = LearnedUsage::default();
    for at in slots(30) {
        for (resource, scale) in [(Resource::Cpu, 0.001), (Resource::Memory, MIB)] {
            let usage = scale * random.random_range(0.0..14f64).exp2();
            learned.observe("app", Observation { resource, at: Time(START + at), usage, started: None });
        }
    }
    assert!(learned.encode().len() < 8 * 1024, "{}", learned.encode().len());
    assert_eq!(LearnedUsage::decode(&learned.encode()), Ok(learned));
}

#[test]
fn usage_stored_in_format_1_opens_whole() {
    let stored = include_str!("format-1.txt").trim_end();
    let mut expected = ContainerModel::default();
    for hour in 0..80 {
        let (at, started) = (Time(START + hour * HOUR), Some(Time(START)));
        for (resource, usage) in [(Resource::Cpu, 0.25 * (1 + hour % 3) as f64), (Resource::Memory, 1e8 - hour as f64)]
        {
            expected.coverage[resource as usize].observe(at, started);
            match resource {
                Resource::Cpu => expected.cpu.observe(at, usage),
                Resource::Memory => expected.memory.observe(at, usage, hour == 0),
            }
        }
    }
    let opened = LearnedUsage::decode(stored).unwrap();
    let app = opened.containers.get("app").unwrap();
    assert_eq!((&app.cpu, &app.memory, app.coverage), (&expected.cpu, &expected.memory, expected.coverage));
    assert!(opened.is_backfilled);
    // Its last twelve samples were up to 750m, so Adaptive goes on from there.
    assert!((0.75..0.8).contains(&opened.tracked_cpu("app")), "{}", opened.tracked_cpu("app"));
    assert_eq!(LearnedUsage::decode(&opened.encode()), Ok(opened));
}

#[test]
fn damaged_usage_is_refused_or_at_least_harmless() {
    assert!(LearnedUsage::decode("9:AAAA").is_err() && LearnedUsage::decode("1:////").is_err());
    let good = STANDARD_NO_PAD.decode(&include_str!("format-1.txt").trim_end()[2..]).unwrap();
    let mut random = StdRng::seed_from_u64(2);
    let mut opened = 0;
    for _ in 0..2000 {
        let mut bytes = good.clone();
        bytes[random.random_range(0..good.len())] = random.random();
        let Ok(mut learned) = LearnedUsage::decode(&format!("1:{}", STANDARD_NO_PAD.encode(bytes))) else { continue };
        opened += 1;
        for resource in Resource::ALL {
            let at = Time(START + 4 * DAY);
            learned.observe("app", Observation { resource, at, usage: 1.0, started: None });
            let estimate = learned.estimate("app", resource, Profile::Adaptive, &ResourceTuning::default(), at);
            assert!(estimate.is_none_or(|estimate| estimate.request <= Quantity::LARGEST));
        }
    }
    assert!(opened > 100);
}

#[test]
fn a_replay_waits_an_hour_for_its_first_size_and_a_week_for_a_decrease() {
    let rows: Vec<Row> = slots(8).map(|at| row(at, 0.3, 1e9)).collect();
    let sizes = sizes(&rows, Profile::Steady);
    let changes: Vec<usize> = (1..sizes.len()).filter(|n| sizes[*n] != sizes[n - 1]).collect();
    assert_eq!((sizes[0], changes), (Amounts::default(), vec![13, 7 * 288 + 1]));
}

#[test]
fn changing_later_rows_never_changes_an_earlier_size() {
    let mut random = StdRng::seed_from_u64(3);
    let mut noisy = |at: i64, scale: f64| {
        let cycle = 1.0 + (at % DAY / HOUR) as f64 / 8.0;
        row(at, scale * cycle * random.random_range(0.2..0.4), scale * random.random_range(1e8..2e8))
    };
    // Two replicas, so that a cut can fall between rows of one time.
    let times: Vec<i64> = slots(9).step_by(2).flat_map(|at| [at, at]).collect();
    let rows: Vec<Row> = times.iter().map(|at| noisy(*at, 1.0)).collect();
    for profile in [Profile::Steady, Profile::Adaptive] {
        let original = sizes(&rows, profile);
        for cut in [14, 15, 1000, 2017, 2400] {
            let changed: Vec<Row> =
                rows[..cut].iter().copied().chain(times[cut..].iter().map(|at| noisy(*at, 9.0))).collect();
            let after = sizes(&changed, profile);
            let same = times.partition_point(|at| *at <= times[cut]);
            assert_eq!(after[..same], original[..same]);
            assert_ne!(after[same..], original[same..]);
        }
    }
}

#[test]
fn a_score_counts_only_what_follows_the_warm_up() {
    let rows = [(0, 9.0, 9.0), (2, 0.5, 1.0), (3, 2.0, 3.0), (4, 0.5, 1.0), (5, 1.0, 2.0)];
    let rows = rows.map(|(half_days, cores, bytes)| row(half_days * DAY / 2, cores, bytes));
    let sizes = ["1", "1", "1", "2", "2"].map(|cpu| Amounts { cpu: Some(quantity(cpu)), memory: Some(quantity("2")) });
    let expected = Score {
        mean_replicas: None,
        unused: PerResource { cpu: Some(0.75), memory: Some(0.5) },
        cpu_depth: Some(25.0),
        slack: PerResource { cpu: Some(50.0), memory: Some(25.0) },
        cpu_short: Some(25.0),
        memory_overrun_days: Some(50.0),
        resizes_per_day: Some(0.5),
        mean_request: PerResource { cpu: Some(1.5), memory: Some(2.0) },
    };
    assert_eq!(Score::of(&rows, &sizes, Span::days(1)), expected);
    assert_eq!(Score::of(&rows, &sizes, Span::days(9)), Score::default());
}
