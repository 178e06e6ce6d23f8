//! A kubelet with `cpuCFSQuota: false` and the static CPU manager. `make test-kubelet-settings` starts it.

use crate::safety::evidence::name;
use crate::support::prelude::*;

#[test]
#[ignore = "needs a cluster of its own: make test-kubelet-settings"]
fn a_new_cpu_limit_is_confirmed_although_the_kubelet_never_reports_it() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 2, running("50m/100m 32Mi")));
    web.policy(with(persisted_in_place(fixed("150m -")), json!({"pacing": {"canaryPercent": 50}})));
    web.await_pods("150m/150m 32Mi");
    web.await_true("Persisted");
    web.await_phase("Settled");
    let pod = web.pods().remove(0);
    assert_eq!(actual_size(&pod, "app"), "150m/100m 32Mi", "{} reports its limit, so this shows nothing", name(&pod));
}

#[test]
#[ignore = "needs a cluster of its own: make test-kubelet-settings"]
fn memory_changes_where_the_static_cpu_manager_refuses_cpu() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, running("50m/50m 32Mi/32Mi")));
    let before = identities(&web.pods());
    web.policy(fixed("80m 48Mi"));
    web.await_resized("50m/50m 48Mi/48Mi");
    web.await_blocked("ResizeInfeasible");
    web.await_next_pod("80m/80m 48Mi/48Mi");
    assert_eq!(identities(&web.pods()), before);
}
