//! What is learned about each group of a workload's pods, beside what is learned about all of them together.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::LearnedUsage;
use crate::base::by_name::ByName;
use crate::base::resources::Resource;
use crate::base::schedule::Span;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupUsage {
    /// Under another grouping, the same name would stand for other pods.
    grouped_by: String,
    by_name: ByName<LearnedUsage>,
}

impl LearnedUsage {
    /// Begins to learn by this grouping, and forgets every other group.
    pub fn keep_groups(&mut self, grouped_by: String, names: &[SmolStr]) {
        self.groups.take_if(|groups| groups.grouped_by != grouped_by);
        let groups = self.groups.get_or_insert_with(|| Box::new(GroupUsage { grouped_by, ..GroupUsage::default() }));
        groups.by_name.retain(|name| names.iter().any(|kept| kept == name));
    }

    pub fn has_backfilled_groups(&self, grouped_by: &str) -> bool {
        let groups = self.groups.as_ref().filter(|groups| groups.grouped_by == grouped_by);
        groups.is_some_and(|groups| groups.by_name.values().any(|group| group.is_backfilled))
    }

    /// Teaches the whole workload, and the pod's group if it has one.
    pub fn teach(&mut self, group: Option<&str>, teach: impl Fn(&mut Self)) {
        teach(self);
        if let (Some(groups), Some(name)) = (&mut self.groups, group) {
            teach(groups.by_name.get_or_default(name));
        }
    }

    /// A group's own usage once that covers `needed`, and until then the whole workload's.
    pub fn of_group(&self, name: &str, needed: Span) -> &Self {
        // History loses a step at each end.
        let needed = Span(needed.0 - needed.0 / 100);
        let is_enough = |group: &&Self| {
            let mut coverages = group.containers.values().map(|model| model.coverage[Resource::Cpu as usize]);
            coverages.any(|coverage| coverage.covers(needed, false))
        };
        self.groups.as_ref().and_then(|groups| groups.by_name.get(name)).filter(is_enough).unwrap_or(self)
    }

    pub(super) fn each_group(&mut self, mut change: impl FnMut(&mut Self)) {
        let Some(groups) = &mut self.groups else { return };
        for name in groups.by_name.keys().cloned().collect::<Vec<_>>() {
            change(groups.by_name.get_or_default(&name));
        }
    }

    pub(super) fn merge_groups(&mut self, other: GroupUsage) {
        match &mut self.groups {
            Some(own) if own.grouped_by == other.grouped_by => {
                other.by_name.into_iter().for_each(|(name, group)| own.by_name.get_or_default(&name).merge(group));
            }
            own => *own = Some(Box::new(other)),
        }
    }
}
