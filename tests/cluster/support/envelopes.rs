//! A stand-in for a cluster that can resize pods with envelopes (1.36, or 1.35 with its gate on).
//!
//! It answers `pods/resize` for those pods by that server's rules, and keeps what it accepted in an annotation on the
//! real pod. It shows every pod with the status that a real 1.36.2 kubelet on cgroup v2 gave those in tests/recorded.

use http::Request;
use serde_json::{Value, json};

use super::api::{self, Reply};
use super::build::with;
use super::proxy::{Proxy, forward};
use super::read::{annotation, containers, items, text, thousandths};
use super::server::Call;

const ACCEPTED: &str = "stand-in.example.com/resources";
const LACKS_FEATURE: &str = "pod update requires features";

/// What a cluster accepts in a resize of a pod that has an envelope.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    None,
    /// The server has the feature and the node lacks it.
    ContainersOnly,
    Full,
}

/// What the test cluster has, going by its version and its gates.
pub fn real_support() -> Support {
    let metrics = api::exchange(&api::ADMIN, Request::get("/metrics").body(Vec::new()).unwrap()).body;
    let gate = r#"kubernetes_feature_enabled{name="InPlacePodLevelResourcesVerticalScaling""#;
    let is_on = metrics.lines().any(|line| line.starts_with(gate) && line.ends_with(" 1"));
    if is_on { Support::Full } else { Support::None }
}

pub fn stand_in(support: Support) -> Proxy {
    let handler = move |call: &Call| match call.path().strip_suffix("/resize") {
        Some(pod) => resize(pod, call, support).map_or_else(|refusal| refusal, |pod| Reply::ok(&pod)),
        None if call.path() == "/version" => {
            let newer = json!({"minor": "36", "gitVersion": "v1.36.0"});
            Reply::ok(&with(forward(call).json().unwrap(), newer))
        }
        None => forward(call),
    };
    Proxy::rewriting(handler, if support == Support::Full { from_new_kubelet } else { from_old_kubelet })
}

fn from_new_kubelet(pod: &mut Value) {
    if pod["status"]["containerStatuses"].is_array() {
        let first_memory_request = pod_request(pod, "memory") / 1000;
        overlay(pod);
        report_whole_pod(pod, first_memory_request);
    } else {
        overlay(pod);
    }
}

fn from_old_kubelet(pod: &mut Value) {
    overlay(pod);
    if pod["status"]["containerStatuses"].is_array() {
        json_patch::merge(pod, &json!({"status": {"resources": null, "allocatedResources": null}}));
    }
}

/// Gives a real pod's spec and container statuses the sizes that the stand-in has accepted for it, if any.
pub fn overlay(pod: &mut Value) {
    let Some(accepted) = annotation(pod, ACCEPTED) else {
        return;
    };
    let accepted: Value = serde_json::from_str(accepted).unwrap();
    pod["spec"]["resources"] = accepted["envelope"].clone();
    for list in
        ["/spec/containers", "/spec/initContainers", "/status/containerStatuses", "/status/initContainerStatuses"]
    {
        for container in pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let resources = &accepted["containers"][text(&container["name"])];
            container["resources"] = resources.clone();
            if let Some(allocated) = container.get_mut("allocatedResources") {
                *allocated = resources["requests"].clone();
            }
        }
    }
}

/// Adds what the kubelet says about the pod as a whole, envelope or not. `allocatedResources` is exact. In `resources`
/// the memory request stays what it was at the start, and the CPU request comes back from `cpu.weight`.
pub fn report_whole_pod(pod: &mut Value, first_memory_request: i64) {
    let millicores = |amount: i64| format!("{amount}m");
    let bytes = |amount: i64| if amount % (1 << 20) == 0 { format!("{}Mi", amount >> 20) } else { amount.to_string() };
    let cpu = pod_request(pod, "cpu");
    let shares = (cpu * 1024 / 1000).max(2);
    let weight = 1 + (shares - 2) * 9999 / 262_142;
    let shares_read_back = 2 + (weight - 1) * 262_142 / 9999;
    let mut resources = json!({"requests": {"cpu": millicores((shares_read_back * 1000 + 1023) / 1024), "memory": bytes(first_memory_request)}});
    if let Some(limit) = pod_limit(pod, "cpu") {
        resources["limits"]["cpu"] = millicores(limit).into();
    }
    if let Some(limit) = pod_limit(pod, "memory") {
        resources["limits"]["memory"] = bytes(limit / 1000).into();
    }
    pod["status"]["allocatedResources"] =
        json!({"cpu": millicores(cpu), "memory": bytes(pod_request(pod, "memory") / 1000)});
    pod["status"]["resources"] = resources;
}

fn pod_request(pod: &Value, resource: &str) -> i64 {
    pod["spec"]["resources"]["requests"].get(resource).map_or_else(|| aggregate(pod, resource), thousandths)
}

