//! Sizes one arriving pod.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::inputs::AdmissionInputs;
use super::startup_boost;
use crate::api::annotation::{Annotation, Boost, Declared};
use crate::api::size::Targets;
use crate::base::reason::Reason;
use crate::base::resources::{KEYS, Resource, Resources, Side};
use crate::base::schedule::Time;
use crate::model::limit_range::was_defaulted;
use crate::model::meta::{Meta, ObjectId};
use crate::model::pod_resources::PodResources;
use crate::model::policy::Policy;
use crate::model::settings::Settings;
use crate::model::spec::PodTemplate;
use crate::plan::constraints::{Charge, WorkloadConstraints};
use crate::plan::declared::annotated_size;
use crate::sizing::{SizingInput, check_validity, size};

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

    let targets = respect_raises(inputs, arrival.meta, &original);
    let (nodes, least_envelope) =
        (constraints.largest_nodes(&arrival.pod.placement), least_envelope(inputs, &original));
    let constraints = constraints.on(&original, &arrival.pod.traits, Charge::Arriving, nodes, least_envelope);
    let input = SizingInput {
        pod: &original,
        declared: &declared,
        targets: &targets,
        settings: &settings,
        constraints: &constraints,
    };
    let (mut sized, mut boost) = (size(&input).resources, None);
    if !arrival.is_windows
        && let Some((boosted, annotation)) = startup_boost::apply(&inputs.boostable, &input, &sized)
    {
        sized = boosted;
        boost = Some(annotation.text());
    }
    if !is_valid(&sized) {
        return Err(Reason::InvalidPod);
    }
    // A pod that needs no change is left for the server to complete.
    if sized == *original {
        sized.envelope = submitted.envelope;
    }

    let mut annotation = None;
    if sized != *submitted || earlier.is_some() {
        let is_sized = |name: &str| {
            inputs.containers.get(name).is_some() || settings.named_containers().any(|named| named == name)
        };
        let size = annotated_size(&declared, is_sized);
        let mut persisted = (declared != *submitted).then(|| annotated_size(&submitted, is_sized));
        persisted.take_if(|persisted| *persisted == size);
        annotation = Some(Declared { size, persisted, owner: Some(String::from(&*owner.uid)) }.text());
    }
    Ok(Admitted { resources: sized, annotations: vec![(Declared::KEY, annotation), (Boost::KEY, boost)] })
}

/// A value above the one that the targets were worked out from is a person's raise that the controller has not seen yet.
fn respect_raises<'a>(inputs: &'a AdmissionInputs, meta: &Meta, pod: &PodResources) -> Cow<'a, Targets> {
    let is_as_last_seen = pod.containers.iter().all(|container| {
        inputs.containers.get(&container.name).is_none_or(|template| template.last_seen == container.resources)
    });
    if is_as_last_seen {
        return Cow::Borrowed(&inputs.targets);
    }
    Cow::Owned(inputs.targets.filter_map(|name, resource, target| {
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
