//! `podfit export --write`: reads a checkout, has `gitops` change it, and saves the files and the summary.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};

use super::files::Folder;
use super::tools::{self, Helm};
use crate::cli::connect::NamedWorkload;
use crate::cli::output::{count, notice, plain, print};
use crate::cli::prices::PriceFlags;
use crate::gitops::checkout::{Checkout, Edits};
use crate::gitops::helm::{self, Feeds};
use crate::gitops::write::{Outcome, Tool, ToolKind, write};
use crate::gitops::{kustomize, summary};
use crate::report::preview::Preview;

#[derive(clap::Args)]
#[group(id = "checkout")]
#[command(next_help_heading = "Writing to a checkout")]
pub struct Options {
    /// Change the sizes in the files under this folder
    #[arg(long, value_name = "DIR", conflicts_with = "output")]
    write: Option<PathBuf>,
    /// Change nothing, and exit with 1 if a file would change
    #[arg(long, requires = "write")]
    check: bool,
    /// Also write what changes, and why, as Markdown for a pull request
    #[arg(long, value_name = "FILE", requires = "write")]
    summary: Option<PathBuf>,
    /// Write to the patches of this kustomize overlay
    #[arg(long, value_name = "DIR", requires = "write", conflicts_with = "chart")]
    kustomize: Option<PathBuf>,
    /// The Helm chart that the values are for, as a folder or an archive
    #[arg(long, value_name = "DIR", requires_all = ["write", "values"])]
    chart: Option<PathBuf>,
    /// The release's values files, in helm's order. The last one is written
    #[arg(long, value_name = "FILE", requires = "chart")]
    values: Vec<PathBuf>,
    /// The name of the release [default: the one in the workloads' labels]
    #[arg(long, value_name = "NAME", requires = "chart")]
    release: Option<String>,
    /// Leave a size alone that differs by less than this
    #[arg(long, value_name = "PERCENT", default_value_t = 10, requires = "write", value_parser = clap::value_parser!(u16).range(..=100))]
    min_change_percent: u16,
    #[command(flatten)]
    prices: PriceFlags,
}

/// What the flags name, checked before the slow reading of usage.
pub struct Job<'a> {
    options: &'a Options,
    folder: Folder,
    checkout: Checkout,
    /// Within the folder.
    kustomization: Option<PathBuf>,
    values_file: Option<PathBuf>,
}

impl<'a> Job<'a> {
    /// `None` without `--write`.
    pub fn prepare(options: &'a Options) -> anyhow::Result<Option<Self>> {
        let Some(path) = &options.write else { return Ok(None) };
        let folder = Folder::open(path)?;
        let values_file = options.values.last().map(|file| folder.inside(file)).transpose()?;
        let checkout = folder.read(values_file.as_deref())?;
        let mut kustomization = None;
        if let Some(overlay) = &options.kustomize {
            let inside = folder.inside(overlay)?;
            let found = kustomize::FILE_NAMES
                .iter()
                .map(|name| inside.join(name))
                .find(|file| checkout.files.contains_key(file));
            kustomization = Some(found.with_context(|| format!("{} has no kustomization.yaml", overlay.display()))?);
        }
        Ok(Some(Self { options, folder, checkout, kustomization, values_file }))
    }

    pub fn run(&self, sizes: &[(&NamedWorkload, Preview)]) -> anyhow::Result<()> {
        let outcome = self.edit(sizes)?;
        if let Some(file) = &self.options.summary {
            let markdown = summary::markdown(&outcome, self.options.prices.prices());
            fs::write(file, markdown).with_context(|| format!("cannot write {}", file.display()))?;
        }
        if !self.options.check {
            self.folder.write(&self.checkout, &outcome.edits)?;
        }
        let printed = print(&summary::lines(&outcome).iter().map(|line| plain(line) + "\n").collect::<String>());
        let (files, skipped) = (count(outcome.edits.len(), "file"), count(outcome.skips.len(), "size"));
        ensure!(!self.options.check || outcome.edits.is_empty(), "{files} would change; run this without --check");
        notice(format!("Changed {files}, and skipped {skipped}."));
        printed
    }

    fn edit<'b>(&self, sizes: &'b [(&NamedWorkload, Preview)]) -> anyhow::Result<Outcome<'b>> {
        let with = |tool: Option<&Tool<'_>>| {
            write(&self.checkout, sizes, tool, self.options.min_change_percent).map_err(|cause| anyhow!(cause))
        };
        if let Some(file) = &self.kustomization {
            let overlay = self.folder.root.join(file).with_file_name("");
            let render = |edits: &Edits| tools::kustomize(&self.folder.root, &overlay, edits);
            return with(Some(&Tool { kind: ToolKind::Kustomize(file.clone()), render: &render }));
        }
        let Some(file) = &self.values_file else { return with(None) };
        let unread = || {
            format!(
                "cannot read {}: {}",
                file.display(),
                self.checkout.unread.get(file).map_or("it is no file", String::as_str)
            )
        };
        let values = self.checkout.files.get(file).with_context(unread)?;
        let helm = self.find_release(values, sizes)?;
        let feeds =
            helm.all_values(values).and_then(|all| Feeds::probe(file, &all, |probe| helm.render(values, Some(probe))));
        let render = |edits: &Edits| helm.render(edits.get(file).unwrap_or(values), None);
        with(Some(&Tool { kind: ToolKind::Helm(feeds.map_err(|cause| anyhow!(cause))?), render: &render }))
    }

    /// The one release, among those that the workloads name, under which the chart renders one of them.
    fn find_release(&self, values: &str, sizes: &[(&NamedWorkload, Preview)]) -> anyhow::Result<Helm> {
        let absolute = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot open {}", path.display()));
        let chart = absolute(self.options.chart.as_ref().context("--values needs --chart")?)?;
        let earlier_values: Vec<PathBuf> =
            self.options.values.iter().rev().skip(1).rev().map(absolute).collect::<Result<_, _>>()?;
        let release_of = |workload: &'_ NamedWorkload| {
            let release = self.options.release.as_deref().or(helm::release_of(workload))?;
            Some((workload.key.namespace.to_string(), release.to_owned()))
        };
        let (mut found, mut failure) = (Vec::new(), None);
        for (namespace, release) in
            sizes.iter().filter_map(|(workload, _)| release_of(workload)).collect::<BTreeSet<_>>()
        {
            let own = Some((namespace.clone(), release.clone()));
            let helm = Helm { chart: chart.clone(), earlier_values: earlier_values.clone(), release, namespace };
            match helm.render(values, None) {
                Ok(rendered)
                    if sizes
                        .iter()
                        .any(|(workload, _)| release_of(workload) == own && helm::has(&rendered, workload)) =>
                {
                    found.push(helm)
                }
                Ok(_) => {}
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
        match (found.pop(), found.pop(), failure) {
            (Some(only), None, _) => Ok(only),
            (Some(one), Some(other), _) => bail!(
                "the chart matches both the release {}/{} and {}/{}; choose with -n and --release",
                one.namespace,
                one.release,
                other.namespace,
                other.release
            ),
            (None, _, Some(cause)) => bail!(cause),
            (None, ..) => bail!("the chart renders none of these workloads; check -n and --values, and pass --release"),
        }
    }
}
