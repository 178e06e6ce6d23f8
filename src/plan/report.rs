//! Turns a finished pass into the record's conditions and summary, and decides whether the record needs writing.

use super::live::{Fleet, Member};
use super::pass::Pass;
use super::{Plan, Save};
use crate::api::condition::Condition;
use crate::api::policy::Mode;
use crate::api::workload_size::{AdmissionTarget, FORMAT_VERSION, MoveState, Phase, Status, Summary};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::model::workload_size::{is_same_usage, workload_size_name};

/// Learned usage changes with every sample, and is saved this often.
const SAVE_EVERY: Span = Span::seconds(1830);
const MOST_TRIMS_LISTED: usize = 12;

pub fn finish(mut pass: Pass<'_>, fleet: &Fleet<'_>, stored: Option<&Status>) -> Plan {
    let subject = pass.subject;
    let mode = subject.settings.mode;
    pass.status.format_version = FORMAT_VERSION;
    pass.status.mode = mode;
    pass.status.size = Some(AdmissionTarget { containers: pass.handed_out() })
        .filter(|size| pass.gates.sizes_new_pods && !size.containers.is_empty());
    pass.status.phase = phase(&pass, fleet);

    let (blocked, trimmed) = (blocked(&pass, fleet), trimmed(&pass, fleet));
    let verdicts = [
        ("Recommended", pass.recommended.clone()),
        ("ResizeBlocked", Some(blocked)),
        ("SizeTrimmed", Some(trimmed)),
        ("Persisted", pass.persisted.clone()),
    ];
    let conditions = verdicts.iter().filter_map(|(kind, verdict)| {
        let (holds, note) = verdict.clone()?;
        Some(Condition::new(kind, holds, note, &pass.status.conditions, pass.now))
    });
    pass.status.conditions = conditions.collect();
    pass.status.summary = summary(&pass, fleet);

    // A recommendation that drifts with each sample waits for the next periodic save.
    let fresh = pass.status.clone();
    if let Some(stored) = stored {
        pass.status.recommendation = fresh.recommendation.filter_map(|name, resource, new| {
            let is_near = |old: &Quantity| {
                old.distance(new.request) <= old.scale_down(1, 10) && subject.settings.source.is_none()
            };
            Some(stored.recommendation.get(name, resource).filter(|old| is_near(&old.request)).unwrap_or(new).clone())
        });
        pass.status.summary = summary(&pass, fleet);
    }
    let calm_until = super::calm::until(&pass).map(|end| end.min(pass.status.saved_at + SAVE_EVERY));
    let is_due = pass.memory.must_save || pass.now >= pass.status.saved_at + SAVE_EVERY;
    let has_news = super::savings::defer(&mut pass, stored) || stored != Some(&pass.status);
    let usage = (has_news || is_due)
        .then(|| pass.memory.learned.encode())
        .filter(|usage| has_news || !is_same_usage(&fresh.usage, usage));
    let is_measured = subject.settings.source.is_none();
    let usage_source = subject.cluster.usage_source.clone().or(fresh.usage_source.clone()).filter(|_| is_measured);
    let save = usage.map(|usage| Save {
        name: workload_size_name(subject.id),
        replaces: subject.workload_size.map(|workload_size| workload_size.resource_version.to_string()),
        status: Status { usage, usage_source, saved_at: pass.now, ..fresh },
    });
    Plan {
        workload: subject.id.clone(),
        calm_until: calm_until.filter(|_| save.is_none()),
        save,
        actions: pass.actions,
        news: pass.news,
        watch: pass.watch,
        wake: pass.wake,
        is_throttled: pass.is_throttled,
    }
}

fn phase(pass: &Pass<'_>, fleet: &Fleet<'_>) -> Phase {
    let subject = pass.subject;
    let is_recommended = pass.recommended.as_ref().is_some_and(|(holds, _)| *holds);
    let was_withdrawn = pass
        .status
        .moves
        .iter()
        .any(|(_, _, moved)| moved.state == MoveState::Withdrawn && moved.at >= pass.change_started());
    match pass.status.phase {
        _ if pass.is_reverting || (was_withdrawn && fleet.members.iter().any(|member| member.pod.is_resizing())) => {
            Phase::Reverting
        }
        _ if pass.status.persisting.is_some() => Phase::Persisting,
        _ if subject.settings.mode == Mode::Disabled || subject.detail.is_skipped => Phase::Disabled,
        _ if subject.settings.mode == Mode::Recommend => {
            if is_recommended {
                Phase::Recommended
            } else {
                Phase::Learning
            }
        }
        Phase::Learning if is_recommended => {
            if pass.gates.closed.is_none() {
                Phase::Settled
            } else {
                Phase::Recommended
            }
        }
        phase => phase,
    }
}

