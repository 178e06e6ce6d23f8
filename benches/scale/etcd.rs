//! Writes objects straight into the test cluster's etcd. That is ten times as fast as the API, and lets them be a week
//! old. The API server serves them as it would any others.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::{Api, names, path, text, until};

/// etcd takes 128 operations and 1.5 MiB in one transaction.
const BATCH: usize = 64;

fn folder(kind: &str, namespace: &str) -> String {
    let (api_version, plural) = names(kind);
    let group = if api_version.starts_with("podfit.dev/") { "podfit.dev/" } else { "" };
    format!("/registry/{group}{plural}/{namespace}")
}

impl Api {
    /// The harness gives etcd the port after the API server's.
    async fn etcd(&self, client: &reqwest::Client, verb: &str, body: String) -> Result<()> {
        let url = format!("http://127.0.0.1:{}/v3/kv/{verb}", self.port + 1);
        client.post(url).body(body).send().await?.error_for_status()?.bytes().await?;
        Ok(())
    }

    /// `objects` are names and JSON. It returns once the API server's cache has them.
    pub async fn store(
        &self,
        kind: &str,
        namespace: &str,
        objects: impl Iterator<Item = (String, String)>,
    ) -> Result<()> {
        let (client, folder) = (plain_client()?, folder(kind, namespace));
        let (mut objects, mut last) = (objects.peekable(), None);
        while objects.peek().is_some() {
            let puts = objects.by_ref().take(BATCH).map(|(name, object)| {
                let [key, value] = [format!("{folder}/{name}"), object].map(|own| BASE64_STANDARD.encode(own));
                last = Some(name);
                format!(r#"{{"requestPut": {{"key": "{key}", "value": "{value}"}}}}"#)
            });
            let puts = puts.collect::<Vec<_>>().join(",");
            self.etcd(&client, "txn", format!(r#"{{"success": [{puts}]}}"#)).await?;
        }
        let Some(last) = last else { return Ok(()) };
        let cached = path(kind, namespace, &last) + "?resourceVersion=0";
        until("the API server has what etcd has", async || self.get(&cached).await.map(|_| true)).await
    }

    /// Moves etcd's revision on, with a key that the API server does not read, until it is dropped.
    pub async fn keep_writing(&self) -> Result<()> {
        let (client, put) = (plain_client()?, json!({"key": BASE64_STANDARD.encode("/bench")}).to_string());
        loop {
            self.etcd(&client, "put", put.clone()).await?;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }

    pub async fn erase(&self, kind: &str, namespace: &str) -> Result<()> {
        let [key, end] = ["/", "0"].map(|last| BASE64_STANDARD.encode(folder(kind, namespace) + last));
        self.etcd(&plain_client()?, "deleterange", json!({"key": key, "rangeEnd": end}).to_string()).await?;
        let first = path(kind, namespace, "") + "?limit=1";
        until("the objects are gone", async || Ok(self.get(&first).await?["items"] == json!([]))).await
    }
}

/// An object's name, and the object as etcd keeps it.
pub fn stored_form(mut object: Value) -> Result<(String, String)> {
    object["metadata"].as_object_mut().context("an object has no metadata")?.remove("resourceVersion");
    Ok((text(&object["metadata"]["name"]).into(), object.to_string()))
}

pub fn plain_client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?)
}
