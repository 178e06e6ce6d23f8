//! How much of the waste in a generated estate podfit takes, and whether the report foresees that.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::autoscaler::{Autoscaled, STEP, Spec};
use super::cluster::Cluster;
use super::reports::PRICES;
use crate::base::resources::PerResource;
use crate::base::schedule::Span;

const WORKLOADS: u64 = 100;
const HISTORY: Span = Span::days(8);

const MIB: f64 = 1_048_576.0;

/// In dollars a month.
#[derive(Debug, Default)]
struct Money {
    /// The requests above peak usage plus a tenth.
    waste: f64,
    forecast: f64,
    saved: f64,
}

fn cost(web: &Cluster) -> f64 {
    let requests = web.pods.iter().map(|pod| pod.resources.as_deref().unwrap().requests());
    requests.map(|requests| PRICES.monthly(PerResource::from_fn(|resource| requests[resource].units()))).sum()
}

/// Of every ten workloads, three are under a parked HPA and two are Guaranteed. CPU follows the day, with noise.
fn add_workload(number: u64, policy: &Value, money: &mut Money) {
    let rng = &mut StdRng::seed_from_u64(number);
    let millicores = *[100, 250, 500, 500, 750, 1000, 1500].choose(rng).unwrap();
    let mebibytes = *[256, 512, 1024, 2048, 4096].choose(rng).unwrap();
    let replicas: u32 = rng.random_range(2..=6);
    let busiest = [
        f64::from(millicores) / 1000.0 * rng.random_range(0.05..0.4),
        f64::from(mebibytes) * rng.random_range(0.2..0.6),
    ];
    let template = match number % 10 {
        3 | 4 => format!("app {millicores}m/{millicores}m {mebibytes}Mi/{mebibytes}Mi"),
        _ => format!("app {millicores}m {mebibytes}Mi/{mebibytes}Mi"),
    };
    let mut web = Cluster::new(&template, replicas as usize);
    web.label("recommend");
    web.set_policy(policy.clone());
    web.settle();
    let spec = Spec { least: replicas, most: replicas * rng.random_range(3..=5), ..Spec::USUAL };
    let has_hpa = number % 10 < 3;
    let mut app = if has_hpa { Autoscaled::new(web, spec) } else { Autoscaled::without_hpa(web, spec) };

    let mut peak = PerResource::<f64>::default();
    for step in 0..HISTORY.0 / STEP.0 {
        let day = (step * STEP.0) as f64 / Span::days(1).0 as f64;
        let load = 0.6 + 0.3 * (std::f64::consts::TAU * day).sin() + rng.random_range(0.0..0.1);
        let (cores, mebibytes) = (busiest[0] * load, busiest[1] * (0.9 + 0.1 * load));
        peak = PerResource { cpu: peak.cpu.max(cores), memory: peak.memory.max(mebibytes * MIB) };
        app.web.now = app.web.now + STEP;
        app.sample(cores * f64::from(replicas), mebibytes);
    }
    app.web.settle();
    let before = cost(&app.web);
    money.waste += before - 1.1 * f64::from(replicas) * PRICES.monthly(peak);
    money.forecast -= app.web.reported()["summary"]["monthlyChange"].as_f64().unwrap();

    app.web.label("auto");
    app.web.wait(Span::minutes(20));
    // A running pod cannot leave the Guaranteed class, so that saving comes with the next rollout.
    app.web.release("app:2");
    if has_hpa {
        app.react(peak.cpu * f64::from(replicas));
        assert_eq!(app.replicas(), replicas, "the HPA of workload {number} has woken");
    }
    money.saved += before - cost(&app.web);
}

#[test]
fn most_of_the_waste_is_taken_as_the_report_foresees() {
    for (policy, least_share) in [(json!({}), 0.70), (json!({"qos": "Relax"}), 0.88)] {
        let mut money = Money::default();
        (0..WORKLOADS).for_each(|number| add_workload(number, &policy, &mut money));
        let share = money.saved / money.waste;
        println!("{policy} takes {:.1}% of the waste: {money:.2?}", 100.0 * share);
        assert!(share >= least_share, "{policy} takes {share}: {money:?}");
        assert!((money.forecast - money.saved).abs() < 1.0, "{policy}: {money:?}");
    }
}
