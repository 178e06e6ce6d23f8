//! What an execution needs to reach the cluster.

use std::sync::Arc;

use super::restarts::Restarts;
use crate::base::reason::Note;
use crate::index::Index;
use crate::k8s::ApiServer;
use crate::k8s::events::Events;
use crate::model::meta::ObjectId;
use crate::telemetry::Metrics;

#[derive(Clone)]
pub struct Context {
    pub api_server: ApiServer,
    pub index: Arc<Index>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub(super) restarts: Arc<Restarts>,
}

impl Context {
    pub fn new(api_server: ApiServer, index: Arc<Index>, events: Events, metrics: Arc<Metrics>) -> Self {
        Self { api_server, index, events, metrics, restarts: Arc::default() }
    }
}

/// The workload that an execution is for.
#[derive(Clone, Copy)]
pub struct Execution<'a> {
    pub context: &'a Context,
    pub namespace: &'a str,
    pub workload: &'a ObjectId,
}

impl Execution<'_> {
    pub fn record_event(&self, event: Note) {
        self.context.metrics.count_action(event.reason);
        self.context.events.publish(self.namespace, self.workload, event);
    }
}
