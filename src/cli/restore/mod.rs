//! `podfit restore`: stops podfit for some workloads, and puts back what was declared.
//!
//! It goes round until a fresh reading of the cluster finds nothing left that it could do, so it can be interrupted and
//! run again, and what it lists at the end is what the cluster really shows.

mod pod;
mod template;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::{bail, ensure};
use serde_json::json;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::connect::{Depth, NamedWorkload, Scope, Session, Snapshot};
use super::output::{count, notice, plain, print, program};
use super::steer::annotate;
use crate::api::policy::Mode;
use crate::api::size::PodSize;
use crate::api::{API_VERSION, MODE_LABEL, PROMOTE_ANNOTATION, RESET_ANNOTATION, SKIP_ANNOTATION};
use crate::base::schedule::Span;
use crate::clock;
use crate::k8s::{Error, Write, path};
use crate::model::meta::Uid;
use crate::model::watched_kind::WatchedKind;
use crate::plan::actions::Save;
use crate::plan::restore::{Restoration, restoration, strays};
use crate::plan::workload::{Workload, with_workload};

const DEPTH: Depth = Depth::EverythingEvenWithoutPodfit;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Beyond this many tries on one object, something is putting its size back.
const MOST_TRIES: u32 = 8;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    /// The whole namespace, or with -A every one. It removes their podfit.dev/mode label
    #[arg(long, conflicts_with_all = ["names", "selector"])]
    all: bool,
    /// Ask the API server about each change, and make none
    #[arg(long)]
    dry_run: bool,
    /// Where a template cannot be put back without replacing its pods, let them be replaced, one workload at a time
    #[arg(long)]
    allow_rollout: bool,
    /// The most pods and templates to change in a second
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rate: u32,
    /// How long to wait for kubelets to confirm, and for each rollout
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = Span::parse_interval)]
    timeout: Span,
}

/// One run of the command.
struct Run<'a> {
    options: &'a Options,
    session: &'a Session,
    pace: Interval,
    /// Why each object that podfit has given up on is as it is.
    refusals: HashMap<Uid, String>,
    tries: HashMap<Uid, u32>,
    /// What each template had before this run put it back.
    persisted: HashMap<Uid, PodSize>,
    /// A workload whose rollout has not finished in time. No other is rolled out after it.
    stalled: Option<String>,
    /// What the round under way has found.
    round: Round,
}

#[derive(Default)]
struct Round {
    has_written: bool,
    is_waiting: bool,
    /// What is not as it was declared, and why.
    left: Vec<String>,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let scope = &options.scope;
    ensure!(options.all || scope.is_narrowed(), "name a workload, such as deploy/web, or pass --all for the namespace");
    let (session, mut snapshot, workloads) = scope.open(DEPTH).await?;
    ensure!(
        options.all || !workloads.is_empty(),
        "no workload in {} matches; see `{} status`",
        snapshot.place(),
        program()
    );
    // What cannot be seen cannot be vouched for.
    let is_needed = |watched_kind: &&WatchedKind| match watched_kind {
        WatchedKind::Namespaces => !scope.names_each(&workloads),
        _ => matches!(watched_kind, WatchedKind::Controllers(_) | WatchedKind::WorkloadSizes),
    };
    if let Some(plural) = snapshot.unreadable.iter().find(is_needed).and_then(WatchedKind::plural) {
        bail!(
            "no permission: you may not read {plural} in {}; ask for that permission, or pass --context",
            snapshot.place()
        );
    }
    let mut pace = tokio::time::interval(Duration::from_secs(1) / options.rate);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut run = Run {
        options,
        session: &session,
        pace,
        refusals: HashMap::new(),
        tries: HashMap::new(),
        persisted: HashMap::new(),
        stalled: None,
        round: Round::default(),
    };
    tokio::spawn(template::exit_on_interrupt());
    run.stop_podfit(&snapshot, &workloads).await?;
    run.remove_requests(&snapshot, &workloads).await?;

    let mut deadline = Instant::now() + options.timeout.duration();
    loop {
        if !options.dry_run {
            snapshot = Snapshot::take(&session, scope.namespaces(&session), DEPTH).await?;
        }
        run.round = Round::default();
        for workload in &workloads {
            let persisted = run.persisted.get(&workload.id.uid);
            run.restore(workload, restoration(&snapshot.cluster, &workload.key, persisted, clock::now())).await?;
        }
        if options.all {
            run.restore_strays(&snapshot, &workloads).await?;
        }
        match run.round {
            _ if options.dry_run => break,
            Round { has_written: true, .. } => deadline = Instant::now() + options.timeout.duration(),
            Round { is_waiting: true, .. } if Instant::now() < deadline => {}
            _ => break,
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }

    let left = &run.round.left;
    let would = if options.dry_run { "would be" } else { "is" };
    if left.is_empty() {
        return print(&format!("Every request and limit {would} as it was declared.\n"));
    }
    print(&left.iter().fold("\nNot restored:\n".to_owned(), |text, line| format!("{text}  {}\n", plain(line)))).ok();
    let objects = count(left.len(), "object");
    bail!("cannot restore {objects}, listed above; a pod gets its template's size when it is replaced")
}

impl Run<'_> {
    async fn stop_podfit(&self, snapshot: &Snapshot, workloads: &[NamedWorkload]) -> anyhow::Result<()> {
        if !self.options.all {
            let is_by_name = self.options.scope.names_each(workloads);
            let is_served =
                |workload: &&NamedWorkload| snapshot.cluster.namespace_mode(&workload.key.namespace) != Mode::Disabled;
            for workload in workloads.iter().filter(|workload| is_by_name || is_served(workload)) {
                annotate(self.session, workload, &json!({SKIP_ANNOTATION: "true"}), self.options.dry_run).await?;
                self.tell(&workload.key.namespace, &workload.to_string(), &format!("exempted with {SKIP_ANNOTATION}"));
            }
            return Ok(());
        }
        let mut namespaces: Vec<&str> = snapshot.cluster.opted_in().map(|(name, _)| name).collect();
        namespaces.sort();
        for name in namespaces {
            let patch = json!({"metadata": {"labels": {MODE_LABEL: null}}});
            let removed = self.write(Write::MergePatch, &path("v1", None, &["namespaces", name]), &patch).await;
            removed
                .map_err(|error| self.session.explain(&format!("remove the label from namespace {name}"), &error))?;
            self.say(&format!("namespace/{name}: removed the label {MODE_LABEL}"));
        }
        Ok(())
    }

