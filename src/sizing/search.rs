//! Moves a pod's containers towards their ideals, as far as the checks allow. CPU and memory are searched one after the
//! other. The whole move is tried first, and if a check refuses it, bisection finds the largest part that passes.

use super::check::check;
use super::limit::LimitRule;
use super::{Sized, SizingInput, envelope, runtime};
use crate::api::policy::LimitMode;
use crate::api::size::ResourceTarget;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{RequestLimit, Resource, Resources};
use crate::model::pod_resources::{Container, PodResources, Qos, Role};

/// One container's move can make room for another's, so the search repeats until nothing moves.
const MOST_ROUNDS: usize = 12;

/// One resource of one container that podfit may change.
struct Slot<'a> {
    position: usize,
    rule: LimitRule<'a>,
    target: ResourceTarget,
    ideal: RequestLimit,
}

/// The search along one resource.
struct Axis<'a> {
    input: &'a SizingInput<'a>,
    resource: Resource,
    slots: Vec<Slot<'a>>,
    envelope: Option<LimitRule<'a>>,
}

pub fn run(input: &SizingInput<'_>, mut notes: Vec<Note>) -> Sized {
    let axes = Resource::ALL.map(|resource| Axis::new(input, resource, &mut notes));
    let mut resources = starting_point(input, &axes);
    let mut obstacles = Vec::new();
    for _ in 0..MOST_ROUNDS {
        let before = resources.clone();
        let stops = axes.each_ref().map(|axis| axis.advance(&mut resources));
        // Only an envelope, which follows its containers, can still move once they have all arrived.
        let has_arrived = stops == [None, None]
            && resources.envelope.is_none()
            && axes.iter().all(|axis| axis.is_at_ideals(&resources));
        obstacles = stops.into_iter().flatten().flatten().collect();
        if has_arrived || resources == before {
            break;
        }
    }
    notes.extend(obstacles);
    notes.sort();
    notes.dedup();
    Sized { resources, notes }
}

/// The search needs a pod that passes the checks to start from. That is nearly always the pod as it is.
fn starting_point(input: &SizingInput<'_>, axes: &[Axis<'_>; 2]) -> PodResources {
    if input.pod.qos() == Qos::BestEffort {
        // A quota may demand both requests at once, and then neither could be the first to appear.
        let mut seeded = input.pod.clone();
        for axis in axes {
            for slot in &axis.slots {
                axis.put(&mut seeded, slot, axis.resource.unit().min(slot.target.request), None);
            }
        }
        let passes = Resource::ALL.into_iter().all(|resource| check(input, &seeded, resource).is_ok());
        return if passes { seeded } else { input.pod.clone() };
    }
    let mut resources = input.pod.clone();
    for axis in axes.iter().filter(|axis| !axis.slots.is_empty()) {
        if check(input, &resources, axis.resource).is_err() {
            // A LimitRange may be newer than the pod's size. The declared size may still pass.
            let mut declared = resources.clone();
            for slot in &axis.slots {
                let request = slot.rule.declared.request.unwrap_or(axis.resource.unit());
                axis.put(&mut declared, slot, request, None);
            }
            axis.settle(&mut declared, &[], Quantity::ZERO);
            if check(input, &declared, axis.resource).is_ok() {
                resources = declared;
            }
        }
    }
    resources
}

