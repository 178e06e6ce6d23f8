//! The requests that podfit has freed, and keeps adding up; and apart from those, what it could free.

use super::baseline::declared_pod;
use super::live::Fleet;
use super::memory::WorkloadState;
use super::pass::Pass;
use super::room::{Room, Standing};
use super::subject::with_subject;
use crate::api::ledger::{Ledger, Net};
use crate::api::policy::{Change, Mode};
use crate::api::size::{ResourceTarget, Targets};
use crate::api::workload_size::Status;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::recommend::decision::{Decision, SourceRecommendation, decide};
use crate::sizing::{Job, NodeBound, size};

const LOOK_EVERY: Span = Span::minutes(30);
/// While there is anything to count, no two passes are this far apart unless the clock has jumped.
const LONGEST_GAP: Span = Span(2 * LOOK_EVERY.0);
/// The ledger is saved along with the learned usage. This is for a workload of which no usage can be read.
const LONGEST_UNSAVED: Span = Span::hours(6);

/// The ledger between saves. A new process starts from the stored one, and from its own first look.
#[derive(Debug, Default)]
pub struct Books {
    ledger: Option<Ledger>,
    counted_until: Time,
    /// Whether the ledger's rate is one that this process saw at its last look.
    is_watching: bool,
}

/// Enters the rate of the last look for the time since then, and takes the rate anew. Each change to a pod brings a
/// pass, so the rate has held for all that time.
pub fn count(pass: &mut Pass<'_>, fleet: &Fleet<'_>, books: &mut Books) {
    let now = pass.now;
    if books.ledger.is_none() {
        books.ledger = pass.status.savings.take();
    }
    // An earlier leader's clock may be ahead of this one.
    let from = books.counted_until.max(if books.is_watching { Time(0) } else { pass.status.saved_at });
    if let Some(ledger) = books.ledger.as_mut().filter(|_| books.is_watching && now - from <= LONGEST_GAP) {
        ledger.accrue(from, now);
    }
    books.counted_until = from.max(now);
    books.is_watching = pass.subject.ceiling != Mode::Disabled && pass.subject.cluster.sees_pods();

    let members = fleet.members.iter().filter(|_| books.is_watching);
    let rate = net(members.filter_map(|member| freed(member.pod, &member.declared)));
    if books.ledger.is_some() || rate != Net::default() {
        books.ledger.get_or_insert_with(|| Ledger { since: now, ..Ledger::default() }).rate = rate;
    }
    pass.status.savings.clone_from(&books.ledger);
}

/// Keeps the ledger from being news, so that it waits for the next write. Returns whether it needs one of its own.
pub fn defer(pass: &mut Pass<'_>, stored: Option<&Status>) -> bool {
    let fresh = std::mem::replace(&mut pass.status.savings, stored.and_then(|stored| stored.savings.clone()));
    let has_changed = fresh != pass.status.savings;
    if has_changed || fresh.is_some_and(|ledger| ledger.rate != Net::default()) {
        pass.wake_at(Some(pass.now + LOOK_EVERY));
    }
    has_changed && (pass.memory.must_save || pass.now >= pass.status.saved_at + LONGEST_UNSAVED)
}

/// Requests before and after.
type Shift = [PerResource<Quantity>; 2];

/// Rounded towards the smaller saving.
fn net(shifts: impl Iterator<Item = Shift>) -> Net {
    let sum = shifts.fold(Net::default(), |sum, [before, after]| {
        Net::from_fn(|resource| sum[resource].saturating_add(before[resource].millis() - after[resource].millis()))
    });
    Net::from_fn(|resource| sum[resource].div_euclid(resource.unit().millis()))
}

fn freed(pod: &Pod, declared: &PodResources) -> Option<Shift> {
    let held = pod.reserved_resources()?;
    if pod.declared.is_none() && pod.resources.as_deref() == Ok(declared) {
        return None;
    }
    if pod.edits.is_empty() {
        return Some([declared.requests(), held.requests()]);
    }
    // What someone else has set is not podfit's doing.
    let mut declared = declared.clone();
    for edit in &pod.edits {
        let containers = declared.containers.iter_mut().zip(&held.containers);
        let containers = containers.map(|(own, held)| (Some(held.name.as_str()), &mut own.resources, held.resources));
        let envelope = declared.envelope.as_mut().zip(held.envelope).map(|(own, held)| (None, own, held));
        for (_, own, held) in containers.chain(envelope).filter(|(name, ..)| *name == edit.container.as_deref()) {
            own.set_request_limit(edit.resource, held.request_limit(edit.resource));
        }
    }
    Some([declared.requests(), held.requests()])
}

/// One workload's pods as they are at present.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    pub freed: Net,
    /// What the recommendation would free beyond that, if nothing held it back.
    pub possible: Net,
}

/// For a caller that plans nothing. `None` if `key` is no workload.
pub fn balance(cluster: &ClusterState, key: &WorkloadKey, now: Time) -> Option<Balance> {
    with_subject(cluster, key, |subject| {
        let memory = WorkloadState::default();
        let (pass, room) = (Pass::new(subject, &memory, now), Room::of(subject));
        let declared = |pod: &Pod| {
            let resources = pod.resources.as_deref().ok().filter(|_| pod.is_active())?;
            Some(declared_pod(subject, &pass.status, resources, pod.declared.as_deref()))
        };
        let pods: Vec<(&Pod, PodResources)> = pass.pods.iter().filter_map(|pod| Some((*pod, declared(pod)?))).collect();
        let possible = pods.iter().filter(|(pod, _)| !pod.is_skipped).filter_map(|(pod, declared)| {
            let held = pod.reserved_resources()?;
            let constraints = room.constraints(&held, &pod.traits, Standing::Existing, NodeBound::Unknown);
            let (targets, settings) = (&unhindered(&pass, &held), &subject.settings);
            let sized = size(&Job { pod: &held, declared, targets, settings, constraints: &constraints });
            Some([held.requests(), sized.resources.requests()])
        });
        Balance { possible: net(possible), freed: net(pods.iter().filter_map(|(pod, declared)| freed(pod, declared))) }
    })
}

/// The recommendation within the policy and above the floors, once there is enough usage to act on it.
fn unhindered(pass: &Pass<'_>, pod: &PodResources) -> Targets {
    let (status, settings) = (&pass.status, &pass.subject.settings);
    let verdict = status.note_if_true("Recommended").map(|note| note.reason);
    status.recommendation.filter_map(|name, resource: Resource, recommendation| {
        let origin =
            verdict.filter(|own| matches!(own, Reason::FixedSource | Reason::VPASource | Reason::MeasuredUsage))?;
        let rules = Some(settings.rules(name, resource)).filter(|rules| rules.change != Change::Never)?;
        let wanted = SourceRecommendation {
            recommendation: recommendation.clone(),
            may_rise: true,
            may_fall: true,
            is_exact: origin == Reason::FixedSource,
            follows_cycle: false,
            origin: origin.because(""),
        };
        let own = pod.container(name)?.resources.requests[resource];
        let Decision::Move(goal) = decide(&wanted, &rules, resource, own, None) else { return None };
        let floors = status.floors.iter().filter(|floor| *floor.container == *name && floor.resource == resource);
        Some(ResourceTarget::at(floors.filter_map(|floor| floor.request).fold(goal, Quantity::max)))
    })
}
