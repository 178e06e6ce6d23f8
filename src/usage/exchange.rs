//! One HTTP exchange with a metric store or a sign-in service. The reply is bounded in size, and whatever podfit quotes
//! from it has the request's secrets taken out, since some servers repeat a request in their errors.

use std::path::Path;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::{Client, Request, Url};

use super::history::Error;
use crate::k8s::describe;

pub const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
pub const DEADLINE: Duration = Duration::from_secs(30);
pub const LARGEST_REPLY: usize = 16 << 20;
const LONGEST_QUOTE: usize = 300;
/// A shorter part of a header, such as `Bearer`, is no secret.
const SHORTEST_SECRET: usize = 8;

#[derive(Default)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// What the request's sensitive headers held.
    pub secrets: Vec<String>,
}

impl Answer {
    /// Words from the reply, fit for a log or a condition.
    pub fn quote(&self, words: &str) -> String {
        let mut words = words.to_owned();
        for secret in &self.secrets {
            words = words.replace(secret, "[secret]");
        }
        words.lines().next().unwrap_or_default().chars().take(LONGEST_QUOTE).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn number_in_header(&self, name: &str) -> Option<u64> {
        self.header(name)?.trim().parse().ok()
    }
}

/// `server` is what errors call the other side.
pub async fn send(server: &str, client: &Client, request: Request) -> Result<Answer, Error> {
    let failed = |error: reqwest::Error| {
        let kind = if error.is_timeout() && !error.is_connect() { Error::TooMuch } else { Error::Failed };
        kind(format!("{server} cannot be reached: {}", describe(&error.without_url())))
    };
    let secrets = secrets_in(request.headers());
    let mut response = client.execute(request).await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > LARGEST_REPLY {
            return Err(too_large(server));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Answer { status: response.status(), headers: std::mem::take(response.headers_mut()), body, secrets })
}

/// Whether nobody on the network could read what is sent there.
pub fn keeps_secrets(url: &Url) -> bool {
    url.scheme() == "https" || matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

pub fn too_large(server: &str) -> Error {
    Error::TooMuch(format!("{server} answered with more than {} MiB", LARGEST_REPLY >> 20))
}

pub fn secrets_in(headers: &HeaderMap) -> Vec<String> {
    let values = headers.values().filter(|value| value.is_sensitive()).filter_map(|value| value.to_str().ok());
    values.flat_map(str::split_whitespace).filter(|part| part.len() >= SHORTEST_SECRET).map(String::from).collect()
}

/// Files with secrets are read for each request, so that they may rotate.
pub fn read_secret(path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path).map_err(|error| Error::Failed(format!("cannot read {}: {error}", path.display())))
}

pub fn secret_header(path: &Path) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::from_str(read_secret(path)?.trim())
        .ok()
        .filter(|value| !value.is_empty())
        .ok_or_else(|| Error::Failed(format!("{} must hold one line of text", path.display())))?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_has_no_secret_even_where_it_is_cut_short() {
        let mut token = HeaderValue::from_static("Bearer sesame-sesame");
        token.set_sensitive(true);
        let headers = HeaderMap::from_iter([(http::header::AUTHORIZATION, token)]);
        let answer = Answer { secrets: secrets_in(&headers), ..Answer::default() };
        assert_eq!(answer.quote("no Bearer sesame-sesame here\nmore"), "no Bearer [secret] here");
        assert!(!answer.quote(&format!("{}sesame-sesame", "x".repeat(LONGEST_QUOTE - 7))).contains("sesame"));
    }
}
