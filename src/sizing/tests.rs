//! Sizing, case by case and on random pods. Pods are written in the notation of `fixtures::spec`.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::*;
use crate::api::policy::Mode;
use crate::api::size::ResourceTarget;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::{KEYS, Resource};
use crate::fixtures::{pod_resources, policy, quantity, resources_of, spec};
use crate::model::meta::Meta;
use crate::model::pod_resources::Qos;

struct Case {
    declared: PodResources,
    spec: Value,
    minor: u32,
    live: Option<Live>,
    range: Option<LimitRange>,
    quota: Option<Resources>,
    nodes: NodeBound,
    least_limit: Option<Quantity>,
}

fn pod(text: &str) -> Case {
    let nodes = NodeBound::Unknown;
    Case {
        declared: pod_resources(text),
        spec: json!({}),
        minor: 34,
        live: None,
        range: None,
        quota: None,
        nodes,
        least_limit: None,
    }
}

fn limits(mode: &str) -> Value {
    json!({"cpu": {"limits": mode}, "memory": {"limits": mode}})
}

fn room(cpu: &str, memory: &str) -> Room {
    Room { cpu: quantity(cpu), memory: quantity(memory) }
}

impl Case {
    fn policy(self, spec: Value) -> Self {
        Self { spec, ..self }
    }

    fn live(self, minor: u32) -> Self {
        Self { live: Some(Live::default()), minor, ..self }
    }

    fn range(self, item: Value) -> Self {
        let range =
            LimitRange::digest(&Meta::naming("shop", "bounds", "".into()), &json!({"spec": {"limits": [item]}}));
        Self { range: Some(range), ..self }
    }

    fn size_from(&self, pod: &PodResources, wanted: &str) -> Sized {
        let wanted = pod_resources(wanted);
        let targets = wanted.containers.iter().flat_map(|container| {
            Resource::ALL.into_iter().filter_map(|resource| {
                let least_limit = if resource == Resource::Memory { self.least_limit } else { None };
                Some((
                    container.name.as_str(),
                    resource,
                    ResourceTarget { least_limit, ..ResourceTarget::at(container.resources.requests[resource]?) },
                ))
            })
        });
        let constraints = Constraints {
            features: Features { minor: self.minor, has_resize_subresource: true },
            live: self.live.clone(),
            limit_ranges: self.range.iter().collect(),
            quotas: self
                .quota
                .iter()
                .map(|ceiling| QuotaShare { name: "team", ceiling: *ceiling, entry: None })
                .collect(),
            nodes: self.nodes.clone(),
            least_envelope: Resources::default(),
            left_alone: Vec::new(),
        };
        let policy = policy("p", &self.spec);
        let settings = Settings::merge(Mode::Auto, &[&policy]);
        size(&SizingInput {
            pod,
            declared: &self.declared,
            targets: &targets.collect(),
            settings: &settings,
            constraints: &constraints,
        })
    }

    /// Also checks that sizing the result again changes nothing.
    #[track_caller]
    fn wanting(&self, wanted: &str, expected: &str, reasons: &[Reason]) -> Sized {
        let sized = self.size_from(&self.declared, wanted);
        assert_eq!(sized.resources.size(), pod_resources(expected).size());
        let mut given: Vec<Reason> = sized.notes.iter().map(|note| note.reason).collect();
        given.dedup();
        assert_eq!(given, reasons, "{:?}", sized.notes);
        assert_eq!(self.size_from(&sized.resources, wanted).resources, sized.resources);
        sized
    }
}

#[test]
fn values_are_whole_and_an_equal_value_is_left_alone() {
    pod("app - 768Mi/1Gi").policy(limits("Proportional")).wanting("app - 548861636", "app - 524Mi/699Mi", &[]);
    pod("app 1000m 100M").wanting("app 1 100M", "app 1 100M", &[]);
}

