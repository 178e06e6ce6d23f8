//! The AdmissionReview on the wire. A review whose pod podfit cannot read is still answered.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use base64::{Engine, engine};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::extent::Extent;
use crate::base::reason::{Note, Reason};
use crate::model::json::{Object, Text};
use crate::model::limit_range::DEFAULTS_ANNOTATION;
use crate::model::meta::{MOST_ANNOTATION_BYTES, Meta, ObjectId, controller_among};
use crate::model::spec::PodSpec;

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";
/// The API server's own limit, and the two levels of the review around the pod.
const DEEPEST_NESTING: usize = 10_002;
/// A value can take a hundred times more room decoded than as text.
const MOST_VALUES: usize = 100_000;
/// The UID is sent back, and a client need not read what it is sent.
const LONGEST_UID: usize = 1024;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
static BASE64: LazyLock<engine::Simd> = LazyLock::new(|| engine::Simd::standard(engine::general_purpose::PAD));
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
static BASE64: LazyLock<engine::GeneralPurpose> = LazyLock::new(|| engine::general_purpose::STANDARD);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a, Content> {
    #[serde(borrow)]
    api_version: Text<'a>,
    #[serde(borrow)]
    kind: Text<'a>,
    #[serde(borrow)]
    request: RawRequest<'a, Content>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawRequest<'a, Content> {
    #[serde(borrow)]
    uid: Text<'a>,
    #[serde(borrow, default)]
    namespace: Text<'a>,
    #[serde(borrow, default)]
    operation: Text<'a>,
    #[serde(borrow, default)]
    kind: Kind<'a>,
    #[serde(borrow, default)]
    sub_resource: Text<'a>,
    object: Option<Content>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Kind<'a> {
    #[serde(borrow)]
    group: Text<'a>,
    #[serde(borrow)]
    kind: Text<'a>,
}

pub struct Request<'a> {
    uid: Text<'a>,
    /// The pod's own metadata may not have it.
    pub namespace: Text<'a>,
    pub is_pod_creation: bool,
    pub pod: Result<Pod, Note>,
}

#[derive(Deserialize)]
pub struct Pod {
    /// Only the controller, and the annotations that bear on a size.
    #[serde(deserialize_with = "slim_meta")]
    pub metadata: Meta,
    #[serde(deserialize_with = "spec")]
    pub spec: PodSpec,
}

/// One pass reads the review and its pod. Only if that fails does a second find out which of them is at fault.
pub fn parse(body: &[u8]) -> Result<Request<'_>, String> {
    let text = str::from_utf8(body).map_err(not_a_review)?;
    let extent = if text.len() > DEEPEST_NESTING { Extent::of(body) } else { Extent::default() };
    if extent.depth > DEEPEST_NESTING {
        return Err(format!("the {KIND} is nested more than {DEEPEST_NESTING} deep"));
    }
    let fault = if extent.values > MOST_VALUES {
        format!("the pod has more than {MOST_VALUES} values")
    } else {
        match serde_json::from_str::<Review<'_, Object<Pod>>>(text) {
            Ok(review) => return review.into_request(|Object(pod)| Ok(pod)),
            Err(error) => excerpt(error),
        }
    };
    serde_json::from_str::<Review<'_, IgnoredAny>>(text).map_err(not_a_review)?.into_request(|_| Err(fault))
}

fn excerpt(text: impl ToString) -> String {
    text.to_string().chars().take(300).collect()
}

fn not_a_review(why: impl ToString) -> String {
    format!("the body is not an {KIND} of {API_VERSION}: {}", excerpt(why))
}

impl<'a, Content> Review<'a, Content> {
    fn into_request(self, pod: impl FnOnce(Content) -> Result<Pod, String>) -> Result<Request<'a>, String> {
        let Self { api_version: Text(api_version), kind: Text(kind), request } = self;
        if kind != KIND || api_version != API_VERSION {
            return Err(not_a_review(format!(
                "it has kind {:?} and apiVersion {:?}",
                excerpt(kind),
                excerpt(api_version)
            )));
        }
        if request.uid.0.len() > LONGEST_UID {
            return Err(not_a_review(format!("its uid is longer than {LONGEST_UID} bytes")));
        }
        let is_pod =
            request.kind.kind.0 == "Pod" && request.kind.group.0.is_empty() && request.sub_resource.0.is_empty();
        let pod = request.object.ok_or_else(|| "the review has no object".to_owned()).and_then(pod);
        Ok(Request {
            uid: request.uid,
            namespace: request.namespace,
            is_pod_creation: is_pod && request.operation.0 == "CREATE",
            pod: pod.map_err(|fault| Reason::InvalidPod.because(fault)),
        })
    }
}

