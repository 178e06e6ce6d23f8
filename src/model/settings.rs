//! The settings in force for one workload: the policies that match it, merged field by field over the defaults. This
//! module also finds the settings that contradict each other, in one policy or after a merge.
//!
//! To add a policy field, give [`Settings`] a field and pick it in [`Settings::merge_observed`]. `explain` then shows
//! it with its origin. A field under `cpu` or `memory` needs only a line in `ResourceTuning::or`.

pub mod layers;

use super::pod_resources::{PodResources, Qos};
use super::policy::Policy;
use crate::api::policy::{
    ContainerTuning, Direction, Disruption, EnvelopeMode, Groups, Guardrail, HpaMode, LimitMode, Mode, Persist,
    PersistStrategy, PersistWhen, Profile, Promote, QosMode, Rescue, RescueMode, ResourceTuning, Runtime, Source,
    StartupBoost, Tuning,
};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Window};
use layers::{Ceilings, Layers, Observer, Unobserved};

const DEFAULT_SURGE: f64 = 3.0;
pub const DEFAULT_MIN: PerResource<Quantity> =
    PerResource { cpu: Quantity::from_millis(10), memory: Quantity::from_millis(32 * Quantity::MIB.millis()) };

#[derive(Clone, Debug)]
pub struct Settings<'a> {
    pub mode: Mode,
    pub is_paused: bool,
    /// `None` means measured usage.
    pub source: Option<&'a Source>,
    pub profile: Profile,
    pub min_history: Span,
    pub envelope: EnvelopeMode,
    pub groups: Option<&'a Groups>,
    pub hpa_mode: HpaMode,
    pub hpa_surge: f64,
    pub qos: QosMode,
    pub disruption: Disruption,
    pub startup_boost: Option<StartupBoost>,
    pub observe: Span,
    pub canary_percent: u8,
    pub promote: Promote,
    pub cooldown: Span,
    /// Whether a policy sets it.
    pub is_cooldown_chosen: bool,
    pub max_parallel: Option<u32>,
    pub windows: &'a [Window],
    pub guardrails: &'a [Guardrail],
    pub persist: Persist,
    pub rescue: RescueMode,
    resources: PerResource<ResourceTuning>,
    containers: &'a [ContainerTuning],
    ceilings: Ceilings<'a>,
}

/// The settings for one resource of one container.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub change: Direction,
    pub min: Quantity,
    pub max: Quantity,
    pub limits: LimitMode,
    pub max_limit: Option<Quantity>,
    /// The fields whose defaults belong to the recommender.
    pub tuning: ResourceTuning,
}

