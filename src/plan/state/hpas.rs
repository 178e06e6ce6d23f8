//! The HPAs that podfit remembers. KEDA deletes its HPA for as long as it is paused, and a deploy may delete one and make
//! it again. A request that fell in between would stay low once the HPA was back, and multiply the replicas.

use crate::api::workload_size::RememberedHpa;
use crate::base::schedule::{Span, Time};
use crate::model::autoscaler::Hpa;
use crate::plan::workload::Workload;

pub const GONE_HPA_COUNTS_FOR: Span = Span::days(1);

/// Those that scale on utilization now, and those of `known` that are gone and still count.
pub(super) fn remember(workload: &Workload<'_>, known: &[RememberedHpa], now: Time) -> Vec<RememberedHpa> {
    let on_utilization = workload.hpas().filter(|hpa| !hpa.utilization.is_empty());
    let as_it_is = |hpa: &Hpa| {
        let old = known.iter().find(|old| old.name == hpa.name);
        let is_changed = |old: &RememberedHpa| {
            (&old.utilization, old.min_replicas, old.max_replicas)
                != (&hpa.utilization, hpa.min_replicas, hpa.max_replicas)
        };
        RememberedHpa {
            name: hpa.name.clone(),
            utilization: hpa.utilization.clone(),
            min_replicas: hpa.min_replicas,
            max_replicas: hpa.max_replicas,
            changed_at: old.and_then(|old| if is_changed(old) { Some(now) } else { old.changed_at }),
            scaled_out_at: old.and_then(|old| old.scaled_out_at),
            gone_at: None,
        }
    };
    let mut remembered: Vec<RememberedHpa> = on_utilization.map(as_it_is).collect();
    let is_keda_paused = workload.scaled_objects().any(|object| object.is_paused);
    for gone in known.iter().filter(|old| workload.hpas().all(|hpa| hpa.name != old.name)) {
        let gone_at = if is_keda_paused { None } else { gone.gone_at.or(Some(now)) };
        if gone_at.is_none_or(|at| now < at + GONE_HPA_COUNTS_FOR) {
            remembered.push(RememberedHpa { gone_at, scaled_out_at: None, ..gone.clone() });
        }
    }
    remembered
}
