//! Why a call to the API server failed.
//!
//! Callers ask the questions below and never search a message. The API server tells some failures apart only by its
//! wording, so that wording is known here, and in `plan::refusal` for a refused resize.

use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use serde_json::Value;

use crate::model::json::items;
use crate::plan::refusal::Denial;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server answered, and did not carry the call out.
    #[error("{}", .0.message)]
    Denied(Denial),
    #[error("{0}")]
    Unreachable(String),
    /// The server's certificate does not verify.
    #[error("{0}")]
    Untrusted(String),
    #[error("no answer within {} s", .0.as_secs())]
    TimedOut(Duration),
    /// The reply is too large, or is not what was asked for.
    #[error("{0}")]
    BadReply(String),
    /// The write fence stopped the call before it was sent.
    #[error("this replica is no longer the leader")]
    NotLeader,
    #[error("the workload keeps changing")]
    KeepsChanging,
}

impl Error {
    /// For a call that got no whole answer.
    pub(super) fn transport(error: &(dyn StdError + 'static)) -> Self {
        if is_invalid_certificate(error) {
            Self::Untrusted(describe(error))
        } else {
            Self::Unreachable(describe(error))
        }
    }

    /// For an answer with a status other than 2xx.
    pub(super) fn denied(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let plain = || format!("{code} {}", String::from_utf8_lossy(body).trim().chars().take(300).collect::<String>());
        Self::Denied(Denial {
            code,
            message: status["message"].as_str().map_or_else(plain, String::from),
            names_object: status["details"]["name"].is_string(),
            causes: items(&status["details"]["causes"])
                .filter_map(|cause| Some(cause["reason"].as_str()?.into()))
                .collect(),
        })
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Denied(denial) => Some(denial.code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Someone else wrote the object first.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Validation, admission or authorization refused the call, so the same call would be refused again.
    pub fn is_rejected(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 422))
    }

    /// A JSON patch failed one of its tests, or named a path that no longer exists.
    pub fn is_stale_json_patch(&self) -> bool {
        self.says("server rejected our request")
    }

    /// The write named a UID, and another object has taken the name since.
    pub fn is_uid_mismatch(&self) -> bool {
        self.says("metadata.uid")
    }

    pub fn is_namespace_terminating(&self) -> bool {
        self.says("being terminated")
    }

    /// RBAC refused the call. Quotas and admission webhooks answer 403 too.
    pub fn lacks_permission(&self) -> bool {
        self.code() == Some(403) && self.says(" cannot ")
    }

    fn says(&self, words: &str) -> bool {
        matches!(self, Self::Denied(denial) if denial.message.contains(words))
    }
}

/// An error with its causes, which libraries keep out of the top message.
pub fn describe(error: &(dyn StdError + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string);
    causes.fold(String::new(), |text, cause| match text.as_str() {
        "" => cause,
        known if known.contains(&cause) => text,
        _ => format!("{text}: {cause}"),
    })
}

fn is_invalid_certificate(error: &(dyn StdError + 'static)) -> bool {
    if let Some(tls) = error.downcast_ref::<rustls::Error>() {
        return matches!(tls, rustls::Error::InvalidCertificate(_));
    }
    // The `source` of an I/O error skips the error that it wraps.
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => is_invalid_certificate(wrapped),
        None => error.source().is_some_and(is_invalid_certificate),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_that_answers_403_is_not_a_missing_permission() {
        let forbidden =
            |message: &str| Error::denied(403, serde_json::json!({"message": message}).to_string().as_bytes());
        let rbac = forbidden(r#"pods is forbidden: User "a" cannot list resource "pods""#);
        let quota = forbidden(r#"pods "web" is forbidden: exceeded quota: team"#);
        assert!(rbac.lacks_permission() && rbac.is_rejected());
        assert!(!quota.lacks_permission() && quota.is_rejected());
    }

    #[test]
    fn an_answer_that_is_no_status_object_is_quoted_with_its_code() {
        assert_eq!(Error::denied(502, b"Bad Gateway\n").to_string(), "502 Bad Gateway");
    }
}