impl<'a> Settings<'a> {
    /// Merges `policies`, which are ranked best first, under the namespace's `ceiling`.
    pub fn merge(ceiling: Mode, policies: &[&'a Policy]) -> Self {
        Self::merge_observed(ceiling, policies, &mut Unobserved)
    }

    /// The same merge, telling `observer` where each value comes from. `explain` lists the settings that have a default
    /// in the order in which they are picked here.
    pub fn merge_observed(ceiling: Mode, policies: &[&'a Policy], observer: &mut impl Observer) -> Self {
        let mut layers = Layers { policies, observer };
        let default_rescue = Rescue { mode: Some(RescueMode::default()) };
        Self {
            mode: layers.mode(ceiling),
            is_paused: layers.is_paused(),
            // An empty source asks for measured usage, and so overrides the source of a worse policy.
            source: layers.pick("source", |spec| spec.source.as_ref()).filter(|source| **source != Source::default()),
            profile: layers.pick_or("profile", Profile::default(), |spec| spec.profile),
            min_history: layers.pick_or("minHistory", Span::days(7), |spec| spec.min_history),
            envelope: layers.pick_or("envelope", EnvelopeMode::default(), |spec| spec.envelope),
            groups: layers.pick("groups", |spec| spec.groups.as_ref()),
            hpa_mode: layers.pick_or("hpa.mode", HpaMode::default(), |spec| spec.hpa?.mode),
            hpa_surge: layers.pick_or("hpa.surge", DEFAULT_SURGE, |spec| spec.hpa?.surge),
            qos: layers.pick_or("qos", QosMode::default(), |spec| spec.qos),
            disruption: layers.disruption(),
            rescue: layers
                .pick_or("rescue", default_rescue, |spec| spec.rescue.filter(|rescue| rescue.mode.is_some()))
                .mode
                .unwrap_or_default(),
            canary_percent: layers.pick_or("pacing.canaryPercent", 10, |spec| spec.pacing.as_ref()?.canary_percent),
            observe: layers.pick_or("pacing.observe", Span::minutes(5), |spec| spec.pacing.as_ref()?.observe),
            promote: layers.pick_or("pacing.promote", Promote::default(), |spec| spec.pacing.as_ref()?.promote),
            cooldown: layers.pick_or("pacing.cooldown", Span::hours(1), |spec| spec.pacing.as_ref()?.cooldown),
            is_cooldown_chosen: policies
                .iter()
                .filter_map(|policy| policy.tuning.as_ref().ok()?.pacing.as_ref())
                .any(|pacing| pacing.cooldown.is_some()),
            max_parallel: layers.pick("pacing.maxParallel", |spec| spec.pacing.as_ref()?.max_parallel),
            windows: layers.pick("pacing.windows", |spec| spec.pacing.as_ref()?.windows.as_deref()).unwrap_or_default(),
            guardrails: layers.guardrails(),
            startup_boost: layers.pick("startupBoost", |spec| spec.startup_boost),
            persist: layers.pick("persist", |spec| spec.persist).unwrap_or_default(),
            resources: PerResource::from_fn(|resource| layers.resource(resource)),
            containers: layers.pick("containers", |spec| spec.containers.as_deref()).unwrap_or_default(),
            ceilings: layers.ceilings(),
        }
    }

    /// Why these settings, merged from `policies`, cannot be used.
    ///
    /// A broken policy may have held a bound or a pause, so it blocks the workloads that it was meant for. One that
    /// picks out no workload spares those that have a good policy of their own.
    pub fn fault(&self, policies: &[&Policy]) -> Option<Note> {
        let has_namespace_policy = policies.iter().any(|policy| policy.tuning.is_ok() && !policy.is_cluster_wide);
        let broken =
            policies.iter().filter(|policy| policy.is_specific() || !has_namespace_policy).find_map(|policy| {
                let error = policy.tuning.as_ref().err()?;
                Some(Reason::PolicyInvalid.because(format!("{policy} cannot be used: {error}")))
            });
        broken.or_else(|| {
            let conflict = crossed_bounds(self.resources, self.containers)
                .or_else(|| against_profile(self.profile, self.persist, self.promote))?;
            let names: Vec<String> = policies.iter().map(ToString::to_string).collect();
            Some(Reason::PolicyConflict.because(format!("merging {} gives: {conflict}", names.join(" and "))))
        })
    }

    pub fn rules(&self, container: &str, resource: Resource) -> Rules {
        let overrides = self.containers.iter().find(|tuning| tuning.name == container);
        let tuning = overrides.and_then(|overrides| overrides.of(resource)).unwrap_or_default();
        let tuning = self.ceilings.cap(tuning.or(self.resources[resource]), Some(container), resource);
        let mut rules = Rules::from(tuning, resource);
        if overrides.is_some_and(|overrides| overrides.skip == Some(true)) {
            rules.change = Direction::Never;
        }
        rules
    }

    pub fn runtime(&self, container: &str) -> Runtime {
        self.containers
            .iter()
            .find(|tuning| tuning.name == container)
            .and_then(|tuning| tuning.runtime)
            .unwrap_or_default()
    }

    /// Whether new pods of a workload that is declared like this leave the Guaranteed class. A Burstable pod has no pinned
    /// cores, so one container that may have some keeps the whole pod as it is.
    pub fn relaxes(&self, declared: &PodResources) -> bool {
        self.qos == QosMode::Relax && declared.qos() == Qos::Guaranteed && declared.with_whole_cores().is_none()
    }

    pub fn keeps_guaranteed(&self, declared: &PodResources) -> bool {
        declared.qos() == Qos::Guaranteed && !self.relaxes(declared)
    }

    pub fn envelope_rules(&self, resource: Resource) -> Rules {
        Rules::from(self.ceilings.cap(self.resources[resource], None, resource), resource)
    }

    /// The containers that a policy mentions, which podfit may size even if they are injected.
    pub fn named_containers(&self) -> impl Iterator<Item = &'a str> {
        let fixed = self.source.and_then(|source| source.fixed.as_ref()).into_iter().flatten();
        fixed.map(|fixed| fixed.container.as_str()).chain(self.containers.iter().map(|tuning| tuning.name.as_str()))
    }
}

impl Rules {
    /// The most to which a limit that was declared as this may be raised.
    pub fn highest_limit(&self, declared: Quantity) -> Quantity {
        self.max_limit.unwrap_or(declared.times(2)).min(Quantity::LARGEST)
    }

