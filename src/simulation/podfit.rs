//! One podfit process, wired as `podfit serve` wires its leader. No other file of the simulation names podfit's parts.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Request, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::cluster::{SharedCluster, http as api};
use super::log::Write;
use super::objects::{NAMESPACE, Objects};
use crate::base::quantity::Quantity;
use crate::base::resources::PerResource;
use crate::base::schedule::Span;
use crate::index::{Index, Origin};
use crate::k8s::ApiServer;
use crate::k8s::events::Events;
use crate::model::cluster_state::ClusterState;
use crate::model::features::Features;
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::plan::cluster_limits::Caps;
use crate::telemetry::Metrics;
use crate::usage::{Reading, Sample, Tap};
use crate::webhook::{self, Webhook};
use crate::{agent_api, controller};

/// The defaults of `podfit serve`.
const CAPS: Caps = Caps {
    resizes_in_flight: 50,
    added_per_minute: PerResource { cpu: Quantity::from_millis(32_000), memory: Quantity::from_millis(128_000 << 30) },
    rollouts: 5,
    evictions_per_minute: 10,
    resize_deadline: Span::minutes(5),
};
const WRITES_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();

/// Dropping it kills the process.
pub struct Podfit {
    index: Arc<Index>,
    webhook: Router,
    agent_api: Router,
    readings: mpsc::Sender<Reading>,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Podfit {
    pub fn start(cluster: &SharedCluster) -> Self {
        let api_server = ApiServer::from(api::client(cluster.clone()));
        let features = Features { minor: cluster.lock().minor, has_resize_subresource: true };
        let index = Arc::new(Index::new(ClusterState { features, ..ClusterState::default() }));
        list_everything(&index, &cluster.lock().objects);
        let metrics = Arc::new(Metrics::new(index.clone()));
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());

        let (readings, receiver) = mpsc::channel(64);
        let tap = Tap { watchlist: Default::default(), readings: receiver };
        let (events, post_events) = Events::new(api_server.clone());
        let context = controller::Context::new(api_server.clone(), index.clone(), events, metrics.clone());
        tasks.spawn(controller::run(context, CAPS, WRITES_PER_SECOND, tap, Arc::default(), stop.clone()));
        tasks.spawn(post_events);

        let (_, inlet) = watch::channel(Some(readings.clone()));
        let (agent_api, post_events) = agent_api::router(api_server.clone(), index.clone(), metrics.clone(), inlet);
        tasks.spawn(post_events);
        let webhook = webhook::router(Webhook { api_server, index: index.clone(), metrics });
        Self { index, webhook, agent_api, readings, stop, tasks }
    }

    /// As on SIGTERM, it saves what it has learned first.
    pub async fn shut_down(mut self) {
        self.stop.cancel();
        self.tasks.join_next().await.unwrap().unwrap();
    }

    pub fn is_alive(&mut self) -> bool {
        self.tasks.try_join_next().is_none()
    }

    /// Stands in for the watches.
    pub fn observe(&self, write: &Write) {
        let Some(kind) = watched_kind(&write.plural, write.object()) else { return };
        match &write.after {
            Some(object) => drop(self.index.apply(&kind, object, Origin::Watch)),
            None => self.index.delete(&kind, write.object()),
        }
    }

    pub fn observe_permissions(&self, objects: &Objects) {
        self.index.set_health(&WatchedKind::Hpas, hpa_health(objects));
    }

    pub fn take_samples(&self, samples: Vec<Sample>) {
        self.readings.try_send(Reading::Samples(samples)).expect("the controller keeps up with its readings");
    }

    /// The pod with the webhook's patch applied.
    pub async fn admit(&self, pod: &Value) -> Value {
        let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
        let request =
            json!({"uid": "review", "kind": kind, "namespace": NAMESPACE, "operation": "CREATE", "object": pod});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let reply = call(&self.webhook, Request::post("/mutate"), &review).await;
        assert_eq!(reply["response"]["allowed"], true, "promise 1: the webhook denied a pod");
        let mut admitted = pod.clone();
        if let Some(patch) = reply["response"]["patch"].as_str() {
            let patch: json_patch::Patch = serde_json::from_slice(&STANDARD.decode(patch).unwrap()).unwrap();
            json_patch::patch(&mut admitted, &patch).expect("promise 1: the webhook's patch does not apply");
        }
        admitted
    }

    /// A report from the agent on `node`.
    pub async fn report(&self, node: &str, mut report: Value) {
        json_patch::merge(&mut report, &json!({"speaks": {"min": 1, "max": 1}, "version": 1}));
        let request =
            Request::post("/agent").header(header::AUTHORIZATION, format!("Bearer {}", api::agent_token(node)));
        call(&self.agent_api, request, &report).await;
    }
}

async fn call(router: &Router, request: http::request::Builder, body: &Value) -> Value {
    let response = router.clone().oneshot(request.body(Body::from(body.to_string())).unwrap()).await.unwrap();
    let status = response.status();
    let reply = response.into_body().collect().await.unwrap().to_bytes();
    assert!(status.is_success(), "podfit answered {status}: {reply:?}");
    serde_json::from_slice(&reply).unwrap()
}

fn list_everything(index: &Index, objects: &Objects) {
    for plural in objects.plurals() {
        for object in objects.all(plural) {
            if let Some(kind) = watched_kind(plural, &object) {
                index.apply(&kind, &object, Origin::List);
            }
        }
    }
    for kind in WatchedKind::standard() {
        index.set_health(&kind, if kind == WatchedKind::Hpas { hpa_health(objects) } else { WatchHealth::Synced });
    }
}

fn watched_kind(plural: &str, object: &Value) -> Option<WatchedKind> {
    if plural == "events" && object["reason"] != "FailedCreate" {
        return None;
    }
    WatchedKind::standard().find(|kind| kind.plural() == Some(plural))
}

fn hpa_health(objects: &Objects) -> WatchHealth {
    if objects.may_list_hpas() { WatchHealth::Synced } else { WatchHealth::Failing("forbidden".into()) }
}
