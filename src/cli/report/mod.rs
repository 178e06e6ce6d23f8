//! `podfit report`: what podfit would change and save, in clusters that need not have it. `survey` reads each cluster
//! and its usage, `crate::report` works out the findings and renders them, and this module prints.

mod demo;
mod inventory;
mod policies;
mod runs;
mod survey;

use super::output::{self, notice, print, print_styled};
use crate::report::cluster::Cluster;
use crate::report::table::Layout;
use crate::report::{csv, html, table};

pub use survey::{Survey, SurveyFlags};

pub const EXAMPLES: &str = "\
Usage comes from a Prometheus, which is looked for among the cluster's Services, and from podfit's checkpoints. With
neither, it is sampled now. If no namespace is named and the context's has no workloads, all are read.

Examples:
  podfit report
  podfit report --demo
  podfit report -n shop deploy/web -o wide
  podfit report -A --by team --totals
  podfit report -A --policy relax.yaml
  podfit report --nodes
  podfit report --all-contexts -A --cpu-price 30 -o html > report.html";

#[derive(clap::Args)]
pub struct Options {
    /// Print more columns, a document for programs, a spreadsheet, or one self-contained page with charts
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    survey: SurveyFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
    Csv,
    Html,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (flags, survey) = (&options.survey, Survey::new(&options.survey)?);
    let read = async |scope| survey.read(scope, &mut None).await;
    let outcomes = flags.contexts.read_each(&flags.scope(false), read).await?;
    let cluster = |(name, outcome)| match outcome {
        Ok(findings) => Cluster { name, findings: Some(findings), error: None },
        Err(cause) => Cluster { name, findings: None, error: Some(cause) },
    };
    let clusters: Vec<Cluster> = outcomes.into_iter().map(cluster).collect();
    let report = survey.report(&clusters);
    match options.output {
        Some(Format::Json) => print(&output::json(&report)?),
        Some(Format::Yaml) => print(&serde_saphyr::to_string(&report)?),
        Some(Format::Html) => print(&html::page(&report)),
        Some(Format::Csv) => {
            report.notes().iter().for_each(notice);
            print(&if flags.totals.totals { csv::totals(&report)? } else { csv::containers(&report)? })
        }
        format => {
            let layout = Layout {
                is_wide: format == Some(Format::Wide),
                has_totals: flags.totals.are_given(),
                omits_workloads: flags.totals.totals || flags.nodes,
            };
            print_styled(&table::text(&report, layout))
        }
    }
}