    fn from(tuning: ResourceTuning, resource: Resource) -> Self {
        let max = tuning.max.unwrap_or(Quantity::LARGEST);
        Self {
            change: tuning.change.unwrap_or_default(),
            min: tuning.min.unwrap_or(DEFAULT_MIN[resource].min(max)),
            max,
            limits: tuning.limits.unwrap_or_default(),
            max_limit: tuning.max_limit,
            tuning,
        }
    }

    /// The policy's ratio of limit to request, or zero for the declared one.
    pub fn limit_percent(&self) -> u32 {
        let ratio = self.tuning.limit_ratio.filter(|_| self.limits == LimitMode::Proportional);
        ratio.map_or(0, |ratio| (ratio.max(1.0) * 100.0).round() as u32)
    }

    /// The nearest whole request inside `min` and `max`.
    pub fn bound(&self, request: Quantity, resource: Resource) -> Quantity {
        let unit = resource.unit();
        request.max(self.min).round_up(unit).min(self.max.round_down(unit)).max(unit)
    }
}

/// What is wrong with a single policy. The schema refuses most of these, but a policy can outlive its schema.
pub fn contradiction(tuning: &Tuning) -> Option<String> {
    let persist = tuning.persist.unwrap_or_default();
    let mut windows = tuning.pacing.iter().flat_map(|pacing| pacing.windows.iter().flatten());
    if let Some(fault) = windows.find_map(|window| window.check().err()) {
        Some(fault)
    } else if tuning.source.as_ref().is_some_and(|source| source.vpa.is_some() && source.fixed.is_some()) {
        Some("it has two sources; give vpa or fixed".into())
    } else if persist.when == Some(PersistWhen::OnRecommendation) && persist.strategy != Some(PersistStrategy::Rollout)
    {
        Some("OnRecommendation needs strategy: Rollout".into())
    } else {
        let shared = PerResource::from_fn(|resource| tuning.of(resource).unwrap_or_default());
        let promote = tuning.pacing.as_ref().and_then(|pacing| pacing.promote).unwrap_or_default();
        crossed_bounds(shared, tuning.containers.as_deref().unwrap_or_default())
            .or_else(|| against_profile(tuning.profile.unwrap_or_default(), persist, promote))
    }
}

fn against_profile(profile: Profile, persist: Persist, promote: Promote) -> Option<String> {
    let other = match (profile, persist.when.unwrap_or_default(), promote) {
        (Profile::Steady, ..) | (_, PersistWhen::Never, Promote::Auto) => return None,
        (_, PersistWhen::Never, Promote::Manual) => "promote: Manual",
        _ => "persist",
    };
    Some(format!("profile: Adaptive cannot be combined with {other}"))
}

fn crossed_bounds(shared: PerResource<ResourceTuning>, containers: &[ContainerTuning]) -> Option<String> {
    Resource::ALL.into_iter().find_map(|resource| {
        let overridden = containers.iter().filter_map(|container| Some(container.of(resource)?.or(shared[resource])));
        overridden.chain([shared[resource]]).find_map(|tuning| match (tuning.min, tuning.max) {
            (Some(min), Some(max)) if min > max => Some(format!("{resource}.min {min} is above {resource}.max {max}")),
            _ if resource == Resource::Memory && tuning.limits == Some(LimitMode::Remove) => {
                Some("limits: Remove is only for cpu".into())
            }
            (_, Some(max)) if max < resource.unit() => {
                Some(format!("{resource}.max {max} is below {}", resource.unit()))
            }
            _ => None,
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{policy, quantity};

    fn ranked(specs: &[(&str, Value)]) -> Vec<Policy> {
        let mut policies: Vec<Policy> = specs.iter().map(|(name, spec)| policy(name, spec)).collect();
        policies.sort_by(|a, b| a.rank().cmp(&b.rank()));
        policies
    }

    fn merged(ceiling: Mode, policies: &[Policy]) -> (Settings<'_>, Option<Reason>) {
        let policies: Vec<&Policy> = policies.iter().collect();
        let settings = Settings::merge(ceiling, &policies);
        let fault = settings.fault(&policies).map(|note| note.reason);
        (settings, fault)
    }

    #[test]
    fn policies_rank_by_scope_then_priority_then_target_then_name() {
        let policies = ranked(&[
            ("cluster-a", json!({"priority": 99})),
            ("b", json!({})),
            ("a", json!({})),
            ("selector", json!({"target": {"selector": {}}})),
            ("z-name", json!({"target": {"name": "web"}})),
            ("urgent", json!({"priority": 1})),
        ]);
        let names: Vec<&str> = policies.iter().map(|policy| policy.name.as_str()).collect();
        assert_eq!(names, ["urgent", "z-name", "selector", "a", "b", "cluster-a"]);
    }

    #[test]
    fn each_field_comes_from_the_best_policy_that_sets_it() {
        let policies = ranked(&[
            ("a", json!({"cpu": {"min": "50m"}, "containers": [{"name": "app", "cpu": {"max": "1"}}]})),
            ("cluster-a", json!({"cpu": {"min": "20m", "max": "4", "limits": "Keep"}})),
        ]);
        let (settings, fault) = merged(Mode::Auto, &policies);
        let (app, other) = (settings.rules("app", Resource::Cpu), settings.rules("other", Resource::Cpu));
        assert_eq!((app.min, app.max, app.limits), (quantity("50m"), quantity("1"), LimitMode::Keep));
        assert_eq!((other.max, fault), (quantity("4"), None));
    }

    #[test]
    fn neither_the_label_nor_a_cluster_policy_can_be_loosened() {
        let policies = ranked(&[
            ("a", json!({"mode": "Auto", "paused": false})),
            ("cluster-a", json!({"mode": "Initial", "paused": true})),
        ]);
        let (settings, _) = merged(Mode::Auto, &policies);
        assert_eq!((settings.mode, settings.is_paused), (Mode::Initial, true));
        assert_eq!(merged(Mode::Recommend, &policies).0.mode, Mode::Recommend);
    }

    #[test]
    fn two_good_policies_can_merge_into_a_conflict() {
        let policies = ranked(&[("a", json!({"cpu": {"min": "2"}})), ("b", json!({"cpu": {"max": "1"}}))]);
        assert_eq!(merged(Mode::Auto, &policies).1, Some(Reason::PolicyConflict));
    }

    #[test]
    fn adaptive_goes_with_neither_persist_nor_manual_promotion() {
        let adaptive = ("a", json!({"profile": "Adaptive"}));
        for (mut other, fault) in [
            (json!({"persist": {"when": "AfterSuccessfulResize"}}), Some(Reason::PolicyConflict)),
            (json!({"pacing": {"promote": "Manual"}}), Some(Reason::PolicyConflict)),
            (json!({"profile": "Adaptive", "pacing": {"promote": "Manual"}}), Some(Reason::PolicyInvalid)),
            (json!({"persist": {"when": "Never"}, "pacing": {"promote": "Auto"}}), None),
        ] {
            other["target"] = json!({"name": "web"});
            assert_eq!(merged(Mode::Auto, &ranked(&[adaptive.clone(), ("b", other)])).1, fault);
        }
    }

    #[test]
    fn a_broken_policy_blocks_only_the_workloads_that_depend_on_it() {
        let broad = ("broken", json!({"cpu": {"max": "100E"}}));
        let named = ("broken", json!({"target": {"name": "web"}, "minHistory": "soon"}));
        let good = ("good", json!({"target": {"name": "web"}}));
        assert_eq!(merged(Mode::Auto, &ranked(std::slice::from_ref(&broad))).1, Some(Reason::PolicyInvalid));
        assert_eq!(merged(Mode::Auto, &ranked(&[broad, good.clone()])).1, None);
        assert_eq!(merged(Mode::Auto, &ranked(&[named, good])).1, Some(Reason::PolicyInvalid));
    }
}
