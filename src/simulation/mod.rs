//! Runs podfit through seeded random histories of a cluster in memory, with a referee checking its promises.
//!
//! ```text
//! history ── users, faults ──> cluster <── API calls, admission ──> podfit
//!                                 │                                   ^
//!                                log ───────────── watches ───────────┘
//!                                 └──> referee
//! ```
//!
//! podfit's controller, webhook and agent API are the real ones, on a tokio runtime whose clock is paused, so that an
//! hour takes milliseconds. `PODFIT_SIMULATION=FIRST..LAST` chooses the seeds, without LAST. A failure prints its seed
//! and its story, and with a single seed every write as well.
//!
//! A seed fixes the story, but not the order of podfit's hash maps or which of two ready branches `tokio::select!` takes.
//! So two workloads can be written to in either order within one instant, and such a failure may need a few runs.

mod awkward;
mod cluster;
mod coverage;
mod history;
mod log;
mod objects;
mod podfit;
mod referee;
mod scenario;
pub mod seeds;
mod sizes;
mod upgrade;
mod user;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cluster::{Cluster, SharedCluster};
use coverage::Coverage;
use log::Record;

const DEFAULT_SEEDS: Range<u64> = 0..24;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// People change sizes, and the cluster has faults.
    Eventful,
    /// The program or a rival controller is the trouble.
    Awkward,
}

#[test]
fn random_histories_keep_every_promise() {
    run_histories(Kind::Eventful);
}

#[test]
fn awkward_programs_and_rival_controllers_come_to_no_harm() {
    run_histories(Kind::Awkward);
}

fn run_histories(kind: Kind) {
    let seeds = seeds::chosen(DEFAULT_SEEDS);
    let (shows_writes, coverage) = (seeds.end - seeds.start == 1, Coverage::default());
    seeds::run_all(seeds.clone(), |seed| run_history(kind, seed, &coverage, shows_writes));
    coverage.print();
    let missing = coverage.missing(kind, &seeds);
    assert!(missing.is_empty(), "no history reached these: {missing:#?}");
}

/// Each of these seeds once showed a fault in podfit. They tell other stories once the way of drawing them changes.
#[test]
fn histories_that_found_faults_keep_every_promise() {
    let seeds = [
        (189, "an HPA cancels a trial that reached no pod"),
        (490, "a person raises a template that podfit has just written"),
        (676, "podfit raises a pod beyond a person's raise, and then wants to lower it"),
        (807, "an HPA arrives during a rollout"),
        (1012, "a pod is resized by hand under an HPA that has cancelled a trial"),
        (1029, "an HPA holds a Guaranteed pod at part of a core"),
        (1201, "the pods of a Guaranteed workload recover from an OOM kill on a full node"),
        (1280, "a node fills up before a Guaranteed pod's nudge"),
        (1348, "a rescue meets a pending resize that would restart the container"),
        (1388, "a quota refuses a fixed size that is approached in steps"),
        (1230, "a person's raise comes near what podfit wants"),
        (1607, "under an HPA, the only running pod is from before a person's raise"),
        (3814, "a rescue only clears the way for a limit that is already pending"),
        (4157, "a quota refuses a fixed size above a floor"),
        (6715, "a person raises a template to the value that podfit is about to write"),
        (8110, "a pod that podfit never sized meets a cancelled trial under an HPA"),
        (8416, "a Guaranteed pod's peak keeps its request up"),
        (9756, "a person raises a template back in the middle of a persist"),
        (9090, "a floor under a Guaranteed pod's limit raises its request"),
        (1177, "a move of the limit alone comes between a decrease and its OOM kill"),
        (2338, "a revert meets a failed resize that moves memory between containers on a full node"),
        (2518, "the controllers stall for minutes, just after a persist has labelled the pods"),
        (3520, "other pods take the node's last room while a limit is nudged towards its ceiling"),
        (4928, "a person resizes a pod by hand, and then puts the same size in the template"),
        (5361, "a pod that is new in its role keeps its cpu for a while"),
    ];
    let awkward_seeds = [
        (94, "a rival deletes each pod after its first crash"),
        (452, "a raise of the limit restarts a program whose heap follows it"),
        (614, "a pod is lowered while it is failing for another reason"),
        (3628, "a revert begins after podfit has given way to a rival that resizes pods"),
        (5753, "a rival deletes the replacement of a pod that podfit has evicted"),
        (8654, "a rival deletes each pod that podfit's resize restarts"),
    ];
    for (seed, story) in awkward_seeds {
        assert!(run_history(Kind::Awkward, seed, &Coverage::default(), false), "{story}");
    }
    for (seed, story) in seeds {
        assert!(run_history(Kind::Eventful, seed, &Coverage::default(), false), "{story}");
    }
}

/// Returns whether every promise was kept.
fn run_history(kind: Kind, seed: u64, coverage: &Coverage, shows_writes: bool) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let cluster = SharedCluster::default();
    let history = async {
        match kind {
            Kind::Eventful => history::run(seed, cluster.clone(), coverage.clone()).await,
            Kind::Awkward => awkward::run(seed, cluster.clone(), coverage.clone()).await,
        }
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(history)));
    if let Err(panic) = &outcome {
        let why = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        println!("{}seed {seed} failed: {}\n", account(&cluster.lock(), shows_writes), why.unwrap_or_default());
    } else if shows_writes {
        println!("{}", account(&cluster.lock(), shows_writes));
    }
    outcome.is_ok()
}

fn account(cluster: &Cluster, shows_writes: bool) -> String {
    let mut lines = String::new();
    for entry in cluster.log.iter().filter(|entry| shows_writes || matches!(entry.record, Record::Story(_))) {
        lines += &format!("{} {}\n", entry.at, entry.record.describe());
    }
    if shows_writes {
        for workload_size in cluster.objects.all("workloadsizes") {
            lines += &format!("{}\n", workload_size["status"]);
        }
    }
    lines
}