#[test]
fn keep_trims_the_request_and_names_the_limit() {
    let sized = pod("app 200m/500m").policy(limits("Keep")).wanting("app 800m", "app 500m/500m", &[Reason::LimitCap]);
    assert!(sized.notes[0].detail.contains("limit of 500m"));
}

#[test]
fn raise_only_makes_room_up_to_max_limit_and_takes_its_own_raise_back() {
    let case = pod("app 200m/500m");
    case.wanting("app 100m", "app 100m/500m", &[]);
    case.wanting("app 3", "app 1/1", &[Reason::MaxLimit]);
    let raised = case.wanting("app 800m", "app 800m/800m", &[]).resources;
    assert_eq!(case.size_from(&raised, "app 100m").resources, pod_resources("app 100m/500m"));
}

#[test]
fn a_proportional_limit_stops_at_max_limit_and_never_drifts() {
    let case = pod("app 20m/1").policy(limits("Proportional"));
    let mut current = case.wanting("app 1", "app 1/2", &[Reason::MaxLimit]).resources;
    for step in 0..100 {
        current = case.size_from(&current, &format!("app {}m", 7 + step * 13)).resources;
    }
    assert_eq!(case.size_from(&current, "app 20m").resources, case.declared);
}

#[test]
fn a_memory_limit_stays_above_what_is_known_to_be_needed() {
    let case = Case { least_limit: Some(quantity("900Mi")), ..pod("app - 512Mi/1Gi").policy(limits("Proportional")) };
    case.wanting("app - 128Mi", "app - 128Mi/900Mi", &[]);
}

#[test]
fn a_memory_limit_stays_above_a_configured_heap_and_its_overhead() {
    for (declared, expected) in [("app - 2Gi/4Gi", "app - 512Mi/2688Mi"), ("app - 1Gi/2Gi", "app - 512Mi/2Gi")] {
        let mut java = spec(declared);
        java["containers"][0]["env"] = json!([{"name": "JAVA_TOOL_OPTIONS", "value": "-Xms1g -Xmx2g"}]);
        let case = Case { declared: resources_of(&java), ..pod("app").policy(limits("Proportional")) };
        case.wanting("app - 512Mi", expected, &[Reason::RuntimeMinimum]);
    }
}

#[test]
fn a_needed_limit_does_not_wait_for_room_on_the_node() {
    let case = Case {
        least_limit: Some(quantity("384Mi")),
        nodes: NodeBound::Own(room("1", "128Mi")),
        ..pod("app - 128Mi/256Mi").live(34)
    };
    case.wanting("app - 192Mi", "app - 128Mi/384Mi", &[Reason::NodeRoom]);
}

#[test]
fn a_guaranteed_pod_shrinks_only_in_proportion_and_keeps_whole_cores() {
    let sized = pod("app 2/2 1Gi/1Gi").wanting("app 500m 1536Mi", "app 2/2 1536Mi/1536Mi", &[Reason::QosWouldChange]);
    assert!(sized.notes[0].detail.contains("cpu.limits: Proportional"));
    pod("app 4/4 1Gi/1Gi").policy(limits("Proportional")).wanting(
        "app 1200m 256Mi",
        "app 2/2 256Mi/256Mi",
        &[Reason::WholeCores],
    );
}

#[test]
fn a_burstable_pod_never_turns_guaranteed() {
    pod("app 200m/500m 1Gi/1Gi").wanting("app 800m", "app 800m/801m 1Gi/1Gi", &[]);
    let reasons = [Reason::LimitCap, Reason::QosWouldChange];
    pod("app 200m/500m 1Gi/1Gi").policy(limits("Keep")).wanting("app 800m", "app 499m/500m 1Gi/1Gi", &reasons);
}

#[test]
fn a_best_effort_pod_gains_requests_only_at_creation() {
    pod("app").wanting("app 100m 64Mi", "app 100m 64Mi", &[]);
    pod("app").live(34).wanting("app 100m 64Mi", "app", &[Reason::QosWouldChange]);
}

