//! One random history: things happen to the cluster, then the faults end and podfit has to come to rest.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::cluster::faults::{Fate, Faults, KubeletFault, RaiseDuringPersist};
use super::cluster::{SharedCluster, kubelet};
use super::coverage::Coverage;
use super::log::Actor;
use super::objects::{Object, is_ready, name, text, uid};
use super::referee::Referee;
use super::scenario::{self, pick};
use super::sizes::{MEMORY_LIMIT, amount, app_status};
use super::user;
use super::world::World;
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::clock;

pub const START: Time = Time(1_800_000_000);
const EVENTS: usize = 20;
/// Longer than an observation, a stuck resize's deadline, and the wait for a Pending pod.
const QUIET_ENOUGH_TO_JUDGE: Span = Span::minutes(15);
const STEADY_WATCH: Span = Span::hours(2);
/// podfit's longest backoff on a pod is six hours.
const MOST_TIME_TO_CONVERGE: Span = Span::hours(16);

#[derive(Clone, Copy, Debug)]
enum Event {
    NewSize,
    OomKill,
    Rescue,
    UsageChanges,
    MetricsStop,
    NewImage,
    TemplateRaised,
    RaiseDuringPersist,
    PodRaised,
    PodDeleted,
    Scaled,
    HpaToggled,
    QuotaToggled,
    BudgetToggled,
    GateCloses,
    GatesOpen,
    NodeFills,
    KubeletFails,
    ResizesDenied,
    ControllersStall,
    WritesFail,
    PodfitRestarts,
    PodfitIsDown,
    Rest,
}

/// With the weight of each.
const EVENT_MIX: [(Event, u32); 24] = [
    (Event::NewSize, 16),
    (Event::OomKill, 10),
    (Event::Rescue, 5),
    (Event::UsageChanges, 3),
    (Event::MetricsStop, 1),
    (Event::NewImage, 3),
    (Event::TemplateRaised, 2),
    (Event::RaiseDuringPersist, 2),
    (Event::PodRaised, 2),
    (Event::PodDeleted, 4),
    (Event::Scaled, 4),
    (Event::HpaToggled, 3),
    (Event::QuotaToggled, 3),
    (Event::BudgetToggled, 1),
    (Event::GateCloses, 3),
    (Event::GatesOpen, 8),
    (Event::NodeFills, 3),
    (Event::KubeletFails, 4),
    (Event::ResizesDenied, 1),
    (Event::ControllersStall, 2),
    (Event::WritesFail, 8),
    (Event::PodfitRestarts, 4),
    (Event::PodfitIsDown, 1),
    (Event::Rest, 4),
];

struct History {
    rng: StdRng,
    world: World,
    workloads: &'static [&'static str],
    /// Whether sizes follow usage. If not, users keep asking for fixed ones.
    is_measured: bool,
    /// When a container last came close to its memory limit.
    latest_peak: Option<Time>,
}

/// Panics at the first broken promise.
pub async fn run(seed: u64, cluster: SharedCluster, coverage: Coverage) {
    clock::follow_tokio_from(START);
    let mut rng = StdRng::seed_from_u64(seed);
    let workloads = scenario::set_up(&mut cluster.lock(), &mut rng);
    let (world, is_measured) = (World::new(cluster, Referee::new(coverage), seed), rng.random_bool(0.3));
    let mut history = History { rng, world, workloads, is_measured, latest_peak: None };
    if is_measured && seed % 2 == 1 {
        workloads.iter().for_each(|workload| history.world.act(|cluster| user::size_apart(cluster, workload)));
    }
    history.begin().await;
    if seed % 5 == 2 && !is_measured {
        history.open_with_harmful_decrease().await;
    }
    if seed % 5 == 3 && !is_measured {
        // Left to chance, a raise seldom falls between the writes of one persist.
        history.raise_during_next_persist(Resource::Cpu, None);
    }
    for _ in 0..EVENTS {
        history.next_event().await;
    }
    history.world.act(|cluster| cluster.tell("the story ends"));
    if history.rng.random_bool(0.8) {
        history.open_gates();
    }
    history.rest().await;
    history.stay_steady().await;
}

impl History {
    /// The pods run as declared before podfit comes, and podfit sees each template before anyone edits it.
    async fn begin(&mut self) {
        self.world.run_for(Span::seconds(20)).await;
        self.world.start_podfit();
        self.world.run_for(Span::seconds(1)).await;
        for workload in self.workloads {
            if self.is_measured {
                self.change_usage(workload);
            } else {
                self.set_usage(workload, 60, 60);
                self.ask_for_size(workload);
            }
        }
        if self.is_measured {
            self.wait_one_of(&[Span::minutes(5), Span::minutes(28), Span::minutes(32)]).await;
        }
    }

