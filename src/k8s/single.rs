//! Watches one object by its name, with kube's `watcher`. podfit follows its certificate Secret and its webhook
//! configuration this way, so that it needs no permission on other objects of those kinds.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::Api;
use kube::runtime::watcher::{self, Event};
use serde_json::Value;

use super::ApiServer;
use super::watch::{Raw, TIMEOUT_SECONDS, explain, resource};

/// What is known of one object.
#[derive(Clone, Debug, PartialEq)]
pub enum Sighting {
    Pending,
    Failed(String),
    /// As last seen, even if the watch has failed since.
    Seen(Option<Value>),
}

/// A watch of one object, for which a role that names it is enough.
pub struct Single {
    pub latest: Sighting,
    sightings: BoxStream<'static, Sighting>,
}

impl Single {
    /// `names` are the API version, the kind and the plural.
    pub fn watch(api_server: &ApiServer, names: (&str, &str, &str), namespace: Option<&str>, name: &str) -> Self {
        let api = match namespace {
            Some(namespace) => Api::<Raw>::namespaced_with(api_server.client.clone(), namespace, &resource(names)),
            None => Api::all_with(api_server.client.clone(), &resource(names)),
        };
        let config = watcher::Config::default().timeout(TIMEOUT_SECONDS).fields(&format!("metadata.name={name}"));
        let mut listed = None;
        let sightings = watcher::watcher(api, config).filter_map(move |event| {
            let sighting = match event {
                Ok(Event::Init) => {
                    listed = None;
                    None
                }
                Ok(Event::InitApply(raw)) => {
                    listed = Some(raw.object);
                    None
                }
                Ok(Event::InitDone) => Some(Sighting::Seen(listed.take())),
                Ok(Event::Apply(raw)) => Some(Sighting::Seen(Some(raw.object))),
                Ok(Event::Delete(_)) => Some(Sighting::Seen(None)),
                Err(error) => Some(Sighting::Failed(explain(&error))),
            };
            async move {
                if matches!(sighting, Some(Sighting::Failed(_))) {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                sighting
            }
        });
        Self { latest: Sighting::Pending, sightings: sightings.boxed() }
    }

    /// Stands for an object that is not needed.
    pub fn none() -> Self {
        Self { latest: Sighting::Seen(None), sightings: stream::pending().boxed() }
    }

    pub async fn changed(&mut self) {
        match (self.sightings.next().await, &self.latest) {
            (None, _) | (Some(Sighting::Failed(_)), Sighting::Seen(_)) => {}
            (Some(sighting), _) => self.latest = sighting,
        }
    }
}
