//! Watches a simulated cluster for broken promises. It keeps its own books, and asks the planner nothing.

use std::collections::HashMap;

use serde_json::Value;

use super::cluster::Cluster;
use crate::api::workload_size::{MoveState, Phase};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::{KEYS, Key, Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::model::meta::Uid;
use crate::model::pod_resources::PodResources;
use crate::patch::template::fingerprint;
use crate::plan::actions::{Action, Resize};

const DAY: Span = Span::days(1);
const MEMORY: Key = (Resource::Memory, Side::Request);

/// What the users of the simulated cluster have done and allowed.
#[derive(Default)]
pub struct Referee {
    /// What stays the same in the policy throughout a history.
    pub disruption: &'static str,
    pub may_roll_out: bool,
    /// A gate is closed, so podfit may only undo.
    pub is_gated: bool,
    pub is_blind: bool,
    pub user_rollouts: usize,
    pub template_rest: String,
    /// Raises by a person: in the template, or on one pod.
    pub raises: Vec<(Option<Uid>, Key, Quantity, Time)>,
    /// When podfit lowered each pod's memory on trial, and to what.
    lowered: HashMap<Uid, (Quantity, Time)>,
    /// The memory request of a new pod when nothing was last on trial. Only a move below it is a decrease.
    proven: Quantity,
    /// A memory request that was followed by an OOM kill, and when.
    pub hurt: Option<(Quantity, Time)>,
    actions_seen: usize,
    /// How often each promise was really put to the test.
    pub tested: [usize; 8],
}

fn app(resources: &PodResources, key: Key) -> Quantity {
    resources.containers[0].resources[key].unwrap_or_default()
}

impl Referee {
    pub fn saw_oom(&mut self, cluster: &Cluster, position: usize) {
        let pod = &cluster.pods[position];
        let request = app(&pod.actual_resources().unwrap(), MEMORY);
        let is_fresh = |(to, at): &&(Quantity, Time)| *to == request && cluster.now < *at + Span::hours(23);
        let is_target = cluster
            .workload_size
            .as_ref()
            .and_then(|status| status.target.get("app", Resource::Memory))
            .is_some_and(|aim| aim.request == request && !aim.copies_pods);
        if self.lowered.get(&pod.uid).filter(is_fresh).is_some() && is_target && pod.unfinished_resize().is_none() {
            self.hurt = Some((request, cluster.now));
        }
    }

    /// The user has chosen new values, so what podfit did to the old ones no longer counts.
    pub fn saw_user_resize(&mut self) {
        self.lowered.clear();
        self.hurt = None;
    }

    /// The promises that hold at every moment.
    pub fn check_step(&mut self, cluster: &Cluster) {
        for action in &cluster.driver.actions[std::mem::replace(&mut self.actions_seen, cluster.driver.actions.len())..]
        {
            match action {
                Action::Resize(resize) => self.check_resize(resize),
                Action::Evict { .. } => {
                    self.tested[2] += 1;
                    assert!(
                        self.disruption == "Evict" && !self.is_gated,
                        "promise 2: an eviction that was not allowed"
                    );
                }
                Action::Persist { .. } => {}
            }
        }
        assert!(self.may_roll_out || cluster.rollouts <= self.user_rollouts, "promise 2: podfit caused a rollout");
        assert_eq!(
            fingerprint(&cluster.deployment["spec"]["template"]),
            self.template_rest,
            "promise 6: the template changed"
        );
        let annotations = cluster.deployment["metadata"]["annotations"].as_object().into_iter().flatten();
        assert!(annotations.clone().all(|(key, _)| key.starts_with("podfit.dev/")), "promise 6: a foreign annotation");

        let next = cluster.next_pod();
        if cluster.status().moves.iter().all(|(_, _, moved)| moved.state != MoveState::Trial) {
            self.proven = app(next.resources.as_ref().unwrap(), MEMORY);
        }
        if self.is_blind {
            self.tested[3] += 1;
            assert!(next.declared.is_none(), "promise 3: a pod was sized while a list was failing");
        }
        let is_from_template = cluster.replica_sets[0]["spec"]["template"] == cluster.deployment["spec"]["template"];
        for (_, key, value, _) in self.raises.iter().filter(|(pod, .., at)| pod.is_none() && cluster.now < *at + DAY) {
            self.tested[7] += 1;
            assert!(app(&cluster.template(), *key) >= *value, "promise 7: a raise was undone in the template");
            assert!(
                !is_from_template || app(next.resources.as_ref().unwrap(), *key) >= *value,
                "promise 7: a raise was undone at CREATE"
            );
        }
    }

    fn check_resize(&mut self, resize: &Resize) {
        let (before, after) = (&resize.before, &resize.after);
        let at = resize
            .annotations
            .iter()
            .find_map(|(_, text)| {
                serde_json::from_value::<Time>(serde_json::from_str::<Value>(text.as_ref()?).ok()?["at"].take()).ok()
            })
            .unwrap();
        let is_taking_back = matches!(
            resize.why.reason,
            Reason::ResizeDeferred | Reason::ResizeInfeasible | Reason::ResizeError | Reason::ResizeInProgress
        );
        let is_undo = is_taking_back
            || matches!(resize.why.reason, Reason::Reverted | Reason::BoostEnded | Reason::CgroupRefreshed);
        self.tested[6] += 1;
        assert_eq!(before.qos(), after.qos(), "promise 6: the QoS class changed");
        assert!(!self.is_gated || is_undo, "promise 3: a resize passed a closed gate: {}", resize.why);
        if before.containers[0].restarts_on.memory && resize.resources().memory {
            self.tested[2] += 1;
            assert_ne!(self.disruption, "Never", "promise 2: a restart that was not allowed");
        }
        let holds = |(pod, .., raised): &&(Option<Uid>, Key, Quantity, Time)| {
            pod.as_ref().is_none_or(|pod| *pod == resize.uid) && at < *raised + DAY
        };
        for (_, key, value, _) in self.raises.iter().filter(holds).filter(|_| !is_taking_back) {
            assert!(
                app(after, *key) >= app(before, *key).min(*value),
                "promise 7: a raise was undone on a pod: {}",
                resize.why
            );
        }
        if app(after, MEMORY) < app(before, MEMORY).min(self.proven)
            && resize.why.reason == Reason::Resized
            && at < resize.change + Span::hours(1)
        {
            // Only the latest decrease can be withdrawn. An OOM kill at an earlier one is a case for recovery.
            self.lowered.retain(|_, (to, _)| *to == app(after, MEMORY));
            self.lowered.insert(resize.uid.clone(), (app(after, MEMORY), resize.change));
        } else if resize.resources().memory {
            self.lowered.remove(&resize.uid);
        }
    }

    /// The promises that hold once podfit has had time, on a node with room and a kubelet that works.
    pub fn check_at_rest(&mut self, cluster: &mut Cluster) {
        assert!(
            !cluster.is_paused() && cluster.workload_size.as_ref().is_none_or(|status| status.persisting.is_none()),
            "promise 5: a persist was left half done"
        );
        assert!(cluster.pods.iter().all(|pod| pod.active_boost().is_none()), "promise 5: a boost never ended");
        if let Some((hurt, _)) = self.hurt.filter(|(_, at)| cluster.now < *at + DAY) {
            self.tested[5] += 1;
            let can_be_resized =
                |resources: &PodResources| !resources.containers[0].restarts_on.memory || self.disruption != "Never";
            let pods = cluster.pods.iter().map(|pod| pod.resources.as_deref().unwrap().clone()).filter(can_be_resized);
            for (place, resources) in pods.map(|pod| ("a pod", pod)).chain([
                ("the template", cluster.template()),
                ("a new pod", cluster.next_pod().resources.as_deref().unwrap().clone()),
            ]) {
                let is_declared =
                    app(&resources, MEMORY) == cluster.status().declared.containers["app"][MEMORY].unwrap_or_default();
                assert!(
                    app(&resources, MEMORY) != hurt || is_declared,
                    "promise 5: {place} still has the size that hurt"
                );
            }
        }

        let (writes, resizes) = (cluster.driver.writes, cluster.resizes().count());
        cluster.settle();
        assert_eq!(cluster.driver.writes, writes, "promise 4: a steady cluster was written to");
        if cluster.workload_size.as_ref().is_some_and(|status| status.phase == Phase::Settled)
            && cluster.next_pod().boost.is_none()
        {
            self.tested[4] += 1;
            cluster.scale(cluster.pods.len() + 1);
            cluster.settle();
            let newest = cluster.pods.last().unwrap();
            let is_resized = |resize: &&Resize| {
                resize.uid == newest.uid
                    && resize.why.reason != Reason::BoostEnded
                    && KEYS.iter().any(|key| app(&resize.before, *key) != app(&resize.after, *key))
            };
            let wrongly =
                cluster.resizes().skip(resizes).find(is_resized).filter(|resize| resize.change < newest.created);
            assert!(
                wrongly.is_none(),
                "promise 4: a pod admitted to a settled workload was resized: {}",
                wrongly.unwrap().why
            );
        }
    }
}
