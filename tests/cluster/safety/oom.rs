//! An OOM kill that no decrease explains is answered with more memory.

use std::time::Duration;

use super::actor::{actor, await_survival, crash, cue, spike};
use super::evidence::*;
use super::observed;
use super::trace::Trace;
use crate::support::prelude::*;

const TOO_SMALL: &str = "10m 32Mi/64Mi";
const ONE_STEP_UP: &str = "10m 64Mi/96Mi";

/// A container that needs more than `TOO_SMALL` two seconds after it starts, and then runs `rest`.
fn hungry(rest: &str) -> Value {
    let script = format!("sleep 2; {}; {rest}", spike(72));
    with(container("app", TOO_SMALL), json!({"command": ["sh", "-c", script]}))
}

/// Opts a namespace in once its one pod is in a crash loop, under pacing that would hold any other change. The pod is
/// Ready only if it has come through its start.
fn crash_looping(ns: &Namespace) -> (Workload, Value) {
    let probe = json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    let web = ns.add(deployment("web", 1, running_with(&[with(hungry("exec httpd -f -p 8080"), probe)])));
    let later = jiff::Timestamp::now() + Duration::from_secs(2 * 24 * 3600);
    let closed = json!({"days": [later.strftime("%a").to_string()], "start": "02:00", "end": "03:00"});
    web.policy(json!({"pacing": {"cooldown": "1h", "observe": "1h", "canaryPercent": 10, "windows": [closed]}}));
    // The first restart is immediate, and would race the resize. The second waits ten seconds.
    let is_down = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["running"].is_null();
    let pod = until_it("it has died twice", || web.pod(), |pod| restarts(pod) >= 1 && is_down(pod));
    ns.set_mode(Some("auto"));
    (web, pod)
}

#[test]
fn a_container_that_runs_out_of_memory_at_every_start_gets_a_step_more_whatever_the_pacing_and_so_does_the_next() {
    if lab::lacks_node() {
        return;
    }
    let ns = Podfit::shared().namespace(None);
    let trace = Trace::start(&ns);
    let (web, pod) = crash_looping(&ns);
    trace.first("the kubelet reports the step", |pod| actual_size(pod, "app") == ONE_STEP_UP);
    assert_eq!(trace.sizes_of(&pod)[..2], [TOO_SMALL, ONE_STEP_UP]);
    await_event(&web, "OOMRecovery", "app memory request 32Mi -> 64Mi, app memory limit 64Mi -> 96Mi");

    web.scale(2);
    let (_, next) = trace.first("the next pod is Ready", |next| name(next) != name(&pod) && is_ready(next));
    assert_eq!(restarts(&next), 0);
    assert_ne!(trace.sizes_of(&next)[0], TOO_SMALL);
}

#[test]
fn a_pod_in_a_crash_loop_comes_up_after_one_step_and_its_next_resize_leaves_the_nudge_in_place() {
    if lab::lacks_node() {
        return;
    }
    let ns = Podfit::shared().namespace(None);
    let (web, pod) = crash_looping(&ns);
    // Each nudge has two seconds to land, and a busy kubelet may need several tries.
    within(Duration::from_secs(180), "it comes up", || {
        is_ready(&web.pod()).then_some(()).ok_or_else(|| size(&web.pod(), "app"))
    });
    await_settled(&web, ONE_STEP_UP);
    let limit = text(&resources_of(&web.pod(), "app")["limits"]["memory"]).to_owned();
    assert_ne!(limit, "96Mi", "the limit was never nudged");

    web.policy(fixed("20m 90Mi"));
    web.await_resized(&format!("20m 90Mi/{limit}"));
    web.await_phase("Settled");
    assert_eq!(name(&web.pod()), name(&pod));
}

#[test]
fn the_next_run_of_a_cron_job_gets_the_memory_that_the_last_one_lacked() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let nightly = ns.add(workload("CronJob", "nightly", 1, running_with(&[hungry("true")])));
    let trace = Trace::start(&ns);
    let run = |job: &str| {
        let spec = with(nightly.read()["spec"]["jobTemplate"]["spec"].clone(), json!({"backoffLimit": 0}));
        ns.apply(nightly.owning(object("Job", job, spec)));
        let (_, pod) = trace.first("the run has ended", |pod| name(pod).starts_with(job) && !last_death(pod).is_null());
        [trace.sizes_of(&pod).remove(0), text(&last_death(&pod)["reason"]).to_owned()]
    };
    assert_eq!(run("first"), [TOO_SMALL, "OOMKilled"]);
    until_eq(|| nightly.status()["size"]["containers"]["app"]["memory"]["request"].clone(), "64Mi");
    ns.podfit.catch_up();
    assert_eq!(run("second"), [ONE_STEP_UP, "Completed"]);
}

#[test]
fn an_oom_kill_after_an_increase_takes_memory_further_up_in_every_pod() {
    if lab::lacks_node() {
        return;
    }
    let (raised, recovered) = ("10m 40Mi/80Mi", "10m 72Mi/128Mi");
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 2, actor(TOO_SMALL)));
    let trace = Trace::start(&ns);
    web.policy(observed(proportional(fixed("- 40Mi")), 10, "1h"));
    web.await_phase("Observing");
    let canary = pods_at(&web, raised).remove(0);

    crash(&canary, &spike(90));
    await_settled(&web, recovered);
    web.await_next_pod(recovered);
    cue(&canary, &spike(90));
    await_survival(&canary);
    assert_not_reverted(&ns, &web, recovered);
    assert_eq!(trace.requests_of(&canary), ["10m 32Mi", "10m 40Mi", "10m 72Mi"]);
}

#[test]
fn twenty_oom_kills_at_the_ceiling_count_once_each_and_earn_one_step_when_it_is_lifted() {
    if lab::lacks_node() {
        return;
    }
    let (capped, lifted) = ("10m 64Mi/64Mi", "10m 96Mi/96Mi");
    let ns = Namespace::auto();
    // The kubelet's backoff doubles, so ten pods die twice each.
    let web = ns.start(deployment("web", 10, actor(capped)));
    let ceiling = |limit: &str| web.policy(json!({"memory": {"maxLimit": limit}, "pacing": {"maxParallel": 10}}));
    ceiling("64Mi");
    ns.podfit.catch_up();
    let (trace, pods) = (Trace::start(&ns), web.pods());
    for round in 1..=2 {
        pods.iter().for_each(|pod| cue(pod, &spike(72)));
        until("all run again", || web.pods().iter().all(|pod| restarts(pod) == round && is_ready(pod)));
    }
    for look in 0..20 {
        Object::of(&pods[look % 10]).annotate("look", Some(&look.to_string()));
    }
    web.await_trimmed("MaxLimit");
    assert_not_reverted(&ns, &web, capped);
    assert_eq!(web.status()["oomKills"]["count"], 20);

    ceiling("1Gi");
    await_settled(&web, lifted);
    assert_not_reverted(&ns, &web, lifted);
    assert_eq!(web.status()["oomKills"]["count"], 20);
    for pod in &pods {
        let sizes = trace.sizes_of(pod);
        assert_eq!(sizes[..2], [capped, lifted]);
        assert!(sizes[2..].iter().all(|size| [lifted, "10m 96Mi/97Mi"].contains(&size.as_str())), "{sizes:?}");
    }
}
