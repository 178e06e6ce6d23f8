//! One small report, built from a made-up cluster and rendered in each format.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::export::diff;
use super::inputs::WorkloadUsage;
use super::workload::NamedWorkload;
use super::*;
use crate::fixtures::spec;
use crate::model::cluster_state::ClusterState;
use crate::model::meta::{BuiltIn, Meta};
use crate::model::watched_kind::WatchedKind;
use crate::plan::observed::WorkloadState;
use crate::report::preview::{Evidence, preview};

const HOSTILE: &str = "=1+1</script><img src=x onerror=alert(1)>\"&\u{1b}[2J";

/// A Deployment of two pods that request 2 cores and 2Gi each, and a policy that fixes their CPU at 1 core.
fn cluster_with(name: &str) -> (ClusterState, NamedWorkload) {
    let mut cluster = ClusterState::default();
    let metadata = |name| json!({"name": name, "namespace": "shop", "uid": name});
    let deployment = json!({"replicas": 2, "template": {"spec": spec("app 2 2Gi")}});
    let policy = json!({"source": {"fixed": [{"container": "app", "cpu": "1"}]}});
    for (kind, object) in [
        (WatchedKind::Namespaces, json!({"metadata": {"name": "shop"}})),
        (WatchedKind::Controllers(BuiltIn::Deployment), json!({"metadata": metadata(name), "spec": deployment})),
        (WatchedKind::Policies, json!({"metadata": metadata("all"), "spec": policy})),
    ] {
        let meta = Meta::deserialize(&object["metadata"]).unwrap();
        cluster.apply(&meta, kind.digest(&meta, Some(&object)));
    }
    let (key, id, labels) = crate::plan::workload::workloads(&cluster).next().unwrap();
    (cluster, NamedWorkload { key, id, labels })
}

/// `text` is the name of the workload, of the namespace in the title, and of the Prometheus in the notes.
fn report_naming(text: &str) -> Report {
    let (cluster, workload) = cluster_with(text);
    let state = WorkloadState::default();
    Report::new(&Inputs {
        cluster: &cluster,
        namespaces: &Namespaces::one(text),
        now: Time(0),
        prices: Prices { core_month: 20.0, gib_month: 5.0 },
        is_demo: false,
        workloads: vec![WorkloadUsage { workload: &workload, source: None, state: &state, share_of_time: None }],
        prometheus: Some(text),
        unused_prometheus: None,
        sampling_error: None,
        unreadable: &[],
    })
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

#[test]
fn the_table_and_the_page_give_the_same_headline() {
    let report = report_naming("web");
    let headline = "podfit would save $40.00 a month: 40% of the $100 that requests cost";
    assert!(table::text(&report, false).contains(headline));
    assert_eq!(between(&html::page(&report), "<h1>", "</h1>"), headline);
}

#[test]
fn a_hostile_name_adds_no_markup_to_the_page() {
    let page = html::page(&report_naming(HOSTILE));
    assert_eq!(page.matches('<').count(), html::page(&report_naming("web")).matches('<').count());
    let escaped = "=1+1&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&quot;&amp;";
    assert_eq!(page.matches(escaped).count(), 3, "in the title, the header and the notes");
    let rows: Value = serde_json::from_str(between(&page, r#"id="data">"#, "</script>")).unwrap();
    assert_eq!(rows[0]["name"], HOSTILE);
}

#[test]
fn the_page_may_load_nothing_and_run_only_its_own_script() {
    let page = html::page(&report_naming("web"));
    let hash = BASE64_STANDARD.encode(digest(&SHA256, between(&page, "<script>", "</script>").as_bytes()));
    assert_eq!(
        between(&page, r#"http-equiv="Content-Security-Policy" content=""#, "\""),
        format!("default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'")
    );
}

#[test]
fn a_hostile_name_is_no_formula_and_cannot_steer_a_terminal() {
    let report = report_naming(HOSTILE);
    assert!(csv::sheet(&report).unwrap().contains(",\"'=1+1"));
    assert!(!table::text(&report, true).contains("\u{1b}[2J"));
}

#[test]
fn the_diff_has_the_changed_value_and_its_neighbours() {
    let (cluster, workload) = cluster_with("web");
    let sized = preview(&cluster, &workload.key, &WorkloadState::default(), Evidence::AsPoliciesAsk, Time(0)).unwrap();
    let text = anstream::adapter::strip_str(&diff::of(&workload, &sized)).to_string();
    let expected = [
        "--- shop/deployment/web (declared)",
        "+++ shop/deployment/web (steady)",
        "@@ containers: app @@",
        " requests:",
        "-  cpu: 2",
        "+  cpu: 1",
        "   memory: 2Gi",
    ];
    assert_eq!(text.lines().collect::<Vec<_>>(), expected);
}
