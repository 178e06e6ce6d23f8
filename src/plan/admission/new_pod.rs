//! Sizes one arriving pod.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::inputs::AdmissionInputs;
use super::{node_room, startup_boost};
use crate::api::annotation::{Annotation, Boost, Declared};
use crate::api::size::Targets;
use crate::base::reason::Reason;
use crate::base::resources::RequestLimit;
use crate::base::resources::{KEYS, Resource, Resources, Side};
use crate::base::schedule::Time;
use crate::model::limit_range::was_defaulted;
use crate::model::meta::{MOST_ANNOTATION_BYTES, Meta, ObjectId};
use crate::model::node::Room;
use crate::model::pod_resources::{PodResources, Qos};
use crate::model::policy::Policy;
use crate::model::settings::Settings;
use crate::model::spec::PodTemplate;
use crate::plan::constraints::{Charge, WorkloadConstraints};
use crate::plan::declared::annotated_size;
use crate::sizing::{NodeBound, Sized, SizingInput, check_validity, size};

pub struct Arrival<'a> {
    pub namespace: &'a str,
    pub meta: &'a Meta,
    pub pod: &'a PodTemplate,
    pub is_windows: bool,
}

#[derive(Debug, PartialEq)]
pub struct Admitted {
    pub resources: PodResources,
    /// An annotation with no value is removed.
    pub annotations: Vec<(&'static str, Option<String>)>,
}

/// An error is why the pod is left as it is. `owner` is its controller.
pub(super) fn size_pod(
    inputs: &AdmissionInputs,
    constraints: &WorkloadConstraints<'_>,
    arrival: &Arrival<'_>,
    owner: &ObjectId,
    now: Time,
) -> Result<Admitted, Reason> {
    if let Some(suspension) = &inputs.suspension
        && suspension.is_running(now)
    {
        return Err(suspension.reason);
    }
    let policies: SmallVec<[&Policy; 4]> = inputs.policies.iter().map(Arc::as_ref).collect();
    let (settings, features) = (Settings::merge(inputs.namespace_mode, &policies), constraints.features);

    // A second invocation starts again from the pod as it first arrived, so the order of webhooks does not matter.
    let mut earlier = arrival.meta.stored::<Declared>().ok().flatten();
    earlier.take_if(|annotation| annotation.owner.as_deref() != Some(&*owner.uid));
    let submitted = match &earlier {
        Some(first) => Cow::Owned(arrival.pod.resources.with_size(first.persisted.as_ref().unwrap_or(&first.size))),
        None => Cow::Borrowed(&arrival.pod.resources),
    };
    let mut original = Cow::Borrowed(&*submitted);
    // The envelope that the server is about to complete decides the QoS class and the quota, so that is the one to
    // size. It is completed afresh each time, since a container that was injected since then changes its defaults.
    if features.defaults_envelopes_last() && submitted.envelope.is_some() {
        original.to_mut().envelope = submitted.envelope_with_default_limits();
        if let Some(first) = &mut earlier {
            first.size.envelope = None;
        }
    }
    let declared = inputs.baseline.declared_pod(&original, earlier.as_ref());
    let is_valid =
        |pod: &PodResources| Resource::ALL.into_iter().all(|resource| check_validity(pod, resource, features).is_ok());
    if earlier.is_none() && !is_valid(&original) {
        return Err(Reason::InvalidPod);
    }

    let of_group = inputs.targets_of_group(&arrival.meta.name, arrival.pod.placement.only_node(), constraints.nodes);
    let for_group = of_group.map(|_| WorkloadConstraints { group_pods: Some(1), ..constraints.clone() });
    let constraints = for_group.as_ref().unwrap_or(constraints);
    let targets = respect_raises(inputs, of_group.unwrap_or(&inputs.targets), arrival.meta, &original);
    let sizer = Sizer {
        inputs,
        constraints,
        arrival,
        declared: &declared,
        targets: &targets,
        settings: &settings,
        least_envelope: least_envelope(inputs, &original),
    };
    let Attempt { resources: mut sized, boost, .. } = sizer.size_within_room(&original);
    if !is_valid(&sized) {
        return Err(Reason::InvalidPod);
    }
    // A pod that needs no change is left for the server to complete.
    if sized == *original {
        sized.envelope = submitted.envelope;
    }

    let mut annotation = None;
    if sized != *submitted || earlier.is_some() {
        let is_sized = |name: &str| inputs.sizes_container(name, &settings);
        let size = annotated_size(&declared, is_sized);
        let mut persisted = (declared != *submitted).then(|| annotated_size(&submitted, is_sized));
        persisted.take_if(|persisted| *persisted == size);
        annotation =
            Some(Declared { size, persisted, owner: Some(String::from(&*owner.uid)), is_exported: false }.text());
    }
    let annotations = vec![(Declared::KEY, annotation), (Boost::KEY, boost)];
    if annotation_bytes_with(arrival.meta, &annotations) > MOST_ANNOTATION_BYTES {
        return Err(Reason::AnnotationsFull);
    }
    Ok(Admitted { resources: sized, annotations })
}

struct Sizer<'a> {
    inputs: &'a AdmissionInputs,
    constraints: &'a WorkloadConstraints<'a>,
    arrival: &'a Arrival<'a>,
    declared: &'a PodResources,
    targets: &'a Targets,
    settings: &'a Settings<'a>,
    least_envelope: Resources,
}

struct Attempt {
    resources: PodResources,
    /// The annotation of a startup boost.
    boost: Option<String>,
    /// A quota, a LimitRange or the size of the nodes has trimmed it.
    is_trimmed: bool,
}

