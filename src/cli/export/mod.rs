//! `podfit export`: prints the steady sizes, for someone who keeps templates in Git. This module reads the cluster and
//! the usage, and `report::export` renders the diff or the kustomize Component. `write` puts them into a checkout instead.

mod files;
mod tools;
mod write;

use anyhow::bail;

use super::connect::{Depth, NamedWorkload, Scope};
use super::output::{count, notice, print, print_styled, program};
use super::usage::{self, UsageByWorkload};
use crate::model::watched_kind::WatchedKind;
use crate::report::export::{diff, is_changed, kustomize};
use crate::report::preview::{Evidence, Preview};

pub const EXAMPLES: &str = "\
Sizes come from podfit's checkpoints and from Prometheus, and are those that auto mode would set today.

Examples:
  podfit export -n shop
  podfit export -n shop --write . --summary /tmp/summary.md
  podfit export -n shop --write . --kustomize overlays/prod
  podfit export -n shop --write . --chart charts/shop --values prod.yaml
  podfit export -n shop -o kustomize > sizes/kustomization.yaml   # then add `components: [sizes]`";

/// Without these a size could be exported that was reverted, that upsets an HPA, or that no pod may have.
const NEEDED: [WatchedKind; 6] = [
    WatchedKind::WorkloadSizes,
    WatchedKind::Policies,
    WatchedKind::ClusterPolicies,
    WatchedKind::Hpas,
    WatchedKind::LimitRanges,
    WatchedKind::Quotas,
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "diff")]
    output: Format,
    #[command(flatten)]
    usage: usage::Options,
    #[command(flatten)]
    checkout: write::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The requests and limits that would change, to read
    Diff,
    /// A kustomize Component with a patch for each workload
    Kustomize,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let job = write::Job::prepare(&options.checkout)?;
    let (session, snapshot, workloads) = options.scope.open(Depth::EverythingEvenWithoutPodfit).await?;
    if let Some(watched_kind) = NEEDED.iter().find(|watched_kind| snapshot.unreadable.contains(watched_kind)) {
        bail!(
            "no permission: safe sizes depend on {} objects, which you may not list; ask for that",
            watched_kind.kind().1
        );
    }
    if workloads.is_empty() {
        bail!("there is no such workload in {}; -n chooses the namespace, and -A takes all", snapshot.place());
    }
    snapshot.mention_unreadable();
    let usage = UsageByWorkload::take(&options.usage, &session, snapshot, &workloads).await?;
    if let Some(cause) = &usage.passed_over {
        notice(cause);
    }
    if let Some((_, name)) = &usage.store {
        notice(format!("Read usage from {name}."));
    }
    let previewed =
        workloads.iter().filter_map(|workload| Some((workload, usage.preview(workload, Evidence::AsPoliciesAsk)?)));
    let mut sizes: Vec<(&NamedWorkload, Preview)> = previewed.collect();
    if sizes.iter().all(|(_, preview)| preview.recommended.is_empty() && !is_changed(preview)) {
        bail!(
            "found no usage in Prometheus or in podfit's checkpoints; pass --prometheus-url, or install podfit and opt in"
        );
    }
    for (workload, _) in sizes.iter().filter(|(_, preview)| !preview.groups.is_empty()) {
        notice(format!("A template holds one size, so {workload} gets that of its largest group."));
    }
    if let Some(job) = job {
        return job.run(&sizes);
    }
    let held = sizes.iter().filter(|(_, preview)| !preview.held_by.is_empty()).count();
    match options.output {
        Format::Diff => {
            print_styled(&sizes.iter().map(|(workload, preview)| diff::of(workload, preview)).collect::<String>())?
        }
        Format::Kustomize => {
            sizes.retain(|(workload, preview)| {
                let obstacle = kustomize::obstacle(&usage.snapshot.cluster, workload);
                if let Some(why) = obstacle
                    && is_changed(preview)
                {
                    notice(format!("Left out {workload}, since {why}. The diff has its sizes."));
                }
                obstacle.is_none()
            });
            print(&kustomize::component(&sizes, options.scope.spans_namespaces())?)?;
        }
    }
    let changed = sizes.iter().filter(|(_, preview)| is_changed(preview)).count();
    let advice = format!(" Something holds {held} back: `{} report -o wide` says what.", program());
    notice(format!(
        "{changed} of {} would change.{}",
        count(sizes.len(), "workload"),
        if held > 0 { &advice } else { "" }
    ));
    Ok(())
}
