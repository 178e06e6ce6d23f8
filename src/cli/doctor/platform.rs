//! The checks of what the cluster can do, whether or not podfit is in it: its version, in-place resize, and the nodes'
//! cgroup version. A feature gate cannot be read, so it is tried with a dry run.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Checked, Context, fail, pass, warn};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::Resources;
use crate::k8s::pod_resize::PodApi;
use crate::k8s::{Error, path};
use crate::model::features::Features;
use crate::model::json::items;
use crate::model::meta::Meta;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Role};
use crate::plan::refusal::Refusal;

const OLDEST: u32 = 27;
const RESIZES_BY_DEFAULT: u32 = 33;
const GATE_FIX: &str = "upgrade to 1.33, or turn on the InPlacePodVerticalScaling gate; mode initial works without it";
/// The most kinds of node whose kubelets are asked.
const MOST_KUBELETS: usize = 10;

/// Running pods with their namespaces, to try resizes on with a dry run.
pub type Pods = Result<Vec<(String, Pod)>, Error>;

pub async fn some_pods(context: &Context<'_>) -> Pods {
    let session = context.session;
    let page =
        |namespace| format!("{}?limit=250&fieldSelector=status.phase%3DRunning", path("v1", namespace, &["pods"]));
    let list = match session.api_server.get(&page(None)).await {
        Err(error) if error.code() == Some(403) => session.api_server.get(&page(Some(&session.namespace))).await,
        list => list,
    };
    let digest = |object: &Value| {
        let meta = Meta::deserialize(&object["metadata"]).ok()?;
        let pod = Pod::digest(&meta, object);
        (pod.is_active() && !pod.is_windows && pod.owner.as_ref().is_none_or(|owner| owner.kind != "Node"))
            .then_some((meta.namespace, pod))
    };
    Ok(items(&list?["items"]).filter_map(digest).collect())
}

pub fn version(Features { minor, .. }: Features) -> Checked {
    match minor {
        RESIZES_BY_DEFAULT.. => pass(format!("Kubernetes 1.{minor}")),
        OLDEST.. => {
            warn(format!("Kubernetes 1.{minor} resizes running pods only behind a feature gate"), "upgrade to 1.33")
        }
        _ => fail(format!("Kubernetes 1.{minor} is older than podfit supports"), "upgrade to 1.27, or better 1.33"),
    }
}

pub async fn resize(context: &Context<'_>, pods: &Pods) -> Checked {
    let features = context.session.features;
    if features.has_resize_subresource {
        return pass("pods/resize is served");
    }
    let plain = if features.may_resize() { try_resize(context, pods, false).await? } else { Some(false) };
    match plain {
        Some(true) => pass("there is no pods/resize, but the plain patch of older versions works"),
        Some(false) => fail("running pods cannot be resized: there is no pods/resize", GATE_FIX),
        None => warn("there is no pods/resize, and no pod to try the plain patch on", "start a pod that requests CPU"),
    }
}

pub async fn pod_level_resize(context: &Context<'_>, pods: &Pods) -> Checked {
    let features = context.session.features;
    // Only on 1.35 does it hang on a gate that is off by default, but a vendor may have turned it off on any.
    let tried = if features.minor >= 35 { try_resize(context, pods, true).await.ok().flatten() } else { None };
    match tried.unwrap_or(features.resizes_envelopes()) {
        true => pass("pods with pod-level resources can be resized"),
        false => warn(
            "pods with pod-level resources are sized at creation only",
            "if you have such pods, upgrade to 1.36, or turn on InPlacePodLevelResourcesVerticalScaling in 1.35",
        ),
    }
}

/// Whether a dry run that adds a millicore gets past the feature gates. `None` if there is no pod to try.
async fn try_resize(context: &Context<'_>, pods: &Pods, of_envelope: bool) -> Result<Option<bool>, Error> {
    let session = context.session;
    let mut candidates = pods.as_ref().map_err(Clone::clone)?.iter().filter_map(|(namespace, pod)| {
        let before = pod.resources.as_deref().ok().filter(|resources| resources.envelope.is_some() == of_envelope)?;
        Some((namespace, pod, before, nudged(before)?))
    });
    let Some((namespace, pod, before, after)) = candidates.next() else { return Ok(None) };
    let (api_server, features) = (&session.api_server, session.features);
    let pod_api = PodApi { api_server, index: None, features, namespace, name: &pod.name, uid: &pod.uid };
    match pod_api.dry_run_resize("", before, &after).await {
        Ok(_) => Ok(Some(true)),
        Err(Error::Denied(denial)) => match Refusal::of(&denial) {
            Some(Refusal::AllPods(note, _)) if note.reason == Reason::ResizeUnsupported => Ok(Some(false)),
            Some(Refusal::Envelopes(_) | Refusal::FixedEnvelope) => Ok(Some(false)),
            _ => Err(Error::Denied(denial)),
        },
        Err(error) => Err(error),
    }
}

fn nudged(before: &PodResources) -> Option<PodResources> {
    let mut after = before.clone();
    let mut regular = after
        .containers
        .iter_mut()
        .filter(|container| container.role == Role::Regular)
        .map(|container| &mut container.resources);
    let resources: &mut Resources = after.envelope.as_mut().or_else(|| regular.next())?;
    resources.requests.cpu = Some(resources.requests.cpu? + Quantity::MILLI);
    resources.limits.cpu = resources.limits.cpu.map(|limit| limit + Quantity::MILLI);
    Some(after)
}

/// Only a kubelet's metrics tell. Nodes with the same image, kernel and kubelet are taken to agree.
pub async fn cgroup(context: &Context<'_>) -> Checked {
    let mut kinds = BTreeMap::new();
    let take = |node: &Value| {
        let info = &node["status"]["nodeInfo"];
        let kind = ["osImage", "kernelVersion", "kubeletVersion"].map(|field| info[field].to_string());
        if info["operatingSystem"] == "linux"
            && let Some(name) = node["metadata"]["name"].as_str()
        {
            kinds.entry(kind).or_insert_with(|| name.to_owned());
        }
    };
    context.session.api_server.for_each(&path("v1", None, &["nodes"]), take).await?;
    let ask = async |node: &String| {
        let metrics =
            context.session.api_server.get_bytes(&path("v1", None, &["nodes", node, "proxy", "metrics"])).await;
        let metrics = String::from_utf8(metrics.ok()?).ok()?;
        metrics.lines().find_map(|line| line.strip_prefix("kubelet_cgroup_version ")?.parse::<u8>().ok())
    };
    let versions = futures::future::join_all(kinds.values().take(MOST_KUBELETS).map(ask)).await;
    match kinds.values().zip(&versions).find(|(_, version)| **version == Some(1)) {
        Some((node, _)) => warn(
            format!("node {node} has cgroup v1, which Kubernetes no longer develops"),
            "move to a node image with cgroup v2; podfit works on both",
        ),
        None if versions.is_empty() || versions.contains(&None) => warn(
            "the nodes' cgroup version is unknown, since their kubelets did not tell",
            "on a node, `stat -fc %T /sys/fs/cgroup` prints cgroup2fs for v2",
        ),
        None => pass("the nodes have cgroup v2"),
    }
}
