//! Asks the API server what it offers: its version, the resize subresource, and the plural names of custom kinds. It
//! also reads single controllers, whose path only discovery knows if their kind is a custom one.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::{ApiServer, Error, path};
use crate::index::Index;
use crate::model::controller::Controller;
use crate::model::features::Features;
use crate::model::json::items;
use crate::model::meta::{Meta, ObjectId};
use crate::model::watched_kind::WatchedKind;

/// A cluster can be upgraded under a running podfit.
const REFRESH: Duration = Duration::from_secs(300);

impl ApiServer {
    pub async fn features(&self) -> Result<Features, Error> {
        let (version, core) = tokio::try_join!(self.get("/version"), self.get("/api/v1"))?;
        let minor = ["emulationMinor", "minor"].into_iter().find_map(|field| {
            // Some vendors write "34+".
            version[field].as_str()?.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().ok()
        });
        let from_tag = || version["gitVersion"].as_str()?.split('.').nth(1)?.parse().ok();
        let minor = minor
            .or_else(from_tag)
            .ok_or_else(|| Error::BadReply(format!("/version names no minor version: {version}")))?;
        Ok(Features {
            minor,
            has_resize_subresource: items(&core["resources"]).any(|resource| resource["name"] == "pods/resize"),
        })
    }

    /// The plural of a kind, or `None` if the cluster has no such kind.
    pub async fn discover(&self, watched_kind: &WatchedKind) -> Result<Option<String>, Error> {
        let (api_version, kind) = watched_kind.kind();
        match self.get(&path(api_version, None, &[])).await {
            Ok(group) => {
                let names = items(&group["resources"])
                    .filter(|resource| resource["kind"] == kind)
                    .filter_map(|resource| resource["name"].as_str());
                Ok(names.into_iter().find(|name| !name.contains('/')).map(String::from))
            }
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn plural(&self, watched_kind: &WatchedKind) -> Result<Option<String>, Error> {
        match watched_kind.plural() {
            Some(plural) => Ok(Some(plural.into())),
            None => self.discover(watched_kind).await,
        }
    }

    /// Whether there is an object of that kind and name, whatever its UID.
    pub async fn has_workload_named(&self, namespace: &str, id: &ObjectId) -> Result<bool, Error> {
        let watched_kind = WatchedKind::of_controller(id);
        let Some(plural) = self.plural(&watched_kind).await? else { return Ok(false) };
        match self.get(&path(watched_kind.kind().0, Some(namespace), &[&plural, &id.name])).await {
            // Nothing refers to it any more, so one that podfit may not read is as good as gone.
            Err(error) if error.is_not_found() || error.lacks_permission() => Ok(false),
            reply => reply.map(|_| true),
        }
    }

    /// Reads one controller. `None` if it does not exist, or another object has taken its name.
    pub async fn controller(&self, namespace: &str, id: &ObjectId) -> Result<Option<Controller>, Error> {
        let watched_kind = WatchedKind::of_controller(id);
        let Some(plural) = self.plural(&watched_kind).await? else { return Ok(None) };
        let (api_version, kind) = watched_kind.kind();
        let object = match self.get(&path(api_version, Some(namespace), &[&plural, &id.name])).await {
            Err(error) if error.is_not_found() => return Ok(None),
            reply => reply?,
        };
        let meta = Meta::deserialize(&object["metadata"]).ok().filter(|meta| meta.uid == id.uid);
        Ok(meta.map(|meta| Controller::digest(api_version, kind, &meta, &object)))
    }
}

pub async fn keep_features_current(api_server: ApiServer, index: Arc<Index>) {
    loop {
        tokio::time::sleep(REFRESH).await;
        if let Ok(features) = api_server.features().await {
            index.update(|cluster| std::mem::replace(&mut cluster.features, features) != features);
        }
    }
}
