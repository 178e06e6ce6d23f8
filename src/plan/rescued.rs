//! What the leader makes of a rescue: it counts as the OOM kill that it prevented, but with the true peak known.

use super::memory::Peak;
use super::pass::{Pass, is_decrease};
use super::withdraw::{Scope, withdraw};
use super::{baseline, oom};
use crate::api::agent::ALARM_PERCENT;
use crate::api::annotation::Rescue;
use crate::api::workload_size::MoveState;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::RequestLimit;
use crate::base::resources::Resource::Memory;
use crate::base::schedule::{Span, Time};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::sizing::{Constraints, Job, size};

/// How long a rescued container keeps all of its limit. After that it needs a floor to keep any.
pub const HOLDS: Span = Span::hours(1);
/// A peak that has stood through two reports is taken as the end of the growth.
const CALM: Span = Span::seconds(25);
/// This leaves a container at its peak below the level of an alarm.
const LIMIT_OVER_PEAK_PERCENT: i64 = 125;

/// Until when the limit of this container may not be lowered, if it has been rescued.
pub fn held_until(pod: &Pod, container: &str) -> Option<Time> {
    let rescue = pod.rescue.as_ref().filter(|rescue| rescue.containers.iter().any(|name| name == container))?;
    Some(rescue.at + HOLDS)
}

/// The pod's rescue, while it still holds.
pub fn holding(pod: &Pod, now: Time) -> Option<&Rescue> {
    pod.rescue.as_deref().filter(|rescue| now < rescue.at + HOLDS)
}

pub fn follow(pass: &mut Pass<'_>) {
    for pod in pass.pods.clone().into_iter().filter(|pod| !pod.is_skipped) {
        let Some(rescue) = holding(pod, pass.now) else { continue };
        for name in rescue.containers.iter().filter(|name| pass.subject.sizes_container(name)) {
            let signals = pass.memory.signals.get(&pod.uid).and_then(|signals| signals.get(name));
            if let Some((peak, resources)) = signals.and_then(|signals| signals.peak).zip(pod.resources.as_deref().ok())
            {
                provide(pass, pod, resources, name, peak);
            }
        }
    }
}

fn provide(pass: &mut Pass<'_>, pod: &Pod, resources: &PodResources, name: &str, peak: Peak) {
    let used = peak.amount.round_up(Quantity::MIB);
    let outgrows =
        |limit: Option<Quantity>| limit.is_some_and(|limit| used >= limit.scale_down(ALARM_PERCENT as i64, 100));
    let saw = format!("{name} in {} was rescued, and peaked at {used}", pod.name);
    if outgrows(at_target(pass, pod, resources, name).limit) && is_lowered(pass, name) {
        let cause = Reason::RescueNeeded.because(format!("{saw} after its memory was lowered"));
        withdraw(pass, &cause, Scope::Decreases(Some(Memory)));
    }
    let (target, floor) = (at_target(pass, pod, resources, name), pass.oom_floor(name, Memory).cloned());
    let (floor_request, floor_limit) = floor.map_or((None, None), |floor| (floor.request, floor.limit));
    if !outgrows(target.limit) && floor_limit.is_none() {
        // A false alarm: the growth stopped well inside the limit that every pod has.
        return;
    }

    // A leak that ran to its death says nothing about the request.
    let rescued_at = pod.rescue.as_ref().map(|own| own.at);
    let has_died = pod
        .status
        .container(name)
        .is_some_and(|status| status.kill.and_then(|kill| kill.at) >= rescued_at || status.running_since > rescued_at);
    let is_calm = !has_died && (!pod.is_active() || pass.has_come(peak.rose_at + CALM));
    let request = pass.subject.settings.rules(name, Memory).bound(used, Memory);
    let has = floor_request.max(target.request).unwrap_or_default();
    let request = (is_calm && request > has.scale_up(105, 100)).then_some(request);
    // While the growth lasts the limit rises in steps, since each is a resize of every pod.
    if request.is_some() || (outgrows(target.limit) && (floor_limit.is_none() || outgrows(floor_limit))) {
        let limit = Some(used.scale_up(LIMIT_OVER_PEAK_PERCENT, 100).round_up(Quantity::MIB).min(Quantity::LARGEST));
        oom::make_increase_urgent(pass, name);
        oom::hold_up(pass, name, RequestLimit { request, limit });
    }
    if request.is_some() || floor_limit.is_none() {
        pass.announce(Reason::RescuePeak.because(saw));
    }
}

fn is_lowered(pass: &Pass<'_>, name: &str) -> bool {
    let moved = pass.status.moves.get(name, Memory).filter(|moved| moved.state != MoveState::Withdrawn);
    moved.zip(pass.status.target.get(name, Memory)).is_some_and(|(moved, aim)| is_decrease(moved.from, aim))
}

/// What the container would have without the rescue. A held aim only copies the running pods, rescued ones included.
fn at_target(pass: &Pass<'_>, pod: &Pod, resources: &PodResources, name: &str) -> RequestLimit {
    let declared = baseline::declared_pod(pass.subject, &pass.status, resources, pod.declared.as_deref());
    let declared = super::rescue::as_before_rescue(pass.subject, pod, declared);
    let targets = pass.status.target.filter_map(|_, _, aim| (!aim.held).then_some(*aim));
    let constraints = Constraints { features: pass.subject.cluster.features, ..Constraints::default() };
    let settings = &pass.subject.settings;
    let sized =
        size(&Job { pod: &declared, declared: &declared, targets: &targets, settings, constraints: &constraints });
    let request = sized.resources.container(name).and_then(|own| own.resources.requests.memory);
    RequestLimit {
        request,
        limit: sized.resources.enforced_memory_limit(name).map(|limit| sized.resources.memory_within(name, limit)),
    }
}
