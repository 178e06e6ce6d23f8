//! What podfit does not save, in dollars a month for each reason.
//!
//! Where a setting lifts a reason, the planner runs again with that setting, so the figure is what the fix would bring.
//! What is then left between a request and its recommendation goes to the reason that explains it.

use serde::{Serialize, Serializer};

use super::preview::{Preview, is_near, still_reserved};
use super::prices::{Prices, cents};
use crate::api::policy::{EnvelopeMode, HpaMode, QosMode};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Span;
use crate::model::settings::Settings;

type Lift = fn(&mut Settings<'_>);

/// Each is added to those before it, so no dollar counts twice. Time is first, which leaves a dollar that needs both
/// time and a setting with the reason that someone has to act on.
const LIFTS: [(Reason, Lift); 4] = [
    (Reason::InsufficientHistory, |settings| settings.min_history = Span(0)),
    (Reason::HPAHold, |settings| settings.hpa_mode = HpaMode::Fit),
    (Reason::QosWouldChange, |settings| settings.qos = QosMode::Relax),
    (Reason::NotFreed, |settings| settings.envelope = EnvelopeMode::Fit),
];

/// These bound only an increase or a limit, or are part of the recommendation already.
const NEVER_KEEP_A_REQUEST_UP: [Reason; 14] = [
    Reason::LimitCap,
    Reason::LimitNeedsEvidence,
    Reason::MaxLimit,
    Reason::NodeSize,
    Reason::NodeRoom,
    Reason::Quota,
    Reason::EnvelopeFull,
    Reason::HPAParked,
    Reason::HPAInRange,
    Reason::HPAPinned,
    Reason::GroupsUnusable,
    Reason::MemoryLeak,
    Reason::NotFreed,
    Reason::InjectedContainer,
];

/// Dollars a month by reason, the most first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeldBack(Vec<(Reason, f64)>);

impl HeldBack {
    /// A reason whose fix would cost money holds no saving back.
    pub fn add(&mut self, reason: Reason, dollars: f64) {
        if cents(dollars) <= 0.0 {
            return;
        }
        match self.0.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, sum)) => *sum = cents(*sum + cents(dollars)),
            None => self.0.push((reason, cents(dollars))),
        }
        self.0.sort_by(|a, b| b.1.total_cmp(&a.1));
    }

    pub fn by_reason(&self) -> &[(Reason, f64)] {
        &self.0
    }

    pub fn total(&self) -> f64 {
        cents(self.0.iter().map(|(_, dollars)| dollars).sum())
    }

    /// `preview_with` previews the same workload as `today`, under other settings. `prices` are those of its pods, for
    /// as long as they exist.
    pub fn of(
        today: &Preview,
        preview_with: impl Fn(&dyn Fn(&mut Settings<'_>)) -> Option<Preview>,
        prices: Prices,
    ) -> Self {
        let cost = |preview: &Preview| prices.monthly(preview.requests(|part| &part.sized));
        let (mut held_back, mut lifts, mut lifted) = (Self::default(), Vec::new(), None);
        for (reason, lift) in LIFTS {
            let before = lifted.as_ref().unwrap_or(today);
            if !before.is_held_by(reason) {
                continue;
            }
            lifts.push(lift);
            if let Some(after) = preview_with(&|settings| lifts.iter().for_each(|lift| lift(settings))) {
                held_back.add(reason, cost(before) - cost(&after));
                lifted = Some(after);
            }
        }
        for (_, part) in lifted.as_ref().unwrap_or(today).parts() {
            for resource in Resource::ALL {
                for (reason, amount) in left_over(part, resource) {
                    let mut requests = PerResource::<f64>::default();
                    requests[resource] = f64::from(part.pods) * amount.units();
                    held_back.add(reason, prices.monthly(requests));
                }
            }
        }
        held_back
    }
}

impl Serialize for HeldBack {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

/// What one pod would free if each container had its recommended request, by the reason why it has not.
fn left_over(preview: &Preview, resource: Resource) -> Vec<(Reason, Quantity)> {
    let mut amounts = vec![(Reason::NotFreed, still_reserved(&preview.declared, &preview.sized, resource))];
    let mut pod = preview.sized.clone();
    for (position, container) in preview.sized.containers.iter().enumerate() {
        let request = container.resources.requests[resource];
        let Some(recommended) = preview.recommended.get(&container.name, resource) else { continue };
        if request <= Some(recommended.request) || is_near(request, recommended.request) {
            continue;
        }
        let Some(reason) = reason_for(preview, &container.name, resource) else { continue };
        let before = pod.requests()[resource];
        pod.containers[position].resources.requests[resource] = Some(recommended.request);
        amounts.push((reason, before - pod.requests()[resource]));
    }
    amounts
}

/// Of the notes that can keep a request up, the one that says most about this one. Gates come first among equals.
fn reason_for(preview: &Preview, container: &str, resource: Resource) -> Option<Reason> {
    let names = |detail: &str, word: &str| detail.split([' ', ',', ':']).any(|part| part == word);
    let mut of_injected = preview.held_by.iter().filter(|note| note.reason == Reason::InjectedContainer);
    if of_injected.any(|note| note.detail.split(' ').next() == Some(container)) {
        return Some(Reason::InjectedContainer);
    }
    let is_about_other_resource =
        |detail: &str| !names(detail, resource.name()) && Resource::ALL.iter().any(|any| names(detail, any.name()));
    let candidates = preview
        .held_by
        .iter()
        .filter(|note| !NEVER_KEEP_A_REQUEST_UP.contains(&note.reason) && !is_about_other_resource(&note.detail));
    let best =
        candidates.min_by_key(|note| (!names(&note.detail, resource.name()), !names(&note.detail, container)))?;
    // Under an HPA that podfit cannot fit to, a smaller request may only add replicas.
    Some(best.reason).filter(|reason| *reason != Reason::HPAHold)
}
