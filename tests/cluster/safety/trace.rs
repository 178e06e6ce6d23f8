//! Every state that a namespace's pods go through, from a watch, so that none falls between two polls.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use futures::StreamExt;
use http::Request;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::evidence::name;
use crate::support::api::{ADMIN, RUNTIME};
use crate::support::prelude::*;

pub struct Trace {
    states: Arc<Mutex<Vec<(Instant, Value)>>>,
    task: JoinHandle<()>,
}

impl Trace {
    /// Begins with the pods as they are now.
    pub fn start(ns: &Namespace) -> Self {
        let path = api::collection("Pod", &ns.name);
        let list = api::get(&path).unwrap();
        let present = items(&list["items"]).iter().map(|pod| (Instant::now(), pod.clone()));
        let states = Arc::new(Mutex::new(present.collect::<Vec<_>>()));
        let version = text(&list["metadata"]["resourceVersion"]);
        let request = Request::get(format!("{path}?watch=true&resourceVersion={version}")).body(Vec::new()).unwrap();
        let response = RUNTIME.block_on(ADMIN.send(request.map(Into::into))).unwrap();
        let seen = states.clone();
        let task = RUNTIME.spawn(async move {
            let (mut chunks, mut unfinished) = (Body::new(response.into_body()).into_data_stream(), Vec::new());
            while let Some(Ok(chunk)) = chunks.next().await {
                unfinished.extend_from_slice(&chunk);
                while let Some(end) = unfinished.iter().position(|&byte| byte == b'\n') {
                    let mut event: Value = serde_json::from_slice(&unfinished[..end]).unwrap();
                    seen.lock().push((Instant::now(), event["object"].take()));
                    unfinished.drain(..=end);
                }
            }
        });
        Self { states, task }
    }

    /// Waits for the first state that is accepted, and returns it with the time at which it arrived.
    #[track_caller]
    pub fn first(&self, what: &str, accept: impl Fn(&Value) -> bool) -> (Instant, Value) {
        within(PATIENCE, what, || {
            let states = self.states.lock();
            let found = states.iter().find(|(_, pod)| accept(pod)).cloned();
            found.ok_or_else(|| states.last().map(|(_, pod)| pod["status"].to_string()).unwrap_or_default())
        })
    }

    /// The sizes that a pod's spec has had, in order.
    pub fn sizes_of(&self, pod: &Value) -> Vec<String> {
        let states = self.states.lock();
        let of_pod = states.iter().filter(|(_, state)| name(state) == name(pod));
        let mut sizes: Vec<_> = of_pod.map(|(_, state)| size(state, "app")).collect();
        sizes.dedup();
        sizes
    }

    /// The same for its requests alone, which no nudge moves.
    pub fn requests_of(&self, pod: &Value) -> Vec<String> {
        let without_limits =
            |size: &String| size.split(' ').map(|pair| pair.split('/').next().unwrap()).collect::<Vec<_>>().join(" ");
        let mut requests: Vec<_> = self.sizes_of(pod).iter().map(without_limits).collect();
        requests.dedup();
        requests
    }

    /// The most pods of which something was true at one time.
    pub fn most_at_once(&self, holds: impl Fn(&Value) -> bool) -> usize {
        let (states, mut names) = (self.states.lock(), Vec::new());
        let counts = states.iter().map(|(_, pod)| {
            names.retain(|other| *other != name(pod));
            if holds(pod) {
                names.push(name(pod));
            }
            names.len()
        });
        counts.max().unwrap_or(0)
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.task.abort();
    }
}
