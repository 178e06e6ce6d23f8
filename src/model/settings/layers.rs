//! How one field is picked from the policies that match a workload. As a rule, the best policy that sets the field
//! wins.
//!
//! Each pick is told to an [`Observer`], which is how `explain` learns where a setting came from. The webhook merges
//! policies for every admission request, so nothing here allocates, and [`Unobserved`] compiles to nothing.

use serde::Serialize;

use crate::api::policy::{ContainerTuning, Disruption, Guardrail, Mode, ResourceTuning, Tuning};
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::model::policy::Policy;

/// A policy's position among those that are merged. The best is 0.
pub type Rank = usize;

#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Policy(Rank),
    NamespaceLabel,
    Default,
}

/// Fields are named as they are written in a policy, such as `pacing.cooldown`.
pub trait Observer {
    /// A field that has a value even when no policy sets it.
    fn required(&mut self, field: &'static str, value: &impl Serialize, origin: Origin);

    /// A field that has a value only because this policy sets it.
    fn optional(&mut self, field: &'static str, value: &impl Serialize, rank: Rank);

    /// The fields under `cpu` or `memory`, once this policy has filled in those that better ones left unset.
    fn resource(&mut self, resource: Resource, merged: &ResourceTuning, rank: Rank);
}

pub struct Unobserved;

impl Observer for Unobserved {
    fn required(&mut self, _: &'static str, _: &impl Serialize, _: Origin) {}
    fn optional(&mut self, _: &'static str, _: &impl Serialize, _: Rank) {}
    fn resource(&mut self, _: Resource, _: &ResourceTuning, _: Rank) {}
}

/// The `max` and `maxLimit` of the cluster policies alone, which no namespace's policy can raise.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ceilings<'a> {
    max: PerResource<Option<Quantity>>,
    max_limit: PerResource<Option<Quantity>>,
    containers: &'a [ContainerTuning],
}

impl Ceilings<'_> {
    /// `container` is `None` for the envelope.
    pub fn cap(&self, mut tuning: ResourceTuning, container: Option<&str>, resource: Resource) -> ResourceTuning {
        let overrides = self.containers.iter().find(|tuning| Some(tuning.name.as_str()) == container);
        let own = overrides.and_then(|overrides| overrides.of(resource)).unwrap_or_default();
        let lowest = |value: Option<Quantity>, ceiling: Option<Quantity>| value.into_iter().chain(ceiling).min();
        tuning.max = lowest(tuning.max, own.max.or(self.max[resource]));
        tuning.max_limit = lowest(tuning.max_limit, own.max_limit.or(self.max_limit[resource]));
        tuning.min = tuning.min.and(lowest(tuning.min, tuning.max));
        tuning
    }
}

pub struct Layers<'m, 'a, O> {
    /// Ranked best first.
    pub policies: &'m [&'a Policy],
    pub observer: &'m mut O,
}

impl<'a, O: Observer> Layers<'_, 'a, O> {
    pub fn pick<T: Serialize>(&mut self, field: &'static str, read: impl Fn(&'a Tuning) -> Option<T>) -> Option<T> {
        let (rank, value) = self.best(|policy| read(policy.tuning.as_ref().ok()?))?;
        self.observer.optional(field, &value, rank);
        Some(value)
    }

    pub fn pick_or<T: Serialize>(
        &mut self,
        field: &'static str,
        default: T,
        read: impl Fn(&'a Tuning) -> Option<T>,
    ) -> T {
        let (origin, value) = match self.best(|policy| read(policy.tuning.as_ref().ok()?)) {
            Some((rank, value)) => (Origin::Policy(rank), value),
            None => (Origin::Default, default),
        };
        self.observer.required(field, &value, origin);
        value
    }

    /// The lowest of the namespace's label, the best policy and the best cluster policy.
    pub fn mode(&mut self, ceiling: Mode) -> Mode {
        let policies = self.best_and_best_cluster_wide(|tuning| tuning.mode);
        let (origin, mode) = match policies.into_iter().flatten().min_by_key(|(_, mode)| *mode) {
            Some((rank, mode)) if mode <= ceiling => (Origin::Policy(rank), mode),
            _ => (Origin::NamespaceLabel, ceiling),
        };
        self.observer.required("mode", &mode, origin);
        mode
    }

    /// A namespace's policy cannot end a pause that the best cluster policy sets.
    pub fn is_paused(&mut self) -> bool {
        let (origin, is_paused) = match self.best_and_best_cluster_wide(|tuning| tuning.paused) {
            [Some((_, false)), Some((rank, true))] => (Origin::Policy(rank), true),
            [Some((rank, is_paused)), _] => (Origin::Policy(rank), is_paused),
            [None, _] => (Origin::Default, false),
        };
        self.observer.required("paused", &is_paused, origin);
        is_paused
    }

    /// The lower of the best policy's and the best cluster policy's.
    pub fn disruption(&mut self) -> Disruption {
        let policies = self.best_and_best_cluster_wide(|tuning| tuning.disruption);
        let (origin, disruption) = match policies.into_iter().flatten().min_by_key(|(_, disruption)| *disruption) {
            Some((rank, disruption)) => (Origin::Policy(rank), disruption),
            None => (Origin::Default, Disruption::default()),
        };
        self.observer.required("disruption", &disruption, origin);
        disruption
    }

    pub fn ceilings(&mut self) -> Ceilings<'a> {
        // Cluster policies rank last. Without both kinds, the merge itself keeps within the ceilings.
        let is_cluster_wide = |policy: Option<&&Policy>| policy.is_some_and(|policy| policy.is_cluster_wide);
        if is_cluster_wide(self.policies.first()) || !is_cluster_wide(self.policies.last()) {
            return Ceilings::default();
        }
        let [_, containers] = self.best_and_best_cluster_wide(|tuning| tuning.containers.as_deref());
        Ceilings {
            max: PerResource {
                cpu: self.ceiling("cpu.max", |tuning| tuning.of(Resource::Cpu)?.max),
                memory: self.ceiling("memory.max", |tuning| tuning.of(Resource::Memory)?.max),
            },
            max_limit: PerResource {
                cpu: self.ceiling("cpu.maxLimit", |tuning| tuning.of(Resource::Cpu)?.max_limit),
                memory: self.ceiling("memory.maxLimit", |tuning| tuning.of(Resource::Memory)?.max_limit),
            },
            containers: containers.map(|(_, containers)| containers).unwrap_or_default(),
        }
    }

    fn ceiling(&mut self, field: &'static str, read: impl Fn(&Tuning) -> Option<Quantity>) -> Option<Quantity> {
        let [best, cluster_wide] = self.best_and_best_cluster_wide(read);
        let (rank, ceiling) = cluster_wide?;
        if best.is_some_and(|(_, wanted)| ceiling < wanted) {
            self.observer.optional(field, &ceiling, rank);
        }
        Some(ceiling)
    }

    /// They are read apart from the rest of a policy, so they count even if the rest cannot be used.
    pub fn guardrails(&mut self) -> &'a [Guardrail] {
        let Some((rank, guardrails)) = self.best(|policy| policy.guardrails.as_deref()) else { return &[] };
        self.observer.optional("guardrails", &guardrails, rank);
        guardrails
    }

    /// Each field under `cpu` or `memory` comes from the best policy that sets that field.
    pub fn resource(&mut self, resource: Resource) -> ResourceTuning {
        let mut merged = ResourceTuning::default();
        for (rank, policy) in self.policies.iter().enumerate() {
            if let Some(tuning) = policy.tuning.as_ref().ok().and_then(|tuning| tuning.of(resource)) {
                merged = merged.or(tuning);
                self.observer.resource(resource, &merged, rank);
            }
        }
        merged
    }

    fn best<T>(&self, read: impl Fn(&'a Policy) -> Option<T>) -> Option<(Rank, T)> {
        self.policies.iter().enumerate().find_map(|(rank, policy)| Some((rank, read(policy)?)))
    }

    fn best_and_best_cluster_wide<T>(&self, read: impl Fn(&'a Tuning) -> Option<T>) -> [Option<(Rank, T)>; 2] {
        let of_any = |policy: &'a Policy| read(policy.tuning.as_ref().ok()?);
        [self.best(of_any), self.best(|policy| if policy.is_cluster_wide { of_any(policy) } else { None })]
    }
}
