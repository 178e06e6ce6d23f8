//! Memory that a container's working set tells wrongly, as the real kubelet measures it.

use std::time::Duration;

use crate::safety::evidence::{is_ready, restarts};
use crate::support::prelude::*;

/// The kubelet refreshes its samples only every 10 to 20 s.
const LEARNING: Duration = Duration::from_secs(180);

fn scripted(size: &str, script: &str) -> Value {
    let mounts = json!([{"name": "data", "mountPath": "/data"}]);
    with(container("app", size), json!({"command": ["sh", "-c", script], "volumeMounts": mounts}))
}

fn with_volume(pod: Value, empty_dir: Value) -> Value {
    with(pod, json!({"volumes": [{"name": "data", "emptyDir": empty_dir}]}))
}

fn only_memory() -> Value {
    json!({"minHistory": "20s", "cpu": {"change": "Never"}})
}

#[track_caller]
fn await_step(web: &Workload, words: &str) {
    within(LEARNING, &format!("the recommendation mentions {words}"), || {
        let status = web.status();
        let steps = status["recommendation"]["app"]["memory"]["steps"].to_string();
        (steps.contains(words) && condition(&status, "Recommended")["status"] == "True").then_some(()).ok_or(steps)
    });
}

#[test]
#[ignore = "needs `make test-programs`"]
fn page_cache_raises_neither_the_request_nor_the_limit() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let script = "dd if=/dev/zero of=/data/file bs=1M count=230 conv=fsync
        for round in $(seq 40); do cat /data/file /data/file >/dev/null; touch /tmp/read; sleep 15; done";
    let probe = json!({"readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/read"]}, "periodSeconds": 2}});
    let app = with(scripted("10m 64Mi/256Mi", script), probe);
    let web = ns.start(deployment("web", 1, with_volume(running_with(&[app]), json!({}))));
    web.policy(only_memory());
    await_step(&web, "page cache");
    ns.podfit.catch_up();
    web.await_resized("10m 64Mi/256Mi");
    assert_eq!((size(&web.next_pod(), "app").as_str(), restarts(&web.pod())), ("10m 64Mi/256Mi", 0));
}

#[test]
#[ignore = "needs `make test-programs`"]
fn a_request_covers_what_an_init_container_has_left_in_a_memory_volume() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let fill = with(scripted("10m 16Mi", "dd if=/dev/zero of=/data/file bs=1M count=150"), json!({"name": "fill"}));
    let pod = with(running_with(&[scripted("10m 512Mi", "sleep 600")]), json!({"initContainers": [fill]}));
    let web = ns.start(deployment("web", 1, with_volume(pod, json!({"medium": "Memory"}))));
    web.policy(only_memory());
    let lowered = within(LEARNING, "the request has fallen", || match mebibytes(&web.pod(), "app") {
        512 => Err(web.status().to_string()),
        lowered => Ok(lowered),
    });
    assert!((150..256).contains(&lowered), "{lowered}");
}

#[test]
#[ignore = "needs `make test-programs`"]
fn a_request_that_a_start_script_reads_stays_and_the_next_pod_starts() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let reference = json!({"resourceFieldRef": {"resource": "requests.memory", "divisor": "1Mi"}});
    let app = scripted("100m 256Mi/512Mi", "[ $((REQUEST / 2)) -ge 40 ] && exec sleep 600");
    let app = with(app, json!({"env": [{"name": "REQUEST", "valueFrom": reference}]}));
    let web = ns.start(deployment("web", 1, with_volume(running_with(&[app]), json!({}))));
    web.policy(json!({"minHistory": "20s"}));
    within(LEARNING, "the CPU has fallen", || (millicores(&web.pod(), "app") < 100).then_some(()).ok_or(String::new()));
    web.await_trimmed("FeedsEnvironment");
    Object::of(&web.pod()).delete();
    let next = until_it("the next pod is Ready", || web.pod(), is_ready);
    assert_eq!((mebibytes(&next, "app"), restarts(&next)), (256, 0));
}
