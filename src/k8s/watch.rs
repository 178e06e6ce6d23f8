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

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderMap;
use tokio::task::JoinSet;

use super::list::{List, field_selector};
use super::{ApiServer, Error, escape, json, owner_watches, path};
use crate::clock;
use crate::index::{Index, Origin};
use crate::model::watched_kind::{WatchHealth, WatchedKind};

pub(super) const TIMEOUT_SECONDS: u32 = 120;
/// The server ends a watch at its timeout. One that outlasts this has lost its server.
const LONGEST_WATCH: Duration = Duration::from_secs(TIMEOUT_SECONDS as u64 + 5);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// A tenant can name custom kinds that podfit will never be allowed to list.
const LONGEST_CUSTOM_RETRY: Duration = Duration::from_secs(60);
/// A watch that has been failing for longer than this no longer counts as current.
const PATIENCE: Duration = Duration::from_secs(20);

/// Watches every standard kind, and each custom kind of owner that turns up. It returns only if one of them dies.
pub async fn run(api_server: ApiServer, index: Arc<Index>) {
    let mut watches = JoinSet::new();
    for watched_kind in WatchedKind::standard() {
        watches.spawn(follow(api_server.clone(), index.clone(), watched_kind));
    }
    watches.spawn(fill_outlines(api_server.clone(), index.clone()));
    watches.spawn(owner_watches::run(api_server, index));
    watches.join_next().await;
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

/// It returns only for a custom kind that the cluster no longer has.
pub(super) async fn follow(api_server: ApiServer, index: Arc<Index>, watched_kind: WatchedKind) {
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

    let is_custom = matches!(watched_kind, WatchedKind::Custom { .. });
    let longest_retry = if is_custom { LONGEST_CUSTOM_RETRY } else { LONGEST_RETRY };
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
            Ok(None) if is_custom => return,
            Ok(None) if matches!(watched_kind, WatchedKind::Vpas | WatchedKind::ScaledObjects) => WatchHealth::Absent,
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
            if started.elapsed() > 2 * PATIENCE { Duration::from_millis(250) } else { longest_retry.min(retry * 2) };
        tokio::time::sleep(clock::jittered(retry)).await;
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
            Some(version) => match watch(api_server, index, watched_kind, plural, version).await {
                Err(Error::TimedOut(_)) => Ok(()),
                outcome => outcome,
            },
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
        // The longer it has been failing, the longer the pause.
        tokio::time::sleep(clock::jittered(Duration::from_secs(1) + since.elapsed() / 4)).await;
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
    let uri = format!(
        "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={TIMEOUT_SECONDS}&fieldSelector={}&resourceVersion={}",
        path(watched_kind.kind().0, None, &[plural]),
        escape(field_selector(watched_kind).unwrap_or_default()),
        escape(version),
    );
    let mut answer = api_server.open_get(&uri, &HeaderMap::new(), LONGEST_WATCH).await?;
    if !answer.response.status().is_success() {
        return answer.bytes().await.map(drop);
    }
    let mut line = Vec::new();
    while let Some(piece) = answer.next_piece().await? {
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(part);
            if line.ends_with(b"\n") {
                apply_event(index, watched_kind, &std::mem::take(&mut line), version)?;
                tokio::task::yield_now().await;
            }
        }
    }
    Ok(())
}

fn apply_event(index: &Index, watched_kind: &WatchedKind, line: &[u8], version: &mut String) -> Result<(), Error> {
    let event = json::decode(line).map_err(|error| Error::BadReply(format!("a watch event is not JSON: {error}")))?;
    let object = &event["object"];
    match event["type"].as_str() {
        Some("ADDED" | "MODIFIED") => drop(index.apply(watched_kind, object, Origin::Watch)),
        Some("DELETED") => index.delete(watched_kind, object),
        Some("BOOKMARK") => {}
        _ => {
            let code = object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
            return Err(Error::denied(code, object.to_string().as_bytes()));
        }
    }
    if let Some(reached) = object["metadata"]["resourceVersion"].as_str() {
        reached.clone_into(version);
    }
    Ok(())
}

/// Reads every WorkloadSize afresh. A watch may not yet have brought what the last leader saved as it stopped.
pub async fn refresh_workload_sizes(api_server: &ApiServer, index: &Index) -> Result<(), Error> {
    let watched_kind = &WatchedKind::WorkloadSizes;
    let plural = watched_kind.plural().unwrap_or_default();
    List { watched_kind, plural, namespace: None, origin: Origin::Reply }.apply(api_server, index).await.map(drop)
}
