//! How the Adaptive profile follows generated load.

use super::*;

fn adaptive(learned: &LearnedUsage, now: i64) -> i64 {
    let estimate =
        learned.estimate("app", Resource::Cpu, Profile::Adaptive, &ResourceTuning::default(), Time(START + now));
    estimate.unwrap().request.millis()
}

/// Samples each pod every half minute.
fn sample(learned: &mut LearnedUsage, pods: u32, times: std::ops::Range<i64>, mut cores: impl FnMut(u32) -> f64) {
    for at in times.step_by(30) {
        for pod in 0..pods {
            let observation =
                Observation { resource: Resource::Cpu, at: Time(START + at), usage: cores(pod), started: None };
            learned.observe_pod(PodKey(pod), "app", observation);
        }
    }
}

#[test]
fn it_follows_office_hours_up_at_once_and_down_after_90_minutes() {
    let is_open = |at: i64| (9..17).contains(&(at % DAY / HOUR));
    let rows: Vec<Row> = slots(10).map(|at| row(at, if is_open(at) { 1.0 } else { 0.2 }, 1e8)).collect();
    let last_day = |profile| {
        let sizes = sizes(&rows, profile);
        [3 * HOUR, 9 * HOUR + SLOT, 18 * HOUR, 19 * HOUR]
            .map(|at| sizes[((9 * DAY + at) / SLOT) as usize].cpu.unwrap().millis())
    };
    assert_eq!(last_day(Profile::Adaptive), [204, 1012, 1012, 204]);
    assert!(last_day(Profile::Steady).iter().all(|millis| *millis > 1000));
}

#[test]
fn a_step_is_covered_by_its_third_sample_at_any_moment_and_with_any_number_of_pods() {
    for (pods, busy) in [(1, 1), (3, 3), (100, 100), (8, 1)] {
        for step_at in (HOUR..HOUR + SLOT).step_by(30) {
            let mut learned = LearnedUsage::default();
            sample(&mut learned, pods, 0..step_at, |_| 0.2);
            sample(&mut learned, pods, step_at..step_at + 90, |pod| if pod < busy { 1.0 } else { 0.2 });
            assert!(adaptive(&learned, step_at + 60) >= 1000, "{busy} of {pods} pods at {step_at}");
        }
    }
}

#[test]
fn one_short_sample_or_one_wild_one_raises_nothing() {
    let mut learned = LearnedUsage::default();
    sample(&mut learned, 1, 0..HOUR, |_| 0.2);
    let before = adaptive(&learned, HOUR);
    sample(&mut learned, 1, HOUR..HOUR + 30, |_| 2.0);
    sample(&mut learned, 1, HOUR + 30..2 * HOUR, |_| 0.2);
    assert_eq!(adaptive(&learned, 2 * HOUR), before);

    let sparse = super::learned(Resource::Cpu, (0..24).map(|slot| (slot * SLOT, if slot == 20 { 790.0 } else { 0.2 })));
    assert!(adaptive(&sparse, 2 * HOUR) < 260);
}

#[test]
fn many_noisy_replicas_are_seldom_short_and_seldom_resized() {
    let mut random = StdRng::seed_from_u64(4);
    for pods in [1, 5, 40] {
        let times = (0..9 * DAY).step_by(if pods == 1 { 30 } else { 150 });
        let mut noisy = |at| row(at, 0.2 * random.random_range(-1.0..1f64).exp2(), 1e8);
        let rows: Vec<Row> = times.flat_map(|at| vec![at; pods]).map(&mut noisy).collect();
        let score = Score::of(&rows, &sizes(&rows, Profile::Adaptive), Span::days(7));
        assert!(score.cpu_short < Some(1.0) && score.resizes_per_day < Some(12.0), "{pods}: {score:?}");
        assert!(score.mean_request.cpu < Some(0.45), "{pods}: {score:?}");
    }
}

#[test]
fn while_no_sample_comes_it_asks_for_the_steady_size_and_then_goes_on() {
    let mut learned =
        super::learned(Resource::Cpu, slots(9).map(|at| (at, if at % DAY < 8 * HOUR { 1.0 } else { 0.2 })));
    assert_eq!(adaptive(&learned, 9 * DAY), 204);
    assert!(adaptive(&learned, 9 * DAY + HOUR) > 1000);
    sample(&mut learned, 1, 12 * DAY..12 * DAY + 60, |_| 0.2);
    assert_eq!(adaptive(&learned, 12 * DAY + 60), 204);
}

#[test]
fn memory_lets_go_of_most_of_a_spike_after_two_days() {
    let spike = |at: i64| if at / SLOT == (8 * DAY + HOUR) / SLOT { 2048.0 } else { 1024.0 };
    let rows: Vec<Row> = slots(11).map(|at| row(at, 0.2, MIB * spike(at))).collect();
    let in_mib = |profile, at: i64| sizes(&rows, profile)[(at / SLOT) as usize].memory.unwrap().units() / MIB;
    assert!(in_mib(Profile::Adaptive, 8 * DAY + HOUR + SLOT) > 2048.0);
    assert!(in_mib(Profile::Adaptive, 10 * DAY + HOUR) < 1600.0);
    assert!(in_mib(Profile::Steady, 10 * DAY + HOUR) > 2048.0);
}