    /// Removes the annotations with which `podfit promote` and `podfit reset` have asked podfit for something.
    async fn remove_requests(&self, snapshot: &Snapshot, workloads: &[NamedWorkload]) -> anyhow::Result<()> {
        let has_any = |found: &Workload<'_>| found.detail.promote.is_some() || found.detail.reset_at.is_some();
        for workload in workloads {
            if with_workload(&snapshot.cluster, &workload.key, has_any) == Some(true) {
                let annotations = json!({PROMOTE_ANNOTATION: null, RESET_ANNOTATION: null});
                annotate(self.session, workload, &annotations, self.options.dry_run).await?;
            }
        }
        Ok(())
    }

    async fn restore(&mut self, workload: &NamedWorkload, restoration: Restoration) -> anyhow::Result<()> {
        for (pod, why) in &restoration.unreadable {
            let object = pod.as_ref().map_or(workload.to_string(), |pod| format!("pod/{pod}"));
            self.leave(&workload.key.namespace, &object, &why.to_string());
        }
        // With its target gone, a podfit that is still running has nothing to bring the pods back to.
        if let Some(save) = &restoration.workload_size
            && !self.options.dry_run
        {
            self.forget(workload, save).await;
        }
        let mut has_written = false;
        for pod in &restoration.pods {
            has_written |= self.restore_pod(&workload.key.namespace, pod).await?;
        }
        // A pod that was made from a persisted template must have its own note before the template loses its.
        match &restoration.template {
            Some(template) if !has_written || self.options.dry_run => self.restore_template(workload, template).await,
            _ => Ok(()),
        }
    }

    async fn restore_strays(&mut self, snapshot: &Snapshot, workloads: &[NamedWorkload]) -> anyhow::Result<()> {
        let known: HashSet<&Uid> = workloads.iter().map(|workload| &workload.id.uid).collect();
        for (namespace, namespace_state) in snapshot.cluster.namespaces.iter().collect::<BTreeMap<_, _>>() {
            for pod in strays(&snapshot.cluster, namespace_state, |uid| known.contains(uid)) {
                self.restore_pod(namespace, &pod).await?;
            }
        }
        Ok(())
    }

    async fn forget(&mut self, workload: &NamedWorkload, save: &Save) {
        let key: Uid = format!("WorkloadSize of {}", workload.id.uid).into();
        if self.refusals.contains_key(&key) || !self.may_try(&key).await {
            return;
        }
        let workload_size = path(API_VERSION, Some(&workload.key.namespace), &["workloadsizes", &save.name]);
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": save.replaces},
            {"op": "add", "path": "/status", "value": save.status},
        ]);
        match self.write(Write::JsonPatch, &workload_size, &patch).await {
            Err(error) if !is_race(&error) => {
                notice(format!("{workload}: if it is resumed, its last size comes back with no canary: {error}"));
                self.refusals.insert(key, error.to_string());
            }
            _ => self.round.has_written = true,
        }
    }

    /// Waits for a turn under `--rate`.
    async fn may_try(&mut self, uid: &Uid) -> bool {
        let tries = self.tries.entry(uid.clone()).or_default();
        *tries += 1;
        if *tries > MOST_TRIES {
            self.refusals.insert(uid.clone(), "something keeps changing it".into());
            return false;
        }
        self.pace.tick().await;
        true
    }

    async fn write(&self, how: Write, path: &str, body: &serde_json::Value) -> Result<serde_json::Value, Error> {
        self.session.write(how, path, body, self.options.dry_run).await
    }

    fn name(&self, namespace: &str, object: &str) -> String {
        if self.options.scope.spans_namespaces() { format!("{object} in {namespace}") } else { object.into() }
    }

    fn tell(&self, namespace: &str, object: &str, what: &str) {
        self.say(&format!("{}: {what}", self.name(namespace, object)));
    }

    /// A reader that goes away must not leave the work half done.
    fn say(&self, line: &str) {
        print(&format!("{}{}\n", plain(line), if self.options.dry_run { " (dry run)" } else { "" })).ok();
    }

    fn leave(&mut self, namespace: &str, object: &str, why: &str) {
        self.round.left.push(format!("{}: {why}", self.name(namespace, object)));
    }
}

/// The object has changed or gone since it was read, so the next round decides afresh.
fn is_race(error: &Error) -> bool {
    matches!(error, Error::Denied(denial) if denial.code == 409 || (denial.code == 404 && denial.names_object))
}
