//! Everything that talks to the Kubernetes API server.
//!
//! [`ApiServer`] makes single calls, each with a deadline and a bound on its reply, and repeats those that `retry` allows.
//! The other modules build on it:
//! `watch` keeps the index current, `lease` elects the leader and `write_fence` stops the writes of one that has lost
//! the Lease, `pod_resize` and `persist` change pods and templates, and `events` posts Events.

pub mod checkpoints;
mod connection;
pub mod discovery;
mod error;
pub mod events;
mod items;
mod json;
pub mod lease;
mod list;
pub mod oidc;
mod owner_watches;
pub mod persist;
pub mod pod_resize;
mod retry;
pub mod single;
pub mod watch;
pub mod workload_record;
pub mod write_fence;

use std::time::Duration;

use http::{HeaderMap, Method, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::client::Body;
use kube::{Client, Config};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::api::MANAGER;
use retry::Retries;
use write_fence::{Permit, WriteFence};

pub use error::{Error, describe};

const CALL_DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 64 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub struct ApiServer {
    client: Client,
    /// Set for everything that the leader does, apart from keeping its Lease.
    write_fence: Option<WriteFence>,
    manager: &'static str,
    may_retry: bool,
}

/// One try at a call.
struct Attempt {
    request: http::Result<Request<Body>>,
    deadline: Duration,
    permit: Option<Permit>,
}

/// A reply whose body is yet to be read.
struct Answer {
    response: Response<Body>,
    deadline: Duration,
    ends: Instant,
    _permit: Option<Permit>,
}

#[derive(Clone, Copy, Debug)]
pub enum Write {
    Create,
    Replace,
    JsonPatch,
    MergePatch,
    StrategicPatch,
    Apply,
    /// The body is the DeleteOptions.
    Delete,
}

/// The path of a collection or of an object. Names come from outside, so each part is escaped.
pub fn path(api_version: &str, namespace: Option<&str>, parts: &[&str]) -> String {
    let root = if api_version.contains('/') { "/apis" } else { "/api" };
    let scope = namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]);
    let segments = api_version.splitn(2, '/').chain(scope).chain(parts.iter().copied());
    segments.fold(root.into(), |path, segment| format!("{path}/{}", escape(segment)))
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl ApiServer {
    pub fn connect(config: Config) -> Result<Self, kube::Error> {
        connection::client(config).map(Self::from)
    }

    /// The same cluster, to which writes are made only while `write_fence` permits them.
    pub fn during(&self, write_fence: WriteFence) -> Self {
        Self { write_fence: Some(write_fence), ..self.clone() }
    }

    /// The same cluster, with writes made under another field manager.
    pub fn managed_as(&self, manager: &'static str) -> Self {
        Self { manager, ..self.clone() }
    }

    /// For kube's own `watcher`.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The same server, for calls that must not be repeated.
    pub fn without_retries(&self) -> Self {
        Self { may_retry: false, ..self.clone() }
    }

    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        decode(&self.get_bytes(path).await?)
    }

    pub async fn get_bytes(&self, path: &str) -> Result<Vec<u8>, Error> {
        self.open_get(path, &HeaderMap::new(), CALL_DEADLINE).await?.bytes().await
    }

    /// The reply with any status, as from a Service's proxy. The caller bounds the reading of its body.
    pub async fn get_response(
        &self,
        uri: &str,
        headers: &HeaderMap,
        deadline: Duration,
    ) -> Result<Response<Body>, Error> {
        Ok(self.open_get(uri, headers, deadline).await?.response)
    }

    async fn open_get(&self, uri: &str, headers: &HeaderMap, deadline: Duration) -> Result<Answer, Error> {
        self.open(|| {
            let request = headers.iter().fold(Request::get(uri), |request, (name, value)| request.header(name, value));
            Ok(Attempt { request: request.body(Body::empty()), deadline, permit: None })
        })
        .await
    }

    pub async fn write(&self, how: Write, path: &str, body: &Value) -> Result<Value, Error> {
        self.write_with(how, path, "", body).await
    }

    pub async fn dry_run(&self, how: Write, path: &str, body: &Value) -> Result<Value, Error> {
        self.write_with(how, path, "&dryRun=All", body).await
    }

    async fn write_with(&self, how: Write, path: &str, options: &str, body: &Value) -> Result<Value, Error> {
        let (method, content_type, force) = match how {
            Write::Create => (Method::POST, "application/json", ""),
            Write::Replace => (Method::PUT, "application/json", ""),
            Write::JsonPatch => (Method::PATCH, "application/json-patch+json", ""),
            Write::MergePatch => (Method::PATCH, "application/merge-patch+json", ""),
            Write::StrategicPatch => (Method::PATCH, "application/strategic-merge-patch+json", ""),
            Write::Apply => (Method::PATCH, "application/apply-patch+yaml", "&force=true"),
            Write::Delete => (Method::DELETE, "application/json", ""),
        };
        let attempt = || {
            let permit = match &self.write_fence {
                Some(write_fence) => Some(write_fence.permit(Instant::now()).ok_or(Error::NotLeader)?),
                None => None,
            };
            let deadline = permit.as_ref().map_or(CALL_DEADLINE, |permit| permit.time_left.min(CALL_DEADLINE));
            // The server is given the deadline too, so that it does not finish a write that podfit has given up on.
            let uri =
                format!("{path}?fieldManager={}&timeout={}ms{force}{options}", self.manager, deadline.as_millis());
            let request = Request::builder().method(&method).uri(uri).header(header::CONTENT_TYPE, content_type);
            Ok(Attempt { request: request.body(Body::from(body.to_string().into_bytes())), deadline, permit })
        };
        decode(&self.open(attempt).await?.bytes().await?)
    }

    async fn open(&self, attempt: impl Fn() -> Result<Attempt, Error>) -> Result<Answer, Error> {
        let mut retries = Retries::default();
        loop {
            let Attempt { request, deadline, permit } = attempt()?;
            let ends = Instant::now() + deadline;
            let sending = self.client.send(request.map_err(|error| Error::transport(&error))?);
            let response = timeout_at(ends, sending).await.map_err(|_| Error::TimedOut(deadline))?;
            let response = response.map_err(|error| Error::transport(&error))?;
            let pause = retries.pause_after(response.status(), response.headers()).filter(|_| self.may_retry);
            let answer = Answer { response, deadline, ends, _permit: permit };
            let Some(pause) = pause else { return Ok(answer) };
            // Reading it to its end keeps the connection.
            answer.bytes().await.ok();
            tokio::time::sleep(pause).await;
        }
    }
}

