//! Writes the status of each SizingPolicy and ClusterSizingPolicy: whether it is valid, and which workloads it matches.
//! The leader runs this beside the controller, whenever policies, namespaces or the labels of workloads change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;

use crate::api::API_VERSION;
use crate::clock;
use crate::index::{Index, Origin};
use crate::k8s::{ApiServer, Write, path};
use crate::model::watched_kind::WatchedKind;
use crate::plan::policy_status::{Update, updates};

/// Changes come in bursts, and each round covers every workload.
const GAP: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// So that a namespace with thousands of new policies does not keep the others waiting for the next round.
const MOST_WRITES_FOR_A_NAMESPACE: usize = 50;

pub async fn run(api_server: ApiServer, index: Arc<Index>) {
    index.synced().await;
    let mut changes = index.structure();
    loop {
        changes.mark_unchanged();
        let mut by_namespace = BTreeMap::<Option<String>, Vec<Update>>::new();
        for update in updates(&index.cluster(), clock::now()) {
            // podfit writes nothing where it may not work.
            if !update.namespace.as_ref().is_some_and(|namespace| index.cluster().is_off_limits(namespace)) {
                by_namespace.entry(update.namespace.clone()).or_default().push(update);
            }
        }
        let written = stream::iter(by_namespace.into_values()).map(|updates| write_some(&api_server, &index, updates));
        let is_done = written.buffer_unordered(4).fold(true, async |all, one| all && one).await;
        tokio::time::sleep(if is_done { GAP } else { clock::jittered(RETRY) }).await;
        // Each write is itself a change, so any that were left over get another round.
        if is_done && changes.changed().await.is_err() {
            return;
        }
    }
}

/// Returns false if a write should be tried again. A policy that is refused does not stop those after it.
async fn write_some(api_server: &ApiServer, index: &Index, updates: Vec<Update>) -> bool {
    let (started, mut is_done) = (clock::instant(), true);
    for update in updates.into_iter().take(MOST_WRITES_FOR_A_NAMESPACE) {
        is_done &= write(api_server, index, update).await;
        if !is_done && clock::instant() - started > GAP {
            break;
        }
    }
    is_done
}

/// Returns false if the write should be tried again.
async fn write(api_server: &ApiServer, index: &Index, update: Update) -> bool {
    let watched_kind = if update.namespace.is_some() { WatchedKind::Policies } else { WatchedKind::ClusterPolicies };
    let status_path = path(
        API_VERSION,
        update.namespace.as_deref(),
        &[watched_kind.plural().unwrap_or_default(), &update.name, "status"],
    );
    match api_server.write(Write::MergePatch, &status_path, &json!({"status": update.status})).await {
        Ok(policy) => index.apply(&watched_kind, &policy, Origin::Reply).is_some(),
        Err(error) if error.is_not_found() => true,
        Err(error) => {
            tracing::warn!(namespace = update.namespace, policy = update.name, %error, "cannot write a policy's status");
            false
        }
    }
}
