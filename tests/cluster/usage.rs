//! Sizes that come from measured usage.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::support::metrics_api::MetricsApi;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

/// The kubelet refreshes its samples only every 10 to 20 s.
const LEARNING: Duration = Duration::from_secs(150);

/// Waits until a container of the running pod has requests in those ranges of millicores and Mi.
#[track_caller]
fn await_sized(web: &Workload, name: &str, cpu: RangeInclusive<i64>, memory: RangeInclusive<i64>) {
    within(LEARNING, &format!("{name} has {cpu:?} millicores and {memory:?} Mi"), || {
        let pod = web.pod();
        let fits = cpu.contains(&millicores(&pod, name)) && memory.contains(&mebibytes(&pod, name));
        let applied = actual_size(&pod, name) == size(&pod, name);
        (fits && applied).then_some(()).ok_or_else(|| size(&pod, name))
    });
}

fn shell(container: Value, script: &str) -> Value {
    with(container, json!({"command": ["sh", "-c", script]}))
}

#[test]
fn containers_are_sized_from_what_the_kubelet_measures() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let hold_48_mi = "dd if=/dev/zero of=/dev/shm/held bs=1M count=48 && exec sleep 600";
    let idle = shell(container("idle", "150m 256Mi"), hold_48_mi);
    // Its limit is what it uses.
    let busy = shell(container("busy", "10m/60m 32Mi"), "timeout 600 sh -c 'while :; do :; done'");
    let web = ns.start(deployment("web", 1, running_with(&[idle, busy])));
    let before = identities(&web.pods());
    web.policy(json!({"minHistory": "20s", "cpu": {"limits": "Keep"}}));

    await_sized(&web, "idle", 10..=50, 48..=128);
    await_sized(&web, "busy", 30..=60, 32..=64);
    assert_eq!(identities(&web.pods()), before);
}

#[test]
fn adaptive_is_refused_with_persist_or_manual_promotion() {
    let ns = Namespace::auto();
    let adaptive = json!({"profile": "Adaptive"});
    let others = [persisted_in_place(json!({})), json!({"pacing": {"promote": "Manual"}})];
    for kind in ["SizingPolicy", "ClusterSizingPolicy"] {
        ns.dry_run(&policy(kind, "good", with(adaptive.clone(), json!({"persist": {"when": "Never"}})))).unwrap();
        for other in &others {
            let refusal = ns.dry_run(&policy(kind, "bad", with(adaptive.clone(), other.clone()))).unwrap_err();
            assert!(refusal.code == 422 && refusal.body.contains("profile: Adaptive"), "{refusal:?}");
        }
    }
    let web = ns.add(deployment("web", 0, pending("100m -")));
    ns.apply(policy("SizingPolicy", "all", others[0].clone()));
    web.policy(adaptive);
    web.await_blocked("PolicyConflict");
}

#[test]
fn a_workload_with_no_usage_keeps_its_size() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, pending("100m 64Mi")));
    web.policy(json!({"minHistory": "1s"}));
    web.await_condition("Recommended", "False", "NoUsage");
    ns.podfit.catch_up();
    web.assert_next_pod_untouched("100m 64Mi");
    assert_eq!(size(&web.pod(), "app"), "100m 64Mi");
}

#[test]
fn usage_from_the_metrics_api_sizes_a_pod_and_survives_a_restart() {
    if lab::lacks_node() {
        return;
    }
    let ns = Turn::take().start().namespace(Some("auto"));
    // The kubelet would report next to nothing, so these figures show which source was used.
    let metrics = MetricsApi::install(&ns, "70000000n 102400Ki");
    let web = ns.start(deployment("web", 1, running("300m 512Mi")));
    web.await_condition("Recommended", "False", "InsufficientHistory");
    assert_eq!(size(&web.pod(), "app"), "300m 512Mi");
    web.policy(json!({"minHistory": "20s"}));
    await_sized(&web, "app", 70..=120, 100..=200);

    metrics.fall_silent();
    ns.podfit.terminate();
    let [checkpoint] = ns.list("UsageCheckpoint").try_into().unwrap();
    assert_eq!(checkpoint["metadata"]["name"], "deployment-web");
    assert_eq!(web.status()["usage"], Value::Null);
    assert_eq!(checkpoint["metadata"]["ownerReferences"], Value::Null, "it outlasts its workload");
    ns.podfit.start_again(&lab::kubeconfig());
    // With no new samples, only what was learned before can give this size.
    web.policy(json!({"minHistory": "20s", "cpu": {"marginPercent": 100}}));
    // It is 70m, doubled, and a quarter more on the first day or a little less if midnight has passed.
    await_sized(&web, "app", 168..=185, 100..=200);
}

#[test]
fn the_certificate_authority_and_sizes_survive_a_restart() {
    let ns = Turn::take().start().namespace(Some("auto"));
    let web = ns.add(deployment("web", 0, pending("100m -")));
    web.policy(fixed("200m -"));
    web.await_next_pod("200m -");
    let authority = || {
        let secret = api::get("/api/v1/namespaces/podfit-system/secrets/podfit-webhook-tls").unwrap();
        let webhooks = api::collection("MutatingWebhookConfiguration", "");
        let registration = api::get(&format!("{webhooks}/podfit")).unwrap();
        let certificate = &secret["data"]["ca.crt"];
        assert_eq!(&registration["webhooks"][0]["clientConfig"]["caBundle"], certificate);
        text(certificate).to_owned()
    };
    let before = authority();

    ns.podfit.terminate();
    web.assert_next_pod_untouched("100m -");
    ns.podfit.start_again(&lab::kubeconfig());
    assert_eq!(size(&web.next_pod(), "app"), "200m -", "ready means that the caches are warm");
    assert_eq!(authority(), before);
}