    /// Left to chance, an early OOM kill sets a floor that rules decreases out, and few last long enough to be persisted.
    async fn open_with_harmful_decrease(&mut self) {
        let workload = self.workloads[0];
        self.world
            .act(|cluster| user::ask_for(cluster, workload, Quantity::from_millis(300), Quantity::MIB.times(150)));
        self.world.run_for(Span::minutes(7)).await;
        // Behind a gate nothing but the revert itself can put the size right.
        if self.rng.random_bool(0.7) {
            self.world.act(|cluster| user::set_paused(cluster, workload, true));
        }
        if let Some(pod) = self.ready_pod(workload) {
            self.oom_kill(&pod, true).await;
        }
        self.rest().await;
        self.open_gates();
    }

    fn raise_during_next_persist(&mut self, resource: Resource, requests_before: Option<u32>) {
        let raise = RaiseDuringPersist { resource, requests_before };
        self.set_fault(format!("the next persist will meet {raise:?}"), |faults| {
            faults.raise_during_persist = Some(raise)
        });
    }

    async fn next_event(&mut self) {
        let event = EVENT_MIX.choose_weighted(&mut self.rng, |(_, weight)| *weight).unwrap().0;
        let workload = pick(&mut self.rng, self.workloads);
        self.happen(event, workload).await;
        self.wait_one_of(&[0, 1, 2, 5, 20, 90, 90, 400].map(Span::seconds)).await;
        self.world.dry_run_pod(workload).await;
    }

    async fn happen(&mut self, event: Event, workload: &'static str) {
        // Drawn for every event, so that the rest of the story does not depend on which pods exist.
        let (resource, coin) = (pick(&mut self.rng, &Resource::ALL), self.rng.random_bool(0.5));
        let pod = self.ready_pod(workload);
        let (rng, world) = (&mut self.rng, &mut self.world);
        let can_scale = world.cluster.lock().objects.workload(workload)["kind"] != "DaemonSet";
        match (event, pod) {
            (Event::NewSize, _) if self.is_measured => self.wait_one_of(&[Span::minutes(12)]).await,
            (Event::NewSize, _) => self.ask_for_size(workload),
            (Event::OomKill, Some(pod)) => self.oom_kill(&pod, coin).await,
            (Event::Rescue, Some(pod)) => self.near_oom_kill(&pod, coin).await,
            (Event::UsageChanges, _) => self.change_usage(workload),
            (Event::MetricsStop, _) => {
                world.usage.remove(workload);
                world.act(|cluster| cluster.tell(format!("{workload} has no metrics")));
            }
            (Event::NewImage, _) => world.act(|cluster| user::release_image(cluster, workload)),
            (Event::TemplateRaised, _) => world.act(|cluster| user::raise_template(cluster, workload, resource)),
            (Event::RaiseDuringPersist, _) => {
                let requests_before = Some(rng.random_range(0..10));
                self.raise_during_next_persist(resource, requests_before);
            }
            (Event::PodRaised, Some(pod)) => world.act(|cluster| user::raise_pod(cluster, &pod, resource)),
            (Event::PodDeleted, Some(pod)) => world.act(|cluster| {
                cluster.tell(format!("{} is deleted", name(&pod)));
                cluster.terminate_pod(Actor::User, &pod);
            }),
            (Event::Scaled, _) if can_scale => {
                world.act(|cluster| user::scale(cluster, workload, pick(rng, &[0, 1, 2, 2, 3, 3])));
            }
            (Event::HpaToggled, _) if can_scale => world.act(|cluster| user::toggle_hpa(cluster, workload, resource)),
            (Event::QuotaToggled, _) => world.act(|cluster| user::toggle_quota(cluster, pick(rng, &[100, 700, 1500]))),
            (Event::BudgetToggled, _) => world.act(|cluster| user::allow_disruptions(cluster, false)),
            (Event::GateCloses, _) => world.act(|cluster| match rng.random_range(0..3) {
                0 => user::set_paused(cluster, workload, true),
                1 => user::set_opted_in(cluster, false),
                _ => user::let_podfit_list_hpas(cluster, false),
            }),
            (Event::GatesOpen, _) => self.open_gates(),
            (Event::NodeFills, _) => world.act(|cluster| {
                let (nodes, spare_units) = (cluster.objects.all("nodes"), pick(rng, &[0, 150, 600]));
                for node in nodes.iter().take(if coin { 1 } else { nodes.len() }) {
                    user::fill_node(cluster, node, spare_units);
                }
            }),
            (Event::KubeletFails, _) => {
                use KubeletFault::*;
                let fault = pick(rng, &[DefersGrowth, RejectsGrowth, KeepsMemoryLimits, FailsEveryResize]);
                self.set_fault(format!("the kubelets' fault is {fault:?}"), |faults| faults.kubelet = Some(fault));
            }
            (Event::ResizesDenied, _) => self.set_fault(format!("resizes of {resource} are denied"), |faults| {
                faults.denied_resource = Some(resource);
            }),
            (Event::ControllersStall, _) => {
                self.set_fault("the controllers stall", |faults| faults.are_controllers_down = true);
                self.wait_one_of(&[Span::seconds(70), Span::minutes(6)]).await;
                self.set_fault("the controllers are back", |faults| faults.are_controllers_down = false);
            }
            (Event::WritesFail, _) => {
                use Fate::*;
                let fates = [(); 8].map(|()| pick(rng, &[Lands, Lands, Lands, Fails, LosesRace, ReplyLost, Crash]));
                self.set_fault(format!("the next writes go {fates:?}"), |faults| faults.fates = fates.into());
            }
            (Event::PodfitRestarts, _) => self.restart_podfit(coin, Span(0)).await,
            (Event::PodfitIsDown, _) => {
                let downtime = pick(rng, &[Span::minutes(3), Span::hours(2), Span::hours(30)]);
                self.restart_podfit(coin, downtime).await;
            }
            (Event::Rest, _) => self.rest().await,
            _ => {}
        }
    }

