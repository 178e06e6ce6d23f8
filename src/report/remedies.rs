//! What ends each thing that can block a resize or hold a saving back: time, or something that a person has to do.

use crate::base::reason::{Note, Reason};
use crate::plan::context::Context;

pub fn remedy(context: &Context<'_>, blocker: &Note) -> String {
    let (workload, namespace) = (context.workload, context.workload.namespace);
    let name = format!("{}/{}", workload.id.kind.to_ascii_lowercase(), workload.id.name);
    let replace_pods =
        "New pods get the size. For the running ones, replace them, or set disruption: Evict in a policy";
    match blocker.reason {
        Reason::Paused if !workload.detail.is_paused => "Nothing, until you remove paused: true from its policy",
        Reason::Paused | Reason::Skipped => return format!("Nothing, until you run: podfit resume {name} -n {namespace}"),
        Reason::Disabled => "Nothing, until you change mode: Disabled in its policy",
        Reason::PolicyInvalid | Reason::PolicyConflict => "Nothing, until you correct the policy",
        Reason::VPAConflict => "Nothing, until you turn the VPA off or delete it",
        Reason::RecordUnreadable => "Nothing, until you upgrade podfit, or remove what it cannot read",
        Reason::TooManyContainers => "Nothing, while the pod has that many containers",
        Reason::InvalidPod | Reason::QuantityOutOfRange => "Nothing, until you correct the template's resources",
        Reason::OwnerUnreadable
        | Reason::CacheUnavailable
        | Reason::HPAListUnavailable
        | Reason::VPAListUnavailable
        | Reason::ResizeForbidden => "Nothing, until podfit has that access. `podfit doctor` checks its permissions",
        Reason::ControllerConflict => {
            "podfit tries again then, and waits longer each time. To end that, stop the other controller from sizing these \
             pods, or exempt the workload with the annotation podfit.dev/skip"
        }
        Reason::RolloutInProgress if workload.rollout().is_paused => {
            return format!("Nothing, until you run: kubectl rollout resume {name} -n {namespace}");
        }
        Reason::RolloutInProgress => {
            "podfit goes on once every pod is from the latest template. A rollout that is stuck, partitioned or on \
             OnDelete has to be finished by hand"
        }
        Reason::ScaledToZero => "podfit goes on once the workload has pods again",
        Reason::OutsideWindow => "podfit goes on by itself when the window opens",
        Reason::QosWouldChange if context.keeps_guaranteed() => match context.declared_template().with_whole_cores() {
            Some(_) => "Nothing, until you set limits: Proportional for that resource in a policy",
            None => "Nothing, until you set qos: Relax in a policy. New pods then get the size",
        },
        Reason::RestartRequired => "New pods get the size. For the running ones, set disruption: Restart in a policy",
        Reason::DoNotDisrupt => "New pods get the size. For the running ones, replace them, or remove their annotation",
        Reason::QosWouldChange
        | Reason::ResizeUnsupported
        | Reason::EnvelopeNotResizable
        | Reason::SidecarNotResizable
        | Reason::MemoryLimitNotResizable
        | Reason::LimitRangeWouldInject
        | Reason::ResizeInfeasible
        | Reason::ResizeIncomplete => replace_pods,
        Reason::ResizeDeferred => "podfit goes on by itself once the node has room. Replacing the pod is quicker",
        Reason::ResizeError => "podfit tries again later. If that lasts, replace the pod, or see the kubelet's log",
        Reason::ResizeRefused | Reason::EvictionRefused => {
            "podfit tries again later, and is refused again until you change the rule that refuses it"
        }
        Reason::DisruptionBudget => {
            "podfit goes on once the PodDisruptionBudget allows a disruption. One that never does has to be loosened"
        }
        reason if reason.is_revert_cause() => {
            return format!("podfit tries again when the backoff ends, or once you run: podfit reset {name} -n {namespace}");
        }
        _ => "Nothing, for as long as that lasts",
    }
    .into()
}

/// What frees the money that a reason holds back, in words that hold for any workload.
pub fn fix(reason: Reason) -> &'static str {
    match reason {
        Reason::InsufficientHistory => "Wait until there is minHistory of usage, by default a week",
        Reason::UsageUnavailable | Reason::UsageInvalid | Reason::NoUsage => "Repair the source of usage",
        Reason::SharedMemory => "Read usage from a source that has each pod's total",
        Reason::QosWouldChange => "Set qos: Relax in a policy, or limits: Proportional for whole cores",
        Reason::WholeCores => "Declare a fraction of a core, if the program needs no pinned ones",
        Reason::MemoryPeak => "Set qos: Relax in a policy",
        Reason::HPAHold => "Set hpa: {mode: Fit} in a policy",
        Reason::HPAInRange => "Raise the HPA's target to 80%",
        Reason::NotFreed => "Set envelope: Fit in a policy, or lower the init container",
        Reason::UnevenPods => "Set groups in a policy",
        Reason::InjectedContainer => "Name the container under containers in a policy",
        Reason::PolicyBound | Reason::MaxStep => "Loosen the policy's bound",
        Reason::PolicyInvalid | Reason::PolicyConflict => "Correct the policy",
        Reason::Disabled => "Remove mode: Disabled from the policy",
        Reason::Paused | Reason::Skipped => "Run podfit resume, or remove paused: true from the policy",
        Reason::NotOptedIn => "Change the manifests by hand, since podfit never acts in that namespace",
        Reason::VPAConflict => "Turn the VPA off",
        Reason::ControllerConflict => "Stop the other controller from sizing these pods",
        Reason::LimitRange => "Lower the LimitRange's minimum, or raise its ratio",
        Reason::FeedsEnvironment => "Give the program its setting in another way than through the request",
        Reason::HeapFollowsLimit | Reason::RuntimeMinimum => "Give the program a fixed, smaller heap",
        Reason::OwnerUnreadable
        | Reason::CacheUnavailable
        | Reason::HPAListUnavailable
        | Reason::VPAListUnavailable => "Get the permission that the workload's message names",
        Reason::RaisedByUser
        | Reason::OOMRecovery
        | Reason::RescuePeak
        | Reason::MemoryGrowth
        | Reason::LastingThrottling
        | Reason::NewRelease => "Wait for the floor to end",
        reason if reason.is_revert_cause() => "Fix what hurt at the smaller size, and run podfit reset",
        _ => "See the workload's message",
    }
}
