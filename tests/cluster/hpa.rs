//! Requests under the real HPA controller, on a real kubelet. Usage is generated, and served through a real APIService.

use std::time::Instant;

use crate::support::metrics_api::MetricsApi;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

/// In millicores, for all pods together. Each lasts for one look of the HPA.
const DAY_OF_PARKED: [usize; 4] = [24, 40, 24, 12];
const SURGE: usize = 400;

fn autoscaled(ns: &Namespace, name: &str, size: &str, replicas: u32, [least, most]: [u32; 2]) -> Workload {
    let workload = ns.start(deployment(name, replicas, running(size)));
    let metric = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}});
    let spec = json!({
        "scaleTargetRef": workload.reference(),
        "minReplicas": least,
        "maxReplicas": most,
        "metrics": [{"type": "Resource", "resource": metric}],
    });
    ns.apply(object("HorizontalPodAutoscaler", name, spec));
    workload
}

fn replicas(workload: &Workload) -> u64 {
    workload.read()["spec"]["replicas"].as_u64().unwrap()
}

#[test]
#[ignore = "needs `make test-hpa`"]
fn each_regime_gets_its_request_and_a_surge_brings_the_declared_one_back() {
    if lab::lacks_node() {
        return;
    }
    let ns = Turn::take().start().namespace(Some("auto"));
    let metrics = MetricsApi::install(&ns, "1m 20Mi");
    let set_demand = |parked| metrics.set_demand(&[("parked", parked), ("ranging", 60), ("pinned", 100)]);
    set_demand(DAY_OF_PARKED[0]);
    let parked = autoscaled(&ns, "parked", "100m 32Mi", 2, [2, 8]);
    let in_range = autoscaled(&ns, "ranging", "30m 32Mi", 3, [1, 6]);
    let pinned = autoscaled(&ns, "pinned", "20m 32Mi", 2, [1, 2]);
    let (first_pods, pods_in_range) = (identities(&parked.pods()), identities(&in_range.pods()));
    let pass_a_day = || {
        for demand in DAY_OF_PARKED {
            set_demand(demand);
            metrics.await_look("parked");
        }
    };
    metrics.await_look("parked");
    pass_a_day();

    let pacing = json!({"canaryPercent": 50, "observe": "20s"});
    for workload in [&parked, &in_range, &pinned] {
        workload.policy(json!({"minHistory": "30s", "pacing": pacing, "memory": {"change": "Never"}}));
    }
    // The HPA sees the peak while only the canary has the new size.
    set_demand(40);
    let sizes = || parked.pods().iter().map(|pod| size(pod, "app")).collect::<Vec<_>>();
    until_it("the canary has shrunk", sizes, |sizes| sizes.contains(&"32m 32Mi".into()));
    metrics.await_look("parked");
    parked.await_resized("32m 32Mi");
    pass_a_day();
    parked.await_trimmed("HPAParked");
    pinned.await_resized("55m 32Mi");
    pinned.await_trimmed("HPAPinned");
    in_range.await_trimmed("HPAInRange");
    assert!(in_range.pods().iter().all(|pod| annotation(pod, DECLARED).is_none()));
    assert_eq!(identities(&in_range.pods()), pods_in_range);
    for workload in [&parked, &in_range, &pinned] {
        assert_eq!(workload.read()["metadata"]["generation"], 1, "the HPA has scaled {}", workload.name);
    }

    // podfit could otherwise measure the surge first, and raise the request before the HPA has woken.
    metrics.answer_only_hpas();
    set_demand(SURGE);
    until_eq(|| replicas(&parked), 8);
    let at_maximum = Instant::now();
    parked.await_resized("100m 32Mi");
    eprintln!("every pod had its declared request {:?} after the HPA reached its maximum", at_maximum.elapsed());
    metrics.await_look("parked");
    assert!(replicas(&parked) >= SURGE.div_ceil(70) as u64, "it has less than it would have had without podfit");
    assert!(first_pods.iter().all(|pod| identities(&parked.pods()).contains(pod)), "a pod was restarted or replaced");
    assert!(parked.status()["history"].to_string().contains("HPAScaledOut"));
}