    fn ready_pod(&mut self, workload: &str) -> Option<Object> {
        let mut pods = self.world.cluster.lock().objects.pods_of(workload);
        pods.retain(|pod| is_ready(pod));
        let position = self.rng.random_range(0..12) % pods.len().max(1);
        pods.get(position).cloned()
    }

    async fn wait_one_of(&mut self, spans: &[Span]) {
        self.world.run_for(pick(&mut self.rng, spans)).await;
    }

    fn set_fault(&mut self, line: impl Into<String>, change: impl FnOnce(&mut Faults)) {
        self.world.act(|cluster| {
            cluster.tell(line);
            change(&mut cluster.faults);
        });
    }

    fn ask_for_size(&mut self, workload: &str) {
        // Now and then, more than any node has.
        let millicores = if self.rng.random_bool(0.04) { 14_000 } else { self.rng.random_range(2..30) * 50 };
        let memory = Quantity::MIB.times(self.rng.random_range(2..14) * 50);
        self.world.act(|cluster| user::ask_for(cluster, workload, Quantity::from_millis(millicores), memory));
    }

    fn change_usage(&mut self, workload: &'static str) {
        let (millicores, mebibytes) = (pick(&mut self.rng, &[60, 150, 700]), pick(&mut self.rng, &[60, 150, 330]));
        self.set_usage(workload, millicores, mebibytes);
    }

    fn set_usage(&mut self, workload: &'static str, millicores: u32, mebibytes: u32) {
        let usage = PerResource { cpu: f64::from(millicores) / 1000.0, memory: f64::from(mebibytes << 20) };
        self.world.usage.insert(workload, usage);
        self.world.act(|cluster| cluster.tell(format!("each pod of {workload} uses {millicores}m and {mebibytes}Mi")));
    }

    fn open_gates(&mut self) {
        for workload in self.workloads {
            if self.world.referee.is_gated(workload) {
                self.world.act(|cluster| {
                    user::set_paused(cluster, workload, false);
                    user::set_opted_in(cluster, true);
                    user::let_podfit_list_hpas(cluster, true);
                });
            }
        }
    }

    /// The pod's status is the only sign of a kill, so podfit gets the time to store it before the pod can go.
    async fn oom_kill(&mut self, pod: &Object, has_time: bool) {
        self.world.act(|cluster| {
            cluster.tell(format!("{} is OOM-killed", name(pod)));
            cluster.faults.fates.clear();
            kubelet::oom_kill(cluster, name(pod), has_time);
        });
        self.world.run_for(Span::seconds(2)).await;
    }

