//! Among thousands of workloads, the one under review is in no CPU cache. Admission would meet its parts one at a time
//! and wait for each. Read side by side beforehand, they cost one wait for each level of pointers.

use std::hint::black_box;

use crate::model::meta::ObjectId;
use crate::model::namespace_state::NamespaceState;
use crate::model::workload_size::workload_size_name;

/// It changes no result, whatever it leaves out.
pub fn workload(namespace_state: &NamespaceState, id: &ObjectId) {
    let name = workload_size_name(id);
    let (workload_size, controller) = (namespace_state.workload_sizes.get(&name), namespace_state.controller(&id.uid));
    let (mut policies, mut hpas) =
        (namespace_state.policies.candidates(&id.name), namespace_state.hpas.candidates(&id.name));
    for (_, quota_usage) in namespace_state.quota_usage() {
        quota_usage.prefetch(&id.uid);
    }
    let (policy, hpa) = (policies.next(), hpas.next());
    let Some((workload_size, detail)) = workload_size.zip(controller.and_then(|own| own.detail.as_ref())) else {
        return;
    };
    let (Ok(status), Some(template)) = (&workload_size.status, &detail.template) else { return };
    black_box((
        workload_size.workload.len(),
        status.floors.len(),
        status.persisted.is_some(),
        status.rejection.is_some(),
    ));
    black_box((detail.is_skipped, detail.fault.is_some(), detail.replicas));
    if let Some(policy) = policy {
        let tuning = policy.tuning.as_ref().map(|own| (own.mode, own.cpu, own.memory, own.pacing.is_some()));
        black_box((tuning.ok(), policy.sole_target().map(|(kind, name)| [kind, name].map(|own| own.bytes().next()))));
    }
    black_box(hpa.map(|hpa| hpa.target.name.len()));
    for container in &template.resources.containers {
        black_box(container.name.len());
    }
    for (name, resources) in status.basis.containers.iter() {
        black_box((name.len(), *resources));
    }
    for (name, _, aim) in status.size.iter().flat_map(|size| size.containers.iter()) {
        black_box((name.len(), *aim));
    }
}
