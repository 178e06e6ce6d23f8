//! Reads a reply of the Prometheus HTTP API. Only a whole result is a result: a partial one may lack the very peak that
//! matters.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::usage::exchange::Answer;
use crate::usage::history::Error;

/// CloudWatch cuts a reply here. It adds a warning, but does not document its words.
const LEAST_SERIES_LIMIT: usize = 500;

#[derive(Debug, Deserialize)]
pub struct Series {
    pub metric: HashMap<String, String>,
    /// Unix times and values. An instant query has none.
    #[serde(default)]
    pub values: Vec<(f64, Number)>,
}

impl Series {
    /// Empty if it has no such label, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }
}

/// Prometheus writes numbers as strings. One that is no number is NaN.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f64);

/// A result that the store has cut at its limit of series.
#[derive(Debug)]
pub struct Cut {
    pub shown: Vec<Series>,
    pub warning: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply<'a> {
    status: String,
    /// The API server and AWS call it a message. Google and Azure give an object that has one.
    #[serde(alias = "message", alias = "Message")]
    error: Value,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics says it this way.
    is_partial: bool,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

pub fn series_of(answer: &Answer) -> Result<Result<Vec<Series>, Cut>, Error> {
    let (Data { result }, warning) = data_and_warning(answer)?;
    let Some(warning) = warning else { return Ok(Ok(result)) };
    if result.len() >= LEAST_SERIES_LIMIT || warning.to_ascii_lowercase().contains("truncated") {
        return Ok(Err(Cut { shown: result, warning }));
    }
    Err(Error::Failed(warning))
}

pub fn data_of(answer: &Answer) -> Result<Value, Error> {
    match data_and_warning(answer)? {
        (data, None) => Ok(data),
        (_, Some(warning)) => Err(Error::Failed(warning)),
    }
}

/// What an error reply says, if it is JSON.
pub fn message_of(answer: &Answer) -> Option<String> {
    let reply: Reply<'_> = serde_json::from_slice(&answer.body).ok()?;
    reply.error.as_str().or(reply.error["message"].as_str()).map(|message| answer.quote(message))
}

/// The warning says why the result is partial.
fn data_and_warning<T: DeserializeOwned>(answer: &Answer) -> Result<(T, Option<String>), Error> {
    let reply: Reply<'_> = serde_json::from_slice(&answer.body).unwrap_or_default();
    if reply.status != "success" {
        let cause = message_of(answer)
            .unwrap_or_else(|| "that is not a query result; check the URL and its path prefix".into());
        // 422 is a query over one of the server's limits.
        let kind = if answer.status == 422 || cause.contains("timed out") { Error::TooMuch } else { Error::Failed };
        return Err(kind(format!("Prometheus answered {}: {cause}", answer.status)));
    }
    let mut warning = reply.warnings.iter().flatten().map(String::as_str).find(|text| !text.starts_with("PromQL "));
    if reply.is_partial {
        warning.get_or_insert("some of its storage did not answer");
    }
    let data = serde_json::from_str(reply.data.map_or("", RawValue::get)).map_err(|error| {
        Error::Failed(format!("the result from Prometheus cannot be read: {}", answer.quote(&error.to_string())))
    })?;
    Ok((data, warning.map(|cause| format!("Prometheus gave a partial result: {}", answer.quote(cause)))))
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(<&str>::deserialize(deserializer)?.parse().unwrap_or(f64::NAN)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(status: u16, body: &str) -> Result<Result<Vec<Series>, Cut>, Error> {
        series_of(&Answer { status: status.try_into().unwrap(), body: body.into(), ..Answer::default() })
    }

    #[test]
    fn only_a_whole_result_is_a_result() {
        let success = |more: &str| format!(r#"{{"status": "success", "data": {{"result": []}}{more}}}"#);
        assert!(matches!(outcome(200, &success(r#", "warnings": ["PromQL info: not a counter"]"#)), Ok(Ok(_))));
        assert!(matches!(outcome(200, &success(r#", "warnings": ["results truncated due to limit"]"#)), Ok(Err(_))));
        for (status, body, expected) in [
            (200, success(r#", "warnings": ["store down"]"#).as_str(), "partial result: store down"),
            (200, &success(r#", "isPartial": true"#), "partial result"),
            (200, r#"{"status": "success"}"#, "cannot be read"),
            (200, "<html>", "path prefix"),
            (404, r#"{"error": {"code": 404, "message": "no such project"}}"#, "no such project"),
        ] {
            assert!(matches!(outcome(status, body), Err(Error::Failed(cause)) if cause.contains(expected)), "{body}");
        }
    }
}
