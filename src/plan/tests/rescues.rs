//! A rescue by any replica, and what the leader makes of it and of the node agent's other reports.

use serde_json::{Value, json};

use super::cluster::{Cluster, NAMESPACE};
use super::{fixed, merged, proportional};
use crate::api::agent::{Alarm, ChildKill, ContainerRef, Usage};
use crate::api::annotation::Rescue;
use crate::api::workload_size::Phase;
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::fixtures::{pod_resources, quantity, spec};
use crate::model::watched_kind::WatchedKind;
use crate::plan::rescue::{Decision, Emergency, decide};

const BURSTABLE: &str = "app 100m 128Mi/256Mi";

fn up_to_2gi(more: Value) -> Value {
    merged(json!({"memory": {"maxLimit": "2Gi"}}), more)
}

/// Amounts are in Mi, and are about the first pod.
impl Cluster {
    fn decision(&self, used: u64, growth: u64, node_available: Option<u64>) -> Decision {
        let pod = &self.pods[0];
        let own_limit = pod.actual_resources().unwrap().containers[0].resources.limits.memory;
        let limit = own_limit.or(pod.status.pod_memory_limit).unwrap();
        let alarm = Alarm {
            container: ContainerRef::default(),
            used_bytes: used << 20,
            limit_bytes: limit.units() as u64,
            growth_bytes_per_second: growth << 20,
        };
        let node_available = node_available.map(|amount| amount << 20);
        let emergency = Emergency { namespace: NAMESPACE, pod, container: "app", alarm: &alarm, node_available };
        decide(&self.state, &emergency, self.now)
    }

    /// Makes the resize, and not the annotation that follows it.
    #[track_caller]
    fn rescue(&mut self, used: u64, growth: u64) {
        let (decision, at) = (self.decision(used, growth, None), self.now);
        let Decision::Raise(raise) = decision else { panic!("{decision:?}") };
        self.edit_pod(0, |pod| {
            pod.resources = Ok(raise.after.into());
            pod.rescue = Some(Box::new(Rescue { containers: vec!["app".into()], at }));
            if raise.mark.is_some() {
                pod.rescue = raise.mark.as_ref().and_then(|mark| mark.rescue.clone());
                pod.declared = raise.declared.map(Into::into).or(pod.declared.take());
                pod.resized = raise.mark.map(Box::new);
            }
        });
    }

    fn report(&mut self, usage: Usage) {
        self.observed.observe_node(&self.pods[0], &self.state.nodes, "app", &usage, self.now);
        self.settle();
    }

    fn report_peak(&mut self, peak: u64) {
        self.report(Usage { peak_bytes: peak << 20, ..Usage::default() });
    }

    #[track_caller]
    fn assert_first_pod(&self, text: &str) {
        assert_eq!(
            self.pods[0].resources.as_ref().unwrap().size(),
            pod_resources(text).size(),
            "{:#?}",
            self.workload_size
        );
    }

    #[track_caller]
    fn assert_refused(&self, reason: Reason, cause: Reason) {
        let decision = self.decision(250, 0, None);
        let is_it =
            |note: &crate::base::reason::Note| note.reason == reason && note.detail.contains(&format!("{cause}:"));
        assert!(matches!(&decision, Decision::Refused(_, note) if is_it(note)), "{decision:?}");
    }
}

#[test]
fn the_limit_rises_first_and_the_request_follows_once_growth_has_stopped() {
    let mut web = Cluster::new(BURSTABLE, 3);
    web.set_policy(up_to_2gi(fixed("app 50m 100Mi", json!({}))));
    web.wait(Span::days(2));
    web.rescue(200, 200);
    assert_eq!(web.decision(230, 200, None), Decision::UnderWay);
    web.run_podfit();
    web.assert_first_pod("app 50m 100Mi/1200Mi");

    for peak in [400, 690, 700] {
        web.wait(Span::seconds(10));
        web.report_peak(peak);
        web.assert_first_pod("app 50m 100Mi/1200Mi");
    }
    web.assert_next_pod("app 50m 100Mi/863Mi");
    web.wait(Span::seconds(25));
    web.assert_first_pod("app 50m 700Mi/1200Mi");
    assert!(web.has_event(Reason::RescuePeak) && !web.has_event(Reason::RaisedByUser));

    web.restart_podfit();
    web.wait(Span::hours(1));
    web.assert_pods("app 50m 700Mi/875Mi");
    web.assert_next_pod("app 50m 700Mi/875Mi");
    let writes = web.driver.writes;
    web.report_peak(700);
    assert_eq!(web.driver.writes, writes);
}

