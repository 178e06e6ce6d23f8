//! `cpu.limits: Remove`: takes the CPU limits off a pod that does not exist yet. Kubernetes lets no running pod lose one.

use super::SizingInput;
use crate::api::policy::{Direction, LimitMode};
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource::Cpu;
use crate::base::resources::Side;
use crate::model::pod_resources::{Container, PodResources, Qos, Role};
use crate::model::settings::Rules;

/// `None` if no limit goes. A note says why one has to stay.
pub fn remove(input: &SizingInput<'_>, notes: &mut Vec<Note>) -> Option<PodResources> {
    let is_asked = |rules: Rules| rules.limits == LimitMode::Remove && rules.change != Direction::Never;
    let is_asked_of = |container: &Container| {
        container.role != Role::Init
            && is_asked(input.settings.rules(&container.name, Cpu))
            && !input.constraints.left_alone.contains(&container.name)
    };
    if input.constraints.live.is_some() || !input.pod.containers.iter().any(is_asked_of) {
        return None;
    }
    let (mut pod, mut must_keep) = (input.pod.clone(), Vec::new());
    for container in pod.containers.iter_mut().filter(|container| is_asked_of(container)) {
        let name = &container.name;
        if container.program.reads((Cpu, Side::Limit)) {
            must_keep.push(
                Reason::FeedsEnvironment.because(format!("{name} reads its cpu limit as it starts, so that stays")),
            );
        } else if let Some(most) = input.settings.rules(name, Cpu).max_limit {
            must_keep.push(
                Reason::MaxLimit.because(format!("{name} keeps a cpu limit, since a policy caps that at {most}")),
            );
        } else {
            container.resources.limits.cpu = None;
        }
    }
    let envelope_rules = input.settings.envelope_rules(Cpu);
    let frees_envelope = must_keep.is_empty() && is_asked(envelope_rules) && envelope_rules.max_limit.is_none();
    if frees_envelope
        && let Some(mut envelope) = pod.defaulted_envelope().filter(|envelope| envelope.limits.cpu.is_some())
    {
        envelope.limits.cpu = None;
        pod.envelope = Some(envelope);
    }
    if input.pod.total((Cpu, Side::Limit)).is_some() {
        notes.extend(must_keep);
    }
    if pod == *input.pod {
        return None;
    }
    match obstacle(input, &pod) {
        Some(note) => {
            notes.push(note);
            None
        }
        None => Some(pod),
    }
}

fn obstacle(input: &SizingInput<'_>, unlimited: &PodResources) -> Option<Note> {
    // A default would be put back after the webhook.
    if let Some(range) = input.constraints.limit_ranges.iter().find(|range| range.calls_for_limit(Cpu)) {
        return Some(
            Reason::LimitRange.because(format!("LimitRange {} calls for a cpu limit, so that stays", range.name)),
        );
    }
    if let Some(quota) = input.constraints.quotas.iter().find(|quota| quota.ceiling.limits.cpu.is_some()) {
        return Some(
            Reason::Quota.because(format!("ResourceQuota {} counts limits.cpu, so the cpu limit stays", quota.name)),
        );
    }
    if input.stays_guaranteed() && unlimited.qos() != Qos::Guaranteed {
        return Some(input.why_guaranteed_stays("the cpu limit stays", Cpu, false));
    }
    let loses_class = unlimited.qos() == Qos::BestEffort && input.pod.qos() != Qos::BestEffort;
    loses_class
        .then(|| Reason::QosWouldChange.because("the cpu limit stays, since the pod would be BestEffort without it"))
}
