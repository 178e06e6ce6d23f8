//! A rescue on the node with cgroup v2, by a server that runs on the other node.

use super::{Install, agent_on};
use crate::safety::evidence::{await_event, name, restarts};
use crate::support::prelude::*;

/// Takes 90% of a limit of 128Mi, waits there for a higher one, and then passes the old one.
const GROW: &str = r#"
take() { dd if=/dev/zero bs=1M count=$1 2>/dev/null; }
{
  take 115
  until [ "$(cat /sys/fs/cgroup/memory.max)" -gt 134217728 ]; do sleep 1; done
  take 25
  echo survived >&2
  sleep 3600
} | dd of=/dev/null bs=1G count=1 iflag=fullblock"#;

#[test]
#[ignore = "needs two nodes: make test-nodes"]
fn a_container_on_cgroup_v2_is_rescued() {
    if lab::lacks_native_node() {
        return;
    }
    // The agent's DaemonSet tolerates this, and the server does not.
    lab::kubectl(&["cordon", "vm1"]);
    let install = Install::with_agent().unwrap();
    lab::kubectl(&["uncordon", "vm1"]);
    until_eq(|| agent_on("vm1")["status"]["phase"].clone(), "Running");

    let unpaced = policy("SizingPolicy", "unpaced", json!({}));
    api::apply(with(unpaced, json!({"metadata": {"namespace": install.shop}}))).unwrap();

    let grower = |size: &str| running_with(&[with(container("app", size), json!({"command": ["sh", "-c", GROW]}))]);
    let mut cases = vec![("plain", grower("100m 64Mi/128Mi"), "app memory limit 128Mi ->")];
    if lab::minor() >= 36 {
        cases.push((
            "both-limits",
            enveloped("100m 64Mi/128Mi", grower("100m 64Mi/128Mi")),
            "envelope memory limit 128Mi ->",
        ));
        cases.push(("pod-limit", enveloped("100m 64Mi/128Mi", grower("100m 64Mi")), "envelope memory limit 128Mi ->"));
    }
    for (case, pod_spec, change) in cases {
        let web = install.add(deployment(case, 1, on_node("vm1", pod_spec)));
        let pod = web.pod();
        await_event(&web, "Rescued", change);
        let log = || lab::kubectl(&["logs", "--namespace", &install.shop, name(&pod)]);
        until_it("it has outgrown its old limit", log, |log| log.contains("survived"));
        until_it("new pods get the peak", || web.next_pod(), |next| (140..160).contains(&mebibytes(next, "app")));
        web.await_phase("Settled");
        assert_eq!((name(&web.pod()), restarts(&web.pod())), (name(&pod), 0));
    }
}