    /// The node's agent raises an alarm, and then reports where the container's memory came to a stand.
    async fn near_oom_kill(&mut self, pod: &Object, keeps_growing: bool) {
        let Some(limit) = amount(app_status(pod), MEMORY_LIMIT) else { return };
        self.latest_peak = Some(clock::now());
        self.world.act(|cluster| cluster.tell(format!("{} is about to run out of its {limit}", name(pod))));
        let (node, limit) = (text(&pod["spec"]["nodeName"]), limit.units() as u64);
        let container = text(&app_status(pod)["containerID"]).trim_start_matches("containerd://");
        let alarm =
            json!({"podUid": uid(pod), "containerId": container, "usedBytes": limit / 10 * 9, "limitBytes": limit});
        self.world.report(node, json!({"alarms": [alarm]})).await;

        let peak = if keeps_growing { limit } else { limit / 10 * 9 };
        for _ in 0..4 {
            self.world.run_for(Span::seconds(10)).await;
            let usage = json!({"podUid": uid(pod), "containerId": container, "peakBytes": peak});
            self.world.report(node, json!({"usage": [usage]})).await;
        }
    }

    async fn restart_podfit(&mut self, is_graceful: bool, downtime: Span) {
        let how = if is_graceful { "shuts down" } else { "is killed" };
        self.world.act(|cluster| cluster.tell(format!("podfit {how}, and is back after {downtime}")));
        self.world.stop_podfit(is_graceful).await;
        self.world.run_for(downtime).await;
        self.world.start_podfit();
        self.world.run_for(Span::seconds(1)).await;
    }

    /// The faults end, and podfit gets the time that it needs. HPAs, quotas and gates stay as they are.
    async fn rest(&mut self) {
        self.world.act(|cluster| {
            cluster.tell("the faults end");
            cluster.faults = Faults { has_podfit_crashed: cluster.faults.has_podfit_crashed, ..Faults::default() };
            user::free_nodes(cluster);
            user::allow_disruptions(cluster, true);
        });
        self.wait_for_quiet().await;
        for workload in self.workloads {
            self.world.dry_run_pod(workload).await;
            self.world.referee.check_at_rest(workload, clock::now());
        }
    }

    async fn wait_for_quiet(&mut self) {
        let start = clock::now();
        loop {
            let quiet_at = self.world.referee.last_change().max(start) + QUIET_ENOUGH_TO_JUDGE;
            if quiet_at <= clock::now() {
                return;
            }
            assert!(quiet_at < start + MOST_TIME_TO_CONVERGE, "promise 4: the cluster never comes to rest");
            self.world.run_for(quiet_at - clock::now()).await;
        }
    }

    /// Hours pass with samples arriving. A workload that had nothing to wait for must not be written to at all, and
    /// every other must get there.
    async fn stay_steady(&mut self) {
        self.world.sample_interval = Span::minutes(5);
        // Usage is not steady while a peak is news: it counts towards the daily swing once its hour has ended.
        if let Some(peak) = self.latest_peak.filter(|_| self.is_measured) {
            self.world.run_for((peak + Span::minutes(70) - clock::now()).max(Span(0))).await;
            self.wait_for_quiet().await;
        }
        let deadline = clock::now() + MOST_TIME_TO_CONVERGE;
        loop {
            let start = clock::now();
            self.world.act(|cluster| cluster.tell(format!("nothing happens for {STEADY_WATCH}")));
            self.world.referee.begin_steady_watch(start, start + STEADY_WATCH);
            self.world.run_for(Span(STEADY_WATCH.0 / 2)).await;
            self.restart_podfit(true, Span(0)).await;
            self.world.run_for(Span(STEADY_WATCH.0 / 2)).await;
            if self.world.referee.last_change() <= start {
                break;
            }
            assert!(clock::now() < deadline, "promise 4: podfit keeps writing to a steady cluster");
            self.wait_for_quiet().await;
        }
        for workload in self.workloads {
            self.world.dry_run_pod(workload).await;
            self.world.referee.check_at_rest(workload, clock::now());
        }
        self.world.referee.end_steady_watch();
        self.replace_a_pod().await;
    }

    /// The webhook and the controller must agree, or every new pod would be resized.
    async fn replace_a_pod(&mut self) {
        let workload = self.workloads[0];
        let Some(pod) = self.ready_pod(workload) else { return };
        self.world.referee.expect_right_sized_pods(workload, clock::now());
        self.world.act(|cluster| {
            cluster.tell(format!("{} is deleted from a steady cluster", name(&pod)));
            cluster.terminate_pod(Actor::User, &pod);
        });
        self.world.run_for(Span::minutes(1)).await;
    }
}
