//! Writes a new size in the three forms that the API server takes: a JSON patch for a pod under admission, a strategic
//! merge patch for a running pod, and an edit of a template. It also describes the change in words, for Events and
//! logs.

pub mod admission;
pub mod resize;
pub mod template;

use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Key, Resources};
use crate::model::pod_resources::{Container, PodResources};

/// The keys whose values differ, with their new values.
fn changes(before: Resources, after: Resources) -> impl Iterator<Item = (Key, Option<Quantity>)> {
    KEYS.into_iter().filter(move |key| before[*key] != after[*key]).map(move |key| (key, after[key]))
}

/// Each changed container with its new resources, in the pod's order. Sizing never adds or reorders containers.
fn changed_containers<'a>(
    before: &'a PodResources,
    after: &'a PodResources,
) -> impl Iterator<Item = (usize, &'a Container, Resources)> {
    let pairs = before.containers.iter().zip(&after.containers).enumerate();
    pairs
        .filter(|(_, (old, new))| old.resources != new.resources)
        .map(|(position, (old, new))| (position, old, new.resources))
}

/// The changes in words, such as `app cpu request 500m -> 120m`.
pub fn describe(before: &PodResources, after: &PodResources) -> String {
    let containers = changed_containers(before, after).map(|(_, old, new)| (old.name.as_str(), old.resources, new));
    let envelope = ("envelope", before.envelope.unwrap_or_default(), after.envelope.unwrap_or_default());
    let show = |amount: Option<Quantity>| amount.map_or("none".into(), |amount| amount.to_string());
    let lines = containers.chain([envelope]).flat_map(|(name, old, new)| {
        changes(old, new)
            .map(move |(key, value)| format!("{name} {} {} {} -> {}", key.0, key.1, show(old[key]), show(value)))
    });
    let lines: Vec<String> = lines.collect();
    if lines.is_empty() { "no change".into() } else { lines.join(", ") }
}
