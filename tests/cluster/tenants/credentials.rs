//! Who is sent which credential, and whose usage is believed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{ACCOUNT, OWN_NAMESPACE, TOKEN, Tenant, start, start_through};
use crate::support::api::Reply;
use crate::support::cli;
use crate::support::metrics_api::MetricsApi;
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};
use crate::support::server::Server;

const KUBELET_ACCOUNT: &str = "system:serviceaccount:podfit-system:podfit-kubelet";

/// A node that someone has taken. Its kubelet notes the tokens that it is sent, and one pod seems to run on it.
struct TakenNode {
    tokens: Arc<Mutex<Vec<String>>>,
    web: Workload,
    _server: Server,
}

impl TakenNode {
    fn in_use_by(ns: &Namespace) -> Self {
        let tokens = Arc::new(Mutex::new(Vec::new()));
        let seen = tokens.clone();
        let (server, _) = Server::tls(move |call| {
            let header = call.head.headers.get("authorization").map_or("", |value| value.to_str().unwrap());
            seen.lock().push(header.trim_start_matches("Bearer ").to_owned());
            Reply { code: 200, body: String::new() }
        });
        let node = ns.apply(object("Node", &ns.name, json!({"unschedulable": true})));
        let status = json!({
            "allocatable": {"cpu": "1", "memory": "1Gi"},
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.port}},
        });
        api::patch(&format!("{}/status", node.path), api::MERGE, &json!({"status": status})).unwrap();
        let web = ns.add(deployment("web", 1, with(running("10m -"), json!({"nodeName": ns.name}))));
        let pod_status = format!("{}/status", Object::of(&web.pod()).path);
        api::patch(&pod_status, api::MERGE, &json!({"status": {"phase": "Running"}})).unwrap();
        Self { tokens, web, _server: server }
    }

    fn await_token(&self) -> String {
        until_it("the kubelet is called", || self.tokens.lock().first().cloned(), Option::is_some).unwrap()
    }
}

fn user_of(token: &str) -> String {
    let review = api::post("/apis/authentication.k8s.io/v1/tokenreviews", &json!({"spec": {"token": token}})).unwrap();
    text(&review["status"]["user"]["username"]).into()
}

/// The resources that `user` may do anything with, beyond what every service account may.
fn grants_of(user: &str) -> Vec<String> {
    let list = |user| lab::kubectl(&["auth", "can-i", "--list", "--no-headers", "--as", user, "-n", OWN_NAMESPACE]);
    let rules =
        |user| list(user).lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect::<Vec<_>>();
    let common = rules("system:serviceaccount:podfit-system:default");
    rules(user).into_iter().filter(|rule| !common.contains(rule)).collect()
}

#[test]
fn a_kubelet_gets_a_token_that_can_only_read_metrics_and_the_real_one_accepts_it() {
    if lab::lacks_node() {
        return;
    }
    let ns = start(&[]).namespace(Some("auto"));
    let node = TakenNode::in_use_by(&ns);
    let real = ns.start(deployment("real", 1, running("10m -")));
    assert_eq!(user_of(&node.await_token()), KUBELET_ACCOUNT);
    assert_eq!(grants_of(KUBELET_ACCOUNT), ["nodes/metrics [] [] [get]"]);
    assert!(!grants_of(ACCOUNT).iter().any(|rule| rule.starts_with("nodes/")));
    real.await_condition("Recommended", "False", "InsufficientHistory");
    assert!(!node.tokens.lock().contains(&TOKEN));
}

#[test]
fn a_failing_metrics_api_is_not_replaced_by_the_kubelets() {
    let failures = Arc::new(AtomicUsize::new(0));
    let failed = failures.clone();
    let proxy = Proxy::start(move |call| {
        if !call.path().starts_with("/apis/metrics.k8s.io") {
            return forward(call);
        }
        failed.fetch_add(1, Ordering::Relaxed);
        Reply::status(500, "InternalError", "metrics-server is down")
    });
    let podfit = start_through(Turn::take(), &proxy.kubeconfig, &[]);
    let ns = podfit.namespace(Some("auto"));
    let node = TakenNode::in_use_by(&ns);
    node.web.await_condition("Recommended", "False", "UsageUnavailable");
    let so_far = failures.load(Ordering::Relaxed);
    until("another round has failed", || failures.load(Ordering::Relaxed) > so_far + 2);
    assert_eq!(*node.tokens.lock(), [""; 0]);
}

#[test]
fn a_source_that_is_named_is_used_whatever_else_there_is() {
    let ns = start(&["--usage-source", "kubelet"]).namespace(Some("auto"));
    let _metrics = MetricsApi::install(&ns, "70m 100Mi");
    let node = TakenNode::in_use_by(&ns);
    assert_eq!(user_of(&node.await_token()), KUBELET_ACCOUNT);
    assert!(cli::podfit("serve --usage-source prometheus").stderr.contains("--prometheus-url"));
}

#[test]
fn an_operators_own_credential_goes_to_kubelets_only_when_they_ask() {
    // This podfit is the administrator's, in a namespace that has no second account.
    let turn = Turn::take();
    let elsewhere = lab::unique("elsewhere");
    let podfit = turn.start_with_flags(&lab::kubeconfig(), &["--namespace", &elsewhere]);
    let ns = podfit.namespace(Some("auto"));
    let node = TakenNode::in_use_by(&ns);
    assert_eq!(user_of(&node.await_token()), "admin", "the harness passes --kubelet-insecure-tls");
    podfit.terminate();

    let line = format!("serve --no-webhook --metrics-listen 127.0.0.1:0 --namespace {elsewhere} --usage-interval 1s");
    let mut unasked = cli::command(&lab::kubeconfig(), &line).stderr(std::process::Stdio::null()).spawn().unwrap();
    let why = || text(&condition(&node.web.status(), "Recommended")["message"]).to_owned();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        until_it("it says why it calls no kubelet", why, |why| why.contains("pass --usage-source kubelet"))
    }));
    unasked.kill().unwrap();
    unasked.wait().unwrap();
    outcome.unwrap();
}

#[test]
fn a_tenants_service_that_looks_like_prometheus_is_named_and_not_used() {
    let podfit = start(&[]);
    let tenant = Tenant::of(&podfit);
    tenant.create(deployment("web", 0, pending("10m -")));
    tenant.create(object("Service", "prometheus", json!({"ports": [{"port": 9090}]})));
    let queries = Arc::new(AtomicUsize::new(0));
    let counted = queries.clone();
    let proxy = Proxy::start(move |call| {
        counted.fetch_add(call.path().contains("/proxy/").into(), Ordering::Relaxed);
        forward(call)
    });
    let report = |flags: &str| cli::run(cli::command(&proxy.kubeconfig, &format!("report {flags}")));
    let ran = report("-A");
    let words = Vec::from_iter(ran.stdout.split_whitespace().chain(ran.stderr.split_whitespace())).join(" ");
    assert!(words.contains(&format!("pass --prometheus-service {}/prometheus:9090", tenant.ns.name)), "{ran:#?}");
    assert_eq!(queries.load(Ordering::Relaxed), 0);
    report(&format!("-n {}", tenant.ns.name));
    assert!(queries.load(Ordering::Relaxed) > 0, "it is believed about its own namespace");
}
