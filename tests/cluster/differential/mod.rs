//! podfit never gets a pod rejected. The real API server judges generated pods twice: with no
//! owner, which podfit leaves alone, and as pods of a workload with a generated wanted size.
//!
//! `PODFIT_TEST_SEED` picks other pods.

mod generate;

use std::{env, thread};

use self::generate::Generator;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

const NAMESPACES: u64 = 24;
const WORKLOADS_IN_EACH: usize = 24;
const PODS_OF_EACH: usize = 5;
const THREADS: usize = 4;

#[derive(Default)]
struct Tally {
    admitted: usize,
    changed: usize,
    faults: Vec<String>,
}

/// Everything about a pod that podfit may resize.
fn sizes(pod: &Value) -> Value {
    let containers = containers(pod).map(|c| json!([c["name"], show(&c["resources"])]));
    json!({"containers": containers.collect::<Vec<_>>(), "envelope": envelope(pod)})
}

/// The spec, with the amounts of CPU and memory taken out.
fn all_but_sizes(pod: &Value, policy: &Value) -> Value {
    let keeps_cpu_limits = policy["cpu"]["limits"] != "Remove";
    let strip = |part: &mut Value| {
        let resources = part["resources"].take();
        let other = |side: &str| resources[side]["ephemeral-storage"].clone();
        let has_limit = |resource: &str| !resources["limits"][resource].is_null();
        part["resources"] =
            json!([other("requests"), other("limits"), has_limit("cpu") && keeps_cpu_limits, has_limit("memory")]);
    };
    let mut spec = pod["spec"].clone();
    for list in ["containers", "initContainers"] {
        spec[list].as_array_mut().into_iter().flatten().for_each(strip);
    }
    spec["has envelope"] = spec["resources"].is_object().into();
    strip(&mut spec);
    spec
}

/// Whether podfit changed a pod that is admitted as `baseline` without it, or what it did wrong.
fn judge(ns: &Namespace, owned: &Value, baseline: &Value, policy: &Value) -> Result<bool, String> {
    let sized = ns.dry_run(owned).map_err(|refusal| format!("rejected: {}", refusal.body))?;
    let fault = |what: &str| Err(format!("{what}: {}", sizes(&sized)));
    let class = &baseline["status"]["qosClass"];
    let may_be_burstable = class == "BestEffort" || policy["qos"] == "Relax";
    if *class != sized["status"]["qosClass"] && !(may_be_burstable && sized["status"]["qosClass"] == "Burstable") {
        return fault("the QoS class changed");
    }
    if all_but_sizes(&sized, policy) != all_but_sizes(baseline, policy) {
        return fault("a limit or an envelope came or went, or another field changed");
    }
    if sizes(&sized) == sizes(baseline) {
        return Ok(false);
    }
    let mut result = with(owned.clone(), json!({"metadata": {"annotations": sized["metadata"]["annotations"]}}));
    result["spec"] = sized["spec"].clone();
    let again = ns.dry_run(&result).map_err(|refusal| format!("rejected the second time: {}", refusal.body))?;
    if again["spec"] != sized["spec"] || annotation(&again, DECLARED) != annotation(&sized, DECLARED) {
        return fault(&format!("sizing again gave {}, after", sizes(&again)));
    }
    Ok(true)
}

fn try_namespace(podfit: &Podfit, seed: u64, tally: &mut Tally) {
    let mut generator = Generator::new(seed);
    let ns = podfit.namespace(Some("auto"));
    let (range, quota) = (generator.limit_range(), generator.quota());
    if let Some(range) = &range {
        ns.apply(limit_range("range", range.clone()));
    }
    if let Some(quota) = &quota {
        ns.add_quota("quota", quota.clone());
    }
    let workloads: Vec<_> = (0..WORKLOADS_IN_EACH)
        .map(|n| {
            let template = generator.template();
            let policy = generator.policy(&template);
            let owner = ns.add(workload("ReplicaSet", &format!("w{n}"), 0, template.clone()));
            owner.policy(policy.clone());
            (owner, template, policy)
        })
        .collect();
    for (owner, ..) in &workloads {
        owner.await_true("Recommended");
    }
    podfit.catch_up();

    for (owner, template, policy) in workloads {
        let variants: Vec<_> = (1..PODS_OF_EACH).map(|n| generator.variant(&template, n)).collect();
        for bare in variants.into_iter().chain([template]).map(pod) {
            let Ok(baseline) = ns.dry_run(&bare) else {
                continue;
            };
            tally.admitted += 1;
            match judge(&ns, &owner.owning(bare), &baseline, &policy) {
                Ok(changed) => tally.changed += usize::from(changed),
                Err(fault) => tally.faults.push(format!(
                    "{fault}\n  pod {}\n  policy {policy}\n  limit range {}\n  quota {}",
                    sizes(&baseline),
                    json!(range),
                    json!(quota),
                )),
            }
        }
    }
}

#[test]
fn every_pod_that_is_admitted_without_podfit_is_admitted_with_it() {
    let seed: u64 = env::var("PODFIT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    // Its own podfit, so that the load delays no other test's admissions.
    let podfit = &Turn::take().start();
    let share = |first: u64| {
        let mut tally = Tally::default();
        for n in (first..NAMESPACES).step_by(THREADS) {
            try_namespace(podfit, seed.wrapping_mul(NAMESPACES).wrapping_add(n), &mut tally);
        }
        tally
    };
    let tallies: [Tally; THREADS] = thread::scope(|scope| {
        let threads = std::array::from_fn(|n| scope.spawn(move || share(n as u64)));
        threads.map(|thread| thread.join().unwrap())
    });

    let admitted: usize = tallies.iter().map(|tally| tally.admitted).sum();
    let changed: usize = tallies.iter().map(|tally| tally.changed).sum();
    let faults: Vec<_> = tallies.into_iter().flat_map(|tally| tally.faults).collect();
    let summary = format!("seed {seed}: {admitted} pods, {changed} changed, {} faults", faults.len());
    eprintln!("{summary}");
    assert!(faults.is_empty(), "{summary}\n{}", faults[..faults.len().min(8)].join("\n"));
    assert!(admitted >= 2000, "{summary}");
    assert!(changed * 2 > admitted, "{summary}");
}
