//! Keeps the index current, with one list and watch for each kind, and records each kind's health.
//!
//! This does not use kube's `watcher`, which `single` does use, for three reasons:
//!
//! - Memory. `watcher` decodes a whole page of 500 objects before it hands over the first, where `list` holds one object
//!   at a time. Its other strategy, the streaming list, is missing or off in many of the Kubernetes versions that podfit
//!   supports, and `watcher` does not fall back from it.
//! - One bad object. `watcher` decodes a page in one go, so an object that is nested too deeply fails every list of its
//!   kind.
//! - Health. `watcher` puts no deadline on a list, and retries a failed watch for ever, with no sign when it recovers.
//!   The planner must know whether each kind is current, and that would still take most of `list_and_watch`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::{Api, ApiResource, GroupVersionKind, ObjectMeta, WatchEvent, WatchParams};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::list::{List, field_selector};
use super::{ApiServer, Error, describe};
use crate::index::{Index, Origin};
use crate::model::meta::group_of;
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::plan::refusal::Denial;

pub(super) const TIMEOUT_SECONDS: u32 = 120;
/// The server ends a watch at its timeout. One that outlasts this has lost its server.
const LONGEST_WATCH: Duration = Duration::from_secs(TIMEOUT_SECONDS as u64 + 5);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// A watch that has been failing for longer than this no longer counts as current.
const PATIENCE: Duration = Duration::from_secs(20);

/// Any object as plain JSON, so that one that podfit cannot decode never ends a watch.
#[derive(Clone, Debug)]
pub(super) struct Raw {
    meta: ObjectMeta,
    pub object: Value,
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let resource_version = object["metadata"]["resourceVersion"].as_str().map(String::from);
        Ok(Self { meta: ObjectMeta { resource_version, ..ObjectMeta::default() }, object })
    }
}

