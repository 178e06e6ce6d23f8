//! Drives the planner through seeded random histories, with a referee watching every step.
//!
//! `PODFIT_SIMULATION=FIRST..LAST` chooses the seeds. A failure prints its seed and its story.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::driver::Fate;
use super::promises::Referee;
use super::{fixed, merged};
use crate::base::reason::Reason;
use crate::base::resources::{KEYS, Resource, Side};
use crate::base::schedule::Span;
use crate::fixtures::{quantity, spec};
use crate::model::pod_status::Kill;
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::patch::template::{fingerprint, set_size};

const STEPS: usize = 24;

struct History {
    rng: StdRng,
    cluster: Cluster,
    referee: Referee,
    tuning: Value,
    /// Paused, unlabelled, and a failing list.
    gates: [bool; 3],
    story: Vec<String>,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let template = *[
            "app 500m/1 512Mi/1Gi",
            "app 1/1 512Mi/512Mi",
            "app 200m 256Mi",
            "app 300m/2 400Mi/400Mi; side 50m 64Mi; pod 1/2 1Gi/1Gi",
        ]
        .choose(&mut rng)
        .unwrap();
        let mut pod = spec(template);
        let restarts = rng.random_bool(0.15);
        if restarts {
            pod["containers"][0]["resizePolicy"] =
                json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
        }
        let disruption = *["Never", "Never", "Restart", "Evict"].choose(&mut rng).unwrap();
        let strategy = *[None, Some("InPlace"), Some("InPlace"), Some("Rollout")].choose(&mut rng).unwrap();
        let rules = json!({"limits": (["RaiseOnly", "Proportional", "Proportional", "Keep"].choose(&mut rng)), "maxStepPercent": rng.random_bool(0.15).then_some(40)});
        let tuning = json!({
            "cpu": rules,
            "memory": rules,
            "disruption": disruption,
            "persist": strategy.map(|strategy| json!({"when": "AfterSuccessfulResize", "strategy": strategy})),
            "pacing": {"observe": (["0s", "1m", "5m"].choose(&mut rng)), "canaryPercent": ([10, 50, 100].choose(&mut rng))},
            "startupBoost": rng.random_bool(0.2).then(|| json!({})),
        });
        let cluster = Cluster::with_spec(pod, rng.random_range(1..=3));
        let template_rest = fingerprint(&cluster.deployment["spec"]["template"]);
        let mut referee = Referee::default();
        (referee.disruption, referee.may_roll_out, referee.template_rest) =
            (disruption, strategy == Some("Rollout"), template_rest);
        let story = vec![format!("{} pods of {template}, restarts: {restarts}, {tuning}", cluster.pods.len())];
        let mut history = Self { rng, cluster, referee, tuning, gates: [false; 3], story };
        // podfit must have seen a template before it can tell that a later one is a raise.
        history.cluster.run_podfit();
        history.referee.check_step(&history.cluster);
        let first = history.want();
        history.story.push(first);
        history
    }

    fn want(&mut self) -> String {
        let wanted = format!("app {}m {}Mi", self.rng.random_range(2..30) * 50, self.rng.random_range(2..14) * 50);
        self.cluster.set_policy(merged(fixed(&wanted, json!({})), self.tuning.clone()));
        format!("want {wanted}")
    }

    /// Something happens to the cluster, or podfit gets some work done. Returns what.
    fn event(&mut self) -> String {
        let (rng, cluster) = (&mut self.rng, &mut self.cluster);
        let position = rng.random_range(0..cluster.pods.len().max(1));
        let has_pod = position < cluster.pods.len();
        match rng.random_range(0..100) {
            0..10 => self.want(),
            10..22 if has_pod => {
                cluster.now = cluster.now + Span(1);
                self.referee.saw_oom(cluster, position);
                cluster.kill(position, Some(Kill { is_oom: true, at: rng.random_bool(0.7).then_some(cluster.now) }));
                // The kill's report is there to be seen before anything else happens to the pod.
                cluster.driver.fates.clear();
                cluster.run_podfit();
                format!("OOM in pod {position}")
            }
            22..27 => {
                cluster.restart_podfit();
                "podfit restarts".into()
            }
            27..37 => {
                let fates = [Fate::Lands, Fate::Lands, Fate::Fails, Fate::ReplyLost, Fate::Crash];
                cluster.driver.fates = (0..6).map(|_| *fates.choose(rng).unwrap()).collect();
                format!("writes will go {:?}", cluster.driver.fates)
            }
            37..42 => self.edit_template(),
            42..45 if has_pod => self.raise_pod(position),
            45..50 => {
                let answer =
                    *[None, Some(Reason::ResizeDeferred), Some(Reason::ResizeInfeasible), Some(Reason::ResizeError)]
                        .choose(rng)
                        .unwrap();
                let (cpu, memory) = *[("2", "1500Mi"), ("64", "256Gi")].choose(rng).unwrap();
                cluster.kubelet_answer = answer;
                cluster.set_node(cpu, memory);
                format!("the node has {cpu} {memory}, and answers {answer:?}")
            }
            50..57 => self.flip_gate(),
            57..61 if has_pod => {
                cluster.remove_pod(position);
                format!("pod {position} is deleted")
            }
            61..64 => {
                cluster.scale(rng.random_range(0..=3));
                format!("scale to {}", cluster.deployment["spec"]["replicas"])
            }
            64..76 => {
                let span = *[Span(5), Span(90), Span::minutes(6), Span::minutes(6)].choose(rng).unwrap();
                cluster.wait(span);
                format!("wait {span}")
            }
            76..80 => self.rest(),
            _ => {
                let did = (
                    cluster.run_podfit(),
                    rng.random_bool(0.6) && cluster.kubelet(),
                    rng.random_bool(0.6) && cluster.reconcile(),
                );
                format!("podfit, the kubelet and the controller act: {did:?}")
            }
        }
    }

    fn edit_template(&mut self) -> String {
        let (cluster, referee) = (&mut self.cluster, &mut self.referee);
        referee.user_rollouts += 1;
        let (mut size, resource) = (cluster.template().size(), *Resource::ALL.choose(&mut self.rng).unwrap());
        // A persist that is half done may still put the old template back, over an edit of the same moment.
        if self.rng.random_bool(0.4) || size.envelope.is_some() || cluster.status().persisting.is_some() {
            let image = cluster.next_serial();
            cluster.edit_deployment(|deployment| {
                deployment["spec"]["template"]["spec"]["containers"][0]["image"] = image.into()
            });
            referee.template_rest = fingerprint(&cluster.deployment["spec"]["template"]);
            return "the user changes the image".into();
        }
        let own = size.containers.get_mut("app").unwrap();
        for key in [(resource, Side::Request), (resource, Side::Limit)] {
            // Putting the declared value back is no raise, so this goes above that too.
            let declared = cluster.status().declared.containers["app"][key];
            own[key] = own[key].max(declared).map(|value| value + resource.unit().times(107));
            referee.raises.extend(own[key].map(|value| (None, key, value, cluster.now)));
        }
        referee.saw_user_resize();
        cluster.edit_deployment(|deployment| set_size(&mut deployment["spec"]["template"], &size));
        format!("the user raises the template to {size:?}")
    }

    fn raise_pod(&mut self, position: usize) -> String {
        let cluster = &mut self.cluster;
        let (uid, resources) = (cluster.pods[position].uid.clone(), cluster.pods[position].resources.clone().unwrap());
        if resources.envelope.is_some() {
            return "the user would have to resize the envelope too, and gives up".into();
        }
        let mut own = resources.containers[0].resources;
        for key in KEYS.into_iter().filter(|key| key.0 == Resource::Cpu) {
            own[key] = own[key].map(|value| value + quantity("333m"));
            self.referee.raises.extend(own[key].map(|value| (Some(uid.clone()), key, value, cluster.now)));
        }
        let pair = |resource| {
            [Side::Request, Side::Limit]
                .map(|side| own[(resource, side)].map_or("-".into(), |value| value.to_string()))
                .join("/")
        };
        let text = format!("app {} {}", pair(Resource::Cpu), pair(Resource::Memory));
        cluster.resize_by_hand(position, &text);
        format!("the user resizes pod {position} to {text}")
    }

    fn flip_gate(&mut self) -> String {
        let gate = self.rng.random_range(0..3);
        self.gates[gate] ^= true;
        let [is_paused, is_unlabelled, is_blind] = self.gates;
        self.cluster.annotate("podfit.dev/paused", &is_paused.to_string());
        self.cluster.label(if is_unlabelled { "" } else { "auto" });
        self.cluster.state.health.insert(
            WatchedKind::Hpas,
            if is_blind { WatchHealth::Failing("forbidden".into()) } else { WatchHealth::Synced },
        );
        (self.referee.is_gated, self.referee.is_blind) = (self.gates.contains(&true), is_blind);
        format!("paused: {is_paused}, unlabelled: {is_unlabelled}, failing list: {is_blind}")
    }

    /// The faults end, and podfit gets the time that it needs.
    fn rest(&mut self) -> String {
        let span = *[Span::hours(7), Span::hours(7), Span::hours(30)].choose(&mut self.rng).unwrap();
        self.story.push(format!("the faults end for {span}"));
        self.cluster.driver.fates.clear();
        self.cluster.kubelet_answer = None;
        self.cluster.set_node("64", "256Gi");
        self.cluster.wait(span);
        self.cluster.settle();
        self.referee.check_step(&self.cluster);
        self.referee.check_at_rest(&mut self.cluster);
        "rested".into()
    }

    fn run(&mut self) {
        for _ in 0..STEPS {
            let event = self.event();
            self.story.push(event);
            self.referee.check_step(&self.cluster);
        }
        self.rest();
    }
}

#[test]
fn random_histories_keep_every_promise() {
    let seeds = std::env::var("PODFIT_SIMULATION").unwrap_or_else(|_| "0..300".into());
    let (first, last) = seeds
        .split_once("..")
        .map(|(first, last)| (first.parse::<u64>().unwrap(), last.parse::<u64>().unwrap()))
        .unwrap();
    let (mut tested, mut failed) = ([0; 8], Vec::new());
    for seed in first..last {
        let mut history = History::new(seed);
        if catch_unwind(AssertUnwindSafe(|| history.run())).is_err() {
            let resizes: Vec<String> = history.cluster.resizes().map(|resize| resize.why.to_string()).collect();
            println!(
                "seed {seed}:\n{}\nresizes:\n{}\n{}",
                history.story.join("\n"),
                resizes[resizes.len().saturating_sub(16)..].join("\n"),
                json!(history.cluster.workload_size)
            );
            failed.push(seed);
        }
        tested.iter_mut().zip(history.referee.tested).for_each(|(total, own)| *total += own);
    }
    println!("seeds {seeds} put promises 2 to 7 to the test this often: {:?}", &tested[2..]);
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(last - first < 300 || tested[2..].iter().all(|count| *count > 0), "{tested:?}");
}
