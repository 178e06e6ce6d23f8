//! What people do to the cluster. Each action adds its line to the story.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::cluster::pod_api::{QUOTA, quota_key, quota_used};
use super::log::Actor;
use super::objects::{HPAS, NAMESPACE, PDBS, name, plural, text};
use super::sizes::{amount, app, describe, footprint, room_for, set_amount};
use crate::base::quantity::Quantity;
use crate::base::resources::{Resource, Side};

/// In millicores or Mi. An odd number keeps a person's value apart from every value of podfit's.
const RAISE: i64 = 107;

/// Creates the object, or replaces it.
pub fn apply(cluster: &mut Cluster, plural: &str, object: Value) {
    if cluster.objects.get(plural, name(&object)).is_some() {
        cluster.update(Actor::User, plural, object);
    } else {
        cluster.create(Actor::User, plural, object);
    }
}

fn edit_workload(cluster: &mut Cluster, workload: &str, change: impl FnOnce(&mut Value)) {
    let plural = plural(&cluster.objects.workload(workload));
    cluster.edit(Actor::User, &plural, workload, change);
}

pub fn set_policy(cluster: &mut Cluster, workload: &str, mut spec: Value) {
    cluster.tell(format!("the policy of {workload} becomes {spec}"));
    spec["target"] = json!({"kind": cluster.objects.workload(workload)["kind"], "name": workload});
    apply(cluster, "sizingpolicies", json!({"metadata": {"name": workload, "namespace": NAMESPACE}, "spec": spec}));
}

pub fn ask_for(cluster: &mut Cluster, workload: &str, cpu: Quantity, memory: Quantity) {
    cluster.tell(format!("the policy of {workload} asks for {cpu} and {memory}"));
    cluster.edit(Actor::User, "sizingpolicies", workload, |policy| {
        policy["spec"]["source"] = json!({"fixed": [{"container": "app", "cpu": cpu, "memory": memory}]});
    });
}

/// Groups the pods in the way that suits the workload's kind.
pub fn size_apart(cluster: &mut Cluster, workload: &str) {
    let groups = match text(&cluster.objects.workload(workload)["kind"]) {
        "StatefulSet" => json!({"by": "Ordinal"}),
        "DaemonSet" => json!({"by": "NodeSize"}),
        _ => json!({"by": "PodLabel", "label": "app"}),
    };
    cluster.tell(format!("the pods of {workload} are grouped as {groups}"));
    cluster.edit(Actor::User, "sizingpolicies", workload, |policy| policy["spec"]["groups"] = groups);
}

pub fn scale(cluster: &mut Cluster, workload: &str, replicas: u32) {
    cluster.tell(format!("{workload} is scaled to {replicas}"));
    edit_workload(cluster, workload, |workload| workload["spec"]["replicas"] = replicas.into());
}

