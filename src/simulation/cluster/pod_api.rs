//! What the API server does for pods alone: validation, quota, and the resize and eviction subresources.

use serde_json::{Value, json};

use super::{Cluster, Refusal, managed_fields};
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Resource};
use crate::clock;
use crate::simulation::log::{Actor, Record};
use crate::simulation::objects::{NAMESPACE, Object, Objects, PDBS, is_ready, is_terminating, items, name, text};
use crate::simulation::sizes::{self, allocatable, amount, changes, footprint, is_guaranteed, quantity, requested};

pub const QUOTA: &str = "compute";

pub fn quota_key(resource: Resource) -> String {
    format!("requests.{resource}")
}

pub fn quota_used(objects: &Objects, resource: Resource) -> Quantity {
    let pods = objects.all("pods").into_iter().filter(|pod| pod["metadata"]["namespace"] == NAMESPACE);
    sizes::sum(pods.map(|pod| footprint(&pod, resource)))
}

/// Whether the namespace's quota has room for what is `added`.
pub fn check_quota(objects: &Objects, added: impl Fn(Resource) -> Quantity) -> Result<(), String> {
    let Some(quota) = objects.get("resourcequotas", QUOTA) else { return Ok(()) };
    for resource in Resource::ALL {
        let (key, added, used) = (quota_key(resource), added(resource), quota_used(objects, resource));
        let hard = quantity(&quota["spec"]["hard"][&key]).unwrap();
        if added > Quantity::ZERO && used + added > hard {
            return Err(format!(
                "exceeded quota: {QUOTA}, requested: {key}={added}, used: {key}={used}, limited: {key}={hard}"
            ));
        }
    }
    Ok(())
}

impl Cluster {
    /// The steps of a CREATE that follow the webhooks.
    pub fn create_pod(&mut self, mut pod: Value) -> Result<(), String> {
        sizes::validate(&pod).map_err(|why| format!("Pod is invalid: {why}"))?;
        check_quota(&self.objects, |resource| requested(&pod, resource))
            .map_err(|why| format!("pods {:?} is forbidden: {why}", name(&pod)))?;
        pod["status"] = json!({"phase": "Pending"});
        self.create(Actor::Controller, "pods", pod);
        self.update_quota_status();
        Ok(())
    }

    pub fn update_quota_status(&mut self) {
        if self.objects.get("resourcequotas", QUOTA).is_none() {
            return;
        }
        let mut used = json!({});
        for resource in Resource::ALL {
            used[quota_key(resource)] = json!(quota_used(&self.objects, resource));
        }
        self.edit(Actor::Controller, "resourcequotas", QUOTA, |quota| {
            quota["status"] = json!({"hard": quota["spec"]["hard"], "used": used});
        });
    }

    /// A graceful deletion. The kubelet removes the pod later.
    pub fn terminate_pod(&mut self, actor: Actor, pod: &Value) {
        if !is_terminating(pod) {
            self.edit(actor, "pods", name(pod), |pod| pod["metadata"]["deletionTimestamp"] = json!(clock::now()));
        }
    }

    pub(super) fn evict(&mut self, pod: &Value, eviction: &Value) -> Result<Object, Refusal> {
        let is_exhausted = |budget: &Object| budget["status"]["disruptionsAllowed"] == 0;
        if is_ready(pod) && self.objects.all(PDBS).iter().any(is_exhausted) {
            let message = "Cannot evict pod as it would violate the pod's disruption budget.";
            return Err(Refusal { cause: Some("DisruptionBudget"), ..Refusal::new(429, message) });
        }
        if eviction["deleteOptions"]["preconditions"]["uid"] != pod["metadata"]["uid"] {
            return Err(Refusal::new(409, "Precondition failed: UID in precondition"));
        }
        self.terminate_pod(Actor::Podfit, pod);
        Ok(json!({"kind": "Status", "status": "Success"}).into())
    }

    /// The pod that `pods/resize` would store. It takes nothing from `wanted` but resources.
    pub fn admit_resize(&mut self, stored: &Value, wanted: &Value, manager: &str) -> Result<Value, Refusal> {
        let mut pod = stored.clone();
        for (position, container) in items(&wanted["spec"]["containers"]).iter().enumerate() {
            pod["spec"]["containers"][position]["resources"] = container["resources"].clone();
        }
        if !stored["spec"]["resources"].is_null() {
            if self.minor < 36 {
                return Err(Refusal::new(422, "spec: Forbidden: pods with pod-level resources cannot be resized"));
            }
            pod["spec"]["resources"] = wanted["spec"]["resources"].clone();
        }
        if let Err(why) = validate_resize(stored, &pod) {
            if manager.starts_with("podfit") {
                self.record(Record::InvalidResize(why.clone()));
            }
            return Err(Refusal::new(422, format!("Pod {:?} is invalid: {why}", name(stored))));
        }

        let forbidden = |why: &str| Refusal::new(403, format!("pods {:?} is forbidden: {why}", name(stored)));
        if self.faults.denied_resource.is_some_and(|resource| changes(sizes::app(stored), sizes::app(&pod), resource)) {
            return Err(forbidden("ValidatingAdmissionPolicy 'sizes' with binding 'sizes' denied request"));
        }
        if let Some(node) = self.objects.get("nodes", text(&pod["spec"]["nodeName"]))
            && self.minor >= 36
            && Resource::ALL.into_iter().any(|resource| requested(&pod, resource) > allocatable(node, resource))
        {
            return Err(Refusal { cause: Some("NodeCapacity"), ..forbidden("node didn't have enough allocatable") });
        }
        check_quota(&self.objects, |resource| footprint(&pod, resource) - footprint(stored, resource))
            .map_err(|why| forbidden(&why))?;
        managed_fields::record_resize(stored, &mut pod, manager);
        Ok(pod)
    }
}

fn validate_resize(before: &Value, after: &Value) -> Result<(), String> {
    sizes::validate(after)?;
    if is_guaranteed(before) != is_guaranteed(after) {
        return Err("Pod QOS Class may not change as a result of resizing".into());
    }
    for (old, new) in items(&before["spec"]["containers"]).iter().zip(items(&after["spec"]["containers"])) {
        if KEYS.into_iter().any(|key| amount(old, key).is_some() && amount(new, key).is_none()) {
            return Err("resource requests and limits cannot be removed".into());
        }
    }
    Ok(())
}
