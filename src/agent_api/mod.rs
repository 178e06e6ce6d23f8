//! Serves `POST /agent`, to which the node agents send their reports.
//!
//! `tokens` finds out which node is speaking, and a report counts only for the pods on that node. Any replica acts on
//! an alarm, in `alarms`. Only the leader takes usage, and an agent keeps its usage until it has reached the leader.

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
use tokens::Tokens;

const BODY_DEADLINE: Duration = Duration::from_secs(5);

/// The channel to the controller, while this replica leads.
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

/// Why a report changed nothing.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    Token(tokens::Error),
    #[error("the report was cut short, or is above {} KiB", LARGEST_MESSAGE >> 10)]
    TooLarge,
    #[error("{0}")]
    Unreadable(Unreadable),
    #[error("this replica is still starting")]
    Starting,
}

impl Error {
    /// The HTTP status, and the `outcome` label of `podfit_agent_reports_total`.
    fn status_and_outcome(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Token(tokens::Error::Invalid(_)) => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Token(tokens::Error::Unavailable(_)) | Self::Starting => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "bad_request"),
            Self::Unreadable(Unreadable::Version(_)) => (StatusCode::CONFLICT, "incompatible"),
            Self::Unreadable(Unreadable::Malformed(_)) => (StatusCode::BAD_REQUEST, "bad_request"),
        }
    }
}

async fn take(State(agent_api): State<Arc<AgentApi>>, headers: HeaderMap, body: Body) -> Response {
    let result = agent_api.take(&headers, body).await;
    let (status, outcome) = match &result {
        Ok(reply) if reply.usage_taken => (StatusCode::OK, "taken"),
        Ok(_) => (StatusCode::OK, "not_leader"),
        Err(error) => error.status_and_outcome(),
    };
    agent_api.metrics.count_agent_report(outcome);
    let is_taken = result.as_ref().is_ok_and(|reply| reply.usage_taken);
    let reply = result.unwrap_or_else(|error| Reply { error: Some(error.to_string()), ..Reply::default() });
    let body = serde_json::to_vec(&reply).unwrap_or_default();
    let mut response = (status, [(header::CONTENT_TYPE, "application/json")], body).into_response();
    if !is_taken {
        // The agent's next connection may reach the leader, or a replica of another version.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

impl AgentApi {
    async fn take(&self, headers: &HeaderMap, body: Body) -> Result<Reply, Error> {
        let token = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let node = self.tokens.node_of(token).await.map_err(Error::Token)?;
        let Ok(Ok(body)) = tokio::time::timeout(BODY_DEADLINE, axum::body::to_bytes(body, LARGEST_MESSAGE)).await
        else {
            return Err(Error::TooLarge);
        };
        let report = Report::parse(&body).map_err(Error::Unreadable)?;
        if !self.index.cluster().has_synced() {
            return Err(Error::Starting);
        }

        let rescues = report.alarms.iter().map(|alarm| self.rescuer.answer(&node, alarm, report.node_available_bytes));
        let verdicts = join_all(rescues).await;
        let usage_taken = report.usage.is_empty() || self.hand_over(&node, report.usage);
        Ok(Reply { verdicts, usage_taken, ..Reply::default() })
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
