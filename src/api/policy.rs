//! SizingPolicy and ClusterSizingPolicy. Doc comments here become the schema's descriptions.
//!
//! No field has a default, since a default would mask the same field in another policy.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::selector::Selector;
use crate::base::quantity::Quantity;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Window};

/// Tunes how podfit sizes the workloads of one namespace. Every field is optional.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "podfit.dev", version = "v1alpha1", kind = "SizingPolicy", namespaced)]
#[kube(plural = "sizingpolicies", shortname = "szp", category = "podfit", status = "PolicyStatus")]
#[kube(doc = "Tunes how podfit sizes the workloads of one namespace.")]
pub struct SizingPolicySpec {
    #[serde(flatten)]
    pub tuning: Tuning,
}

/// Tunes how podfit sizes workloads across namespaces. A SizingPolicy overrides it field by field, but cannot
/// loosen its mode, paused, disruption, max or maxLimit.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "podfit.dev", version = "v1alpha1", kind = "ClusterSizingPolicy")]
#[kube(plural = "clustersizingpolicies", shortname = "cszp", category = "podfit", status = "PolicyStatus")]
#[kube(doc = "Tunes how podfit sizes workloads across namespaces.")]
#[serde(rename_all = "camelCase")]
pub struct ClusterSizingPolicySpec {
    /// The namespaces that this policy applies to, among those labelled podfit.dev/mode. Absent: all of them.
    pub namespace_selector: Option<Selector>,
    /// PromQL checks that revert a decrease. They run with podfit's own Prometheus credentials, so only a cluster
    /// policy has them.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub guardrails: Option<Vec<Guardrail>>,
    #[serde(flatten)]
    pub tuning: Tuning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Guardrail {
    /// Names the guardrail in Events and conditions.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// An instant query. $namespace and $workload are substituted, escaped; put them inside double quotes.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
    /// The guardrail is breached when any result is above this number.
    #[schemars(length(max = 32), pattern(r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$"))]
    pub above: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.profile) || self.profile != 'Adaptive' || !has(self.persist) || !has(self.persist.when) || self.persist.when == 'Never'",
     "message": "profile: Adaptive changes the size through the day, so it cannot be persisted"},
    {"rule": "!has(self.profile) || self.profile != 'Adaptive' || !has(self.pacing) || !has(self.pacing.promote) || self.pacing.promote != 'Manual'",
     "message": "profile: Adaptive changes the size through the day, so it cannot wait for promote: Manual"},
    {"rule": "!has(self.memory) || !has(self.memory.limits) || self.memory.limits != 'Remove'",
     "message": "limits: Remove is only for cpu"},
    {"rule": "!has(self.groups) || !has(self.source) || !(has(self.source.fixed) || has(self.source.vpa))",
     "message": "groups are sized from measured usage, so they cannot have a source"},
    {"rule": "!has(self.groups) || self.groups.by != 'Ordinal' || !has(self.target) || !has(self.target.kind) || self.target.kind == 'StatefulSet'",
     "message": "groups by Ordinal are only for a StatefulSet"},
    {"rule": "!has(self.groups) || !(self.groups.by in ['NodeSize', 'NodeLabel']) || !has(self.target) || !has(self.target.kind) || self.target.kind == 'DaemonSet'",
     "message": "groups by NodeSize or NodeLabel are only for a DaemonSet"},
]))]
pub struct Tuning {
    /// The workloads that this policy applies to. Absent: every workload.
    pub target: Option<Target>,
    /// Where several policies set a field, the highest priority wins, then a name before a selector before no
    /// target, then the first policy name. Default: 0.
    pub priority: Option<i32>,
    /// Lowers the mode that the namespace's podfit.dev/mode label sets. It never raises it.
    pub mode: Option<Mode>,
    /// Makes no new changes. New pods still get the size last handed out.
    pub paused: Option<bool>,
    /// Where the wanted requests come from. Absent: measured usage.
    pub source: Option<Source>,
    /// Steady (the default) gives one size that covers the week, and changes it rarely. Adaptive follows the
    /// load, with resizes in place; it cannot be combined with persist or promote: Manual.
    pub profile: Option<Profile>,
    /// The span of usage needed for a decrease. An increase needs an hour, or this if shorter. Default: 7d.
    pub min_history: Option<Span>,
    /// How CPU is sized.
    pub cpu: Option<ResourceTuning>,
    /// How memory is sized.
    pub memory: Option<ResourceTuning>,
    /// Settings for single containers. Naming an injected container lets podfit size it.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub containers: Option<Vec<ContainerTuning>>,
    /// What happens to pod-level requests. RaiseOnly (the default) never takes them below what was declared; Fit
    /// also lowers them by what the containers gave up.
    pub envelope: Option<EnvelopeMode>,
    /// Sizes the pods of one workload apart. Absent: they all have one size, which covers the busiest.
    pub groups: Option<Groups>,
    /// How a request is sized that a HorizontalPodAutoscaler scales on.
    pub hpa: Option<HpaTuning>,
    /// Keep (the default) never changes the QoS class of a pod that has requests. With Relax, new pods of a Guaranteed
    /// workload keep their limits and get lower requests, unless a container has whole cores, which may be pinned.
    pub qos: Option<QosMode>,
    /// What a new size may cost a running pod. Never (the default) allows only resizes that restart nothing. Restart
    /// also allows those that a RestartContainer resizePolicy turns into restarts. Evict also allows eviction, where
    /// no resize can work. Both go one pod at a time and honour PodDisruptionBudgets.
    pub disruption: Option<Disruption>,
    /// Extra CPU for a starting pod, taken back in place when it is Ready or at maxDuration.
    pub startup_boost: Option<StartupBoost>,
    /// How fast a change spreads.
    pub pacing: Option<Pacing>,
    /// Whether and how the size is written to the workload's template.
    pub persist: Option<Persist>,
    /// Whether a memory limit is raised just before the container would be OOM-killed. It needs the node agent.
    pub rescue: Option<Rescue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.name) && has(self.selector))", "message": "give a name or a selector, not both"},
]))]
pub struct Target {
    /// The workload's API group, such as argoproj.io. Absent: any.
    #[schemars(length(max = 253), pattern("^[a-z0-9.-]*$"))]
    pub api_group: Option<String>,
    /// The workload's kind, such as Deployment. Naming a custom controller of pods makes it a workload.
    #[schemars(length(max = 63), pattern("^[A-Z][A-Za-z0-9]*$"))]
    pub kind: Option<String>,
    /// The workload's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// Selects workloads by their own labels.
    pub selector: Option<Selector>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Disabled,
    Recommend,
    Initial,
    Auto,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Profile {
    #[default]
    Steady,
    Adaptive,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.vpa) && has(self.fixed))", "message": "give at most one source: vpa or fixed"},
]))]
pub struct Source {
    /// A VerticalPodAutoscaler in the same namespace, whose target is used with no margin added.
    pub vpa: Option<VpaSource>,
    /// Requests, used with no margin added.
    #[schemars(length(min = 1, max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["container"]))]
    pub fixed: Option<Vec<FixedRequests>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VpaSource {
    /// The VerticalPodAutoscaler's name. Its updateMode must be "Off".
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.cpu) || has(self.memory)", "message": "give cpu, memory or both"},
]))]
pub struct FixedRequests {
    /// The container's name.
    #[schemars(length(min = 1, max = 63))]
    pub container: String,
    /// The CPU request.
    pub cpu: Option<Quantity>,
    /// The memory request. A fraction of a byte such as 256m is refused; write 256Mi.
    #[schemars(extend("pattern" = r"^\+?([0-9]{10,}m|([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[kMGTP]|[eE][-+]?[0-9]{1,2})?)$"))]
    pub memory: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.min) || quantity(string(self.min)).isGreaterThan(quantity('0'))", "message": "min must be above zero"},
    {"rule": "!has(self.max) || quantity(string(self.max)).isGreaterThan(quantity('0'))", "message": "max must be above zero"},
    {"rule": "!has(self.maxLimit) || quantity(string(self.maxLimit)).isGreaterThan(quantity('0'))", "message": "maxLimit must be above zero"},
    {"rule": "!has(self.min) || !has(self.max) || !quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))",
     "message": "min must not be above max"},
]))]
pub struct ResourceTuning {
    /// The directions in which the request may move. Default: Both.
    pub change: Option<Direction>,
    /// The least request. Default: 10m of CPU, 32Mi of memory.
    pub min: Option<Quantity>,
    /// The largest request.
    pub max: Option<Quantity>,
    /// Keep never touches a limit. RaiseOnly (the default) raises it when the request needs the room. Proportional
    /// keeps the declared ratio of limit to request, in both directions. No limit is ever invented, and measured memory
    /// raises one only on evidence of need. Remove, for cpu only, gives new pods no limit where the namespace allows that.
    pub limits: Option<LimitMode>,
    /// With limits: Proportional, the ratio of limit to request. Default: the declared ratio.
    #[schemars(range(min = 1, max = 1000))]
    pub limit_ratio: Option<f64>,
    /// The most that a limit is raised to. Default: twice the declared limit.
    pub max_limit: Option<Quantity>,
    /// The most that one change moves the request, as a percentage of the live size. Default: no cap.
    #[schemars(range(min = 1, max = 1000))]
    pub max_step_percent: Option<u16>,
    /// The percentile of measured usage that the request covers. Default: 95 for CPU, and 100 of the daily peaks for
    /// memory. For CPU under Adaptive it is one of past rises, and by default podfit chooses it.
    #[schemars(range(min = 1, max = 100))]
    pub percentile: Option<f64>,
    /// The margin added to measured usage. Default: 9 for CPU, or 0 under Adaptive, and 3 for memory.
    #[schemars(range(min = 0, max = 1000))]
    pub margin_percent: Option<u16>,
    /// A smaller change to a measured or VPA size is not made. Default: 10, but 2 for measured memory, and 1 for CPU
    /// under Adaptive.
    #[schemars(range(min = 0, max = 100))]
    pub min_change_percent: Option<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Direction {
    #[default]
    Both,
    Up,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LimitMode {
    Keep,
    #[default]
    RaiseOnly,
    Proportional,
    Remove,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.label) == (self.by in ['NodeLabel', 'PodLabel'])",
     "message": "give a label with by: NodeLabel or by: PodLabel, and only with those"},
]))]
pub struct Groups {
    /// Ordinal is for a StatefulSet. NodeSize, which is allocatable CPU rounded to a power of two, and NodeLabel are for a
    /// DaemonSet. PodLabel is for roles such as leader and follower, and splits only CPU.
    pub by: GroupBy,
    /// The key of the label.
    #[schemars(length(min = 1, max = 317), pattern("^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$"))]
    pub label: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GroupBy {
    Ordinal,
    NodeSize,
    NodeLabel,
    PodLabel,
}

impl std::fmt::Display for Groups {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.by)?;
        self.label.iter().try_for_each(|label| write!(f, " {label}"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HpaTuning {
    /// Fit (the default) sizes the request from the demand of all pods together. Hold leaves it as the pods have it.
    pub mode: Option<HpaMode>,
    /// How many times its peak demand the workload can still serve at maxReplicas and its target. Default: 3.
    #[schemars(range(min = 1, max = 1000))]
    pub surge: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HpaMode {
    #[default]
    Fit,
    Hold,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QosMode {
    #[default]
    Keep,
    Relax,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Runtime {
    #[default]
    Auto,
    #[serde(rename = "JVM")]
    Jvm,
    Go,
    Node,
    DotNet,
    None,
}

impl std::fmt::Display for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if *self == Self::Jvm { f.write_str("JVM") } else { write!(f, "{self:?}") }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.memory) || !has(self.memory.limits) || self.memory.limits != 'Remove'",
     "message": "limits: Remove is only for cpu"},
]))]
pub struct ContainerTuning {
    /// The container's name.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Leaves this container alone.
    pub skip: Option<bool>,
    /// The runtime of its program, which may size a heap by the memory limit. Auto (the default) tells it from the
    /// command, the environment and the image's name. None turns the rules for runtimes off.
    pub runtime: Option<Runtime>,
    /// Overrides the policy's cpu, field by field.
    pub cpu: Option<ResourceTuning>,
    /// Overrides the policy's memory, field by field.
    pub memory: Option<ResourceTuning>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EnvelopeMode {
    #[default]
    RaiseOnly,
    Fit,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pacing {
    /// How long a new size is watched before it counts as good. 0s is allowed. Default: 5m.
    pub observe: Option<Span>,
    /// The share of pods that try a new size first, rounded up to one pod. 100 means no canary. Default: 10.
    #[schemars(range(min = 1, max = 100))]
    pub canary_percent: Option<u8>,
    /// Auto (the default) promotes a canary after observe. Manual waits for the workload's podfit.dev/promote
    /// annotation to take a new value.
    pub promote: Option<Promote>,
    /// The time after a change before a measured or VPA size may fall. 0s is allowed. Default: 1h, and none
    /// under Adaptive.
    pub cooldown: Option<Span>,
    /// The most pods being resized at once. Default: a quarter of the pods, rounded up.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_parallel: Option<u32>,
    /// When changes may be made. OOM recovery and reverts ignore windows. Absent or empty: at any time.
    #[schemars(length(max = 16))]
    pub windows: Option<Vec<Window>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Promote {
    #[default]
    Auto,
    Manual,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Disruption {
    #[default]
    Never,
    Restart,
    Evict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.factor) && has(self.cpu))", "message": "give factor or cpu, not both"},
    {"rule": "!has(self.cpu) || quantity(string(self.cpu)).isGreaterThan(quantity('0'))", "message": "cpu must be above zero"},
]))]
pub struct StartupBoost {
    /// Multiplies each container's CPU request. 1 turns the boost off. Default: 2.
    #[schemars(range(min = 1, max = 100))]
    pub factor: Option<f64>,
    /// Each container's CPU request while it starts, instead of a factor.
    pub cpu: Option<Quantity>,
    /// The boost ends this long after the pod was created, even if it is not Ready. Default: 5m.
    pub max_duration: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.when) || self.when != 'OnRecommendation' || (has(self.strategy) && self.strategy == 'Rollout')",
    "message": "OnRecommendation does not wait for a resize, so it needs strategy: Rollout",
}]))]
pub struct Persist {
    /// Never (the default), once pods have run well at the new size, or as soon as it is recommended.
    pub when: Option<PersistWhen>,
    /// InPlace (the default) replaces no pod. Rollout makes a plain write, which replaces them all.
    pub strategy: Option<PersistStrategy>,
    /// Also writes to workloads that Argo CD, Flux or Helm manages.
    pub override_git_ops: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PersistWhen {
    #[default]
    Never,
    AfterSuccessfulResize,
    OnRecommendation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PersistStrategy {
    #[default]
    InPlace,
    Rollout,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rescue {
    /// Auto (the default) raises the limit, up to memory.maxLimit, in mode Auto only. Disabled never does.
    pub mode: Option<RescueMode>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RescueMode {
    #[default]
    Auto,
    Disabled,
}

/// What a policy matches, as podfit last saw it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the policy that this status describes.
    pub observed_generation: Option<i64>,
    /// The number of workloads that the policy matches.
    pub matched: Option<u32>,
    /// The first of those workloads.
    pub workloads: Option<Vec<String>>,
    /// Valid is False when podfit cannot read the policy.
    pub conditions: Option<Vec<Condition>>,
}

impl Tuning {
    pub fn of(&self, resource: Resource) -> Option<ResourceTuning> {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }
}

impl ContainerTuning {
    pub fn of(&self, resource: Resource) -> Option<ResourceTuning> {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }
}

impl FixedRequests {
    pub fn of(&self, resource: Resource) -> Option<Quantity> {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }
}

impl ResourceTuning {
    /// Fills the fields that are not set from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            change: self.change.or(fallback.change),
            min: self.min.or(fallback.min),
            max: self.max.or(fallback.max),
            limits: self.limits.or(fallback.limits),
            limit_ratio: self.limit_ratio.or(fallback.limit_ratio),
            max_limit: self.max_limit.or(fallback.max_limit),
            max_step_percent: self.max_step_percent.or(fallback.max_step_percent),
            percentile: self.percentile.or(fallback.percentile),
            margin_percent: self.margin_percent.or(fallback.margin_percent),
            min_change_percent: self.min_change_percent.or(fallback.min_change_percent),
        }
    }
}
