//! `podfit pause`, `resume`, `promote` and `reset`. They only set annotations on workloads, which the controller then acts on,
//! so they need no connection to podfit itself.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::connect::{Depth, NamedWorkload, Scope, Session, Snapshot};
use super::output::{notice, print, program};
use crate::api::policy::Mode;
use crate::api::workload_size::{MoveState, Status};
use crate::api::{MODE_LABEL, PAUSED_ANNOTATION, PROMOTE_ANNOTATION, RESET_ANNOTATION, SKIP_ANNOTATION};
use crate::clock;
use crate::k8s::{Write, path};
use crate::model::watched_kind::WatchedKind;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    /// Every workload in the namespace, or with -A in the cluster
    #[arg(long, conflicts_with = "names")]
    all: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Pause,
    Resume,
    Promote,
    Reset,
}

pub async fn run(verb: Verb, options: &Options) -> anyhow::Result<()> {
    let scope = &options.scope;
    ensure!(options.all || scope.is_narrowed(), "name a workload, such as deploy/web, or pass --all");
    let (session, snapshot, mut workloads) = scope.open(Depth::WorkloadSizes).await?;
    let is_by_name = scope.names_each(&workloads);
    if !is_by_name {
        workloads.retain(|workload| snapshot.workload_size(workload).is_some());
    }
    ensure!(
        !workloads.is_empty(),
        "podfit looks after no such workload in {}; see `{} status`",
        snapshot.place(),
        program()
    );

    let mut has_promoted = false;
    for workload in &workloads {
        let outcome = match (verb, annotations(verb, &snapshot, workload, scope.is_narrowed())) {
            (_, Ok(annotations)) => {
                annotate(&session, workload, &annotations, false).await?;
                has_promoted = true;
                match verb {
                    Verb::Pause => "paused",
                    Verb::Resume => "resumed",
                    Verb::Promote => "promoted",
                    Verb::Reset => "reset",
                }
            }
            (Verb::Promote, Err(_)) if !is_by_name => continue,
            (Verb::Promote, Err(why)) => {
                bail!("{workload} {why}; `{} explain {workload}` says where it stands", program())
            }
            (_, Err(why)) => why,
        };
        let place = if scope.spans_namespaces() { format!(" in {}", workload.key.namespace) } else { String::new() };
        // A reader that goes away must not leave the work half done.
        print(&format!("{workload}{place} {outcome}\n")).ok();
        if verb == Verb::Resume && is_paused_by_policy(&snapshot, workload) {
            notice(format!("A policy still pauses {workload}; `{} explain {workload}` names it.", program()));
        }
    }
    let namespaces: BTreeSet<&str> = workloads.iter().map(|workload| &*workload.key.namespace).collect();
    let is_off = |name: &&str| {
        snapshot.cluster.namespace_mode(name) == Mode::Disabled
            && !snapshot.unreadable.contains(&WatchedKind::Namespaces)
    };
    if verb == Verb::Resume {
        for name in namespaces.into_iter().filter(is_off) {
            notice(format!("podfit is off in {name} until you run: kubectl label namespace {name} {MODE_LABEL}=auto"));
        }
    }
    ensure!(has_promoted || verb != Verb::Promote, "no workload in {} has a canary to promote", snapshot.place());
    Ok(())
}

/// What to merge into the workload's annotations, or why nothing.
fn annotations(
    verb: Verb,
    snapshot: &Snapshot,
    workload: &NamedWorkload,
    is_picked: bool,
) -> Result<Value, &'static str> {
    let controller = snapshot
        .cluster
        .namespaces
        .get(&workload.key.namespace)
        .and_then(|namespace| namespace.controller(&workload.id.uid));
    let detail = controller.and_then(|controller| controller.detail.as_deref());
    let is_on_trial = |status: &Status| status.moves.iter().any(|(_, _, moved)| moved.state == MoveState::Trial);
    match verb {
        Verb::Pause if detail.is_some_and(|detail| detail.is_paused) => Err("is paused already"),
        Verb::Pause => Ok(json!({PAUSED_ANNOTATION: "true"})),
        // An exemption may be its owner's own, so --all leaves it.
        Verb::Resume if is_picked && detail.is_some_and(|detail| detail.is_skipped) => {
            Ok(json!({PAUSED_ANNOTATION: null, SKIP_ANNOTATION: null}))
        }
        Verb::Resume if detail.is_some_and(|detail| !detail.is_paused && detail.is_skipped) => {
            Err("is exempt; name it to resume it")
        }
        Verb::Resume if detail.is_some_and(|detail| !detail.is_paused) => Err("is not paused"),
        Verb::Resume => Ok(json!({PAUSED_ANNOTATION: null})),
        // Any value but the one that the change began with promotes it.
        Verb::Promote
            if snapshot.workload_size(workload).is_some_and(|workload_size| workload_size.is_ok_and(is_on_trial)) =>
        {
            Ok(json!({PROMOTE_ANNOTATION: jiff::Timestamp::now()}))
        }
        Verb::Promote => Err("has no canary to promote"),
        Verb::Reset => Ok(json!({RESET_ANNOTATION: clock::now()})),
    }
}

fn is_paused_by_policy(snapshot: &Snapshot, workload: &NamedWorkload) -> bool {
    crate::plan::workload::settings_of(&snapshot.cluster, &workload.key, |settings| settings.is_paused).unwrap_or(false)
}

pub async fn annotate(
    session: &Session,
    workload: &NamedWorkload,
    annotations: &Value,
    is_dry_run: bool,
) -> anyhow::Result<Value> {
    let failed = |error| session.explain(&format!("annotate {workload}"), &error);
    let watched_kind = WatchedKind::of_controller(&workload.id);
    let plural = session.api_server.plural(&watched_kind).await.map_err(failed)?;
    let plural = plural.with_context(|| format!("the cluster no longer has the kind {}", workload.id.kind))?;
    let object = path(watched_kind.kind().0, Some(&workload.key.namespace), &[&plural, &workload.id.name]);
    let patch = json!({"metadata": {"uid": workload.id.uid, "annotations": annotations}});
    session.write(Write::MergePatch, &object, &patch, is_dry_run).await.map_err(failed)
}
