//! LimitRanges: the bounds that they set, and the defaults that they add to new pods. It mirrors the API server's
//! LimitRanger plugin, so that podfit can tell what pod a template gives and whether a size would be refused.

use serde::Deserialize;
use serde_json::Value;

use super::features::Features;
use super::meta::Meta;
use super::pod_resources::PodResources;
use crate::base::quantity::Quantity;
use crate::base::resources::{Amounts, KEYS, Key, PerResource, RequestLimit, Resource, Resources, Side};

pub const DEFAULTS_ANNOTATION: &str = "kubernetes.io/limit-ranger";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitRange {
    pub name: String,
    pub per_container: Vec<Bounds>,
    pub per_pod: Vec<Bounds>,
    defaults: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub min: Amounts,
    pub max: Amounts,
    pub max_ratio: Amounts,
}

type RawAmounts = PerResource<Option<String>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    #[serde(rename = "type")]
    kind: String,
    min: Option<RawAmounts>,
    max: Option<RawAmounts>,
    max_limit_request_ratio: Option<RawAmounts>,
    default: Option<RawAmounts>,
    default_request: Option<RawAmounts>,
}

impl LimitRange {
    pub fn digest(meta: &Meta, object: &Value) -> Self {
        let amounts = |raw: &Option<RawAmounts>| {
            Amounts::from_fn(|resource| Quantity::parse_ceiling(raw.as_ref()?[resource].as_deref()?).ok())
        };
        let mut range = Self { name: meta.name.clone(), ..Self::default() };
        for item in Vec::<Item>::deserialize(&object["spec"]["limits"]).unwrap_or_default() {
            let bounds = Bounds {
                min: amounts(&item.min),
                max: amounts(&item.max),
                max_ratio: amounts(&item.max_limit_request_ratio),
            };
            if item.kind == "Container" {
                range.per_container.push(bounds);
                range.defaults = Resources { requests: amounts(&item.default_request), limits: amounts(&item.default) };
            } else if item.kind == "Pod" {
                range.per_pod.push(bounds);
            }
        }
        range
    }

    /// Whether a container with no such limit would be given one, or be refused.
    pub fn calls_for_limit(&self, resource: Resource) -> bool {
        let mut all_bounds = self.per_container.iter().chain(&self.per_pod);
        self.defaults.limits[resource].is_some()
            || all_bounds.any(|bounds| bounds.max[resource].is_some() || bounds.max_ratio[resource].is_some())
    }
}

impl Bounds {
    /// The bound that `pair` breaks, in words.
    pub fn broken_by(&self, resource: Resource, pair: RequestLimit) -> Option<String> {
        // A pod's requests can add up to more than its limits, when only some containers have one.
        let broken_min = self.min[resource].filter(|min| {
            pair.request.is_none_or(|request| request < *min) || pair.limit.is_some_and(|limit| limit < *min)
        });
        let broken_max =
            self.max[resource].filter(|max| pair.limit.is_none_or(|limit| limit.max(pair.request_or_zero()) > *max));
        let broken_ratio = self.max_ratio[resource].filter(|ratio| !is_within_ratio(pair, *ratio));
        (broken_min.map(|min| format!("a minimum {resource} of {min}")))
            .or_else(|| broken_max.map(|max| format!("a maximum {resource} of {max}")))
            .or_else(|| broken_ratio.map(|ratio| format!("a {resource} maxLimitRequestRatio of {}", ratio.units())))
    }
}

/// The API server divides in floating point, and so refuses some ratios that are exactly at the bound.
pub fn is_within_ratio(pair: RequestLimit, max_ratio: Quantity) -> bool {
    let (request, limit) = (pair.request_or_zero().millis(), pair.limit.unwrap_or_default().millis());
    request > 0 && limit > 0 && limit as f64 / request as f64 * 1000.0 <= max_ratio.millis() as f64
}

/// The API server copies a container's limit to its missing request.
pub fn with_default_requests(resources: Resources) -> Resources {
    Resources {
        requests: Amounts::from_fn(|resource| resources.requests[resource].or(resources.limits[resource])),
        ..resources
    }
}

/// The pod that the API server makes from a template, if no webhook changes it.
pub fn with_defaults<'a>(
    template: &PodResources,
    ranges: impl IntoIterator<Item = &'a LimitRange>,
    features: Features,
) -> PodResources {
    let mut pod = template.clone();
    for container in &mut pod.containers {
        container.resources = with_default_requests(container.resources);
    }
    if !features.defaults_envelopes_last() {
        pod.envelope = pod.defaulted_envelope();
    }
    for range in ranges {
        for container in &mut pod.containers {
            for key in KEYS {
                container.resources[key] = container.resources[key].or(range.defaults[key]);
            }
        }
    }
    if features.defaults_envelopes_last() {
        pod.envelope = pod.envelope_with_default_limits();
    }
    pod
}

/// Whether a LimitRange supplied this value, going by the note that the API server leaves on the pod, such as
/// `LimitRanger plugin set: cpu, memory request for container app; cpu limit for init container setup`.
pub fn was_defaulted(meta: &Meta, container: &str, (resource, side): Key) -> bool {
    let note = meta.annotation(DEFAULTS_ANNOTATION).and_then(|note| note.split_once(": "));
    let separator = if side == Side::Request { " request for " } else { " limit for " };
    note.into_iter().flat_map(|(_, clauses)| clauses.split("; ")).filter_map(|clause| clause.split_once(separator)).any(
        |(resources, subject)| {
            subject.rsplit(' ').next() == Some(container) && resources.split(", ").any(|name| name == resource.name())
        },
    )
}
