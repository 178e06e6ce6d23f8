//! Kubernetes' arithmetic on requests and limits. It shares no code with podfit's, so that it can disagree.

use serde_json::{Value, json};

use super::objects::{Objects, items, name, text};
use crate::base::quantity::Quantity;
use crate::base::resources::{Key, Resource, Side};

pub const CPU_REQUEST: Key = (Resource::Cpu, Side::Request);
pub const MEMORY_REQUEST: Key = (Resource::Memory, Side::Request);
pub const MEMORY_LIMIT: Key = (Resource::Memory, Side::Limit);

pub fn quantity(value: &Value) -> Option<Quantity> {
    value.as_str().map(|text| text.parse().expect("a quantity"))
}

/// `holder` is anything with `resources`: a container, its status, or a pod's spec.
pub fn amount(holder: &Value, (resource, side): Key) -> Option<Quantity> {
    quantity(&holder["resources"][side.field()][resource.name()])
}

pub fn set_amount(holder: &mut Value, (resource, side): Key, amount: Quantity) {
    holder["resources"][side.field()][resource.name()] = json!(amount);
}

/// The main container of a pod or a template. Users and faults act on this one.
pub fn app(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]
}

pub fn app_status(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

pub fn changes(before: &Value, after: &Value, resource: Resource) -> bool {
    Side::ALL.into_iter().any(|side| amount(before, (resource, side)) != amount(after, (resource, side)))
}

pub fn restarts_on(container: &Value, resource: Resource) -> bool {
    items(&container["resizePolicy"])
        .iter()
        .any(|rule| rule["resourceName"] == resource.name() && rule["restartPolicy"] == "RestartContainer")
}

pub fn sum(amounts: impl IntoIterator<Item = Quantity>) -> Quantity {
    amounts.into_iter().fold(Quantity::ZERO, |total, amount| total + amount)
}

fn containers_request(pod: &Value, resource: Resource) -> Quantity {
    sum(items(&pod["spec"]["containers"]).iter().filter_map(|container| amount(container, (resource, Side::Request))))
}

/// What a pod's spec asks of its node.
pub fn requested(pod: &Value, resource: Resource) -> Quantity {
    amount(&pod["spec"], (resource, Side::Request)).unwrap_or_else(|| containers_request(pod, resource))
}

/// What the kubelet has set aside for a pod. One that it has not started yet is about to get what it asks.
pub fn allocated(pod: &Value, resource: Resource) -> Quantity {
    let of = |status: &Value| quantity(&status["allocatedResources"][resource.name()]);
    let statuses = items(&pod["status"]["containerStatuses"]);
    if let Some(whole_pod) = of(&pod["status"]) {
        whole_pod
    } else if statuses.is_empty() || !pod["spec"]["resources"].is_null() {
        requested(pod, resource)
    } else {
        sum(statuses.iter().filter_map(of))
    }
}

/// What the scheduler and quotas count while a resize is under way.
pub fn footprint(pod: &Value, resource: Resource) -> Quantity {
    requested(pod, resource).max(allocated(pod, resource))
}

pub fn allocatable(node: &Value, resource: Resource) -> Quantity {
    quantity(&node["status"]["allocatable"][resource.name()]).unwrap_or_default()
}

/// The room that a node's other pods leave for `pod`, when each counts at `measure`.
pub fn room_for(
    objects: &Objects,
    node: &Value,
    pod: &Value,
    resource: Resource,
    measure: fn(&Value, Resource) -> Quantity,
) -> Quantity {
    let neighbours = objects.pods_on(name(node)).into_iter().filter(|other| name(other) != name(pod));
    allocatable(node, resource) - sum(neighbours.map(|other| measure(&other, resource)))
}

/// Every simulated pod has requests, so none is BestEffort. With pod-level resources, those alone decide.
pub fn is_guaranteed(pod: &Value) -> bool {
    let is_pinned = |holder: &Value| {
        Resource::ALL.into_iter().all(|resource| {
            let limit = amount(holder, (resource, Side::Limit));
            limit.is_some() && limit == amount(holder, (resource, Side::Request))
        })
    };
    if pod["spec"]["resources"].is_null() {
        items(&pod["spec"]["containers"]).iter().all(is_pinned)
    } else {
        is_pinned(&pod["spec"])
    }
}

/// The API server's validation of a pod's resources.
pub fn validate(pod: &Value) -> Result<(), String> {
    let spec = &pod["spec"];
    for resource in Resource::ALL {
        let (request, limit) = ((resource, Side::Request), (resource, Side::Limit));
        for holder in items(&spec["containers"]).iter().chain([spec]) {
            if amount(holder, limit).is_some_and(|limit| amount(holder, request) > Some(limit)) {
                return Err(format!("requests must be less than or equal to {resource} limit"));
            }
            if amount(spec, limit).is_some_and(|pod_limit| amount(holder, limit) > Some(pod_limit)) {
                return Err(format!("a container's {resource} limit must be less than or equal to pod limits"));
            }
        }
        if requested(pod, resource) < containers_request(pod, resource) {
            return Err(format!("the pod's {resource} must be greater than or equal to aggregate container requests"));
        }
    }
    Ok(())
}

/// Such as `app 500m/1 512Mi/-`.
pub fn describe(pod: &Value) -> String {
    let one = |label: &str, holder: &Value| {
        let show = |key| amount(holder, key).map_or("-".into(), |amount| amount.to_string());
        let pairs = Resource::ALL.map(|resource| Side::ALL.map(|side| show((resource, side))).join("/"));
        format!("{label} {}", pairs.join(" "))
    };
    let mut parts: Vec<String> =
        items(&pod["spec"]["containers"]).iter().map(|container| one(text(&container["name"]), container)).collect();
    if !pod["spec"]["resources"].is_null() {
        parts.push(one("pod", &pod["spec"]));
    }
    parts.join("; ")
}
