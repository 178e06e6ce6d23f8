//! The checks of whether pods can get a size at all: usage is read, namespaces have opted in, and the API server calls
//! the webhook.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Checked, Context, fail, hosting, pass, warn};
use crate::api::condition::ConditionType;
use crate::api::policy::Mode;
use crate::api::{API_VERSION, MODE_LABEL, PROBE_ANNOTATION};
use crate::base::reason::Reason;
use crate::cli::output::count;
use crate::k8s::{Error, Write, path};
use crate::model::cluster_state::ClusterState;
use crate::model::meta::Meta;
use crate::model::watched_kind::WatchedKind;
use crate::model::workload_size::StoredWorkloadSize;

/// How many namespaces are tried, since a quota or a policy engine may refuse the pod in some.
const MOST_PROBES: usize = 3;

type Namespaces = Result<Vec<Value>, Error>;

/// The WorkloadSizes say what the server really reads. Without any, this tells what it would read.
pub async fn usage(context: &Context<'_>, is_installed: bool) -> Checked {
    let mut sources = Vec::new();
    let mut faults = Vec::new();
    let take = |object: &Value| {
        let Ok(status) = StoredWorkloadSize::digest(&Meta::default(), object).status else { return };
        if let Some(condition) = status.condition(ConditionType::Recommended)
            && condition.has_reason(Reason::UsageUnavailable)
        {
            faults.push(condition.message.clone());
        }
        let has_read = !status.recommendation.is_empty();
        if let Some(source) = status.usage_source {
            sources.push((has_read, status.saved_at, source.name));
        }
    };
    if is_installed {
        context.session.api_server.for_each(&path(API_VERSION, None, &["workloadsizes"]), take).await?;
    }
    if let Some(cause) = faults.first() {
        return fail(
            format!("podfit cannot read the usage of {}: {cause}", count(faults.len(), "workload")),
            "fix that source; self-signed kubelets need --kubelet-insecure-tls",
        );
    }
    // A source that has given usage comes before one that has not, and then the newest counts.
    match sources.into_iter().max() {
        Some((true, _, name)) => return pass(format!("podfit reads {name}")),
        Some((false, _, name)) => {
            let fix = "wait a minute; a Prometheus must have cAdvisor's series, under any --prometheus-matcher";
            return warn(format!("podfit asks {name}, and has found no usage yet"), fix);
        }
        None => {}
    }
    let is_for_history = context.has_flag("--prometheus-history-only") || context.has_flag("--datadog-site");
    if context.has_flag("--prometheus-url") && !is_for_history {
        return warn(
            "podfit is set to read Prometheus, and has read nothing yet",
            "opt a namespace in, and run this again",
        );
    }
    match context.session.api_server.get(&path("metrics.k8s.io/v1beta1", None, &[])).await {
        Ok(_) => pass("metrics.k8s.io is served"),
        Err(_) => warn(
            "there is no metrics.k8s.io, so podfit would read the kubelets, and it has read nothing yet",
            "opt a namespace in and run this again, or give podfit --prometheus-url",
        ),
    }
}

/// Each namespace with the mode that podfit takes its labels for.
fn modes(context: &Context<'_>, namespaces: &Namespaces) -> Result<Vec<(Meta, Mode)>, Error> {
    let mut cluster = ClusterState { own_namespace: context.podfit_namespace.into(), ..ClusterState::default() };
    let with_mode = |object: &Value| {
        let meta = Meta::deserialize(&object["metadata"]).ok().filter(|meta| meta.deletion_timestamp.is_none())?;
        cluster.apply(&meta, WatchedKind::Namespaces.digest(&meta, Some(object)));
        let mode = cluster.namespace_mode(&meta.name);
        Some((meta, mode))
    };
    Ok(namespaces.as_ref().map_err(Clone::clone)?.iter().filter_map(with_mode).collect())
}