fn blocked(pass: &Pass<'_>, fleet: &Fleet<'_>) -> (bool, Note) {
    let is_own_pause = |gate: &&Note| gate.reason == Reason::RolloutInProgress && pass.status.persisting.is_some();
    let gate = pass.gates.closed.as_ref().filter(|gate| !is_own_pause(gate));
    // These gates come and go with the workload's own life, and must not hide why a size was withdrawn.
    let (passing_gate, firm_gate) = match gate {
        Some(gate)
            if matches!(gate.reason, Reason::RolloutInProgress | Reason::ScaledToZero | Reason::OutsideWindow) =>
        {
            (Some(gate), None)
        }
        gate => (None, gate),
    };
    let is_resizing = pass.subject.resizes_in_place();
    let members = || fleet.members.iter().filter(|_| is_resizing);
    let stuck =
        members().filter_map(|member| member.pending.as_ref()).find(|note| note.reason != Reason::ResizeInProgress);
    let short = members()
        .filter_map(|member| member.shortfall())
        .find(|note| !matches!(note.reason, Reason::NodeRoom | Reason::RaisedByUser));
    let by_qos =
        members().flat_map(|member| &member.at_target.notes).find(|note| note.reason == Reason::QosWouldChange);
    let causes = [firm_gate, pass.blockers.first(), passing_gate, fleet.faults.first(), stuck, short, by_qos];
    if let Some(cause) = causes.into_iter().flatten().next() {
        return (true, cause.clone());
    }
    let is_moving =
        members().any(|member| (member.needs_resize() && !member.is_starting()) || member.pod.is_resizing());
    let starting = members().find(|member| member.needs_resize() && member.is_starting());
    let idle = match pass.subject.settings.mode {
        Mode::Auto if !is_resizing => Reason::ResizeUnchanged.because("each run is sized as it starts"),
        Mode::Auto if is_moving => Reason::ResizeInProgress.because("pods are being resized"),
        Mode::Auto => match starting {
            Some(member) => Reason::PodNotReady.because(format!("{} is resized once it has started", member.pod.name)),
            None => Reason::ResizeUnchanged.because("no running pod needs a resize"),
        },
        mode => Reason::ResizeUnchanged.because(format!("mode {mode:?} does not resize running pods")),
    };
    (false, pass.waiting.clone().unwrap_or(idle))
}

fn trimmed(pass: &Pass<'_>, fleet: &Fleet<'_>) -> (bool, Note) {
    let is_resizing = pass.subject.resizes_in_place();
    let of_pods = fleet.members.iter().filter(|_| is_resizing).flat_map(|member| &member.at_target.notes);
    let is_trim = |note: &&Note| (Reason::PolicyBound..=Reason::EnvelopeFull).contains(&note.reason);
    let sizing = fleet.new_pod.iter().flat_map(|new_pod| &new_pod.notes).chain(of_pods).filter(is_trim);
    let mut trims: Vec<&Note> = pass.trims.iter().chain(sizing).collect();
    trims.sort();
    trims.dedup();
    let lines: Vec<String> = trims.iter().take(MOST_TRIMS_LISTED).map(ToString::to_string).collect();
    match trims.first() {
        Some(first) => (true, first.reason.because(lines.join("; "))),
        None => (false, Reason::NotTrimmed.because("nothing holds the size back")),
    }
}

fn summary(pass: &Pass<'_>, fleet: &Fleet<'_>) -> Summary {
    let status = &pass.status;
    let declared = pass.subject.completed(&status.declared);
    let is_in_force = status.mode >= Mode::Initial && !status.target.is_empty();
    let column = |resource: Resource| {
        let total = |request: &dyn Fn(&str) -> Option<Quantity>| -> Quantity {
            declared.long_running().filter_map(|own| request(&own.name).or(own.resources.requests[resource])).sum()
        };
        let before = total(&|_| None);
        let after = total(&|name| match fleet.new_pod.as_ref().filter(|_| is_in_force) {
            Some(new_pod) => new_pod.resources.container(name)?.resources.requests[resource],
            None => Some(
                pass.subject
                    .settings
                    .rules(name, resource)
                    .bound(status.recommendation.get(name, resource)?.request, resource),
            ),
        });
        let show = |amount: Quantity| amount.round_up(resource.unit());
        if before == after { show(before).to_string() } else { format!("{} -> {}", show(before), show(after)) }
    };
    let is_sized = |member: &&Member<'_>| {
        member.at_target.resources == *member.resources && member.shortfall().is_none() && member.pending.is_none()
    };
    let sized = fleet.members.iter().filter(is_sized).count();
    let all = fleet.members.len() + fleet.faults.len();
    let needs_attention = |condition: &&Condition| match condition.kind.as_str() {
        "ResizeBlocked" => condition.reason != Reason::ResizeUnchanged.to_string(),
        "SizeTrimmed" => condition.status == "True" && condition.reason != Reason::PolicyBound.to_string(),
        _ => condition.status == "False",
    };
    let by_urgency = |condition: &&Condition| condition.kind != "ResizeBlocked";
    Summary {
        cpu: column(Resource::Cpu).into(),
        memory: column(Resource::Memory).into(),
        pods: if is_in_force { format!("{sized}/{all}") } else { all.to_string() }.into(),
        reason: status
            .conditions
            .iter()
            .filter(needs_attention)
            .min_by_key(by_urgency)
            .map(|condition| condition.reason.clone())
            .unwrap_or_default(),
    }
}
