//! Starts, releases, part-time work and leaks, under both profiles.

use super::*;

const PROFILES: [Profile; 2] = [Profile::Steady, Profile::Adaptive];

fn last_size(rows: &[Row], profile: Profile) -> (i64, f64) {
    let last = *sizes(rows, profile).last().unwrap();
    (last.cpu.unwrap().millis(), last.memory.unwrap().units() / MIB)
}

#[test]
fn a_busy_start_sets_no_request_for_long() {
    // The first is kept apart, and the second is too long for that.
    for (profile, (minutes, within)) in
        PROFILES.into_iter().flat_map(|profile| [(5, 2), (20, 8)].map(|case| (profile, case)))
    {
        let times = (0..within * HOUR).step_by(60);
        let rows: Vec<Row> = times.map(|at| row(at, if at < minutes * 60 { 2.0 } else { 0.1 }, 1e8)).collect();
        assert!((100..=140).contains(&last_size(&rows, profile).0), "{profile:?} {minutes}");
    }
}

#[test]
fn a_release_that_needs_less_is_followed_within_two_days_whenever_it_comes() {
    let cycle = |at: i64| 0.8 + 0.2 * (std::f64::consts::TAU * at as f64 / DAY as f64).sin();
    for (profile, hour) in PROFILES.into_iter().flat_map(|profile| [0, 3, 13, 23].map(|hour| (profile, hour))) {
        let released = 9 * DAY + hour * HOUR;
        let share = |at: i64| cycle(at) * if at < released { 1.0 } else { 0.25 };
        let rows: Vec<Row> = slots(26).map(|at| row(at, 2.0 * share(at), 2048.0 * MIB * share(at))).collect();
        for size in &sizes(&rows, profile)[((released + 2 * DAY) / SLOT) as usize..] {
            let (millicores, mebibytes) = (size.cpu.unwrap().millis(), size.memory.unwrap().units() / MIB);
            assert!(millicores < 620 && (512.0..800.0).contains(&mebibytes), "{profile:?} {hour}: {size:?}");
        }
    }
}

#[test]
fn a_weekend_lowers_nothing_and_older_history_counts_again_after_a_holiday() {
    let weekly = |at: i64| if at / DAY % 7 < 5 { 1.0 } else { 0.2 };
    let rows: Vec<Row> = slots(22).map(|at| row(at, weekly(at), 1024.0 * MIB * weekly(at))).collect();
    for size in &sizes(&rows, Profile::Steady)[13..] {
        assert!(size.cpu > Some(quantity("1")) && size.memory > Some(quantity("1Gi")), "{size:?}");
    }

    let usage = |at: i64| match at / DAY {
        3 => 2.0,
        9..12 => 0.2,
        _ => 1.0,
    };
    let rows: Vec<Row> = slots(13).map(|at| row(at, usage(at), 1024.0 * MIB * usage(at))).collect();
    assert!(last_size(&rows[..12 * 288], Profile::Steady).1 < 256.0);
    let (millicores, mebibytes) = last_size(&rows[..12 * 288 + 14], Profile::Steady);
    assert!(millicores > 1000 && mebibytes > 2048.0, "{millicores} {mebibytes}");
}

#[test]
fn an_hour_a_day_is_enough_history_unless_the_container_ran_unseen_in_between() {
    let covers = |started: fn(i64) -> Option<i64>| {
        let mut learned = LearnedUsage::default();
        for at in slots(8).filter(|at| at % DAY <= HOUR) {
            let started = started(at).map(|started| Time(START + started));
            learned.observe("app", Observation { resource: Resource::Cpu, at: Time(START + at), usage: 1.0, started });
        }
        learned.coverage("app", Resource::Cpu).covers(Span::days(7), false)
    };
    assert_eq!([covers(|at| Some(at / DAY * DAY)), covers(|_| None), covers(|_| Some(0))], [true, true, false]);
}

#[test]
fn steady_growth_is_a_leak_and_cycles_steps_and_warming_up_are_not() {
    let mut random = StdRng::seed_from_u64(5);
    let mut leak = |days: i64, mebibytes: fn(f64) -> f64| {
        let mut noisy = |at: i64| (at, MIB * (mebibytes(at as f64 / DAY as f64) + random.random_range(-20.0..20.0)));
        learned(Resource::Memory, slots(days).map(&mut noisy)).leak("app")
    };
    let slow = leak(2, |day| 300.0 + 100.0 * day).unwrap();
    assert!((90..110).contains(&((slow.bytes_per_day / MIB) as i64)), "{slow:?}");
    assert!((4.5..5.8).contains(&(slow.time_until(quantity("1000Mi")).0 as f64 / DAY as f64)), "{slow:?}");
    assert!(leak(7, |day| 1000.0 + 100.0 * day + 200.0 * (std::f64::consts::TAU * day).sin()).is_some());
    for days in 2..16 {
        assert_eq!(leak(days, |day| 1000.0 + 500.0 * day.fract()), None);
        assert_eq!(leak(days, |day| 1000.0 + 100.0 * (day % 7.0).min(5.0).floor() * f64::from(day % 7.0 < 5.0)), None);
        assert_eq!(leak(days, |day| if day < 1.5 { 300.0 } else { 900.0 }), None);
        assert_eq!(leak(days, |day| 1000.0 * (1.0 - (-3.0 * day).exp())), None);
    }
}

#[test]
fn growth_that_is_page_cache_is_no_leak() {
    for (unreclaimable_share, is_leak) in [(0.0, false), (1.0, true)] {
        let mut learned = LearnedUsage::default();
        for at in slots(2) {
            let (grown, at) = (100.0 * MIB * at as f64 / DAY as f64, Time(START + at));
            learned.observe("app", Observation { resource: Resource::Memory, at, usage: 3e8 + grown, started: None });
            learned.observe_unreclaimable("app", at, 2e8 + unreclaimable_share * grown);
        }
        assert_eq!(learned.leak("app").is_some(), is_leak);
    }
}

#[test]
fn two_days_without_a_memory_spike_are_no_fall() {
    let usage = |at: i64| if at < 10 * DAY && at % DAY == HOUR { 2048.0 } else { 256.0 };
    let rows: Vec<Row> = slots(13).map(|at| row(at, 0.1, MIB * usage(at))).collect();
    assert!(last_size(&rows, Profile::Steady).1 > 2048.0);
}