impl Sizer<'_> {
    /// An increase is podfit's doing whether it is made here or was persisted to the template, and gives way alike.
    fn size_within_room(&self, pod: &PodResources) -> Attempt {
        let largest = || self.constraints.largest_nodes(&self.arrival.pod.placement);
        let whole = self.size(pod, largest());
        let start = self.without_persisted_increases(pod);
        let (at_start, wanted) = (start.requests(), whole.resources.requests());
        let least = Room::from_fn(|resource| at_start[resource].min(wanted[resource]));
        if least != wanted
            && let Some(bound) =
                node_room::bound(self.constraints.nodes, self.arrival.pod, least, wanted, self.constraints.most_pods)
        {
            return self.size(&start, bound);
        }
        match start {
            Cow::Owned(start) => {
                Some(self.size(&start, largest())).filter(|reduced| reduced.is_trimmed).unwrap_or(whole)
            }
            Cow::Borrowed(_) => whole,
        }
    }

    /// Only values that have a target, since nothing would raise the others again.
    fn without_persisted_increases<'p>(&self, pod: &'p PodResources) -> Cow<'p, PodResources> {
        let mut start = Cow::Borrowed(pod);
        for (position, (container, declared)) in pod.containers.iter().zip(&self.declared.containers).enumerate() {
            for resource in Resource::ALL {
                let (present, declared) =
                    (container.resources.request_limit(resource), declared.resources.request_limit(resource));
                let is_raised = declared.request.is_some()
                    && (present.request > declared.request || present.limit > declared.limit);
                if is_raised && self.targets.get(&container.name, resource).is_some() {
                    let start = start.to_mut();
                    // One side may have been lowered while the other was raised.
                    let lower = RequestLimit {
                        request: present.request.min(declared.request),
                        limit: present.limit.min(declared.limit),
                    };
                    start.containers[position].resources.set_request_limit(resource, lower);
                    if let (Some(envelope), Some(declared)) = (&mut start.envelope, self.declared.envelope) {
                        envelope.set_request_limit(resource, declared.request_limit(resource));
                    }
                }
            }
        }
        if let Cow::Owned(start) = &mut start {
            start.widen_envelope(pod.qos() == Qos::Guaranteed);
        }
        start
    }

    fn size(&self, pod: &PodResources, nodes: NodeBound) -> Attempt {
        let Self { declared, targets, settings, arrival, .. } = *self;
        let mut constraints =
            self.constraints.on(pod, &arrival.pod.traits, Charge::Arriving, nodes, self.least_envelope);
        let names = pod.containers.iter().map(|container| &container.name);
        constraints.left_alone = names.filter(|name| !self.inputs.sizes_container(name, settings)).cloned().collect();
        let input = SizingInput { pod, declared, targets, settings, constraints: &constraints };
        let Sized { resources, notes } = size(&input);
        let is_trimmed =
            notes.iter().any(|note| matches!(note.reason, Reason::Quota | Reason::NodeSize | Reason::LimitRange));
        let boosted =
            if arrival.is_windows { None } else { startup_boost::apply(&self.inputs.boostable, &input, &resources) };
        match boosted {
            Some((resources, annotation)) => Attempt { resources, boost: Some(annotation.text()), is_trimmed },
            None => Attempt { resources, boost: None, is_trimmed },
        }
    }
}

/// The size of the pod's annotations once these are set or removed.
fn annotation_bytes_with(meta: &Meta, annotations: &[(&str, Option<String>)]) -> usize {
    annotations.iter().fold(meta.annotation_bytes, |total, (key, new)| {
        let bytes = |value: Option<&str>| value.map_or(0, |value| key.len() + value.len());
        (total + bytes(new.as_deref())).saturating_sub(bytes(meta.annotation(key)))
    })
}

/// A value above the one that the targets were worked out from is a person's raise that the controller has not seen yet.
fn respect_raises<'a>(
    inputs: &AdmissionInputs,
    targets: &'a Targets,
    meta: &Meta,
    pod: &PodResources,
) -> Cow<'a, Targets> {
    let is_as_last_seen = pod.containers.iter().all(|container| {
        inputs.containers.get(&container.name).is_none_or(|template| template.last_seen == container.resources)
    });
    if is_as_last_seen {
        return Cow::Borrowed(targets);
    }
    Cow::Owned(targets.filter_map(|name, resource, target| {
        let (Some(container), Some(template)) = (pod.container(name), inputs.containers.get(name)) else {
            return Some(*target);
        };
        let mut target = *target;
        for side in Side::ALL {
            let (key, value) = ((resource, side), container.resources[(resource, side)]);
            if value == template.last_seen[key] || value == template.declared[key] || was_defaulted(meta, name, key) {
                continue;
            }
            // A copy of the running pods is of the template before the edit.
            if target.copies_pods {
                return None;
            }
            match side {
                _ if value < template.last_seen[key] => {}
                Side::Request => target.request = target.request.max(value.unwrap_or_default()),
                Side::Limit => target.least_limit = target.least_limit.max(value),
            }
        }
        Some(target)
    }))
}

/// The same for the envelope, with the raises that the controller has seen.
fn least_envelope(inputs: &AdmissionInputs, pod: &PodResources) -> Resources {
    let (Some(known), Some(envelope)) = (&inputs.envelope, pod.envelope) else { return Resources::default() };
    let mut least = known.least;
    for key in KEYS {
        let last_seen = known.template.last_seen[key];
        if last_seen.is_some() && envelope[key] > last_seen && envelope[key] != known.template.declared[key] {
            least[key] = envelope[key];
        }
    }
    least
}
