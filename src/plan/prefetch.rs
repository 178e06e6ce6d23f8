//! Among thousands of workloads, the one under review is in no CPU cache. Admission would meet its parts one at a time
//! and wait for each. Read side by side beforehand, they cost one wait for each level of pointers.

use std::hint::black_box;

use crate::model::inventory::Inventory;
use crate::model::meta::ObjectId;
use crate::model::record::record_name;

/// It changes no result, whatever it leaves out.
pub fn workload(inventory: &Inventory, id: &ObjectId) {
    let name = record_name(id);
    let (record, controller) = (inventory.records.get(&name), inventory.controller(&id.uid));
    let (mut policies, mut hpas) = (inventory.policies.candidates(&id.name), inventory.hpas.candidates(&id.name));
    for (_, claims) in inventory.claims() {
        claims.prefetch(&id.uid);
    }
    let (policy, hpa) = (policies.next(), hpas.next());
    let Some((record, detail)) = record.zip(controller.and_then(|own| own.detail.as_ref())) else { return };
    let (Ok(status), Some(template)) = (&record.status, &detail.template) else { return };
    black_box((record.workload.len(), status.floors.len(), status.persisted.is_some(), status.rejection.is_some()));
    black_box((detail.is_skipped, detail.fault.is_some(), detail.replicas));
    if let Some(policy) = policy {
        let tuning = policy.tuning.as_ref().map(|own| (own.mode, own.cpu, own.memory, own.pacing.is_some()));
        black_box((tuning.ok(), policy.sole_target().map(|(kind, name)| [kind, name].map(|own| own.bytes().next()))));
    }
    black_box(hpa.map(|hpa| hpa.target.name.len()));
    for container in &template.shape.containers {
        black_box(container.name.len());
    }
    for (name, resources) in status.basis.containers.iter() {
        black_box((name.len(), *resources));
    }
    for (name, _, aim) in status.size.iter().flat_map(|size| size.containers.iter()) {
        black_box((name.len(), *aim));
    }
}
