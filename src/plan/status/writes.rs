//! Decides whether the WorkloadSize and the checkpoint need writing.
//!
//! Learned usage, the recommendation and the savings ledger move a little with every sample. They wait for the periodic
//! save, so that a workload at rest costs two writes of each object an hour at most.

use super::resync;
use crate::api::condition::ConditionType;
use crate::api::ledger::Net;
use crate::api::workload_size::{Phase, Status};
use crate::base::schedule::{Span, Time};
use crate::model::workload_size::{is_remembered, workload_size_name};
use crate::plan::actions::Save;
use crate::plan::effects::Effects;
use crate::plan::observed::checkpoint::SaveCheckpoint;
use crate::plan::observed::ledger::COUNT_EVERY;
use crate::plan::rollout::view::RolloutView;

/// The ledger is saved along with the checkpoint. This is for a workload of which no usage can be read.
const LONGEST_UNSAVED_LEDGER: Span = Span::hours(6);

/// The status as it is now, and without what moves a little with every sample.
pub struct Statuses {
    pub fresh: Status,
    /// `None` if none is stored to compare with.
    pub lasting: Option<Status>,
}

pub struct Writes {
    pub workload_size: Option<Save>,
    pub checkpoint: Option<SaveCheckpoint>,
    pub resync_at: Option<Time>,
}

/// `is_idle` says that the reconcile has nothing to do to a pod or a template, now or once a cap allows it.
pub fn choose(
    view: &RolloutView<'_>,
    Statuses { mut fresh, lasting }: Statuses,
    is_idle: bool,
    effects: &mut Effects,
) -> Writes {
    let context = view.context;
    let (workload, observed, now) = (context.workload, context.observed, context.now);
    let stored = workload.stored().ok().flatten();
    // Its spec and its owner are written along with its status.
    let is_misfiled = workload
        .workload_size
        .is_some_and(|stored| stored.workload.uid != workload.id.uid || stored.is_owned == is_remembered(workload.id));
    let is_ledger_unsaved = fresh.savings.as_ref() != stored.and_then(|stored| stored.savings.as_ref());
    if is_ledger_unsaved || fresh.savings.as_ref().is_some_and(|ledger| ledger.rate != Net::default()) {
        effects.requeue_at(now + COUNT_EVERY);
    }
    let is_ledger_due = is_ledger_unsaved && (observed.must_save || now >= fresh.saved_at + LONGEST_UNSAVED_LEDGER);
    let has_news = stored.is_none() || lasting.as_ref() != stored || is_ledger_due || is_misfiled;

    // Commands read the recommendation and the usage behind it side by side, so the two are saved together.
    let has_new_recommendation = stored.zip(lasting.as_ref()).is_none_or(|(old, new)| is_recommendation_new(old, new));
    let is_urgent = observed.must_save || (has_new_recommendation && context.is_measured());
    let name = workload_size_name(workload.id);
    let checkpoint = observed.checkpoint.next_save(&name, &observed.learned, is_urgent, now);

    fresh.usage_source =
        if context.is_measured() { workload.cluster.usage_source.clone().or(fresh.usage_source) } else { None };
    let is_at_rest = is_idle
        && !view.group.is_on_trial()
        && matches!(fresh.phase, Phase::Learning | Phase::Recommended | Phase::Settled);
    let workload_size = (has_news || (checkpoint.is_some() && Some(&fresh) != stored)).then(|| Save {
        name,
        replaces: workload.workload_size.map(|stored| stored.resource_version.to_string()),
        status: Status { saved_at: now, ..fresh },
    });
    let resync_at = if is_at_rest && workload_size.is_none() && checkpoint.is_none() {
        Some(resync::next(context).min(observed.checkpoint.due_at()))
    } else {
        None
    };
    Writes { workload_size, checkpoint, resync_at }
}

fn is_recommendation_new(old: &Status, new: &Status) -> bool {
    let reason =
        |status: &Status| status.condition(ConditionType::Recommended).map(|condition| condition.reason.clone());
    old.recommendation != new.recommendation || reason(old) != reason(new)
}