impl<'a> Axis<'a> {
    fn new(input: &'a SizingInput<'a>, resource: Resource, notes: &mut Vec<Note>) -> Self {
        let mut envelope = envelope::limit_rule(input, resource);
        let fixed_limits = input.constraints.live.as_ref().and_then(|live| live.fixed_limits[resource].as_ref());
        let mut slots = Vec::new();
        for (position, container) in input.pod.containers.iter().enumerate() {
            let Some(mut target) = input.targets.get(&container.name, resource).copied() else { continue };
            if container.role == Role::Init || (target.copies_pods && input.constraints.live.is_some()) {
                continue;
            }
            let mut rule = container_rule(input, container, resource, envelope.as_ref());
            rule.limit_percent = target.limit_percent;
            if target.raise_only && rule.rules.limits == LimitMode::Proportional {
                rule.rules.limits = LimitMode::RaiseOnly;
            }
            let limit_without_runtime = rule.pair_for(target.request, target.least_limit).0.limit;
            let for_runtime = runtime::least_limit(input, container, resource, rule.declared.limit);
            target.least_limit = target.least_limit.max(for_runtime);
            if target.limit_needs_evidence {
                rule.rise_only_to(target.least_limit);
            }
            let (mut ideal, mut shortfall) = rule.pair_for(target.request, target.least_limit);
            let stays_for_its_class = shortfall.as_ref().is_some_and(|note| note.reason == Reason::QosWouldChange);
            let is_kept_by_runtime = for_runtime.is_some() && for_runtime >= rule.declared.limit;
            let has_whole_cores = input.declared.with_whole_cores().is_some();
            if for_runtime.is_some()
                && (ideal.limit > limit_without_runtime
                    || (stays_for_its_class && is_kept_by_runtime && has_whole_cores))
            {
                shortfall = Some(runtime::note(input, container, resource));
            } else if stays_for_its_class && let Some(note) = &mut shortfall {
                *note = input.why_guaranteed_stays(&note.detail, resource, !target.fits_hpa);
            }
            notes.extend(shortfall);
            if let Some(why) = fixed_limits {
                if ideal.limit != rule.current.limit || (ideal.limit.is_none() && envelope.is_some()) {
                    notes.push(why.clone());
                }
                rule.rules.limits = LimitMode::Keep;
                ideal = rule.pair_for(target.request, target.least_limit).0;
            }
            match frozen(input, container, resource, ideal) {
                Some(_) if ideal == rule.current => {}
                Some(note) => notes.push(note),
                None => slots.push(Slot { position, rule, target, ideal }),
            }
        }
        if let Some(envelope) = &mut envelope
            && fixed_limits.is_some()
        {
            envelope.rules.limits = LimitMode::Keep;
        }
        Self { input, resource, slots, envelope }
    }

    fn is_at_ideals(&self, resources: &PodResources) -> bool {
        self.slots.iter().all(|slot| self.pair_in(resources, slot) == slot.ideal)
    }

    /// Moves `resources` as far as it can go. Returns what stopped it short, unless it went the whole way at once.
    fn advance(&self, resources: &mut PodResources) -> Option<Vec<Note>> {
        let all: Vec<&Slot<'_>> = self.slots.iter().collect();
        if all.is_empty() {
            return None;
        }
        if let Ok(whole) = self.attempt(resources, &all, Progress::WHOLE, Progress::WHOLE) {
            *resources = whole;
            return None;
        }
        // Decreases go first, since they make room. Increases then share it, and each container takes what is left.
        let (falling, rising): (Vec<_>, Vec<_>) =
            all.iter().partition(|slot| slot.ideal.request_or_zero() < self.pair_in(resources, slot).request_or_zero());
        for group in [falling, rising].iter().filter(|group| group.len() > 1) {
            self.bisect(resources, group);
        }
        let obstacles = all.iter().filter_map(|slot| self.bisect(resources, &[slot])).collect();
        // A limit needs no room on a node, so one that is known to be needed does not wait for its request.
        for slot in all.iter().filter(|slot| slot.target.least_limit.is_some()) {
            if let Ok(raised) = self.attempt(resources, &[slot], Progress::NONE, Progress::WHOLE) {
                *resources = raised;
            }
        }
        Some(obstacles)
    }