/// The limit on the pod's cgroup: the envelope's, or else the containers' sum if each has one.
fn pod_limit(pod: &Value, resource: &str) -> Option<i64> {
    let limit = |part: &Value| part["resources"]["limits"].get(resource).map(thousandths);
    limit(&pod["spec"]).or_else(|| containers(pod).map(limit).sum())
}

fn invalid(message: &str) -> Reply {
    Reply::status(422, "Invalid", &format!("Pod is invalid: {message}"))
}

fn resize(path: &str, call: &Call, support: Support) -> Result<Value, Reply> {
    let mut old = api::get(path)?;
    if old["spec"]["resources"].is_null() {
        return forward(call).json();
    }
    if support == Support::None {
        return Err(invalid("pods with pod-level resources cannot be resized"));
    }
    overlay(&mut old);
    if call.head.headers["content-type"] != api::STRATEGIC {
        return Err(Reply::status(415, "UnsupportedMediaType", "only strategic merge patches"));
    }
    let patch = call.json();
    let differs = |field: &str| patch["metadata"].get(field).is_some_and(|v| *v != old["metadata"][field]);
    if differs("uid") {
        return Err(invalid("metadata.uid: field is immutable"));
    }
    if differs("resourceVersion") {
        return Err(Reply::status(409, "Conflict", "the object has been modified"));
    }
    let new = patched(&old, &patch)?;
    validate(&old, &new)?;
    if support != Support::Full && new["spec"]["resources"] != old["spec"]["resources"] {
        let feature = "InPlacePodLevelResourcesVerticalScaling";
        let message = format!("{LACKS_FEATURE} {feature} which are not available on the node");
        return Err(Reply::status(403, "Forbidden", &message));
    }
    let mut accepted = json!({"envelope": new["spec"]["resources"]});
    for container in containers(&new) {
        accepted["containers"][text(&container["name"])] = container["resources"].clone();
    }
    let query = if call.is_dry_run() { "?dryRun=All" } else { "" };
    let note = json!({"metadata": {"annotations": {ACCEPTED: accepted.to_string()}}});
    api::patch(&format!("{path}{query}"), api::MERGE, &note)
}

/// Only resources are taken from the patch.
fn patched(old: &Value, patch: &Value) -> Result<Value, Reply> {
    let mut new = old.clone();
    let merge = |target: &mut Value, change: &Value| {
        if let Some(resources) = change.get("resources") {
            json_patch::merge(&mut target["resources"], resources);
        }
    };
    merge(&mut new["spec"], &patch["spec"]);
    for list in ["containers", "initContainers"] {
        for change in items(&patch["spec"][list]) {
            let at = items(&old["spec"][list]).iter().position(|c| c["name"] == change["name"]);
            let at = at.ok_or_else(|| invalid("containers may not be added on resize"))?;
            merge(&mut new["spec"][list][at], change);
        }
    }
    Ok(new)
}

fn validate(old: &Value, new: &Value) -> Result<(), Reply> {
    let require = |holds: bool, rule: &str| holds.then_some(()).ok_or_else(|| invalid(rule));
    let every = |pod: &Value| -> Vec<Value> {
        containers(pod).chain([&pod["spec"]]).map(|part| part["resources"].clone()).collect()
    };
    let envelope = &new["spec"]["resources"];
    for resource in ["cpu", "memory"] {
        let amount = |resources: &Value, side: &str| resources[side].get(resource).map(thousandths);
        for (before, after) in every(old).iter().zip(&every(new)) {
            for side in ["requests", "limits"] {
                let kept = amount(before, side).is_none() || amount(after, side).is_some();
                require(kept, "resource requests and limits cannot be removed")?;
            }
            let fits = amount(after, "limits").is_none_or(|l| amount(after, "requests") <= Some(l));
            require(fits, "requests must be less than or equal to limits")?;
        }
        let covered = amount(envelope, "requests").is_none_or(|r| r >= aggregate(new, resource));
        require(covered, "must be greater than or equal to aggregate container requests")?;
        for container in items(&new["spec"]["containers"]) {
            let limit = amount(&container["resources"], "limits");
            let fits = amount(envelope, "limits").is_none_or(|outer| limit <= Some(outer));
            require(fits, "must be less than or equal to pod limits")?;
        }
    }
    require(is_guaranteed(old) == is_guaranteed(new), "Pod QOS Class may not change")
}

fn aggregate(pod: &Value, resource: &str) -> i64 {
    let request = |container: &Value| thousandths(&container["resources"]["requests"][resource]);
    let (mut sidecars, mut peak) = (0, 0);
    for init in items(&pod["spec"]["initContainers"]) {
        peak = peak.max(sidecars + request(init));
        if init["restartPolicy"] == "Always" {
            sidecars += request(init);
        }
    }
    peak.max(sidecars + items(&pod["spec"]["containers"]).iter().map(request).sum::<i64>())
}

fn is_guaranteed(pod: &Value) -> bool {
    let envelope = &pod["spec"]["resources"];
    ["cpu", "memory"].iter().all(|resource| {
        let limit = thousandths(&envelope["limits"][resource]);
        limit > 0 && limit == thousandths(&envelope["requests"][resource])
    })
}