impl Answer {
    async fn bytes(self) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        self.stream(LARGEST_REPLY, |data| body.extend_from_slice(data)).await.map(|()| body)
    }

    /// Hands over a successful reply piece by piece.
    async fn stream(mut self, most_bytes: usize, mut take: impl FnMut(&[u8])) -> Result<(), Error> {
        let status = self.response.status();
        let (mut length, mut refusal) = (0, Vec::new());
        while let Some(data) = self.next_piece().await? {
            length += data.len();
            if length > most_bytes {
                return Err(Error::BadReply(format!("the reply is above {} MiB", most_bytes >> 20)));
            }
            if status.is_success() { take(&data) } else { refusal.extend_from_slice(&data) }
        }
        if status.is_success() { Ok(()) } else { Err(Error::denied(status.as_u16(), &refusal)) }
    }

    async fn next_piece(&mut self) -> Result<Option<Bytes>, Error> {
        let frame = timeout_at(self.ends, self.response.body_mut().frame()).await;
        let frame = frame.map_err(|_| Error::TimedOut(self.deadline))?.transpose();
        Ok(frame.map_err(|error| Error::transport(&error))?.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

impl From<Client> for ApiServer {
    fn from(client: Client) -> Self {
        Self { client, write_fence: None, manager: MANAGER, may_retry: true }
    }
}

fn decode(body: &[u8]) -> Result<Value, Error> {
    json::decode(body).map_err(|error| Error::BadReply(format!("the reply is not JSON: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_place_in_a_path() {
        assert_eq!(path("v1", None, &["nodes"]), "/api/v1/nodes");
        assert_eq!(
            path("apps/v1", Some("shop"), &["replicasets", "../x?y"]),
            "/apis/apps/v1/namespaces/shop/replicasets/..%2Fx%3Fy"
        );
    }
}