    /// Moves `group` together by the most steps that pass. Returns what refuses one step more.
    fn bisect(&self, resources: &mut PodResources, group: &[&Slot<'_>]) -> Option<Note> {
        let steps_of = |slot: &&Slot<'_>| {
            let now = self.pair_in(resources, slot);
            let limit_gap = slot.target.least_limit.unwrap_or_default() - now.limit.unwrap_or(now.request_or_zero());
            let gap = now.request_or_zero().distance(slot.ideal.request_or_zero()).max(limit_gap);
            gap.round_up(slot.rule.unit).millis() / slot.rule.unit.millis()
        };
        let steps = group.iter().map(steps_of).max().unwrap_or(0).max(1);
        let mut passing = 0;
        let mut failing = steps + 1;
        let mut best = None;
        let mut obstacle = None;
        let mut step = steps;
        while failing - passing > 1 {
            match self.attempt(resources, group, Progress { step, steps }, Progress { step, steps }) {
                Ok(candidate) => {
                    passing = step;
                    best = Some(candidate);
                }
                Err(note) => {
                    failing = step;
                    obstacle = Some(note);
                }
            }
            step = passing.midpoint(failing);
        }
        if let Some(best) = best {
            *resources = best;
        }
        obstacle
    }

    /// The pod with `group` moved part of the way to its ideals, if that passes the checks.
    fn attempt(
        &self,
        from: &PodResources,
        group: &[&Slot<'_>],
        requests: Progress,
        limits: Progress,
    ) -> Result<PodResources, Note> {
        let mut candidate = from.clone();
        let mut headroom = Quantity::ZERO;
        for slot in group {
            let now = self.pair_in(from, slot);
            let unit = slot.rule.unit;
            let request = requests.between(now.request_or_zero(), slot.ideal.request_or_zero(), unit);
            let least_limit = slot
                .target
                .least_limit
                .map(|least| limits.between(now.limit.unwrap_or(request).min(least), least, unit));
            self.put(&mut candidate, slot, request, least_limit);
            if now.limit.is_none() {
                headroom = headroom + (least_limit.unwrap_or_default() - request);
            }
        }
        self.settle(&mut candidate, group, headroom);
        check(self.input, &candidate, self.resource).map(|()| candidate)
    }

    fn pair_in(&self, resources: &PodResources, slot: &Slot<'_>) -> RequestLimit {
        resources.containers[slot.position].resources.request_limit(self.resource)
    }

    fn put(&self, resources: &mut PodResources, slot: &Slot<'_>, request: Quantity, least_limit: Option<Quantity>) {
        let (pair, _) = slot.rule.pair_for(request, least_limit);
        resources.containers[slot.position].resources.set_request_limit(self.resource, pair);
    }

    /// Lets the envelope follow the containers, and keeps a Burstable pod from turning Guaranteed by accident.
    fn settle(&self, resources: &mut PodResources, moved: &[&Slot<'_>], headroom: Quantity) {
        if let Some(rule) = &self.envelope {
            envelope::follow(self.input, rule, resources, headroom);
        }
        if resources.qos() != Qos::Guaranteed || self.input.pod.qos() == Qos::Guaranteed {
            return;
        }
        let open_gap = |rule: &LimitRule<'_>, resources: &mut Resources| {
            rule.limit_above(resources.request_limit(self.resource))
                .map(|limit| resources.limits[self.resource] = Some(limit))
        };
        match (&self.envelope, &mut resources.envelope) {
            (Some(rule), Some(resources)) if *resources != Resources::default() => open_gap(rule, resources),
            _ => moved.iter().find_map(|slot| open_gap(&slot.rule, &mut resources.containers[slot.position].resources)),
        };
    }
}

/// A fraction of the way from one value to another.
#[derive(Clone, Copy)]
struct Progress {
    step: i64,
    steps: i64,
}

impl Progress {
    const NONE: Self = Self { step: 0, steps: 1 };
    const WHOLE: Self = Self { step: 1, steps: 1 };