#[test]
fn the_envelope_rises_to_exactly_the_aggregate() {
    pod("a 200m; b 200m; pod 500m/1").wanting("a 400m; b 400m", "a 400m; b 400m; pod 800m/1", &[]);
    let with_init = pod("sidecar:proxy 100m; init:migrate 1; app 200m; pod 1100m");
    with_init.wanting(
        "proxy 300m; migrate 10m; app 400m",
        "sidecar:proxy 300m; init:migrate 1; app 400m; pod 1300m",
        &[],
    );
}

#[test]
fn only_fit_lowers_an_envelope() {
    pod("a 400m; b 400m; pod 1/2").wanting("a 100m", "a 100m; b 400m; pod 1/2", &[]);
    pod("a 400m; b 400m; pod 1/2").policy(json!({"envelope": "Fit"})).wanting(
        "a 100m",
        "a 100m; b 400m; pod 700m/2",
        &[],
    );
}

#[test]
fn an_envelope_that_cannot_change_takes_decreases_and_the_increases_that_fit() {
    let live = Some(Live { is_envelope_fixed: true, ..Live::default() });
    let case = Case { live, ..pod("a 300m; b 200m; pod 600m") };
    case.wanting("a 100m; b 900m", "a 100m; b 500m; pod 600m", &[Reason::EnvelopeFull]);
}

#[test]
fn a_key_missing_from_the_envelope_means_zero_before_1_34() {
    pod("app 100m; pod 1").wanting("app - 64Mi", "app 100m 64Mi; pod 1", &[]);
    Case { minor: 33, ..pod("app 100m; pod 1") }.wanting("app - 64Mi", "app 100m; pod 1", &[Reason::EnvelopeFull]);
}

#[test]
fn a_limit_range_trims_and_is_named() {
    let ratio = json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "4"}});
    let sized = pod("app 500m/1").range(ratio).wanting("app 50m", "app 250m/1", &[Reason::LimitRange]);
    assert!(sized.notes[0].detail.contains("LimitRange bounds"));
    let per_pod = json!({"type": "Pod", "max": {"cpu": "1"}});
    pod("a 100m/300m; b 100m/300m").range(per_pod).wanting(
        "a 600m; b 600m",
        "a 500m/500m; b 500m/500m",
        &[Reason::LimitRange],
    );
}

#[test]
fn a_pod_maximum_binds_requests_that_have_no_limit() {
    let case = pod("a 100m/200m; b 100m").range(json!({"type": "Pod", "max": {"cpu": "1"}}));
    case.wanting("b 3", "a 100m/200m; b 900m", &[Reason::LimitRange]);
}

#[test]
fn a_ratio_that_the_server_misjudges_in_floating_point_is_avoided() {
    let ratio = json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "2007m"}});
    pod("app 2/2007m").range(ratio).wanting("app 1", "app 1001m/2007m", &[Reason::LimitRange]);
}

#[test]
fn a_quota_is_shared_among_growing_containers_after_the_shrinking_ones() {
    let case = Case { quota: Some(pod_resources("q 1").containers[0].resources), ..pod("a 100m; b 100m; c 600m") };
    case.wanting("a 900m; b 900m; c 200m", "a 400m; b 400m; c 200m", &[Reason::Quota]);
}

#[test]
fn cpu_and_memory_must_fit_the_same_node() {
    let case = Case { nodes: NodeBound::Largest(vec![room("2", "32Gi"), room("8", "7Gi")]), ..pod("app 4 1Gi") };
    case.wanting("app 4 9Gi", "app 4 7Gi", &[Reason::NodeSize]);
}

