//! Resizes that the API server accepts and the kubelet does not make.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::actor::{actor, await_survival, cue, hold};
use super::allocatable;
use super::evidence::*;
use super::trace::Trace;
use crate::support::api::Reply;
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};

const OLD: &str = "20m 128Mi/128Mi";

/// podfit asks for nothing that it knows will fail. So its node looks vast, and has no address to read usage from.
fn disguise_node(node: &mut Value) {
    if node.pointer("/status/allocatable").is_some() {
        node["status"]["allocatable"]["cpu"] = "100000".into();
        node["status"]["addresses"] = json!([]);
    }
}

/// The kubelet checks a lower limit against its latest sample, which can be 20 s old.
#[track_caller]
fn await_measured(pod: &Value, mebibytes: u64) {
    let node = api::get(&format!("/api/v1/nodes/{}", text(&pod["spec"]["nodeName"]))).unwrap();
    let server = format!("--server=https://{}", lab::kubelet_address(&node));
    let measured = || {
        let summary = lab::kubectl(&[&server, "--insecure-skip-tls-verify", "get", "--raw", "/stats/summary"]);
        let summary: Value = serde_json::from_str(&summary).unwrap();
        let stats = items(&summary["pods"]).iter().find(|stats| stats["podRef"]["uid"] == pod["metadata"]["uid"])?;
        stats["containers"][0]["memory"]["usageBytes"].as_u64()
    };
    until_it("the kubelet has measured the memory", measured, |bytes| *bytes >= Some(mebibytes << 20));
}

#[test]
fn deferred_infeasible_and_failed_resizes_are_told_apart_taken_back_and_never_persisted() {
    if lab::lacks_node() {
        return;
    }
    let proxy = Proxy::rewriting(forward, disguise_node);
    let flags = ["--resize-deadline", "20s", "--max-cpu-added-per-minute", "100000"];
    let ns = Turn::take().start_with_flags(&proxy.kubeconfig, &flags).namespace(Some("auto"));
    let cpu = allocatable().0;
    let cases = [
        ("Infeasible", "PodResizePending", format!("{}m -", cpu + 5)),
        ("Deferred", "PodResizePending", format!("{}m -", cpu - 5)),
        ("Error", "PodResizeInProgress", "- 32Mi".to_owned()),
    ];
    let workloads = cases.each_ref().map(|(word, ..)| ns.add(deployment(&word.to_lowercase(), 1, actor(OLD))));
    workloads.iter().for_each(Workload::await_rollout);
    let pods = workloads.each_ref().map(Workload::pod);
    // The kubelet does not set a memory limit below what is in use.
    hold(&pods[2], 64);
    await_measured(&pods[2], 64);
    let trace = Trace::start(&ns);
    for (web, (.., wanted)) in workloads.iter().zip(&cases) {
        web.policy(persisted_in_place(proportional(fixed(wanted))));
    }

    for ((web, pod), (word, kind, _)) in workloads.iter().zip(&pods).zip(cases) {
        let says_so = |state: &Value| name(state) == name(pod) && condition(&state["status"], kind)["reason"] == word;
        let mut sizes = vec![OLD.to_owned()];
        // From 1.36 the API server itself refuses what is beyond the node's size.
        if word != "Infeasible" || lab::minor() < 36 {
            let (_, stuck) = trace.first(&format!("the kubelet says {word}"), says_so);
            await_event(web, &format!("Resize{word}"), name(pod));
            sizes.extend([size(&stuck, "app"), OLD.into()]);
        }
        // A limit that the kubelet will not lower does not hold back its request.
        if word == "Error" {
            sizes.push("20m 32Mi/128Mi".into());
        }
        let last = sizes.last().unwrap();
        web.await_pods(last);
        web.await_resized(last);
        until_eq(|| condition(&web.pod()["status"], kind), Value::Null);
        web.await_blocked(&format!("Resize{word}"));
        ns.podfit.catch_up();
        assert_eq!(trace.sizes_of(pod), sizes);
        assert_eq!(identities(&web.pods()), identities(std::slice::from_ref(pod)));
        assert_eq!(condition(&web.status(), "Persisted")["status"], "False");
        assert_eq!(size(&web.template(), "app"), OLD);
    }

    // What was refused before says nothing about another size.
    workloads.iter().for_each(|web| drop(web.policy(persisted_in_place(proportional(fixed("30m 96Mi"))))));
    for web in &workloads {
        web.await_resized("30m 96Mi/96Mi");
        until_eq(|| size(&web.template(), "app"), "30m 96Mi/96Mi");
    }
}

#[test]
fn page_cache_above_the_new_memory_limit_holds_back_that_limit_and_nothing_else() {
    if lab::lacks_node() {
        return;
    }
    let proxy = Proxy::rewriting(forward, disguise_node);
    let ns = Turn::take().start_with_flags(&proxy.kubeconfig, &["--resize-deadline", "10s"]).namespace(Some("auto"));
    let web = ns.start(deployment("web", 1, actor("40m 128Mi/256Mi")));
    let pod = web.pod();
    // Some kernels drop cache that nobody reads.
    let keep_reading = "for _ in $(seq 300); do cat /tmp/file >/dev/null; sleep 1; done &";
    cue(&pod, &format!("dd if=/dev/zero of=/tmp/file bs=1M count=128 conv=fsync; {keep_reading}"));
    await_survival(&pod);
    await_measured(&pod, 100);
    let trace = Trace::start(&ns);
    web.policy(proportional(fixed("20m 32Mi")));
    web.await_resized("20m 32Mi/256Mi");
    web.await_blocked("ResizeError");
    let sizes = trace.sizes_of(&pod);
    assert_eq!(sizes[1..5], ["20m 32Mi/64Mi", "40m 128Mi/256Mi", "20m 128Mi/256Mi", "20m 32Mi/64Mi"]);
    assert_eq!(identities(&web.pods()), identities(&[pod]));
}

#[test]
fn a_conflict_or_a_server_error_is_retried_and_not_remembered() {
    if lab::lacks_node() {
        return;
    }
    static ATTEMPTS: AtomicUsize = AtomicUsize::new(0);
    let proxy = Proxy::start(|call| {
        let is_resize =
            call.path().ends_with("/resize") && call.path().contains("/pods/unlucky-") && !call.is_dry_run();
        match is_resize.then(|| ATTEMPTS.fetch_add(1, Ordering::Relaxed)) {
            Some(0) => Reply::status(409, "Conflict", "the object has been modified"),
            Some(1) => Reply::status(500, "InternalError", "etcdserver: request timed out"),
            _ => forward(call),
        }
    });
    let ns = Turn::take().start_with(&proxy.kubeconfig).namespace(Some("auto"));
    let web = ns.start(deployment("unlucky", 1, running("20m 64Mi")));
    web.policy(fixed("30m 96Mi"));
    web.await_resized("30m 96Mi");
    web.await_condition("ResizeBlocked", "False", "ResizeUnchanged");
    assert!(ATTEMPTS.load(Ordering::Relaxed) >= 3);
    assert_not_reverted(&ns, &web, "30m 96Mi");
}
