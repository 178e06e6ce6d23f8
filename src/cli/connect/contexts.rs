//! `--contexts` and `--all-contexts`, for the commands that add several clusters up.

use anyhow::{bail, ensure};
use futures::{StreamExt, stream};

use super::Scope;
use crate::cli::output::notice;

/// Each is held in memory while it is read.
const PARALLEL_CLUSTERS: usize = 4;

#[derive(clap::Args)]
pub struct Contexts {
    /// Read the cluster of each of these contexts
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "context", help_heading = "Cluster")]
    contexts: Vec<String>,
    /// Read the cluster of every context in the kubeconfig
    #[arg(long, conflicts_with_all = ["context", "contexts"], help_heading = "Cluster")]
    all_contexts: bool,
}

impl Contexts {
    pub fn are_given(&self) -> bool {
        self.all_contexts || !self.contexts.is_empty()
    }

    /// `scope` in each context, with the name of that. Without the flags it is `scope` itself, and the name is not
    /// known until it has been opened.
    pub fn scopes(&self, scope: &Scope) -> anyhow::Result<Vec<(Option<String>, Scope)>> {
        if !self.are_given() {
            return Ok(vec![(None, scope.clone())]);
        }
        let mut given: Vec<String> = self.contexts.iter().map(|name| name.trim().into()).collect();
        if self.all_contexts {
            given.extend(scope.connection.read_kubeconfig()?.contexts.into_iter().map(|context| context.name));
        }
        let mut scopes: Vec<(Option<String>, Scope)> = Vec::new();
        for name in given.into_iter().filter(|name| !name.is_empty()).map(Some) {
            if scopes.iter().all(|(known, _)| *known != name) {
                let mut scope = scope.clone();
                scope.connection.context.clone_from(&name);
                scopes.push((name, scope));
            }
        }
        ensure!(!scopes.is_empty(), "found no context; `kubectl config get-contexts` lists them");
        Ok(scopes)
    }

    /// Reads each cluster with `read`, which also gives its name. One that fails has its cause in place of its result,
    /// and only the failure of all is an error.
    pub async fn read_each<T>(
        &self,
        scope: &Scope,
        read: impl AsyncFn(Scope) -> anyhow::Result<(String, T)>,
    ) -> anyhow::Result<Vec<(String, Result<T, String>)>> {
        let reads = self.scopes(scope)?.into_iter().map(async |(name, scope)| (name, read(scope).await));
        let (mut reads, mut outcomes) = (stream::iter(reads).buffered(PARALLEL_CLUSTERS), Vec::new());
        while let Some(outcome) = reads.next().await {
            outcomes.push(match outcome {
                (_, Ok((name, found))) => (name, Ok(found)),
                (Some(name), Err(error)) => (name, Err(format!("{error:#}"))),
                (None, Err(error)) => return Err(error),
            });
        }
        let failures =
            outcomes.iter().filter_map(|(name, outcome)| Some(format!("{name}: {}", outcome.as_ref().err()?)));
        let failures: Vec<String> = failures.collect();
        if failures.len() == outcomes.len() {
            bail!("no cluster could be read. {}", failures.join(". "));
        }
        failures.iter().for_each(|failure| notice(format!("Left out {failure}")));
        Ok(outcomes)
    }
}
