//! A proxy between podfit and the real API server, where a test can watch, delay, refuse or answer
//! podfit's calls.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures::StreamExt;
use http::request::Parts;
use kube::Client;
use serde_json::{Value, json};

use super::api::{self, ADMIN, ANONYMOUS, Reply};
use super::lab;
use super::server::{Call, Server, answer, json_response};

pub struct Proxy {
    /// Leads to the proxy.
    pub kubeconfig: PathBuf,
    _server: Server,
}

impl Proxy {
    /// `handler` answers every call but watches, and may [`forward`] it.
    pub fn start(handler: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        Self::rewriting(handler, |_| ())
    }

    /// Also applies `rewrite` to every object on its way back, in lists and watches too.
    pub fn rewriting(handler: impl Fn(&Call) -> Reply + Send + Sync + 'static, rewrite: fn(&mut Value)) -> Self {
        // Making a client blocks, which the handlers may not do.
        LazyLock::force(&ANONYMOUS);
        let handler = Arc::new(handler);
        let router = Router::new().fallback(move |request: Request| async move {
            let mut query = request.uri().query().unwrap_or_default().split('&');
            if query.any(|pair| pair == "watch=true" || pair == "watch=1") {
                return watch(request.into_parts().0, rewrite).await;
            }
            let respond = move |call| {
                let Reply { code, body } = handler(&call);
                Reply { code, body: rewritten(body.as_bytes(), rewrite) }
            };
            answer(request, respond).await
        });
        let server = Server::plain(router);
        let cluster = json!({"server": format!("http://127.0.0.1:{}", server.port)});
        let kubeconfig = lab::kubeconfig_with(|config| config["clusters"][0]["cluster"] = cluster);
        Self { kubeconfig, _server: server }
    }
}

/// The real server's answer.
pub fn forward(call: &Call) -> Reply {
    api::exchange(client_for(&call.head), upstream(&call.head, call.body.clone()))
}

/// A call keeps its own credential. One with none is made as the administrator.
fn client_for(head: &Parts) -> &'static Client {
    if head.headers.contains_key("authorization") { &ANONYMOUS } else { &ADMIN }
}

fn upstream(head: &Parts, body: Vec<u8>) -> Request<Vec<u8>> {
    let mut request = Request::builder().method(&head.method).uri(&head.uri);
    for name in ["accept", "authorization", "content-type", "user-agent"] {
        if let Some(value) = head.headers.get(name) {
            request = request.header(name, value);
        }
    }
    request.body(body).unwrap()
}

async fn watch(head: Parts, rewrite: fn(&mut Value)) -> Response {
    let Ok(response) = client_for(&head).send(upstream(&head, Vec::new()).map(Into::into)).await else {
        return json_response(502, Body::empty());
    };
    let code = response.status().as_u16();
    let mut unfinished = Vec::new();
    let events = Body::new(response.into_body()).into_data_stream().map(move |chunk| {
        unfinished.extend_from_slice(&chunk?);
        let mut lines = String::new();
        while let Some(end) = unfinished.iter().position(|&byte| byte == b'\n') {
            lines += &rewritten(&unfinished[..end], rewrite);
            lines.push('\n');
            unfinished.drain(..=end);
        }
        Ok::<_, axum::Error>(lines)
    });
    json_response(code, Body::from_stream(events))
}

/// Rewrites an object, the items of a list, or the object of a watch event.
fn rewritten(body: &[u8], rewrite: fn(&mut Value)) -> String {
    let Ok(mut value) = serde_json::from_slice::<Value>(body) else {
        return String::from_utf8_lossy(body).into_owned();
    };
    if let Some(Value::Array(items)) = value.get_mut("items") {
        items.iter_mut().for_each(rewrite);
    } else if let Some(object) = value.get_mut("object") {
        rewrite(object);
    } else {
        rewrite(&mut value);
    }
    value.to_string()
}