#[test]
fn a_workload_with_no_recommendation_yet_hands_the_peak_to_new_pods() {
    for (template, expected) in
        [(BURSTABLE, "app 100m 700Mi/875Mi"), ("app 100m/100m 256Mi/256Mi", "app 100m/100m 875Mi/875Mi")]
    {
        let mut web = Cluster::new(template, 3);
        web.set_policy(up_to_2gi(json!({})));
        web.settle();
        web.rescue(200, 200);
        web.report_peak(700);
        web.wait(Span::hours(2));
        web.assert_pods(expected);
        web.assert_next_pod(expected);
    }
}

#[test]
fn a_false_alarm_is_taken_back_after_an_hour_and_leaves_no_floor() {
    let mut web = Cluster::new(BURSTABLE, 1);
    web.set_policy(fixed("app 100m 100Mi", json!({})));
    web.wait(Span::hours(1));
    web.rescue(150, 100);
    web.report_peak(160);
    web.wait(Span::minutes(59));
    web.assert_pods("app 100m 100Mi/512Mi");
    web.wait(Span::minutes(2));
    web.assert_pods("app 100m 100Mi/256Mi");
    assert_eq!((web.status().floors.len(), web.status().revert_backoffs.is_empty()), (0, true));

    let mut learning = Cluster::new(BURSTABLE, 1);
    learning.settle();
    learning.rescue(150, 100);
    learning.report_peak(160);
    learning.assert_next_pod(BURSTABLE);
}

#[test]
fn a_leak_ends_at_the_ceiling_even_if_the_annotation_never_lands() {
    let mut web = Cluster::new(BURSTABLE, 1);
    web.settle();
    for (used, expected) in [(220, "app 100m 128Mi/384Mi"), (330, "app 100m 128Mi/512Mi")] {
        web.rescue(used, 1);
        web.settle();
        web.assert_pods(expected);
    }
    let decision = web.decision(500, 1, None);
    assert!(matches!(&decision, Decision::Refused(_, note) if note.reason == Reason::RescueExhausted), "{decision:?}");
}

#[test]
fn a_leak_that_has_died_does_not_become_the_request() {
    let mut web = Cluster::new(BURSTABLE, 1);
    web.settle();
    web.rescue(220, 100);
    web.report_peak(500);
    web.wait(Span::seconds(5));
    let now = web.now;
    web.edit_pod(0, |pod| pod.status.containers[0].running_since = Some(now));
    web.wait(Span::minutes(5));
    web.assert_next_pod("app 100m 128Mi/512Mi");
}

#[test]
fn a_pending_request_is_reset_so_that_a_full_node_cannot_defer_the_limit() {
    let mut web = Cluster::new(BURSTABLE, 1);
    web.kubelet_answer = Some(Reason::ResizeDeferred);
    web.set_policy(fixed("app 2 200Mi", json!({})));
    web.settle();
    web.assert_pods("app 2 200Mi/256Mi");
    web.rescue(220, 0);
    web.run_podfit();
    web.kubelet();
    assert_eq!(web.pods[0].actual_resources().unwrap().size(), pod_resources("app 100m 128Mi/384Mi").size());
}

#[test]
fn the_node_bounds_a_rescue() {
    let mut web = Cluster::new(BURSTABLE, 1);
    web.set_policy(up_to_2gi(json!({})));
    let limit = |decision| match decision {
        Decision::Raise(raise) => raise.after.containers[0].resources.limits.memory,
        _ => None,
    };
    assert_eq!(limit(web.decision(220, 400, Some(80))), Some(quantity("300Mi")));
    assert_eq!(limit(web.decision(220, 400, Some(10))), None);
    web.set_node("4", "1Gi");
    assert_eq!(limit(web.decision(220, 400, None)), Some(quantity("1Gi")));

    let mut guaranteed = Cluster::new("app 1/1 256Mi/256Mi", 2);
    guaranteed.set_node("4", "600Mi");
    guaranteed.rescue(220, 0);
    guaranteed.assert_first_pod("app 1/1 344Mi/344Mi");
    guaranteed.kubelet();
    guaranteed.assert_refused(Reason::RescueExhausted, Reason::NodeRoom);
}

