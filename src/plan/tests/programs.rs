//! Programs whose usage follows their size, or that read their size as they start.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::{fixed, measured, merged, proportional, spec_with};
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::fixtures::spec;

fn only_memory(more: Value) -> Value {
    measured(merged(json!({"cpu": {"change": "Never"}}), more))
}

fn variable(name: &str, value: &str) -> Value {
    json!({"env": [{"name": name, "value": value}]})
}

fn reading(resource: &str) -> Value {
    json!({"env": [{"name": "SIZE", "valueFrom": {"resourceFieldRef": {"resource": resource}}}]})
}

#[test]
fn usage_does_not_move_a_request_that_the_program_reads() {
    let declared = "app 1 256Mi/512Mi";
    let file = json!({"path": "size", "resourceFieldRef": {"containerName": "app", "resource": "requests.memory"}});
    let volume = |source: Value| merged(spec(declared), json!({"volumes": [source]}));
    for (pod, expected) in [
        (spec_with(declared, reading("requests.memory")), "app 69m 256Mi/512Mi"),
        (volume(json!({"downwardAPI": {"items": [file]}})), "app 69m 256Mi/512Mi"),
        (volume(json!({"projected": {"sources": [{"downwardAPI": {"items": [file]}}]}})), "app 69m 256Mi/512Mi"),
        (spec_with(declared, reading("requests.cpu")), "app 1 52Mi/512Mi"),
    ] {
        let mut web = Cluster::with_spec(pod, 1);
        web.set_policy(measured(json!({})));
        web.run_holding(40.0, 40.0, Span::minutes(30));
        web.assert_pods(expected);
        web.assert_next_pod(expected);
        assert_eq!(web.condition("SizeTrimmed"), "True FeedsEnvironment");
    }
}

#[test]
fn a_limit_that_the_heap_follows_is_not_lowered_and_the_request_still_moves() {
    for program in [
        variable("JAVA_TOOL_OPTIONS", "-XX:MaxRAMPercentage=75"),
        json!({"command": ["/usr/bin/java", "-jar", "app.jar"]}),
        json!({"image": "node:22-slim"}),
        json!({"command": ["sh", "-c", "exec dotnet app.dll"]}),
        reading("limits.memory"),
    ] {
        for (declared, expected) in [("app 2/2 4Gi/4Gi", "app 2/2 4Gi/4Gi"), ("app 2 4Gi/4Gi", "app 2 1803Mi/4Gi")] {
            let mut web = Cluster::with_spec(spec_with(declared, program.clone()), 1);
            web.set_policy(only_memory(proportional(json!({}))));
            web.run_holding(1400.0, 1400.0, Span::minutes(30));
            web.assert_pods(expected);
            web.assert_next_pod(expected);
            assert_eq!(web.condition("SizeTrimmed"), "True HeapFollowsLimit", "{program}");
        }
    }
}

#[test]
fn a_policy_can_name_the_runtime_either_way() {
    for (program, runtime, expected) in
        [(json!({}), "JVM", "app 1 512Mi/4Gi"), (json!({"image": "node:22"}), "None", "app 1 512Mi/512Mi")]
    {
        let mut web = Cluster::with_spec(spec_with("app 1 4Gi/4Gi", program), 1);
        web.set_policy(proportional(fixed(
            "app - 512Mi",
            json!({"containers": [{"name": "app", "runtime": runtime}]}),
        )));
        web.wait(Span::minutes(10));
        web.assert_pods(expected);
    }
}

#[test]
fn a_jvm_keeps_the_limits_that_it_picks_its_collector_by() {
    for (declared, expected) in
        [("app 3/4 3Gi/4Gi", "app 300m/2 384Mi/1792Mi"), ("app 1/1 1Gi/1536Mi", "app 300m/300m 384Mi/576Mi")]
    {
        let mut web = Cluster::with_spec(spec_with(declared, variable("JAVA_OPTS", "-Xmx256m")), 1);
        web.set_policy(proportional(fixed("app 300m 384Mi", json!({}))));
        web.wait(Span::minutes(10));
        web.assert_pods(expected);
    }
}

#[test]
fn page_cache_raises_no_limit_and_no_request_above_the_declared_one() {
    let mut web = Cluster::new("app 1 64Mi/256Mi", 1);
    web.set_policy(only_memory(json!({})));
    web.run_holding(240.0, 0.8, Span::hours(3));
    web.assert_pods("app 1 64Mi/256Mi");
    assert_eq!(web.resizes().count(), 0);
}

