//! `POST /agent`: takes the node agents' reports. Any replica acts on an alarm. Only the leader takes usage, and an
//! agent keeps its usage until it has reached the leader.

mod alarms;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures::future::join_all;
use tokio::sync::{mpsc, watch};

use crate::api::agent::{ContainerRef, LARGEST_MESSAGE, PATH, Reply, Report, Unreadable, Usage};
use crate::index::Index;
use crate::k8s::ApiServer;
use crate::k8s::events::Events;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::namespace_state::NamespaceState;
use crate::model::pod::Pod;
use crate::telemetry::Metrics;
use crate::usage::{NodeUsage, Reading};
use alarms::Rescuer;
use tokens::{Refusal, Tokens};

const BODY_DEADLINE: Duration = Duration::from_secs(5);

/// The resizer's readings, while this replica leads.
pub type Inlet = Option<mpsc::Sender<Reading>>;

struct AgentApi {
    index: Arc<Index>,
    metrics: Arc<Metrics>,
    tokens: Tokens,
    rescuer: Arc<Rescuer>,
    inlet: watch::Receiver<Inlet>,
}

/// The routes, and the task that posts their Events.
pub fn router(
    api_server: ApiServer,
    index: Arc<Index>,
    metrics: Arc<Metrics>,
    inlet: watch::Receiver<Inlet>,
) -> (Router, impl Future<Output = ()>) {
    let (events, post_events) = Events::new(api_server.clone());
    let rescuer = Arc::new(Rescuer::new(api_server.clone(), index.clone(), events, metrics.clone()));
    let agent_api = AgentApi { index, metrics, tokens: Tokens::new(api_server), rescuer, inlet };
    (Router::new().route(PATH, post(take)).with_state(Arc::new(agent_api)), post_events)
}

/// Why a report changed nothing: the status, the metric's label, and the words.
type FailedCreate = (StatusCode, &'static str, String);

async fn take(State(agent_api): State<Arc<AgentApi>>, headers: HeaderMap, body: Body) -> Response {
    let (status, outcome, reply) = match agent_api.take(&headers, body).await {
        Ok((outcome, reply)) => (StatusCode::OK, outcome, reply),
        Err((status, outcome, error)) => (status, outcome, Reply { error: Some(error), ..Reply::default() }),
    };
    agent_api.metrics.count_agent_report(outcome);
    let body = serde_json::to_vec(&reply).unwrap_or_default();
    let mut response = (status, [(header::CONTENT_TYPE, "application/json")], body).into_response();
    if outcome != "taken" {
        // The agent's next connection may reach the leader, or a replica of another version.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

impl AgentApi {
    async fn take(&self, headers: &HeaderMap, body: Body) -> Result<(&'static str, Reply), FailedCreate> {
        let token = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let node = self.tokens.node_of(token).await.map_err(|refusal| match refusal {
            Refusal::Invalid(why) => (StatusCode::UNAUTHORIZED, "unauthorized", why),
            Refusal::Unavailable(why) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable", why),
        })?;
        let Ok(Ok(body)) = tokio::time::timeout(BODY_DEADLINE, axum::body::to_bytes(body, LARGEST_MESSAGE)).await
        else {
            let why = format!("the report was cut short, or is above {} KiB", LARGEST_MESSAGE >> 10);
            return Err((StatusCode::PAYLOAD_TOO_LARGE, "bad_request", why));
        };
        let report = Report::parse(&body).map_err(|why| match why {
            Unreadable::Version(_) => (StatusCode::CONFLICT, "incompatible", why.to_string()),
            Unreadable::Malformed(_) => (StatusCode::BAD_REQUEST, "bad_request", why.to_string()),
        })?;
        if !self.index.cluster().has_synced() {
            return Err((StatusCode::SERVICE_UNAVAILABLE, "unavailable", "this replica is still starting".into()));
        }

        let rescues = report.alarms.iter().map(|alarm| self.rescuer.answer(&node, alarm, report.node_available_bytes));
        let verdicts = join_all(rescues).await;
        let usage_taken = report.usage.is_empty() || self.hand_over(&node, report.usage);
        Ok((if usage_taken { "taken" } else { "not_leader" }, Reply { verdicts, usage_taken, ..Reply::default() }))
    }

    fn hand_over(&self, node: &str, usage: Vec<Usage>) -> bool {
        let Some(inlet) = self.inlet.borrow().clone() else { return false };
        let cluster = self.index.cluster();
        let scope = Scope::of(&cluster, node);
        let known = usage.into_iter().filter_map(|usage| {
            let (namespace, namespace_state, pod) = scope.pod(&usage.container)?;
            let container = pod.status.named_by_id(&usage.container.container_id)?.into();
            let uid = namespace_state.workload_of(&pod.owner.as_ref()?.uid).clone();
            let workload = WorkloadKey { namespace: namespace.into(), uid };
            Some(NodeUsage { workload, pod: pod.uid.clone(), container, usage })
        });
        let known: Vec<NodeUsage> = known.collect();
        known.is_empty() || inlet.try_send(Reading::Node(known)).is_ok()
    }
}

/// The pods that one agent may speak of: those on its own node, in namespaces that have opted in.
struct Scope<'a> {
    node: &'a str,
    namespaces: Vec<(&'a str, &'a NamespaceState)>,
}

impl<'a> Scope<'a> {
    fn of(cluster: &'a ClusterState, node: &'a str) -> Self {
        Self { node, namespaces: cluster.opted_in().collect() }
    }

    fn pod(&self, container: &ContainerRef) -> Option<(&'a str, &'a NamespaceState, &'a Pod)> {
        let mut namespaces = self.namespaces.iter().copied();
        let found = namespaces.find_map(|(name, namespace_state)| {
            Some((name, namespace_state, namespace_state.pod(&container.pod_uid)?))
        });
        found.filter(|(_, _, pod)| pod.node.as_deref() == Some(self.node))
    }
}