fn spec<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PodSpec, D::Error> {
    Object::deserialize(deserializer).map(|Object(spec)| spec)
}

fn slim_meta<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Meta, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        annotations: Option<Annotations>,
        #[serde(deserialize_with = "controller_among")]
        owner_references: Option<ObjectId>,
    }
    let Object(Slim { name, annotations, owner_references }) = Object::deserialize(deserializer)?;
    let annotation_bytes = annotations.as_ref().map_or(0, |annotations| annotations.bytes);
    Ok(Meta {
        name: name.unwrap_or_default(),
        annotations: annotations.map(|annotations| annotations.kept),
        annotation_bytes,
        controller: owner_references,
        ..Meta::default()
    })
}

#[derive(Default)]
struct Annotations {
    kept: BTreeMap<String, String>,
    bytes: usize,
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of annotations")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((Text(key), value)) = entries.next_entry::<Text<'de>, Option<Text<'de>>>()? {
            let Text(value) = value.unwrap_or_default();
            self.bytes += key.len() + value.len();
            if self.bytes > MOST_ANNOTATION_BYTES {
                return Err(serde::de::Error::custom("the annotations are longer than the API server allows"));
            }
            if key.starts_with("podfit.dev/") || key == DEFAULTS_ANNOTATION {
                self.kept.insert(key.into_owned(), value.into_owned());
            }
        }
        Ok(self)
    }
}

impl Request<'_> {
    /// `patch` is a JSON patch.
    pub fn allow(&self, patch: Option<&[u8]>) -> String {
        let mut reply = String::with_capacity(256 + patch.map_or(0, <[u8]>::len) / 3 * 4);
        let uid = serde_json::to_string(&self.uid.0).unwrap_or_default();
        reply.extend([r#"{"apiVersion":""#, API_VERSION, r#"","kind":""#, KIND, r#"","response":{"uid":"#, &uid]);
        if let Some(patch) = patch {
            reply.push_str(r#","patchType":"JSONPatch","patch":""#);
            BASE64.encode_string(patch, &mut reply);
            reply.push('"');
        }
        reply + r#","allowed":true}}"#
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn review(uid: &str, spec: &str) -> String {
        let request = format!(r#"{{"uid": {}, "object": {{"metadata": {{}}, "spec": {spec}}}}}"#, json!(uid));
        format!(r#"{{"apiVersion": "{API_VERSION}", "kind": "{KIND}", "request": {request}}}"#)
    }

    /// The refusal, or what is wrong with the pod, if anything is.
    fn outcome(spec: &str) -> Result<Option<String>, String> {
        parse(review("1", spec).as_bytes()).map(|request| request.pod.err().map(|note| note.detail))
    }

    #[test]
    fn nesting_is_read_as_deep_as_the_api_server_takes_it_and_no_deeper() {
        let nested = |depth| format!(r#"{{"x": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!(outcome(&nested(9998)), Ok(None));
        assert!(outcome(&nested(9999)).unwrap_err().contains("nested more than"));
        assert_eq!(outcome(&json!({"x": "\"[,".repeat(200_000)}).to_string()), Ok(None));
    }

    #[test]
    fn a_pod_that_would_be_costly_to_decode_is_still_answered() {
        let pod = |count| outcome(&json!({"containers": vec![json!({}); count]}).to_string()).unwrap();
        assert_eq!(pod(1000), None);
        assert!(pod(200_000).unwrap().contains("100000 values"));
    }

    #[test]
    fn a_uid_comes_back_as_text() {
        let (uid, long) = ("\",\"allowed\":false,\"\\\n", "u".repeat(1025));
        let reply: Value = serde_json::from_str(&parse(review(uid, "{}").as_bytes()).unwrap().allow(None)).unwrap();
        assert_eq!(reply["response"], json!({"uid": uid, "allowed": true}));
        assert!(parse(review(&long, "{}").as_bytes()).is_err());
    }
}
