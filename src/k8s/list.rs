//! Lists a collection, a page at a time. Each object is decoded and handed over as its bytes arrive, so the memory that
//! a list takes does not grow with the size of a page.

use std::time::Duration;

use http::HeaderMap;
use serde::Deserialize;
use serde_json::Value;

use super::items::Items;
use super::{ApiServer, CALL_DEADLINE, Error, LARGEST_REPLY, escape, json, path};
use crate::index::{Index, Origin};
use crate::model::watched_kind::WatchedKind;

const PAGE_SIZE: u32 = 500;
/// The API server's own limit on a request.
const PAGE_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Page {
    metadata: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

pub struct List<'a> {
    pub watched_kind: &'a WatchedKind,
    pub plural: &'a str,
    pub namespace: Option<&'a str>,
    pub origin: Origin,
}

pub fn field_selector(watched_kind: &WatchedKind) -> Option<&'static str> {
    (*watched_kind == WatchedKind::FailedCreates).then_some("reason=FailedCreate")
}

impl List<'_> {
    /// Returns the version from which a watch goes on.
    pub async fn apply(&self, api_server: &ApiServer, index: &Index) -> Result<String, Error> {
        let collection = path(self.watched_kind.kind().0, self.namespace, &[self.plural]);
        let fields = field_selector(self.watched_kind).unwrap_or_default();
        api_server.list(&collection, fields, |object| drop(index.apply(self.watched_kind, object, self.origin))).await
    }
}

impl ApiServer {
    pub async fn for_each(&self, collection: &str, take: impl FnMut(&Value)) -> Result<(), Error> {
        self.list(collection, "", take).await.map(drop)
    }

    /// The text of each item of a list that has no pages, from a server that is not trusted to keep it short.
    pub async fn for_each_text(&self, collection: &str, take: impl FnMut(&[u8])) -> Result<(), Error> {
        self.page(collection, CALL_DEADLINE, LARGEST_REPLY, take).await.map(drop)
    }

    async fn list(&self, collection: &str, fields: &str, mut take: impl FnMut(&Value)) -> Result<String, Error> {
        let fields = escape(fields);
        let mut next = String::new();
        loop {
            let uri = format!("{collection}?limit={PAGE_SIZE}&fieldSelector={fields}&continue={next}");
            let decode = |item: &[u8]| json::decode(item).iter().for_each(&mut take);
            let position = self.page(&uri, PAGE_DEADLINE, usize::MAX, decode).await?;
            next = escape(&position.r#continue);
            if next.is_empty() {
                return Ok(position.resource_version);
            }
        }
    }

    async fn page(
        &self,
        uri: &str,
        deadline: Duration,
        most_bytes: usize,
        mut take: impl FnMut(&[u8]),
    ) -> Result<Position, Error> {
        let answer = self.open_get(uri, &HeaderMap::new(), deadline).await?;
        let mut items = Items::default();
        answer.stream(most_bytes, |data| items.push(data, &mut take)).await?;
        // A reply that was cut short fails here.
        let page = serde_json::from_slice::<Page>(&items.rest);
        page.map(|page| page.metadata).map_err(|error| Error::BadReply(format!("the reply is not a list: {error}")))
    }
}