#[test]
fn page_cache_keeps_a_request_from_falling() {
    let mut web = Cluster::new("app 1 1Gi/1Gi", 1);
    web.set_policy(only_memory(json!({})));
    web.run_holding(240.0, 0.8, Span::hours(1));
    web.assert_pods("app 1 309Mi/1Gi");
}

#[test]
fn a_working_set_alone_moves_the_request_up_to_the_limit_and_no_further() {
    for limits in ["RaiseOnly", "Proportional"] {
        let mut web = Cluster::new("app 1 64Mi/256Mi", 1);
        web.set_policy(only_memory(json!({"memory": {"limits": limits}})));
        web.run_using(0.05, 250.0, Span::hours(3));
        web.assert_pods("app 1 256Mi/256Mi");
        assert_eq!(web.condition("SizeTrimmed"), "True LimitNeedsEvidence");
    }
}

#[test]
fn memory_that_grows_to_its_limit_gets_a_quarter_of_room_each_time() {
    let mut web = Cluster::new("app 1 64Mi/256Mi", 2);
    web.set_policy(only_memory(json!({})));
    web.run_holding(200.0, 200.0, Span::minutes(30));
    web.assert_pods("app 1 256Mi/256Mi");
    web.run_holding(240.0, 240.0, Span::minutes(30));
    web.assert_pods("app 1 300Mi/300Mi");
    assert!(web.has_event(Reason::MemoryGrowth));
    web.run_holding(288.0, 288.0, Span::minutes(30));
    web.assert_pods("app 1 360Mi/360Mi");
}

#[test]
fn a_raise_that_the_program_absorbs_at_its_next_start_is_not_repeated() {
    let mut web = Cluster::new("app 1 64Mi/256Mi", 1);
    web.set_policy(only_memory(json!({})));
    for _ in 0..4 {
        let limit = web.next_pod().resources.unwrap().enforced_memory_limit("app").unwrap();
        let heap = limit.units() / 1_048_576.0 * 0.9375;
        web.replace_pod(0);
        web.run_holding(heap, heap, Span::hours(2));
    }
    web.assert_pods("app 1 300Mi/300Mi");
}

#[test]
fn a_request_covers_what_the_pod_holds_in_a_memory_volume_or_stays_if_that_is_unknown() {
    for (shared, expected, is_held) in [(Some(150.0), "app 1 195Mi", false), (None, "app 1 256Mi", true)] {
        let volumes = json!({"volumes": [{"name": "data", "emptyDir": {"medium": "Memory"}}]});
        let mut web = Cluster::with_spec(merged(spec("app 1 256Mi"), volumes), 1);
        web.set_policy(only_memory(json!({})));
        for _ in 0..30 {
            shared.inspect(|mebibytes| {
                web.observed.observe_shared(&web.pods[0], &web.state.nodes, web.now, mebibytes * 1_048_576.0)
            });
            web.run_holding(1.0, 1.0, Span::minutes(1));
        }
        web.assert_pods(expected);
        assert_eq!(json!(web.status().conditions).to_string().contains("SharedMemory"), is_held);
    }
}

#[test]
fn lasting_throttling_raises_the_cpu_limit_even_where_usage_is_far_below_it() {
    for (minutes, expected) in [(8, "app 200m/1 1Gi"), (12, "app 200m/1500m 1Gi"), (60, "app 200m/2 1Gi")] {
        let mut web = Cluster::new("app 200m/1 1Gi", 1);
        for _ in 0..minutes {
            web.observed.observe_throttling(&web.pods[0], "app", web.now, Some(0.6));
            web.run_using(0.05, 100.0, Span::minutes(1));
        }
        web.assert_pods(expected);
    }
}

#[test]
fn a_start_is_kept_apart_from_steady_cpu_and_bounds_the_limit() {
    let mut web = Cluster::new("app 2/2 1Gi", 1);
    web.set_policy(json!({"minHistory": "2h", "cpu": {"limits": "Proportional"}, "memory": {"change": "Never"}}));
    web.replace_pod(0);
    web.run_using(1.5, 100.0, Span::minutes(5));
    web.run_using(0.1, 100.0, Span::hours(3));
    let cpu = web.pods[0].resources.as_ref().unwrap().containers[0].resources.request_limit(Resource::Cpu);
    assert_eq!([cpu.request, cpu.limit].map(|amount| amount.unwrap().to_string()), ["138m", "1500m"]);
}
