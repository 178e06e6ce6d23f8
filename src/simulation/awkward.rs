//! One random history of a workload that is awkward to size: its usage follows its limit, it fails only at its start, or
//! a rival controller undoes what podfit does to it. Sizes always follow measured usage.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::cluster::SharedCluster;
use super::cluster::programs::Program;
use super::coverage::Coverage;
use super::history::START;
use super::log::Actor;
use super::objects::{is_ready, name, text};
use super::referee::Referee;
use super::scenario::{self, pick};
use super::sizes::{MEMORY_REQUEST, amount, app, describe};
use super::user;
use super::world::World;
use crate::base::resources::PerResource;
use crate::base::schedule::Span;
use crate::clock;

const WORKLOAD: &str = "web";
const EVENTS: usize = 10;
/// It fits the smallest template, so any rise of a limit is the program's doing.
const USAGE: PerResource<f64> = PerResource { cpu: 0.06, memory: 60e6 };
const RIVAL_INTERVAL: Span = Span::seconds(5);
const RIVAL_ROUNDS: usize = 120;

#[derive(Clone, Copy, Debug)]
enum Event {
    PodDeleted,
    NewImage,
    Scaled,
    PodfitRestarts,
    DependencyFails,
    RivalRuns,
}

const EVENT_MIX: [Event; 9] = {
    use Event::*;
    [PodDeleted, PodDeleted, PodDeleted, NewImage, NewImage, Scaled, PodfitRestarts, DependencyFails, RivalRuns]
};

struct History {
    rng: StdRng,
    world: World,
}

/// Panics at the first broken promise.
pub async fn run(seed: u64, cluster: SharedCluster, coverage: Coverage) {
    clock::follow_tokio_from(START);
    let mut rng = StdRng::seed_from_u64(seed);
    scenario::set_up_one(&mut cluster.lock(), &mut rng, WORKLOAD);
    let mut history = History { rng, world: World::new(cluster, Referee::new(coverage), seed) };
    history.choose_program();
    history.world.run_for(Span::seconds(20)).await;
    history.world.start_podfit();
    history.world.usage.insert(WORKLOAD, USAGE);
    history.wait(Span::minutes(40)).await;
    for _ in 0..EVENTS {
        let event = pick(&mut history.rng, &EVENT_MIX);
        history.happen(event).await;
        let pause = pick(&mut history.rng, &[2, 2, 15, 15, 90].map(Span::minutes));
        history.wait(pause).await;
    }
    history.wait(Span::minutes(20)).await;
    history.world.referee.check_pods_run(WORKLOAD);
}

impl History {
    fn choose_program(&mut self) {
        let rng = &mut self.rng;
        self.world.act(|cluster| {
            let declared =
                amount(app(&cluster.objects.workload(WORKLOAD)["spec"]["template"]), MEMORY_REQUEST).unwrap();
            let needs = Program::NeedsToStart(declared.scale_down(3, 4));
            let program = pick(rng, &[Program::FillsCache, Program::FillsHeap, needs, needs]);
            let is_measured = rng.random_bool(0.7);
            cluster
                .tell(format!("the program is {program:?}, and its unreclaimable memory is measured: {is_measured}"));
            cluster.programs.program = program;
            cluster.programs.is_unreclaimable_measured = is_measured;
        });
    }

    async fn wait(&mut self, span: Span) {
        self.world.run_for(span).await;
        self.world.referee.check_limit_rose_once_at_most(WORKLOAD);
        self.world.referee.check_failure_is_told(WORKLOAD, clock::now());
    }

    async fn happen(&mut self, event: Event) {
        match event {
            Event::PodDeleted => self.delete_pod(),
            Event::NewImage => self.world.act(|cluster| user::release_image(cluster, WORKLOAD)),
            Event::Scaled => {
                let replicas = self.rng.random_range(1..=3);
                if self.world.cluster.lock().objects.workload(WORKLOAD)["kind"] != "DaemonSet" {
                    self.world.act(|cluster| user::scale(cluster, WORKLOAD, replicas));
                }
            }
            Event::PodfitRestarts => {
                self.world.act(|cluster| cluster.tell("podfit restarts"));
                self.world.stop_podfit(self.rng.random_bool(0.5)).await;
                self.world.start_podfit();
            }
            Event::DependencyFails => {
                self.set_dependency_down(true);
                self.delete_pod();
                for _ in 0..4 {
                    self.wait(Span::minutes(3)).await;
                }
                self.set_dependency_down(false);
            }
            Event::RivalRuns => self.run_rival().await,
        }
    }

    fn delete_pod(&mut self) {
        self.world.act(|cluster| {
            if let Some(pod) = cluster.objects.pods_of(WORKLOAD).iter().find(|pod| is_ready(pod)) {
                cluster.tell(format!("{} is deleted", name(pod)));
                cluster.terminate_pod(Actor::User, pod);
            }
        });
    }

    fn set_dependency_down(&mut self, is_down: bool) {
        self.world.act(|cluster| {
            cluster.tell(format!("a dependency of the program is down: {is_down}"));
            cluster.programs.is_dependency_down = is_down;
        });
    }

    /// An operator keeps every pod at its template's size, by deleting it or by resizing it back.
    async fn run_rival(&mut self) {
        let deletes = self.rng.random_bool(0.5);
        self.world.act(|cluster| cluster.tell(format!("a rival starts, and deletes pods: {deletes}")));
        let mut undoings = 0;
        for _ in 0..RIVAL_ROUNDS {
            undoings += self.world.act(|cluster| {
                let template = cluster.objects.workload(WORKLOAD)["spec"]["template"].clone();
                let mut pods = cluster.objects.pods_of(WORKLOAD);
                pods.retain(|pod| !text(&pod["spec"]["nodeName"]).is_empty() && describe(pod) != describe(&template));
                let undone = pods.iter().filter(|pod| {
                    if deletes {
                        cluster.terminate_pod(Actor::User, pod);
                        return true;
                    }
                    let Ok(resized) = cluster.admit_resize(pod, &json!({"spec": template["spec"]}), "operator") else {
                        return false;
                    };
                    cluster.update(Actor::User, "pods", resized);
                    true
                });
                usize::from(undone.count() > 0)
            });
            self.world.run_for(RIVAL_INTERVAL).await;
        }
        self.world.act(|cluster| cluster.tell(format!("the rival stops, having acted {undoings} times")));
        self.world.referee.check_fight_was_short(WORKLOAD, undoings);
    }
}