#[test]
fn nothing_is_rescued_unless_it_is_wanted_and_harmless() {
    let with = |policy: Value| {
        let mut web = Cluster::new(BURSTABLE, 1);
        web.set_policy(policy);
        web
    };
    for policy in
        [json!({"rescue": {"mode": "Disabled"}}), json!({"mode": "Initial"}), json!({"memory": {"change": "Never"}})]
    {
        assert!(matches!(with(policy).decision(250, 0, None), Decision::NotWanted(_)));
    }
    with(json!({"paused": true})).assert_refused(Reason::RescueRefused, Reason::Paused);
    with(json!({"memory": {"limits": "Keep"}})).assert_refused(Reason::RescueRefused, Reason::LimitCap);
    Cluster::new("app 100m 128Mi/256Mi; pod 1 1Gi", 1)
        .assert_refused(Reason::RescueRefused, Reason::EnvelopeNotResizable);

    let mut restarting = spec(BURSTABLE);
    restarting["containers"][0]["resizePolicy"] =
        json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let mut web = Cluster::with_spec(restarting, 1);
    web.set_policy(json!({"disruption": "Evict"}));
    web.assert_refused(Reason::RescueRefused, Reason::RestartRequired);

    let mut web = with(json!({}));
    web.put(
        &WatchedKind::LimitRanges,
        "late",
        json!({"spec": {"limits": [{"type": "Container", "default": {"cpu": "1"}}]}}),
    );
    web.assert_refused(Reason::RescueRefused, Reason::LimitRangeWouldInject);
}

#[test]
fn a_rescue_does_not_hide_that_a_decrease_hurt() {
    let mut web = Cluster::new("app 100m 512Mi/1Gi", 4);
    web.set_policy(proportional(fixed("app 100m 128Mi", json!({}))));
    web.settle();
    web.assert_first_pod("app 100m 128Mi/256Mi");
    web.rescue(220, 10);
    web.report_peak(300);
    assert!(web.has_event(Reason::RescueNeeded));
    web.wait(Span::hours(2));
    web.assert_pods("app 100m 512Mi/1Gi");
}

#[test]
fn a_killed_child_counts_once_and_is_answered_like_any_oom_kill() {
    let kill = Some(ChildKill { total: 1, seconds_ago: 10, limit_bytes: Some(256 << 20) });
    let mut web = Cluster::new(BURSTABLE, 1);
    web.settle();
    (0..3).for_each(|_| web.report(Usage { child_kill: kill, ..Usage::default() }));
    web.assert_pods("app 100m 192Mi/384Mi");
    assert_eq!(web.status().oom_kills.count, 1);

    let mut lowered = Cluster::new("app 100m 512Mi/1Gi", 1);
    lowered.set_policy(proportional(fixed("app 100m 128Mi", json!({}))));
    lowered.wait(Span::minutes(1));
    lowered.report(Usage { child_kill: kill, ..Usage::default() });
    assert!(lowered.has_event(Reason::OOMKilled));
    lowered.assert_pods("app 100m 512Mi/1Gi");
}

#[test]
fn a_peak_between_samples_raises_the_recommendation_and_lasting_throttling_reverts() {
    let recommended = |peak| {
        let mut web = Cluster::new("app 100m 1Gi", 1);
        web.run_using(0.1, 100.0, Span::minutes(5));
        web.report_peak(peak);
        web.status().recommendation.get("app", crate::base::resources::Resource::Memory).unwrap().request
    };
    assert!(recommended(100) < quantity("150Mi") && recommended(500) > quantity("500Mi"));

    let mut web = Cluster::new("app 1/2 1Gi", 1);
    web.set_policy(proportional(fixed("app 100m", json!({}))));
    for _ in 0..20 {
        web.wait(Span::seconds(10));
        web.report(Usage { throttled_share: Some(0.5), ..Usage::default() });
    }
    assert!(web.has_event(Reason::CPUThrottled));
}

#[test]
fn a_proportional_limit_takes_one_step_and_not_the_way_back_to_what_was_declared() {
    for (template, expected) in
        [("app 100m 512Mi/4Gi", "app 100m 64Mi/768Mi"), ("app 1/1 4Gi/4Gi", "app 1/1 96Mi/96Mi")]
    {
        let mut web = Cluster::new(template, 1);
        web.set_policy(proportional(fixed("app - 64Mi", json!({}))));
        web.wait(Span::days(2));
        web.rescue(60, 0);
        web.assert_first_pod(expected);
    }
}

#[test]
fn a_rescued_pod_is_neither_evicted_nor_the_canary_of_a_decrease() {
    let guaranteed = |policy: Value| {
        let mut web = Cluster::new("app 1/1 512Mi/512Mi", 2);
        web.set_policy(proportional(fixed("app - 600Mi", policy)));
        web.wait(Span::hours(1));
        web
    };
    let mut web = guaranteed(json!({"disruption": "Evict"}));
    web.state.features.minor = 33;
    web.rescue(520, 0);
    web.wait(Span::minutes(5));
    assert!(!web.has_event(Reason::Evicted));

    let mut web = guaranteed(json!({}));
    web.rescue(520, 0);
    web.set_policy(proportional(fixed("app - 256Mi", json!({"pacing": {"promote": "Manual"}}))));
    web.wait(Span::minutes(1));
    assert_eq!(web.status().phase, Phase::Observing);
    assert_eq!(web.pods[1].resources.as_ref().unwrap().size(), pod_resources("app 1/1 256Mi/256Mi").size());
}

