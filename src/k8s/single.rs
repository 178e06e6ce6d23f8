//! Watches one object by its name, with kube's `watcher`. podfit follows its certificate Secret and its webhook
//! configuration this way, so that it needs no permission on other objects of those kinds.

use std::borrow::Cow;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::api::{Api, ApiResource, GroupVersionKind, ObjectMeta};
use kube::core::{DynamicResourceScope, Status};
use kube::runtime::watcher::{self, Event};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::retry::Retries;
use super::watch::TIMEOUT_SECONDS;
use super::{ApiServer, describe};
use crate::clock;
use crate::model::meta::group_of;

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
        let (mut listed, mut retries) = (None, Retries::default());
        let sightings = watcher::watcher(api, config).filter_map(move |event| {
            let mut pause = None;
            if matches!(event, Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_))) {
                retries = Retries::default();
            }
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
                Err(error) => match refusal(&error).and_then(|refusal| pause_after(refusal, &mut retries)) {
                    Some(asked) => {
                        pause = Some(asked);
                        None
                    }
                    None => {
                        pause = Some(clock::jittered(Duration::from_secs(2)));
                        Some(Sighting::Failed(
                            refusal(&error).map_or_else(|| describe(&error), |refusal| refusal.message.clone()),
                        ))
                    }
                },
            };
            async move {
                if let Some(pause) = pause {
                    tokio::time::sleep(pause).await;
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

/// Any object as plain JSON.
#[derive(Clone, Debug)]
struct Raw {
    meta: ObjectMeta,
    object: Value,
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

fn resource((api_version, kind, plural): (&str, &str, &str)) -> ApiResource {
    let version = api_version.rsplit('/').next().unwrap_or_default();
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group_of(api_version), version, kind), plural)
}

/// A server that is busy or restarting is no failure yet.
fn pause_after(refusal: &Status, retries: &mut Retries) -> Option<Duration> {
    let seconds = refusal.details.as_ref().map(|details| details.retry_after_seconds).filter(|seconds| *seconds > 0);
    retries.pause(refusal.code.try_into().ok()?, seconds)
}

fn refusal(error: &watcher::Error) -> Option<&Status> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status),
        _ => None,
    }
}
