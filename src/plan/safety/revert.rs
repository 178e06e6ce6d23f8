//! Reverts moves: their targets return to what they were. The rollout and the persist then bring pods and the template
//! back, ahead of all other work.

use crate::api::size::{ResourceTarget, Targets};
use crate::base::reason::Note;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::hold::{Hold, is_fitted};
use crate::plan::state::group::GroupState;
use crate::plan::state::resource::{ResourceState, Revert};

/// Harm may follow a daily peak, so a decrease waits a day before it is tried again.
const AFTER_HARM: Span = Span::days(1);
const AFTER_REFUSAL: Span = Span::hours(1);

/// Which moves to revert. Where `blamed` is `None`, either resource may be at fault.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    /// Every decrease. Those of the blamed resource get a floor.
    Decreases { blamed: Option<Resource> },
    /// The increases of the blamed resource.
    Increases { blamed: Option<Resource> },
    /// Decreases of any age, each of which goes back to the size given here.
    BackTo { known_good: &'a Targets },
    /// Those on trial that an HPA or a policy has since taken out of podfit's hands.
    HeldTrials,
    /// The API server has refused a new pod.
    Refused { moves: RefusedMoves, is_limit_refused: bool },
}

#[derive(Clone, Copy, Debug)]
pub enum RefusedMoves {
    /// All but the increases that an OOM kill called for.
    Recent,
    RecentIncreases,
    /// Every request that is above the declared one, however long ago it was raised.
    AboveDeclared,
}

/// Returns whether anything was left to revert.
pub fn revert(
    context: &Context<'_>,
    group: &mut GroupState,
    cause: &Note,
    scope: Scope<'_>,
    effects: &mut Effects,
) -> bool {
    debug_assert!(cause.reason.is_revert_cause(), "{cause} would be missing from podfit_reverts_total");
    let (mut lines, mut of_no_pod) = (Vec::new(), Vec::new());
    for (name, resource, state) in group.iter_mut() {
        let Some(earlier) = scope.earlier_target(context, name, resource, state) else { continue };
        let how = Revert {
            cause,
            backoff: if matches!(scope, Scope::Decreases { .. } | Scope::BackTo { .. }) {
                AFTER_HARM
            } else {
                AFTER_REFUSAL
            },
            sets_floor: match scope {
                Scope::Decreases { blamed } => is_blamed(blamed, resource),
                Scope::BackTo { .. } => true,
                _ => false,
            },
            is_limit_refused: matches!(scope, Scope::Refused { is_limit_refused: true, .. }),
        };
        if let Some(reverted) = state.revert(earlier, how, resource, context.now) {
            let [from, to] = [reverted.from, reverted.to].map(describe_request);
            let list = if any_pod_differs(context, name, resource, reverted.to) { &mut lines } else { &mut of_no_pod };
            list.push(if from == to {
                format!("the {resource} limit of {name}")
            } else {
                format!("{name} {resource} {from} -> {to}")
            });
        }
    }
    // A move that reached no pod is worth naming only if it is all there is, as after a refused pod.
    if lines.is_empty() {
        lines = of_no_pod;
    }
    if lines.is_empty() {
        return false;
    }
    group.begin_revert(context.workload.detail.promote.as_deref(), context.now);
    effects.record_event(cause.reason.because(format!("{}; reverted {}", cause.detail, lines.join(", "))));
    true
}

impl Scope<'_> {
    /// `None` if this resource is out of scope. Otherwise the target to return to, where `None` is no request.
    fn earlier_target(
        self,
        context: &Context<'_>,
        name: &str,
        resource: Resource,
        state: &ResourceState,
    ) -> Option<Option<ResourceTarget>> {
        let latest_move_if = |is_in_scope: &dyn Fn(bool) -> bool| {
            let latest = state.watched_move()?;
            is_in_scope(latest.is_decrease()).then_some(latest.from)
        };
        match self {
            Self::Decreases { .. } => {
                let from = latest_move_if(&|is_decrease| is_decrease)?;
                Some(from.map(|from| before_request_fell(context, name, resource, state, from)))
            }
            Self::Increases { blamed } => latest_move_if(&|is_decrease| !is_decrease && is_blamed(blamed, resource)),
            Self::BackTo { known_good } => known_good.get(name, resource).copied().map(Some),
            Self::HeldTrials => {
                let is_for_hpa = state.target()?.fits_hpa && is_fitted(context.workload, name, resource);
                latest_move_if(&|_| {
                    state.is_on_trial() && !is_for_hpa && Hold::on(context.workload, name, resource).is_some()
                })
            }
            Self::Refused { moves: RefusedMoves::Recent, .. } => {
                latest_move_if(&|is_decrease| is_decrease || state.floors().after_shortage().is_none())
            }
            Self::Refused { moves: RefusedMoves::RecentIncreases, .. } => latest_move_if(&|is_decrease| !is_decrease),
            Self::Refused { moves: RefusedMoves::AboveDeclared, .. } => {
                let target = state.target()?;
                let declared = context.declared_template();
                let request = declared.container(name).and_then(|container| container.resources.requests[resource]);
                request.is_none_or(|request| request < target.request).then_some(request.map(ResourceTarget::at))
            }
        }
    }
}

/// A move of the limit alone takes the place of the move that lowered the request, and the two may have hurt together.
fn before_request_fell(
    context: &Context<'_>,
    name: &str,
    resource: Resource,
    state: &ResourceState,
    from: ResourceTarget,
) -> ResourceTarget {
    let declared = context.sizes.declared.containers.get(name).and_then(|declared| declared.requests[resource]);
    let is_limit_alone = state.target().is_some_and(|target| target.request == from.request);
    ResourceTarget { request: from.request.max(declared.filter(|_| is_limit_alone).unwrap_or_default()), ..from }
}

fn any_pod_differs(context: &Context<'_>, name: &str, resource: Resource, target: Option<ResourceTarget>) -> bool {
    let mut containers = context.pods.as_evidence().filter_map(|pod| pod.resources.as_deref().ok()?.container(name));
    containers.any(|container| container.resources.requests[resource] != target.map(|target| target.request))
}

fn is_blamed(blamed: Option<Resource>, resource: Resource) -> bool {
    blamed.is_none_or(|blamed| blamed == resource)
}

fn describe_request(target: Option<ResourceTarget>) -> String {
    target.map_or("none".into(), |target| target.request.to_string())
}
