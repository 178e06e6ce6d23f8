//! What the webhook answers when called directly, with bodies that no API server should send.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use kube::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::support::api::Reply;
use crate::support::prelude::*;

/// Recorded from kube-apiserver 1.34.
const REVIEWS: [&str; 3] = [
    include_str!("reviews/deployment.json"),
    include_str!("reviews/envelope.json"),
    include_str!("reviews/native-sidecar.json"),
];

/// The webhook, and a workload whose pods it sizes.
struct Webhook {
    client: Client,
    owners: Value,
    ns: Namespace,
}

impl Webhook {
    fn connect() -> Self {
        let ns = Namespace::auto();
        let web = ns.add(deployment("web", 0, pending("100m/500m 128Mi/256Mi")));
        web.policy(fixed("400m 192Mi"));
        web.await_next_pod("400m/500m 192Mi/256Mi");

        let secret = api::get("/api/v1/namespaces/podfit-system/secrets/podfit-webhook-tls").unwrap();
        let authority = BASE64_STANDARD.decode(text(&secret["data"]["ca.crt"])).unwrap();
        let mut config = Config::new(ns.podfit.webhook_url().parse().unwrap());
        config.root_cert = Some(vec![CertificateDer::from_pem_slice(&authority).unwrap().to_vec()]);
        let owners = web.submission()["metadata"]["ownerReferences"].take();
        Self { client: api::client(config), owners, ns }
    }

    /// A recorded admission request, readdressed to the workload.
    fn review(&self, recorded: &str) -> Value {
        let metadata = json!({"namespace": self.ns.name, "ownerReferences": self.owners, "managedFields": null});
        let request = json!({"namespace": self.ns.name, "object": {"metadata": metadata}});
        with(serde_json::from_str(recorded).unwrap(), json!({"request": request}))
    }

    fn post(&self, body: impl Into<Vec<u8>>) -> Reply {
        let request = Request::post("/mutate?timeout=2s").header("content-type", "application/json");
        api::exchange(&self.client, request.body(body.into()).unwrap())
    }

    /// Asserts that the pod is allowed, and returns it with the patch applied, if there is one.
    #[track_caller]
    fn admit(&self, review: &Value) -> Option<Value> {
        let answer = self.post(review.to_string()).json();
        let answer = answer.unwrap_or_else(|reply| panic!("{reply:?} for {review}"));
        let response = &answer["response"];
        assert_eq!(answer["apiVersion"], "admission.k8s.io/v1");
        assert_eq!(answer["kind"], "AdmissionReview");
        assert_eq!(response["uid"], review["request"]["uid"]);
        assert_eq!(response["allowed"], true, "{review}");

        let patch = BASE64_STANDARD.decode(response.get("patch")?.as_str().unwrap()).unwrap();
        assert_eq!(response["patchType"], "JSONPatch");
        let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
        let mut pod = review["request"]["object"].clone();
        if let Err(error) = json_patch::patch(&mut pod, &patch) {
            panic!("{error}: {patch} does not apply to {pod}");
        }
        Some(pod)
    }
}

fn replaced(review: &Value, in_pod: &str, value: Value) -> Value {
    let mut review = review.clone();
    *review["request"]["object"].pointer_mut(in_pod).unwrap() = value;
    review
}

#[test]
fn a_recorded_review_gets_a_patch_that_applies() {
    let webhook = Webhook::connect();
    let pod = webhook.admit(&webhook.review(REVIEWS[0])).unwrap();
    assert_eq!([size(&pod, "app"), size(&pod, "proxy")], ["400m/500m 192Mi/256Mi", "- -"]);
    assert!(annotation(&pod, DECLARED).is_some());
}

#[test]
fn the_largest_review_that_a_server_can_send_is_answered() {
    let webhook = Webhook::connect();
    // Nearly 3 MiB, which JSON escaping makes six times as long.
    let arguments = json!(["\u{1}".repeat(3_000_000)]);
    let mut review = webhook.review(REVIEWS[0]);
    review["request"]["object"]["spec"]["containers"][0]["args"] = arguments;
    let answer = webhook.post(review.to_string()).json().unwrap();
    assert_eq!(answer["response"]["allowed"], true);
    assert!(answer["response"]["patch"].is_string(), "{answer}");
}

