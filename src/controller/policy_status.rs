//! Writes the status of each SizingPolicy and ClusterSizingPolicy: whether it is valid, and which workloads it matches.
//! The leader runs this beside the controller, whenever policies, namespaces or the labels of workloads change.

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

pub async fn run(api_server: ApiServer, index: Arc<Index>) {
    index.synced().await;
    let mut changes = index.structure();
    loop {
        changes.mark_unchanged();
        let updates = updates(&index.cluster(), clock::now());
        let written = stream::iter(updates).map(|update| write(&api_server, &index, update)).buffer_unordered(4);
        let is_done = written.fold(true, async |all, one| all && one).await;
        tokio::time::sleep(if is_done { GAP } else { RETRY }).await;
        if is_done && changes.changed().await.is_err() {
            return;
        }
    }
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