pub fn release_image(cluster: &mut Cluster, workload: &str) {
    cluster.tell(format!("{workload} gets a new image"));
    edit_workload(cluster, workload, |workload| {
        let image = format!("app:{}", text(&workload["metadata"]["resourceVersion"]));
        workload["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
    });
}

pub fn raise_template(cluster: &mut Cluster, workload: &str, resource: Resource) {
    let mut edited = Value::clone(&cluster.objects.workload(workload));
    // Putting the declared value back after a persist is no raise, so this goes above that too.
    let annotation = text(&edited["metadata"]["annotations"]["podfit.dev/declared"]);
    let declared: Value = serde_json::from_str(annotation).unwrap_or_default();
    let declared = json!({"resources": declared["containers"]["app"]});
    raise(&mut edited["spec"]["template"], resource, &declared);
    cluster.tell(format!("the template of {workload} is raised to {}", describe(&edited["spec"]["template"])));
    cluster.update(Actor::User, &plural(&edited), edited);
}

pub fn raise_pod(cluster: &mut Cluster, pod: &Value, resource: Resource) {
    let mut wanted = pod.clone();
    raise(&mut wanted, resource, &Value::Null);
    match cluster.admit_resize(pod, &wanted, "kubectl") {
        Ok(resized) => {
            cluster.tell(format!("{} is resized by hand to {}", name(pod), describe(&resized)));
            cluster.update(Actor::User, "pods", resized);
        }
        Err(refusal) => cluster.tell(format!("a resize by hand is refused: {}", refusal.message)),
    }
}

/// Takes the main container above both its present values and those of `at_least`. Pod-level resources rise with it.
fn raise(pod: &mut Value, resource: Resource, at_least: &Value) {
    let (keys, mut growth) = (Side::ALL.map(|side| (resource, side)), Quantity::ZERO);
    for key in keys {
        if let Some(present) = amount(app(pod), key) {
            let raised = present.max(amount(at_least, key).unwrap_or_default()) + resource.unit().times(RAISE);
            growth = growth.max(raised - present);
            set_amount(&mut pod["spec"]["containers"][0], key, raised);
        }
    }
    for key in keys {
        if let Some(present) = amount(&pod["spec"], key) {
            set_amount(&mut pod["spec"], key, present + growth);
        }
    }
}

pub fn set_paused(cluster: &mut Cluster, workload: &str, is_paused: bool) {
    cluster.tell(format!("{workload} has podfit.dev/paused: {is_paused}"));
    edit_workload(cluster, workload, |workload| {
        workload["metadata"]["annotations"]["podfit.dev/paused"] = is_paused.to_string().into();
    });
}

pub fn set_opted_in(cluster: &mut Cluster, is_opted_in: bool) {
    cluster.tell(format!("the namespace is opted in: {is_opted_in}"));
    let labels = if is_opted_in { json!({"podfit.dev/mode": "auto"}) } else { json!({}) };
    apply(cluster, "namespaces", json!({"metadata": {"name": NAMESPACE, "labels": labels}}));
}

pub fn let_podfit_list_hpas(cluster: &mut Cluster, is_allowed: bool) {
    cluster.tell(format!("podfit may list HPAs: {is_allowed}"));
    let rules = if is_allowed { json!([{"resources": [HPAS], "verbs": ["list", "watch"]}]) } else { json!([]) };
    apply(cluster, "clusterroles", json!({"metadata": {"name": "podfit"}, "rules": rules}));
}

/// Adds an HPA on the utilization of `resource`, or removes the one that is there.
pub fn toggle_hpa(cluster: &mut Cluster, workload: &str, resource: Resource) {
    if cluster.objects.get(HPAS, workload).is_some() {
        cluster.tell(format!("the HPA of {workload} is deleted"));
        return cluster.delete(Actor::User, HPAS, workload);
    }
    cluster.tell(format!("{workload} gets an HPA on {resource}"));
    let target = json!({"apiVersion": "apps/v1", "kind": cluster.objects.workload(workload)["kind"], "name": workload});
    let metric = json!({"name": resource.name(), "target": {"type": "Utilization", "averageUtilization": 70}});
    let metrics = json!([{"type": "Resource", "resource": metric}]);
    let spec = json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 3, "metrics": metrics});
    apply(cluster, HPAS, json!({"metadata": {"name": workload, "namespace": NAMESPACE}, "spec": spec}));
}

/// Adds a quota that leaves this many millicores and Mi unused, or removes the one that is there.
pub fn toggle_quota(cluster: &mut Cluster, spare_units: i64) {
    if cluster.objects.get("resourcequotas", QUOTA).is_some() {
        cluster.tell("the quota is deleted");
        return cluster.delete(Actor::User, "resourcequotas", QUOTA);
    }
    let mut hard = json!({});
    for resource in Resource::ALL {
        hard[quota_key(resource)] = json!(quota_used(&cluster.objects, resource) + resource.unit().times(spare_units));
    }
    cluster.tell(format!("the namespace gets a quota of {hard}"));
    apply(
        cluster,
        "resourcequotas",
        json!({"metadata": {"name": QUOTA, "namespace": NAMESPACE}, "spec": {"hard": hard}}),
    );
    cluster.update_quota_status();
}

/// One PodDisruptionBudget covers the whole namespace.
pub fn allow_disruptions(cluster: &mut Cluster, is_allowed: bool) {
    cluster.tell(format!("the PodDisruptionBudget allows a disruption: {is_allowed}"));
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": u8::from(is_allowed)});
    let metadata = json!({"name": "everything", "namespace": NAMESPACE});
    apply(cluster, PDBS, json!({"metadata": metadata, "spec": {"selector": {}}, "status": status}));
}

/// A pod of another namespace takes all of a node's room, but for this many millicores and Mi.
pub fn fill_node(cluster: &mut Cluster, node: &Value, spare_units: i64) {
    let metadata = json!({"name": format!("filler-{}", name(node)), "namespace": "batch"});
    let spec = json!({"nodeName": name(node), "containers": [{"name": "filler"}]});
    let mut filler = json!({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}});
    for resource in Resource::ALL {
        let room = room_for(&cluster.objects, node, &filler, resource, footprint);
        let request = (room - resource.unit().times(spare_units)).max(Quantity::ZERO);
        set_amount(&mut filler["spec"]["containers"][0], (resource, Side::Request), request);
    }
    cluster.tell(format!("{} is full, but for {spare_units}m and {spare_units}Mi", name(node)));
    apply(cluster, "pods", filler);
}

pub fn free_nodes(cluster: &mut Cluster) {
    for node in cluster.objects.all("nodes") {
        cluster.delete(Actor::User, "pods", &format!("filler-{}", name(&node)));
    }
}