#[test]
fn the_request_follows_even_after_the_leader_has_raised_the_rescued_limit() {
    let mut web = Cluster::new(BURSTABLE, 1);
    web.settle();
    web.rescue(220, 0);
    web.report_peak(320);
    web.assert_first_pod("app 100m 128Mi/400Mi");
    web.wait(Span::minutes(1));
    web.assert_next_pod("app 100m 320Mi/400Mi");
}

#[test]
fn a_slow_leak_is_not_taken_for_the_end_of_growth() {
    let mut web = Cluster::new("app 100m 128Mi/1Gi", 1);
    web.settle();
    web.rescue(900, 0);
    for step in 0..20 {
        web.report_peak(900 + 7 * step);
        web.wait(Span::seconds(10));
    }
    assert!(web.status().floors.iter().all(|floor| floor.request.is_none()), "{:?}", web.status().floors);
}

#[test]
fn a_limit_that_a_person_had_raised_is_noted_as_declared() {
    let mut web = Cluster::new(BURSTABLE, 1);
    web.set_policy(fixed("app 50m", json!({})));
    web.wait(Span::hours(1));
    web.resize_by_hand(0, "app 50m 128Mi/400Mi");
    web.kubelet();
    let Decision::Raise(raise) = web.decision(390, 0, None) else { panic!("it is not rescued") };
    assert_eq!(raise.declared.unwrap().size, pod_resources("app 100m 128Mi/400Mi").size());
}

#[test]
fn on_1_36_a_rescue_raises_the_envelope_and_new_pods_follow_the_peak() {
    for (declared, rescued, next) in [
        (
            "app 100m 128Mi/256Mi; pod 100m 128Mi/256Mi",
            "app 100m 128Mi/384Mi; pod 100m 128Mi/384Mi",
            "app 100m 300Mi/375Mi; pod 100m 300Mi/375Mi",
        ),
        (
            "app 100m 128Mi; proxy 10m 32Mi; pod 110m 160Mi/256Mi",
            "app 100m 128Mi; proxy 10m 32Mi; pod 110m 160Mi/384Mi",
            "app 100m 300Mi; proxy 10m 32Mi; pod 110m 332Mi/407Mi",
        ),
    ] {
        let mut web = Cluster::on_version(36, declared, 2);
        web.set_policy(up_to_2gi(json!({})));
        web.settle();
        web.rescue(230, 0);
        assert_eq!(web.decision(230, 0, None), Decision::UnderWay);
        web.wait(Span::seconds(20));
        web.assert_first_pod(rescued);
        web.report_peak(300);
        web.wait(Span::minutes(10));
        web.assert_next_pod(next);
        web.wait(Span::hours(2));
        web.assert_pods(next);
    }
}

#[test]
fn a_rescue_is_told_as_a_raised_limit_and_never_as_a_kill() {
    let mut web = Cluster::new("app 100m 64Mi/256Mi", 2);
    web.set_policy(up_to_2gi(json!({})));
    web.settle();
    web.rescue(235, 0);
    web.report_peak(240);
    let why = "to stay above the peak at which a container had to be rescued";
    assert!(
        web.history().contains(&format!("RescuePeak: app memory limit 256Mi -> 300Mi, {why}")),
        "{:?}",
        web.history()
    );
    web.wait(Span::minutes(5));
    assert!(
        !web.has_event(Reason::OOMRecovery) && web.resizes().all(|resize| resize.why.reason != Reason::OOMRecovery)
    );
}

#[test]
fn a_child_that_is_killed_while_a_rescue_is_under_way_counts_as_a_kill() {
    let mut web = Cluster::new(BURSTABLE, 2);
    web.set_policy(up_to_2gi(json!({})));
    web.settle();
    web.rescue(235, 0);
    let child_kill = Some(ChildKill { seconds_ago: 1, limit_bytes: Some(256 << 20), total: 1 });
    web.report(Usage { peak_bytes: 256 << 20, child_kill, ..Usage::default() });
    web.wait(Span::minutes(1));
    assert!(web.history().iter().any(|line| line.starts_with("OOMRecovery: a process of app")), "{:?}", web.history());
    assert_eq!(web.status().oom_kills.count, 1);
    web.assert_next_pod("app 100m 256Mi/384Mi");
}
