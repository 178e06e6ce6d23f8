//! The checks of whether podfit is installed and alive: its CRDs and Deployment, its webhook's certificate, the
//! Lease that its leader renews, what it has stored, and its node agent.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Checked, Context, fail, pass, warn};
use crate::api::API_VERSION;
use crate::api::agent::AGENT;
use crate::base::schedule::{Span, Time};
use crate::cli::output::count;
use crate::clock;
use crate::k8s::checkpoints;
use crate::k8s::path;
use crate::k8s::write_fence::LEASE_DURATION;
use crate::model::checkpoint::StoredCheckpoint;
use crate::model::json::items;
use crate::model::meta::Meta;
use crate::model::watched_kind::WatchedKind;
use crate::model::workload_size::{StoredWorkloadSize, Unreadable};
use crate::recommend::LearnedUsage;
use crate::tls;

/// As in the alert rule.
const SOON: Span = Span::days(7);
/// Long enough for a leader to renew its Lease.
const RENEWAL: Duration = Duration::from_secs(3);

pub async fn installed(context: &Context<'_>, has_crds: bool) -> Checked {
    if !has_crds {
        return fail("podfit is not installed: its CRDs are missing", "install the chart or manifests/install.yaml");
    }
    let checkpoints = WatchedKind::Custom { api_version: API_VERSION.into(), kind: "UsageCheckpoint".into() };
    for kind in [WatchedKind::Policies, WatchedKind::ClusterPolicies, checkpoints] {
        if context.session.api_server.discover(&kind).await?.is_none() {
            let fix = "podfit crds | kubectl apply --server-side -f -";
            return fail(format!("the CRD of {} is missing", kind.kind().1), fix);
        }
    }
    let namespace = context.podfit_namespace;
    let Some(deployment) = context.deployment.clone()? else {
        return pass(format!("the CRDs are there; {namespace} has no Deployment, so podfit must run elsewhere"));
    };
    let [ready, wanted] = [&deployment["status"]["readyReplicas"], &deployment["spec"]["replicas"]]
        .map(|count| count.as_u64().unwrap_or(0));
    let message = format!("{ready} of {wanted} replicas are ready");
    let fix = format!("see `kubectl describe pods -n {namespace}`");
    match ready {
        0 => fail(message, fix),
        _ if ready < wanted => warn(message, fix),
        _ => pass(message),
    }
}

pub async fn certificate(context: &Context<'_>) -> Checked {
    if context.has_flag("--no-webhook") {
        return pass("this install has no webhook, and needs none");
    }
    let mounted = items(&context.pod_spec()["volumes"]).find(|volume| volume["name"] == "tls");
    let mounted = mounted.and_then(|volume| volume["secret"]["secretName"].as_str());
    let name = mounted.unwrap_or(tls::SECRET_NAME);
    let fix = match mounted {
        Some(_) => format!("renew the Secret {name}; podfit reloads it"),
        None => format!("podfit should have renewed it; {}", context.see_logs()),
    };
    let secret = context.find(&path("v1", Some(context.podfit_namespace), &["secrets", name])).await?;
    match secret.as_ref().and_then(tls::expiry) {
        Some(expiry) => judge_expiry(expiry, clock::now(), fix),
        // Outside the cluster it may serve from files.
        None if matches!(context.deployment, Ok(None)) => warn(
            format!("there is no Secret {name} to read it from"),
            "start podfit, or check the files in its --cert-dir",
        ),
        None => fail(format!("the Secret {name} holds no certificate"), fix),
    }
}

fn judge_expiry(expiry: Time, now: Time, fix: String) -> Checked {
    match expiry - now {
        left if left <= Span(0) => fail(format!("it expired at {expiry}, so new pods go unsized"), fix),
        left if left < SOON => warn(format!("it expires at {expiry}"), fix),
        _ => pass(format!("it is valid until {expiry}")),
    }
}

pub async fn leader(context: &Context<'_>) -> Checked {
    let lease_path = path("coordination.k8s.io/v1", Some(context.podfit_namespace), &["leases", "podfit"]);
    let lease = context.find(&lease_path).await?.unwrap_or_default();
    let renewed = |lease: &Value| Time::deserialize(&lease["spec"]["renewTime"]).ok();
    let fix = format!("start podfit, or {}; --podfit-namespace says where it is", context.see_logs());
    let Some(holder) = lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty()) else {
        return fail("no replica leads, so nothing is measured or resized", fix);
    };
    // This machine's clock may be wrong, so a Lease that looks old is given the time to be renewed.
    if renewed(&lease).is_none_or(|at| (clock::now() - at).0.unsigned_abs() > LEASE_DURATION.as_secs()) {
        tokio::time::sleep(RENEWAL).await;
        if context.find(&lease_path).await?.is_none_or(|later| renewed(&later) == renewed(&lease)) {
            return fail("the leader has stopped renewing its Lease, and no replica has taken over", fix);
        }
    }
    pass(format!("{} leads", holder.rsplit_once('_').map_or(holder, |(host, _)| host)))
}

pub async fn records(context: &Context<'_>) -> Checked {
    let (api_server, mut faults) = (&context.session.api_server, Vec::new());
    let take_workload_size = |object: &Value| {
        let meta = Meta::deserialize(&object["metadata"]).unwrap_or_default();
        let fault = match StoredWorkloadSize::digest(&meta, object).status {
            Ok(status) => LearnedUsage::decode(&status.usage).err().map(Unreadable::inline_usage),
            Err(fault) => Some(fault),
        };
        faults.extend(fault.map(|fault| format!("{}/{}: {fault}", meta.namespace, meta.name)));
    };
    api_server.for_each(&path(API_VERSION, None, &["workloadsizes"]), take_workload_size).await?;
    let take_checkpoint = |StoredCheckpoint { namespace, name, usage, .. }| {
        let decode = |usage: String| LearnedUsage::decode(&usage).map_err(|cause| Unreadable::checkpoint(&name, cause));
        faults.extend(usage.and_then(decode).err().map(|fault| format!("{namespace}/{name}: {fault}")));
    };
    checkpoints::for_each(api_server, None, take_checkpoint).await?;
    match faults.first() {
        Some(first) => fail(format!("podfit cannot read {} of its own", count(faults.len(), "object")), first),
        None => pass("every WorkloadSize and UsageCheckpoint can be read"),
    }
}

pub async fn agent(context: &Context<'_>) -> Checked {
    let Some(daemon_set) = context.find(&path("apps/v1", Some(AGENT), &["daemonsets", AGENT])).await? else {
        return pass("the node agent is not installed, and is optional");
    };
    let [ready, wanted] =
        ["numberReady", "desiredNumberScheduled"].map(|field| daemon_set["status"][field].as_u64().unwrap_or(0));
    let fix = format!("see `kubectl describe daemonset {AGENT} -n {AGENT}`");
    match ready {
        0 => fail("the node agent's DaemonSet has no pod that is ready, so no container is rescued", fix),
        _ if ready < wanted => warn(format!("the node agent is ready on {ready} of {wanted} nodes"), fix),
        _ => pass(format!("the node agent is ready on {}", count(ready as usize, "node"))),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{Fail, Pass, Warn};
    use super::*;

    #[test]
    fn a_certificate_warns_in_its_last_week_and_fails_at_its_end() {
        let verdict = |left: i64| judge_expiry(Time(left), Time(0), String::new()).unwrap().result;
        assert_eq!([SOON.0, SOON.0 - 1, 1, 0].map(verdict), [Pass, Warn, Warn, Fail]);
    }
}
