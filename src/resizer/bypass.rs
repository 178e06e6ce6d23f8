//! Finds the pods that were created without the webhook's answer, by asking what that would have been.

use foldhash::HashSet;

use crate::model::meta::{Meta, Uid};
use crate::model::pod::Pod;
use crate::model::record::record_name;
use crate::model::spec::Blueprint;
use crate::model::world::{WorkloadKey, World};
use crate::plan::{Arrival, admit};
use crate::schedule::{Span, Time};

/// A new leader judges every pod afresh, and should not report last week's again.
const RECENT: Span = Span::hours(1);
/// Times are in whole seconds, and a size reaches the other replicas through their watches.
const GRACE: Span = Span::seconds(1);

/// The pods of one workload that have been judged, each once, when first seen.
#[derive(Default)]
pub struct Judged(HashSet<Uid>);

impl Judged {
    /// The pods that are newly found to have bypassed the webhook, and until when each is recent.
    pub fn find_new(&mut self, world: &World, key: &WorkloadKey, now: Time) -> Vec<(Uid, Time)> {
        let Some(inventory) = world.namespaces.get(&key.namespace) else { return Vec::new() };
        let mut unmarked = inventory.pods_of(&key.uid);
        unmarked.retain(|pod| pod.declared.is_none() && !pod.is_skipped && now - RECENT < pod.created);
        let known = std::mem::replace(&mut self.0, unmarked.iter().map(|pod| pod.uid.clone()).collect());
        unmarked.retain(|pod| !known.contains(&pod.uid));
        if unmarked.is_empty() {
            return Vec::new();
        }
        let record = inventory.controller(&key.uid).and_then(|own| inventory.records.get(&record_name(&own.id)));
        let record = record.filter(|record| record.workload == key.uid);
        let change = record.and_then(|record| record.status.as_ref().ok()?.change.as_ref());
        let template = inventory.controller(&key.uid).and_then(|own| own.detail.as_ref()?.template.as_ref());
        let bypassed = unmarked.into_iter().filter(|pod| {
            change.is_some_and(|change| change.started_at + GRACE < pod.created)
                && would_be_sized(world, &key.namespace, pod, template, now) == Some(true)
        });
        bypassed.map(|pod| (pod.uid.clone(), pod.created + RECENT)).collect()
    }
}

fn would_be_sized(world: &World, namespace: &str, pod: &Pod, template: Option<&Blueprint>, now: Time) -> Option<bool> {
    let meta = Meta { controller: pod.owner.clone(), ..Meta::default() };
    let blueprint = Blueprint { shape: pod.shape.as_deref().ok()?.clone(), ..template.cloned().unwrap_or_default() };
    let arrival = Arrival { namespace, meta: &meta, pod: &blueprint, is_windows: pod.is_windows };
    Some(admit(world, &arrival, &[], now).ok()?.shape != blueprint.shape)
}
