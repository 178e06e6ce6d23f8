//! The flags `--by` and `--totals`, for the commands that add workloads up.

use crate::report::by::By;

#[derive(clap::Args)]
#[command(next_help_heading = "Totals")]
pub struct TotalsFlags {
    /// Add up by namespace, or by a label such as team, on each workload or else on its namespace
    #[arg(long, value_name = "namespace|LABEL")]
    by: Option<By>,
    /// In a table or CSV, print the totals and no workload
    #[arg(long)]
    pub totals: bool,
}

impl TotalsFlags {
    pub fn by(&self) -> By {
        self.by.clone().unwrap_or_default()
    }

    pub fn are_given(&self) -> bool {
        self.by.is_some() || self.totals
    }
}
