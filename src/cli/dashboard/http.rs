//! The dashboard's two addresses: the page, and the data that it asks for every few seconds.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::report::html;

const OF_EVERY_ANSWER: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// The latest report, between those who read the clusters and those who ask for it.
#[derive(Default)]
pub struct Board {
    /// An entity tag, and JSON.
    latest: Mutex<(String, Bytes)>,
    visited: Notify,
}

impl Board {
    pub fn publish(&self, data: String) {
        // A count would begin again in the next process, while the page is still open.
        *self.latest.lock() = (format!("\"{}\"", jiff::Timestamp::now().as_nanosecond()), data.into());
    }

    /// No cluster is read again for a page that nobody has open.
    pub async fn next_visit(&self) {
        self.visited.notified().await;
    }
}

pub fn router(board: Arc<Board>) -> Router {
    let routes = Router::new().route("/", get(async || Html(html::live_page()))).route("/data", get(data));
    routes.with_state(board).layer(middleware::from_fn(only_from_here))
}

async fn data(State(board): State<Arc<Board>>, headers: HeaderMap) -> Response {
    board.visited.notify_waiters();
    let (tag, body) = board.latest.lock().clone();
    if headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == *tag) {
        return StatusCode::NOT_MODIFIED.into_response();
    }
    ([(header::ETAG, tag.as_str()), (header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Any web site can point a name of its own at 127.0.0.1, and its scripts could then read the data. The browser still
/// sends that name.
async fn only_from_here(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let mut response = if host.is_some_and(is_loopback) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "The podfit dashboard answers only as 127.0.0.1 or localhost.\n").into_response()
    };
    for (name, value) in OF_EVERY_ANSWER {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// With any port, since a tunnel may have another.
fn is_loopback(host: &str) -> bool {
    let with_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = with_port.map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|own| own.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_of_loopback_itself_are_taken() {
        assert!(["127.0.0.1:7410", "localhost", "LOCALHOST:80", "[::1]:7410", "[::1]"].into_iter().all(is_loopback));
        for host in ["", "example.com", "localhost.example.com:7410", "127.0.0.1.nip.io", "localhost:80@example.com"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
