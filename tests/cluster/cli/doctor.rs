//! `doctor`, with podfit outside the cluster. The install and version tests run it too.

use crate::support::api::Reply;
use crate::support::cgroups;
use crate::support::cli::{Ran, assert_snapshot, command, run};
use crate::support::envelopes::{self, Support};
use crate::support::namespace::ensure;
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};

/// Without the lines that depend on the machine, or on what other tests have left in the cluster.
/// Those that depend on the cluster's version are checked here.
fn steady_lines(ran: &Ran) -> String {
    let about_envelopes = match envelopes::real_support() {
        Support::Full => "PASS   pod-level-resize   pods with pod-level resources can be resized\n",
        _ => {
            "WARN   pod-level-resize   pods with pod-level resources are sized at creation only\n                          \
             fix: if you have such pods, upgrade to 1.36, or turn on InPlacePodLevelResourcesVerticalScaling in 1.35\n"
        }
    };
    assert!(ran.stdout.starts_with(&format!("PASS   version            Kubernetes 1.{}\n", lab::minor())), "{ran:#?}");
    assert!(ran.stdout.contains(about_envelopes), "{ran:#?}");

    let varying = ["version", "pod-level-resize", "cgroup", "usage", "namespaces"];
    let mut is_kept = true;
    let lines = ran.stdout.lines().filter(|line| {
        let check = if line.starts_with(' ') { None } else { line.split_whitespace().nth(1) };
        is_kept = check.map_or(is_kept, |check| !varying.contains(&check));
        is_kept
    });
    lines.map(|line| format!("{line}\n")).collect()
}

#[test]
fn it_passes_a_working_podfit_and_fails_one_that_is_dead() {
    if lab::lacks_node() {
        return;
    }
    let podfit = Turn::take().start();
    let (ns, typo) = (podfit.namespace(Some("auto")), podfit.namespace(Some("Auto")));
    let web = ns.start(deployment("web", 1, running("10m 32Mi")));
    until("usage has been read", || web.status()["recommendation"].is_object());
    // WorkloadSizes that other tests have left are taken over in a moment.
    let alive = until_it("no check fails", || ns.run("doctor"), |ran| ran.code == 0);
    assert!(alive.stdout.contains("PASS   usage              podfit reads the kubelets\n"), "{alive:#?}");
    assert!(alive.stdout.contains(&format!("the label podfit.dev/mode=Auto on namespace {}", typo.name)), "{alive:#?}");
    let about_cgroups = match (lab::has_native_node(), cgroups::is_v2()) {
        (true, true) => "the nodes have cgroup v2",
        (true, false) => "has cgroup v1",
        // The API server does not proxy to a kubelet on loopback.
        (false, _) => "the nodes' cgroup version is unknown",
    };
    assert!(alive.stdout.contains(about_cgroups), "{alive:#?}");
    let holder = ns.run("doctor -o json").json()["items"][8]["message"].take();
    ns.assert_snapshot(
        "doctor",
        &steady_lines(&alive).replace(text(&holder), "HOST leads").replace(env!("CARGO_PKG_VERSION"), "VERSION"),
    );

    // An account that may see nothing learns nothing bad, so it is no failure.
    let blind = ns.run("doctor --as nobody -o json").json();
    let results: Vec<&str> = items(&blind["items"]).iter().map(|item| text(&item["result"])).collect();
    let envelopes = if envelopes::real_support() == Support::Full { "PASS" } else { "WARN" };
    assert_eq!(results.join(" "), format!("PASS PASS {envelopes} WARN WARN WARN WARN WARN WARN WARN WARN WARN WARN"));

    let finding = |check: &str| {
        let report: Value = serde_json::from_str(&ns.run("doctor -o json").stdout).unwrap();
        let item = items(&report["items"]).iter().find(|item| item["check"] == check).unwrap();
        format!("{} {}", text(&item["result"]), text(&item["message"]))
    };
    ensure("podfit-agent", None);
    let placed = json!({"metadata": {"namespace": "podfit-agent"}});
    let agent = api::apply(with(workload("DaemonSet", "podfit-agent", 0, pending("10m -")), placed)).unwrap();
    assert!(finding("agent").starts_with("FAIL the node agent's DaemonSet has no pod"));
    until("the gauge shows the agent", || podfit.get("/metrics").body.contains("podfit_agent_installed 1"));
    agent.delete();

    Object::of(&web.record()).merge(json!({"status": {"usage": "9:from a later release"}}));
    assert_eq!(finding("records"), "FAIL podfit cannot read 1 object of its own");
    until_eq(|| web.status()["summary"]["reason"].take(), "RecordUnreadable");
    ns.run("reset deploy/web").ok();
    until("the usage has been discarded", || finding("records").starts_with("PASS"));

    podfit.terminate();
    let dead = ns.run("doctor");
    assert_eq!((dead.code, dead.stderr.as_str()), (1, "podfit: 2 checks failed; each has its fix above\n"));
    ns.assert_snapshot("doctor-dead", &steady_lines(&dead));
}

#[test]
fn before_an_install_it_checks_the_cluster_alone() {
    let proxy =
        Proxy::start(|call| match call.path().starts_with("/apis/podfit.dev") || call.path().contains("/proxy/") {
            true => Reply::status(404, "NotFound", "the server could not find the requested resource"),
            false => forward(call),
        });
    let ran = run(command(&proxy.kubeconfig, "doctor"));
    assert!(ran.stdout.contains("WARN   cgroup             the nodes' cgroup version is unknown"), "{ran:#?}");
    assert_eq!((ran.code, ran.stderr.as_str()), (1, "podfit: 1 check failed; each has its fix above\n"));
    assert_snapshot("doctor-uninstalled", &steady_lines(&ran));
}
