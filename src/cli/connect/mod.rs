//! How a command gets from kubectl's flags and names to the workloads that were meant. `contexts` picks the clusters, `session` connects to one, `snapshot`
//! reads the cluster once, and `names` and `labels` select among its workloads.

mod contexts;
mod labels;
mod names;
mod session;
mod snapshot;

use crate::api::selector::Selector;

pub use crate::report::namespaces::Namespaces;
pub use crate::report::workload::NamedWorkload;
pub use contexts::Contexts;
pub use names::built_in_kind;
pub use session::{Connection, Session};
pub use snapshot::{Depth, Snapshot};

/// Which workloads a command is about.
#[derive(Clone, clap::Args)]
pub struct Scope {
    /// Such as deploy/web, deployment web, web, or pod/web-5d9c7b-x2k4q for a pod's workload
    #[arg(value_name = "WORKLOAD")]
    pub names: Vec<String>,
    /// Every namespace
    #[arg(short = 'A', long, help_heading = "Cluster")]
    pub all_namespaces: bool,
    /// Only workloads with these labels, such as tier=web,env!=test
    #[arg(short = 'l', long, value_parser = labels::parse, help_heading = "Cluster")]
    pub selector: Option<Selector>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Scope {
    /// Connects, reads the namespaces in scope, and finds the workloads, in order of namespace and name.
    pub async fn open(&self, depth: Depth) -> anyhow::Result<(Session, Snapshot, Vec<NamedWorkload>)> {
        let session = self.connection.open().await?;
        let snapshot = Snapshot::take(&session, self.namespaces(&session), self.depth(depth)).await?;
        let workloads = self.select(&snapshot)?;
        Ok((session, snapshot, workloads))
    }

    /// A workload that is named by one of its pods takes the pods to find.
    pub fn depth(&self, least: Depth) -> Depth {
        let names_pod = self.names.iter().any(|name| names::is_pod(name.split('/').next().unwrap_or_default()));
        if names_pod && least == Depth::WorkloadSizes { Depth::Everything } else { least }
    }

    pub fn namespaces(&self, session: &Session) -> Namespaces {
        if self.all_namespaces {
            return Namespaces::All;
        }
        Namespaces::Only(self.connection.namespace.iter().chain([&session.namespace]).cloned().collect())
    }

    /// Whether a workload's name alone may not tell which is meant.
    pub fn spans_namespaces(&self) -> bool {
        self.all_namespaces || self.connection.namespace.windows(2).any(|pair| pair[0] != pair[1])
    }

    pub fn select(&self, snapshot: &Snapshot) -> anyhow::Result<Vec<NamedWorkload>> {
        let mut workloads = names::resolve(snapshot, &self.names)?;
        workloads.retain(|workload| self.selector.as_ref().is_none_or(|selector| selector.matches(&workload.labels)));
        Ok(workloads)
    }

    /// Whether `found` were each asked for by name, and not by kind or label.
    pub fn names_each(&self, found: &[NamedWorkload]) -> bool {
        match self.names.as_slice() {
            [word] => word.contains('/') || found.iter().any(|workload| workload.id.name == *word),
            words => !words.is_empty(),
        }
    }

    /// Whether the user has picked out workloads, and not just namespaces.
    pub fn is_narrowed(&self) -> bool {
        !self.names.is_empty() || self.selector.is_some()
    }
}
