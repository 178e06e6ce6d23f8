//! `POST /mutate`: sizes a pod from memory, and never denies one.

mod extent;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod review;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use tokio::time::{Instant, timeout_at};

use crate::base::reason::{Note, Reason};
use crate::base::schedule::Time;
use crate::http_server::bodies::{Bodies, SMALL_BODY};
use crate::index::Index;
use crate::k8s::ApiServer;
use crate::model::controller::Controller;
use crate::model::meta::ObjectId;
use crate::plan::admission::new_pod::{Admitted, Arrival};
use crate::plan::admission::{NotSized, admit};
use crate::telemetry::{Metrics, Outcome};
use crate::{clock, patch};
use review::Request;

/// Half of the webhook's timeout.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(1);

pub struct Webhook {
    pub api_server: ApiServer,
    pub index: Arc<Index>,
    pub metrics: Arc<Metrics>,
}

pub fn router(webhook: Webhook) -> Router {
    Router::new().route("/mutate", post(mutate)).with_state(Arc::new((webhook, Bodies::default())))
}

/// Enough for the API servers, and one more for each node's agent.
pub fn most_connections(index: Arc<Index>) -> impl Fn() -> usize {
    move || 1024 + index.published().node_count()
}

async fn mutate(State(state): State<Arc<(Webhook, Bodies)>>, body: Body) -> Response {
    let ((webhook, bodies), started) = (&*state, Instant::now());
    let refuse = |(status, why): (StatusCode, String)| {
        webhook.metrics.count_admission(Outcome::BadRequest, started.elapsed());
        (status, why + "\n").into_response()
    };
    let body = match bodies.read(body).await {
        Ok(body) => body,
        Err(refusal) => return refuse(refusal),
    };
    // Other requests must not wait for this thread while it reads megabytes.
    let parse = || review::parse(&body.bytes);
    let request = match if body.bytes.len() > SMALL_BODY { tokio::task::block_in_place(parse) } else { parse() } {
        Ok(request) => request,
        Err(why) => return refuse((StatusCode::BAD_REQUEST, why)),
    };
    let patch = webhook.size(&request).await;
    let outcome = patch.as_ref().map_or_else(|outcome| *outcome, |_| Outcome::Sized);
    webhook.metrics.count_admission(outcome, started.elapsed());
    let mut response = Response::new(request.allow(patch.ok().as_deref()).into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

impl Webhook {
    async fn size(&self, request: &Request<'_>) -> Result<Vec<u8>, Outcome> {
        // A new ReplicaSet or Job, and its own new owner, can be ahead of the watches.
        let (namespace, mut found, mut has_waited) = (&*request.namespace.0, Vec::new(), false);
        let deadline = Instant::now() + LOOKUP_DEADLINE;
        loop {
            let decision = decide(&self.index, request, &found, clock::now());
            match decision {
                Ok(patch) => return Ok(patch),
                Err(NoPatch::Final(Outcome::Skipped(Reason::CacheUnavailable))) if !has_waited => {
                    timeout_at(deadline, self.index.filled(namespace)).await.ok();
                    has_waited = true;
                }
                Err(NoPatch::Final(outcome)) => return Err(outcome),
                // Boxed, since this future is large, and most requests never need it.
                Err(NoPatch::NeedsOwner(owner)) => {
                    let lookup = Box::pin(timeout_at(deadline, self.look_up(namespace, &owner))).await;
                    found.push(lookup.unwrap_or(Err(Reason::OwnerUnreadable)).map_err(Outcome::Skipped)?);
                }
            }
        }
    }

    /// On a struggling API server the watch may still be the quicker way.
    async fn look_up(&self, namespace: &str, owner: &ObjectId) -> Result<Controller, Reason> {
        tokio::select! {
            watched = self.index.controller(namespace, &owner.uid) => Ok(watched),
            read = self.api_server.controller(namespace, owner) => {
                read.map_err(|_| Reason::OwnerUnreadable)?.ok_or(Reason::NoWorkload)
            }
        }
    }
}

enum NoPatch {
    Final(Outcome),
    NeedsOwner(ObjectId),
}

/// The JSON patch for a request's pod.
fn decide(index: &Index, request: &Request<'_>, found: &[Controller], now: Time) -> Result<Vec<u8>, NoPatch> {
    if !request.is_pod_creation {
        return Err(NoPatch::Final(Outcome::Skipped(Reason::NoWorkload)));
    }
    let namespace = &*request.namespace.0;
    let unreadable = |note: &Note| {
        tracing::debug!(namespace, %note, "admitted a pod unchanged");
        NoPatch::Final(Outcome::Unreadable(note.reason))
    };
    let pod = request.pod.as_ref().map_err(unreadable)?;
    let pod_template = pod.spec.pod_template().map_err(|note| unreadable(&note))?;
    let arrival = Arrival { namespace, meta: &pod.metadata, pod: &pod_template, is_windows: pod.spec.is_windows() };
    let published = index.published().admit(&arrival, now);
    let admitted = match published {
        Some(admitted) => admitted.map_err(NotSized::Skipped),
        None => admit(&index.cluster(), &arrival, found, now),
    };
    match admitted {
        Ok(Admitted { resources, annotations }) => {
            patch::admission::patch(&pod.metadata, &pod.spec, &pod_template.resources, &resources, &annotations)
                .ok_or(NoPatch::Final(Outcome::Unchanged))
        }
        Err(NotSized::Skipped(Reason::InvalidPod)) => Err(NoPatch::Final(Outcome::Unreadable(Reason::InvalidPod))),
        Err(NotSized::Skipped(reason)) => Err(NoPatch::Final(Outcome::Skipped(reason))),
        Err(NotSized::NeedsOwner(owner)) => Err(NoPatch::NeedsOwner(owner)),
    }
}
