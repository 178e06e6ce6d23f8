//! Which of a workload's pods share a size, under a policy's `groups`.

use smol_str::{SmolStr, ToSmolStr};

use super::pods::WorkloadPods;
use super::workload::Workload;
use crate::api::group::GroupStatus;
use crate::api::policy::{GroupBy, Groups};
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::meta::BuiltIn;
use crate::model::node::Nodes;
use crate::model::pod::Pod;

/// The pods that have no key, and those whose key came after the last place was taken. No label's value can look like it.
pub const OTHER: &str = "(other)";
/// Under `PodLabel` this has every pod and sizes memory, since a promoted follower needs its memory at once.
pub const ALL: &str = "(all)";
pub const MOST_GROUPS: usize = 32;
/// Over all groups, so that the WorkloadSize and the checkpoint stay small enough to store.
const MOST_CONTAINERS: usize = 320;
pub const EMPTY_GROUP_LASTS: Span = Span::days(14);
/// After this long, a group with no pods gives its place to one that has some.
const EMPTY_GROUP_HOLDS_PLACE: Span = Span::hours(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Grouping {
    pub by: Groups,
    /// `ALL` is first, and `OTHER` last.
    pub names: Vec<SmolStr>,
}

impl Grouping {
    /// An error says why the policy's groups cannot work for this workload.
    pub fn of(workload: &Workload<'_>, now: Time) -> Result<Option<Self>, Note> {
        let stored = workload.stored().ok().flatten();
        // A broken policy may be the one with the groups, and must not cost them their usage and floors.
        let is_in_doubt = |_: &&Groups| workload.settings.fault(&workload.policies).is_some();
        let Some(by) = workload.settings.groups.or_else(|| stored?.grouped_by.as_deref().filter(is_in_doubt)) else {
            return Ok(None);
        };
        let unusable =
            |why: &str| Err(Reason::GroupsUnusable.because(format!("groups by {by} are not used, since {why}")));
        if let Some(why) = obstacle(workload, by) {
            return unusable(why);
        }
        let stored = stored.filter(|status| status.grouped_by.as_deref() == Some(by));
        let stored = stored.map_or(&[][..], |status| &status.groups);
        let pods = WorkloadPods::of(workload);
        let keys = pods.active().map(|pod| key_of(by, pod, &workload.cluster.nodes));
        let containers = workload.template.as_ref().map_or(1, |template| template.resources.long_running().count());
        let names = choose_names(by, stored, keys, (MOST_CONTAINERS / containers.max(1)).clamp(1, MOST_GROUPS), now);
        match by.by {
            _ if names.iter().any(|name| name != ALL && name != OTHER) => Ok(Some(Self { by: by.clone(), names })),
            _ if pods.active().next().is_none() => Ok(None),
            GroupBy::PodLabel => unusable("no pod has that label"),
            GroupBy::NodeLabel => unusable("no node of its pods has that label"),
            GroupBy::Ordinal | GroupBy::NodeSize => Ok(None),
        }
    }

    /// The position in `names` of the pod's group. One that is on its way out may have none.
    pub fn position_of(&self, pod: &Pod, nodes: &Nodes) -> Option<usize> {
        self.position_of_key(key_of(&self.by, pod, nodes).as_deref())
    }

    pub fn position_of_key(&self, key: Option<&str>) -> Option<usize> {
        let position = |wanted: &str| self.names.iter().position(|name| name == wanted);
        key.and_then(position).or_else(|| position(OTHER))
    }

    /// The resources that a group sizes.
    pub fn resources_of(&self, name: &str) -> PerResource<bool> {
        PerResource::from_fn(|resource| {
            self.by.by != GroupBy::PodLabel || (name == ALL) == (resource == Resource::Memory)
        })
    }
}

fn obstacle(workload: &Workload<'_>, by: &Groups) -> Option<&'static str> {
    match by.by {
        GroupBy::Ordinal if workload.kind() != Some(BuiltIn::StatefulSet) => Some("it is no StatefulSet"),
        GroupBy::NodeSize | GroupBy::NodeLabel if workload.kind() != Some(BuiltIn::DaemonSet) => {
            Some("it is no DaemonSet")
        }
        _ if workload.is_batch() => Some("its pods run to completion"),
        _ if workload.settings.source.is_some() => Some("a policy gives it a source, which has one size"),
        _ if workload.is_scaled_on_utilization() => Some("an HPA scales on the utilization of all its pods together"),
        _ => None,
    }
}

/// A group keeps its place for as long as it has pods. Free places go to the keys of the oldest pods.
fn choose_names(
    by: &Groups,
    stored: &[GroupStatus],
    keys: impl Iterator<Item = Option<SmolStr>> + Clone,
    most: usize,
    now: Time,
) -> Vec<SmolStr> {
    let mut occupied = Vec::new();
    for key in keys.clone().flatten() {
        if stored.iter().any(|group| group.name == key) && !occupied.contains(&key) {
            occupied.push(key);
        }
    }
    let is_empty_for = |group: &GroupStatus, span| {
        group.empty_since.is_some_and(|since| now >= since + span) && !occupied.contains(&group.name)
    };
    let mut kept: Vec<&GroupStatus> = stored.iter().filter(|group| !is_empty_for(group, EMPTY_GROUP_LASTS)).collect();
    let had_other = kept.iter().any(|group| group.name == OTHER);
    kept.retain(|group| group.name != OTHER && group.name != ALL);
    kept.truncate(most);

    let mut new = Vec::new();
    let mut needs_other = had_other;
    for key in keys {
        match key {
            Some(key) if kept.iter().any(|group| group.name == key) || new.contains(&key) => {}
            Some(key) if kept.len() + new.len() < most => new.push(key),
            Some(key)
                if let Some(idle) = kept.iter().position(|group| is_empty_for(group, EMPTY_GROUP_HOLDS_PLACE)) =>
            {
                kept.remove(idle);
                new.push(key);
            }
            _ => needs_other = true,
        }
    }
    let mut names: Vec<SmolStr> = kept.iter().map(|group| group.name.clone()).chain(new).collect();
    names.sort_by_key(|name| (name.parse::<u64>().ok(), name.clone()));
    let first = (by.by == GroupBy::PodLabel).then_some(ALL.into());
    first.into_iter().chain(names).chain(needs_other.then_some(OTHER.into())).collect()
}

fn key_of(by: &Groups, pod: &Pod, nodes: &Nodes) -> Option<SmolStr> {
    if by.by == GroupBy::PodLabel {
        return pod.labels.get(by.label.as_deref()?).filter(|value| !value.is_empty()).map(SmolStr::from);
    }
    let node = pod.node.as_deref().or_else(|| pod.scheduling.as_ref()?.placement.only_node());
    fixed_key(by, &pod.name, node, nodes)
}

/// The key of a pod that has this name and runs on this node, under the groupings in which those decide it.
pub fn fixed_key(by: &Groups, pod: &str, node: Option<&str>, nodes: &Nodes) -> Option<SmolStr> {
    match by.by {
        GroupBy::Ordinal => Some(pod.rsplit_once('-')?.1.parse::<u32>().ok()?.to_smolstr()),
        GroupBy::NodeSize => Some(key_of_cores(nodes.allocatable(node?)?.cpu.units())),
        GroupBy::NodeLabel => nodes.label(node?, by.label.as_deref()?).filter(|value| !value.is_empty()).cloned(),
        GroupBy::PodLabel => None,
    }
}

/// The nearest power of two, since a node reserves a little of its CPU for itself.
pub fn key_of_cores(cores: f64) -> SmolStr {
    (cores.max(1.0).log2().round().exp2() as u64).to_smolstr()
}