pub fn labels(context: &Context<'_>, namespaces: &Namespaces) -> Checked {
    let (opted_in, others): (Vec<_>, Vec<_>) =
        modes(context, namespaces)?.into_iter().partition(|(_, mode)| *mode != Mode::Disabled);
    let fix = format!("kubectl label namespace NAME {MODE_LABEL}=recommend --overwrite (or initial, or auto)");
    let typos: Vec<String> = others.iter().filter_map(|(meta, _)| typo(meta)).collect();
    match opted_in.len() {
        _ if !typos.is_empty() => warn(format!("podfit ignores {}", typos.join(", and ")), fix),
        0 => warn("no namespace has opted in", fix),
        some => pass(format!("{} opted in", count(some, "namespace"))),
    }
}

/// What looks like an attempt to opt in, on a namespace that has not.
fn typo(meta: &Meta) -> Option<String> {
    let is_meant =
        |key: &str| strsim::damerau_levenshtein(&key.to_ascii_lowercase(), MODE_LABEL) <= 4 && key.contains("mode");
    let label =
        meta.labels.iter().find(|(key, _)| is_meant(key)).map(|(key, value)| format!("the label {key}={value}"));
    let annotation =
        meta.annotation(MODE_LABEL).map(|_| format!("the annotation {MODE_LABEL}, which must be a label,"));
    Some(format!("{} on namespace {}", label.or(annotation)?, meta.name))
}

pub async fn webhook(context: &Context<'_>, namespaces: &Namespaces) -> Checked {
    if context.has_flag("--no-webhook") {
        return pass("this install only recommends, and has none");
    }
    let sizing = modes(context, namespaces)?.into_iter().filter(|(_, mode)| *mode >= Mode::Initial);
    let mut names: Vec<String> = sizing.map(|(meta, _)| meta.name).collect();
    names.sort_by_key(|name| *name != context.session.namespace);
    let mut outcome = warn(
        "no namespace is in mode initial or auto, so no pod is sent to it",
        format!("kubectl label namespace NAME {MODE_LABEL}=initial --overwrite"),
    );
    // A LimitRange may bound the size, and a quota may demand one.
    let small = json!({"cpu": "100m", "memory": "128Mi"});
    for namespace in names.iter().take(MOST_PROBES) {
        for resources in [json!({}), json!({"requests": small, "limits": small})] {
            let pods = path("v1", Some(namespace), &["pods"]);
            match context.session.api_server.dry_run(Write::Create, &pods, &probe(resources)).await {
                Ok(pod) => return judge_probe(context, namespace, &pod).await,
                Err(error) => outcome = Err(error),
            }
        }
    }
    outcome
}

async fn judge_probe(context: &Context<'_>, namespace: &str, pod: &Value) -> Checked {
    match pod["metadata"]["annotations"][PROBE_ANNOTATION].as_str().unwrap_or_default() {
        "" => fail(
            format!("a dry-run pod in {namespace} did not pass through podfit, so new pods go unsized"),
            format!("{}; {}", hosting::how_to_reach_webhook(context).await, context.see_logs()),
        ),
        version => pass(format!("podfit {version} answered a dry-run pod in {namespace}")),
    }
}

/// It meets the restricted Pod Security profile, and is never stored.
fn probe(resources: Value) -> Value {
    json!({
        "metadata": {"generateName": "podfit-doctor-", "annotations": {PROBE_ANNOTATION: ""}},
        "spec": {
            "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe",
                "image": "podfit-doctor:0",
                "resources": resources,
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_of_the_label_is_pointed_out_and_another_tools_label_is_not() {
        let found = |metadata: Value| typo(&Meta::deserialize(metadata).unwrap()).is_some();
        assert!(found(json!({"labels": {"podfit.dev/mode": "Auto"}})));
        assert!(found(json!({"labels": {"podfit.io/mode": "auto"}})));
        assert!(found(json!({"annotations": {"podfit.dev/mode": "auto"}})));
        assert!(!found(json!({"labels": {"istio.io/dataplane-mode": "ambient", "podfit.dev/team": "a"}})));
    }
}
