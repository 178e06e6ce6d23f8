//! Decides which CAs the API server is told to trust, and when a replica may switch to a new certificate.
//!
//! A new CA is published before any replica serves its certificate, and the old one stays for an hour after. So no
//! admission request fails during a rotation.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::annotation::Annotation;
use crate::base::schedule::{Span, Time};

/// A replica learns of a new mounted pair only when its kubelet does.
const OVERLAP: Span = Span::hours(1);
/// Each API server learns of a new caBundle through a watch of its own.
const SETTLE: Span = Span::seconds(5);

/// On the MutatingWebhookConfiguration: what its caBundle should hold. Anything else there is not podfit's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    current: String,
    retired: Vec<Retired>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Retired {
    certificate: String,
    until: Time,
}

impl Annotation for Trust {
    const KEY: &str = "podfit.dev/authorities";
}

impl Trust {
    /// `None` for junk, which is repaired like a caBundle. A later podfit's version is not overwritten.
    pub fn read(annotation: &str) -> Result<Option<Self>, String> {
        let version = serde_json::from_str::<Value>(annotation).ok().and_then(|value| value["version"].as_u64());
        match Self::parse(annotation) {
            Err(cause) if version > Some(1) => Err(cause),
            parsed => Ok(parsed.ok()),
        }
    }

    /// With `current` as the CA from now on. `served` is the CA of the certificate that is still in use.
    pub fn moved_to(mut self, current: &str, served: Option<&str>, now: Time) -> Self {
        self.retired.retain(|old| now < old.until && old.certificate != current);
        let previous = std::mem::replace(&mut self.current, current.into());
        for certificate in [previous.as_str()].into_iter().chain(served) {
            if !["", current].contains(&certificate) && self.retired.iter().all(|old| old.certificate != certificate) {
                self.retired.push(Retired { certificate: certificate.into(), until: now + OVERLAP });
            }
        }
        self
    }

    pub fn ca_bundle(&self) -> String {
        let retired = self.retired.iter().map(|old| &old.certificate);
        [&self.current].into_iter().chain(retired).map(|pem| format!("{}\n", pem.trim())).collect()
    }
}

pub fn includes(ca_bundle: &str, authority: &str) -> bool {
    ca_bundle.contains(authority.trim())
}

/// Holds a new certificate back until its CA has been in the caBundle for a while.
#[derive(Default)]
pub struct Handover {
    /// The new certificate's CA, and since when it has been seen there.
    published: Option<(String, Time)>,
}

impl Handover {
    /// `served` and `new` are the two certificates' CAs.
    pub fn may_switch(&mut self, served: Option<&str>, new: &str, ca_bundle: &str, now: Time) -> bool {
        let since = self.published.take().filter(|(known, _)| known == new).map_or(now, |(_, since)| since);
        self.published = includes(ca_bundle, new).then(|| (new.into(), since));
        match served {
            Some(served) if served != new => {
                self.published.is_some() && (now >= since + SETTLE || !includes(ca_bundle, served))
            }
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(1_800_000_000);

    #[test]
    fn an_old_ca_stays_beside_the_new_one_for_an_hour() {
        let rotated = Trust::default().moved_to("old", None, NOW).moved_to("new", Some("old"), NOW);
        assert_eq!(rotated.ca_bundle(), "new\nold\n");
        assert_eq!(rotated.clone().moved_to("new", Some("new"), NOW + Span::minutes(59)), rotated);
        assert_eq!(rotated.moved_to("new", Some("new"), NOW + OVERLAP).ca_bundle(), "new\n");
    }

    #[test]
    fn the_ca_in_use_is_kept_even_if_the_annotation_was_lost() {
        assert_eq!(Trust::default().moved_to("new", Some("old"), NOW).ca_bundle(), "new\nold\n");
    }

    #[test]
    fn a_leader_whose_mount_is_behind_keeps_the_newer_ca() {
        let rotated = Trust::default().moved_to("new", Some("old"), NOW);
        assert_eq!(rotated.moved_to("old", Some("old"), NOW).ca_bundle(), "old\nnew\n");
    }

    #[test]
    fn a_certificate_from_a_new_ca_waits_until_that_has_been_published_for_a_while() {
        let mut handover = Handover::default();
        let mut may_switch = |bundle, seconds| handover.may_switch(Some("old"), "new", bundle, NOW + Span(seconds));
        assert!(!may_switch("old", 0) && !may_switch("old", 60));
        assert!(!may_switch("new old", 61) && !may_switch("new old", 65));
        assert!(may_switch("new old", 66));
    }

    #[test]
    fn there_is_no_wait_when_nothing_is_gained_by_it() {
        for (served, bundle) in [(None, ""), (Some("new"), "new"), (Some("old"), "new")] {
            assert!(Handover::default().may_switch(served, "new", bundle, NOW), "{served:?} {bundle}");
        }
    }

    #[test]
    fn junk_is_replaced_and_a_later_version_is_not() {
        assert_eq!(Trust::read("junk"), Ok(None));
        assert!(Trust::read(r#"{"version":2}"#).unwrap_err().contains("has version 2"));
    }

    #[test]
    fn version_1_opens_whole() {
        let stored = r#"{"current":"a","retired":[{"certificate":"b","until":"2026-01-01T00:00:00Z"}],"version":1}"#;
        assert_eq!(Trust::parse(stored).unwrap().text(), stored);
    }
}