impl kube::Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// Watches every standard kind, and each custom kind of owner that turns up. It returns only if one of them dies.
pub async fn run(api_server: ApiServer, index: Arc<Index>) {
    let mut watches = JoinSet::new();
    for watched_kind in WatchedKind::standard() {
        watches.spawn(follow(api_server.clone(), index.clone(), watched_kind));
    }
    watches.spawn(fill_outlines(api_server.clone(), index.clone()));
    let mut custom = BTreeMap::new();
    let mut structure = index.structure();
    loop {
        tokio::select! {
            _ = watches.join_next() => return,
            _ = structure.changed() => {}
        }
        let needed = index.cluster().custom_kinds();
        for watched_kind in needed {
            custom
                .entry(watched_kind.clone())
                .or_insert_with(|| watches.spawn(follow(api_server.clone(), index.clone(), watched_kind)));
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Reads the pods and controllers of each namespace that opts in after they were first seen.
async fn fill_outlines(api_server: ApiServer, index: Arc<Index>) {
    let mut structure = index.structure();
    loop {
        structure.mark_unchanged();
        let lists = index.unfilled();
        for (watched_kind, namespace) in &lists {
            let plural = watched_kind.plural().unwrap_or_default();
            let list = List { watched_kind, plural, namespace: Some(namespace), origin: Origin::Filling };
            if let Err(error) = list.apply(&api_server, &index).await {
                tracing::warn!(kind = watched_kind.kind().1, namespace, %error, "cannot list, so the namespace waits");
            }
        }
        if lists.is_empty() {
            structure.changed().await.ok();
        } else if index.unfilled().iter().any(|list| lists.contains(list)) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn follow(api_server: ApiServer, index: Arc<Index>, watched_kind: WatchedKind) {
    // These two say which pods and controllers are needed whole, which saves listing them twice.
    let has_waited = |index: &Index| {
        [WatchedKind::Namespaces, WatchedKind::WorkloadSizes]
            .iter()
            .all(|first| index.cluster().health.contains_key(first))
    };
    let mut structure = index.structure();
    while matches!(watched_kind, WatchedKind::Pods | WatchedKind::Controllers(_))
        && !has_waited(&index)
        && structure.changed().await.is_ok()
    {}

    let mut retry = Duration::from_millis(250);
    loop {
        let started = Instant::now();
        let cause = match api_server.plural(&watched_kind).await {
            Ok(Some(plural)) => list_and_watch(&api_server, &index, &watched_kind, &plural).await,
            Ok(None) => String::new(),
            Err(error) => error.to_string(),
        };
        // Without permission the server says 403 even for a kind that it does not have.
        let health = match api_server.discover(&watched_kind).await {
            Ok(None)
                if matches!(
                    watched_kind,
                    WatchedKind::Vpas | WatchedKind::ScaledObjects | WatchedKind::Custom { .. }
                ) =>
            {
                WatchHealth::Absent
            }
            Ok(None) => WatchHealth::Failing(
                "its CRD is not installed; run: podfit crds | kubectl apply --server-side -f -".into(),
            ),
            _ => WatchHealth::Failing(cause),
        };
        if health == WatchHealth::Absent {
            index.begin_list(&watched_kind);
            index.end_list(&watched_kind);
        }
        if index.set_health(&watched_kind, health.clone())
            && let WatchHealth::Failing(cause) = health
        {
            tracing::warn!(kind = watched_kind.kind().1, cause, "cannot list");
        }
        retry =
            if started.elapsed() > 2 * PATIENCE { Duration::from_millis(250) } else { LONGEST_RETRY.min(retry * 2) };
        tokio::time::sleep(retry).await;
    }
}

/// Returns why it stopped. Only a new list can then show that the watch works again.
async fn list_and_watch(api_server: &ApiServer, index: &Index, watched_kind: &WatchedKind, plural: &str) -> String {
    let mut version = None;
    let mut has_synced = false;
    // When the present run of errors began, and when its latest came.
    let mut failing: Option<(Instant, Instant)> = None;
    loop {
        let outcome = match &mut version {
            Some(version) => {
                timeout(LONGEST_WATCH, watch(api_server, index, watched_kind, plural, version)).await.unwrap_or(Ok(()))
            }
            None => {
                index.begin_list(watched_kind);
                let list = List { watched_kind, plural, namespace: None, origin: Origin::List };
                list.apply(api_server, index).await.map(|listed| {
                    index.end_list(watched_kind);
                    index.set_health(watched_kind, WatchHealth::Synced);
                    version = Some(listed);
                    has_synced = true;
                    failing = None;
                })
            }
        };
        let Err(error) = outcome else { continue };
        // 410 Gone: the server no longer has the history from this version, so the next round lists again.
        if error.code() == Some(410) {
            version = None;
        }
        // A quiet watch gives no sign of recovery, so a lull in the errors stands for one.
        let since = failing.filter(|(_, last)| last.elapsed() < PATIENCE).map_or_else(Instant::now, |(since, _)| since);
        failing = Some((since, Instant::now()));
        if matches!(error.code(), Some(401 | 403 | 404)) || !has_synced || since.elapsed() > PATIENCE {
            return error.to_string();
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Follows one watch to its end, and moves `version` along.
async fn watch(
    api_server: &ApiServer,
    index: &Index,
    watched_kind: &WatchedKind,
    plural: &str,
    version: &mut String,
) -> Result<(), Error> {
    let (api_version, kind) = watched_kind.kind();
    let api = Api::<Raw>::all_with(api_server.client.clone(), &resource((api_version, kind, plural)));
    let mut parameters = WatchParams::default().timeout(TIMEOUT_SECONDS);
    parameters.field_selector = field_selector(watched_kind).map(String::from);
    let mut events = std::pin::pin!(api.watch(&parameters, &version.clone()).await.map_err(failure)?);
    while let Some(event) = events.next().await {
        let reached = match event.map_err(failure)? {
            WatchEvent::Added(raw) | WatchEvent::Modified(raw) => {
                index.apply(watched_kind, &raw.object, Origin::Watch);
                raw.meta.resource_version
            }
            WatchEvent::Deleted(raw) => {
                index.delete(watched_kind, &raw.object);
                raw.meta.resource_version
            }
            WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
            WatchEvent::Error(status) => return Err(failure(kube::Error::Api(status))),
        };
        if let Some(reached) = reached {
            *version = reached;
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}

fn failure(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => Error::Denied(Denial {
            code: status.code,
            message: status.message,
            names_object: false,
            causes: Vec::new(),
        }),
        other => Error::transport(&other),
    }
}

pub(super) fn resource((api_version, kind, plural): (&str, &str, &str)) -> ApiResource {
    let version = api_version.rsplit('/').next().unwrap_or_default();
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group_of(api_version), version, kind), plural)
}

/// Reads every WorkloadSize afresh. A watch may not yet have brought what the last leader saved as it stopped.
pub async fn refresh_workload_sizes(api_server: &ApiServer, index: &Index) -> Result<(), Error> {
    let watched_kind = &WatchedKind::WorkloadSizes;
    let plural = watched_kind.plural().unwrap_or_default();
    List { watched_kind, plural, namespace: None, origin: Origin::Reply }.apply(api_server, index).await.map(drop)
}

pub(super) fn explain(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => status.message.clone(),
        other => describe(other),
    }
}
