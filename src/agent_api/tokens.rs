//! Finds out which node a bearer token speaks for, with a TokenReview. The answer is cached and renewed in the
//! background, so that no alarm waits for the API server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::api::agent::AUDIENCE;
use crate::k8s::{ApiServer, Write, path};
use crate::model::json::items;

const ACCOUNT: &str = "system:serviceaccount:podfit-agent:podfit-agent";
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";
const LONGEST_TOKEN: usize = 8 << 10;
/// A token that is in use is reviewed again after this.
const FRESH: Duration = Duration::from_secs(45);
/// So the token of an agent that has been deleted works for at most this long.
const USABLE: Duration = Duration::from_secs(90);
/// Anyone who can reach the port can cause a TokenReview, so they must not add up to load on the API server.
const PARALLEL_REVIEWS: usize = 8;
const REVIEW_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    /// The token may be good, and could not be checked.
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Clone)]
pub struct Tokens {
    api_server: ApiServer,
    /// By the token's hash. Only good tokens are kept, so there are about as many as nodes.
    known: Arc<Mutex<HashMap<Vec<u8>, Known>>>,
    reviews: Arc<Semaphore>,
}

struct Known {
    node: Arc<str>,
    reviewed: Instant,
    is_being_renewed: bool,
}

impl Tokens {
    pub fn new(api_server: ApiServer) -> Self {
        Self { api_server, known: Arc::default(), reviews: Arc::new(Semaphore::new(PARALLEL_REVIEWS)) }
    }

    pub async fn node_of(&self, token: Option<&str>) -> Result<Arc<str>, Error> {
        let token = token.filter(|token| token.len() <= LONGEST_TOKEN && claims_to_be_an_agent(token));
        let token = token.ok_or_else(|| Error::Invalid(format!("a report needs a bearer token of {ACCOUNT}")))?;
        let hash = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        if let Some(known) = self.known.lock().get_mut(&hash).filter(|known| known.reviewed.elapsed() < USABLE) {
            if known.reviewed.elapsed() > FRESH && !std::mem::replace(&mut known.is_being_renewed, true) {
                let (tokens, token, hash) = (self.clone(), token.to_owned(), hash.clone());
                tokio::spawn(async move { tokens.review(&token, hash).await });
            }
            return Ok(known.node.clone());
        }
        self.review(token, hash).await
    }

    async fn review(&self, token: &str, hash: Vec<u8>) -> Result<Arc<str>, Error> {
        let Ok(_turn) = tokio::time::timeout(REVIEW_WAIT, self.reviews.acquire()).await else {
            return Err(Error::Unavailable("too many tokens are being reviewed".into()));
        };
        let reviewed = Instant::now();
        let review = json!({"spec": {"token": token, "audiences": [AUDIENCE]}});
        let reviews = path("authentication.k8s.io/v1", None, &["tokenreviews"]);
        let reply = self.api_server.write(Write::Create, &reviews, &review).await;
        let reply = reply.map_err(|error| Error::Unavailable(format!("cannot review the token: {error}")))?;
        let node = node_in(&reply["status"]).map_err(|why| Error::Invalid(why.into()));

        let mut known = self.known.lock();
        known.remove(&hash);
        if known.len() == known.capacity() {
            known.retain(|_, known| known.reviewed.elapsed() < USABLE);
        }
        if let Ok(node) = &node {
            known.insert(hash, Known { node: node.clone(), reviewed, is_being_renewed: false });
        }
        node
    }
}

/// This proves nothing. It spares the API server the tokens that cannot be an agent's.
fn claims_to_be_an_agent(token: &str) -> bool {
    let claims = token.split('.').nth(1).and_then(|claims| URL_SAFE_NO_PAD.decode(claims).ok());
    claims
        .and_then(|claims| serde_json::from_slice::<Value>(&claims).ok())
        .is_some_and(|claims| claims["sub"] == ACCOUNT)
}

fn node_in(status: &Value) -> Result<Arc<str>, &'static str> {
    let is_for_podfit = items(&status["audiences"]).any(|audience| audience == AUDIENCE);
    if status["authenticated"] != true || !is_for_podfit || status["user"]["username"] != ACCOUNT {
        return Err("the token is not valid for the agent's account and the audience podfit");
    }
    let node = status["user"]["extra"][NODE_NAME][0].as_str();
    node.map(Arc::from).ok_or("the token names no node; it must be a pod's, on Kubernetes 1.30 or later")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_agents_account_with_podfits_audience_and_a_node_is_believed() {
        let user = json!({"username": ACCOUNT, "extra": {NODE_NAME: ["node1"]}});
        let good = json!({"authenticated": true, "audiences": [AUDIENCE], "user": user});
        assert_eq!(node_in(&good), Ok("node1".into()));
        for change in [
            json!({"authenticated": null}),
            json!({"audiences": ["https://kubernetes.default.svc"]}),
            json!({"user": {"username": "system:serviceaccount:shop:default"}}),
            json!({"user": {"extra": null}}),
        ] {
            let mut status = good.clone();
            json_patch::merge(&mut status, &change);
            assert!(node_in(&status).is_err(), "{change}");
        }
    }
}