    fn between(self, from: Quantity, to: Quantity, unit: Quantity) -> Quantity {
        let moved = from.distance(to).scale_up(self.step, self.steps);
        match from < to {
            _ if self.step >= self.steps => to,
            true => (from + moved).round_down(unit).max(from),
            false => (from - moved).round_up(unit).min(from),
        }
    }
}

fn container_rule<'a>(
    input: &SizingInput<'_>,
    container: &'a Container,
    resource: Resource,
    envelope: Option<&LimitRule<'_>>,
) -> LimitRule<'a> {
    let current = container.resources.request_limit(resource);
    let declared = input
        .declared
        .container(&container.name)
        .map_or(current, |declared| declared.resources.request_limit(resource));
    let has_envelope = input.pod.envelope.is_some_and(|envelope| envelope != Resources::default());
    let is_guaranteed = !has_envelope && input.stays_guaranteed();
    // The kubelet may have pinned whole cores to such a container.
    let has_whole_cores =
        is_guaranteed && resource == Resource::Cpu && declared.request_or_zero().is_multiple_of(Quantity::ONE);
    let copies_pods = input.targets.get(&container.name, resource).is_some_and(|target| target.copies_pods);

    let ranges = || {
        input
            .constraints
            .limit_ranges
            .iter()
            .flat_map(|range| range.per_container.iter().map(move |bounds| (range, bounds)))
    };
    let range_ceilings = ranges().filter_map(|(range, bounds)| {
        let max = bounds.max[resource]?;
        let detail = format!("LimitRange {} sets a maximum {resource} of {max} for {}", range.name, container.name);
        Some((max, Reason::LimitRange.because(detail)))
    });
    let envelope_ceiling = match envelope {
        // The API server holds only regular containers to the envelope's limit.
        _ if container.role != Role::Regular => None,
        Some(rule) => rule.ceiling().zip(rule.why_capped()),
        None => input.pod.envelope.and_then(|fixed| fixed.limits[resource]).map(|limit| {
            (limit, Reason::EnvelopeFull.because(format!("the envelope's {resource} limit cannot rise above {limit}")))
        }),
    };
    let is_live_memory = input.constraints.live.is_some() && resource == Resource::Memory;
    LimitRule {
        subject: &container.name,
        resource,
        declared,
        current,
        rules: input.settings.rules(&container.name, resource),
        limit_percent: 0,
        is_guaranteed,
        unit: if has_whole_cores && !copies_pods { Quantity::ONE } else { resource.unit() },
        // Among equal ceilings, the order of their notes decides which one is reported.
        outer_ceiling: range_ceilings.chain(envelope_ceiling).min(),
        max_ratio: ranges().filter_map(|(_, bounds)| bounds.max_ratio[resource]).min(),
        is_limit_one_way: is_live_memory
            && !input.constraints.features.lowers_memory_limits()
            && !container.restarts_on[resource],
    }
}

/// Why this resource of a running container cannot change now.
fn frozen(input: &SizingInput<'_>, container: &Container, resource: Resource, ideal: RequestLimit) -> Option<Note> {
    let live = input.constraints.live.as_ref()?;
    let name = &container.name;
    let changes_cgroup = resource == Resource::Cpu || ideal.limit != container.resources.limits[resource];
    let is_unlimited = input.pod.containers.iter().any(|any| any.resources.limits[resource].is_none());
    if container.role == Role::Sidecar && !input.constraints.features.resizes_sidecars() {
        Some(
            Reason::SidecarNotResizable
                .because(format!("resizing the sidecar {name} needs Kubernetes 1.33; new pods are sized")),
        )
    } else if changes_cgroup && is_unlimited && !input.constraints.features.resizes_without_limits() {
        let detail =
            format!("before Kubernetes 1.32, resizing {resource} needs a limit on every container; new pods are sized");
        Some(Reason::ResizeUnsupported.because(detail))
    } else if container.restarts_on[resource] && !live.may_restart {
        Some(
            Reason::RestartRequired
                .because(format!("{name} restarts when its {resource} changes, which needs disruption: Restart")),
        )
    } else {
        live.frozen[resource].clone()
    }
}