#[test]
fn older_servers_get_only_the_resizes_that_they_honour() {
    pod("app 100m 64Mi").live(31).wanting("app 50m 32Mi", "app 100m 32Mi", &[Reason::ResizeUnsupported]);
    pod("app 100m/1").live(31).wanting("app 50m", "app 50m/1", &[]);
    let sidecar = pod("sidecar:proxy 50m; app 100m").live(32);
    sidecar.wanting("proxy 80m; app 200m", "sidecar:proxy 50m; app 200m", &[Reason::SidecarNotResizable]);
    pod("app 1/2 1Gi/2Gi").policy(limits("Proportional")).live(33).wanting(
        "app 500m 512Mi",
        "app 500m/1 512Mi/2Gi",
        &[],
    );
}

fn random_pod(rng: &mut StdRng) -> String {
    let resources = |rng: &mut StdRng, sets: [&[&str]; 2]| sets.map(|set| *set.choose(rng).unwrap()).join(" ");
    let cpu = ["-", "0", "100m", "1/1", "250m/250m", "333m/1", "1/3"];
    let memory = ["-", "64Mi", "100M/100M", "0.1Gi/1Gi", "256Mi/256Mi", "300Mi/700Mi"];
    let mut entries: Vec<String> =
        ["init:i", "sidecar:s", "b"].iter().filter(|_| rng.random_bool(0.4)).map(ToString::to_string).collect();
    entries.push("a".into());
    entries.iter_mut().for_each(|entry| *entry = format!("{entry} {}", resources(rng, [&cpu, &memory])));
    if rng.random_bool(0.4) {
        entries.push(format!("pod {}", resources(rng, [&["3/3", "2/4", "3", "-"], &["1Gi/1Gi", "1Gi/2Gi", "1G"]])));
    }
    entries.join(";")
}

#[test]
fn any_valid_pod_stays_valid_keeps_its_class_and_is_a_fixed_point() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut tried = 0;
    let mut changed = 0;
    while tried < 3000 {
        let text = random_pod(&mut rng);
        let mut spec = limits(["Keep", "RaiseOnly", "Proportional"].choose(&mut rng).unwrap());
        spec["envelope"] = json!(["RaiseOnly", "Fit"].choose(&mut rng));
        let mut case = pod(&text).policy(spec);
        case.declared.envelope = case.declared.defaulted_envelope();
        case.live = rng.random_bool(0.3).then(Live::default);
        case.minor = rng.random_range(32..=36);
        case.least_limit = rng.random_bool(0.2).then(|| quantity("600Mi"));
        case.nodes =
            if rng.random_bool(0.3) { NodeBound::Largest(vec![room("3500m", "1500Mi")]) } else { NodeBound::Unknown };
        let features = Features { minor: case.minor, has_resize_subresource: true };
        let is_valid = |pod: &PodResources| {
            Resource::ALL.into_iter().all(|resource| check_validity(pod, resource, features).is_ok())
        };
        if !is_valid(&case.declared) {
            continue;
        }
        let wanted = ["a", "b", "s"]
            .map(|name| format!("{name} {}m {}Mi", rng.random_range(1..3000), rng.random_range(1..1500)))
            .join(";");
        let (before, after) = (&case.declared, case.size_from(&case.declared, &wanted).resources);
        let context = format!("{text} wanting {wanted} under {} on 1.{}", case.spec, case.minor);

        assert!(is_valid(&after), "{context}");
        assert!(before.qos() == after.qos() || (before.qos() == Qos::BestEffort && case.live.is_none()), "{context}");
        for (old, new) in before.containers.iter().zip(&after.containers) {
            assert!(KEYS.iter().all(|key| old.resources[*key].is_none() || new.resources[*key].is_some()), "{context}");
            assert!(
                Resource::ALL.iter().all(|r| old.resources.limits[*r].is_some() || new.resources.limits[*r].is_none()),
                "{context}"
            );
        }
        assert_eq!(case.size_from(&after, &wanted).resources, after, "{context}");
        (tried, changed) = (tried + 1, changed + usize::from(after != *before));
    }
    assert!(changed > 2500, "only {changed} pods changed");
}