#[test]
fn a_pod_that_cannot_be_understood_is_admitted_unchanged_and_counted() {
    let webhook = Webhook::connect();
    let review = webhook.review(REVIEWS[0]);
    let cpu = "/spec/containers/0/resources/requests/cpu";
    for (path, value) in [
        ("", json!("a pod")),
        ("/spec", json!(7)),
        ("/spec/containers", json!({"app": {}})),
        ("/spec/containers/0/resources", json!("plenty")),
        (cpu, json!("lots")),
        (cpu, json!(["100m"])),
    ] {
        let before = webhook.ns.podfit.admissions("unreadable");
        assert_eq!(webhook.admit(&replaced(&review, path, value.clone())), None, "{value}");
        assert!(webhook.ns.podfit.admissions("unreadable") > before, "{value} at {path:?}");
    }
}

#[test]
fn a_pod_with_impossible_values_is_admitted_unchanged() {
    let webhook = Webhook::connect();
    let review = webhook.review(REVIEWS[0]);
    let memory = "/spec/containers/0/resources/requests/memory";
    for (path, value) in [
        ("/spec/containers", Value::Null),
        (memory, json!("-1")),
        (memory, json!("100E")),
        (memory, json!("1e4294967297")),
        (memory, json!("9".repeat(100_000))),
    ] {
        assert_eq!(webhook.admit(&replaced(&review, path, value.clone())), None, "{value:.40}");
    }
}

#[test]
fn a_body_that_is_no_admission_review_gets_a_400_that_says_why() {
    let webhook = Webhook::connect();
    let nested = "[".repeat(100_000);
    let bodies: [&[u8]; 9] = [
        b"",
        b"hello",
        b"\xff\xfe\x00",
        b"[]",
        b"{}",
        br#"{"apiVersion": "v1", "kind": "Pod", "spec": {}}"#,
        br#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {}}"#,
        &REVIEWS[0].as_bytes()[..900],
        nested.as_bytes(),
    ];
    for (n, body) in bodies.into_iter().enumerate() {
        let before = webhook.ns.podfit.admissions("bad_request");
        let reply = webhook.post(body);
        assert_eq!(reply.code, 400, "body {n}: {reply:?}");
        assert!(reply.body.contains("AdmissionReview"), "body {n}: {reply:?}");
        assert!(webhook.ns.podfit.admissions("bad_request") > before, "body {n}");
    }
    assert_eq!(webhook.ns.podfit.get("/healthz").code, 200);
}

#[test]
fn the_metrics_port_ends_a_silent_connection_and_refuses_an_endless_header() {
    let podfit = Podfit::shared();
    let last_words = |request: String| {
        let (mut stream, mut reply) = (TcpStream::connect(podfit.metrics_address()).unwrap(), [0; 12]);
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let length = stream.read(&mut reply).unwrap();
        String::from_utf8_lossy(&reply[..length]).into_owned()
    };
    assert_eq!(last_words(String::new()), "");
    assert_eq!(last_words(format!("{:a<16384}", "GET /healthz HTTP/1.1\r\nPadding: ")), "HTTP/1.1 431");
}

/// The JSON pointer of every value within `value`.
fn pointers(value: &Value, prefix: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, v)| (key.replace('/', "~1"), v)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(n, v)| (n.to_string(), v)).collect(),
        _ => Vec::new(),
    };
    let deeper = children.into_iter().flat_map(|(key, v)| pointers(v, &format!("{prefix}/{key}")));
    deeper.chain([prefix.to_owned()]).collect()
}

#[test]
fn junk_in_any_field_of_a_pod_never_gets_it_denied_or_a_patch_that_fails() {
    let webhook = Webhook::connect();
    for recorded in REVIEWS {
        let review = webhook.review(recorded);
        for path in pointers(&review["request"]["object"], "") {
            for junk in [json!(null), json!(-1), json!(""), json!([]), json!([null]), json!({})] {
                webhook.admit(&replaced(&review, &path, junk));
            }
        }
    }
    assert_eq!(webhook.ns.podfit.get("/healthz").code, 200);
}
