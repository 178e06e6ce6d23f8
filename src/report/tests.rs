//! One small report, built from a made-up cluster and rendered in each format.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::cluster::Findings;
use super::export::diff;
use super::inputs::{Inputs, Source, WorkloadUsage};
use super::table::Layout;
use super::workload::NamedWorkload;
use super::*;
use crate::fixtures::spec;
use crate::model::cluster_state::ClusterState;
use crate::model::meta::{BuiltIn, Meta};
use crate::model::watched_kind::WatchedKind;
use crate::plan::observed::WorkloadState;
use crate::report::preview::{Evidence, preview};

const PRICES: Prices = Prices { core_month: 20.0, gib_month: 5.0 };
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

/// `text` is the name of the workload, of the cluster and the namespace in the title, and of the Prometheus in the notes.
fn cluster_naming(text: &str) -> Cluster {
    let (cluster, workload) = cluster_with(text);
    let state = WorkloadState::default();
    let findings = Findings::of(&Inputs {
        name: text,
        cluster: &cluster,
        namespaces: &Namespaces::one(text),
        now: Time(0),
        prices: PRICES,
        by: &By::Namespace,
        workloads: vec![WorkloadUsage { workload: &workload, source: None, state: &state, share_of_time: None }],
        store: Some((Source::Prometheus, text)),
        unused_store: None,
        sampling_error: None,
        unreadable: &[],
    });
    Cluster { name: text.into(), findings: Some(findings), error: None }
}

fn report_on(clusters: &[Cluster]) -> Report<'_> {
    Report::new(clusters, &By::Namespace, PRICES, false, Time(0))
}

fn page_naming(text: &str) -> String {
    html::page(&report_on(&[cluster_naming(text)]))
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

#[test]
fn the_table_and_the_page_give_the_same_headline() {
    let clusters = [cluster_naming("web")];
    let report = report_on(&clusters);
    let headline = "podfit would save $40.00 a month: 40% of the $100 that requests cost";
    assert!(table::text(&report, Layout::default()).contains(headline));
    assert_eq!(between(&html::page(&report), "<h1>", "</h1>"), headline);
}

#[test]
fn a_hostile_name_adds_no_markup_to_the_page() {
    let page = page_naming(HOSTILE);
    assert_eq!(page.matches('<').count(), page_naming("web").matches('<').count());
    let escaped = "=1+1&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&quot;&amp;";
    assert_eq!(page.matches(escaped).count(), 5, "twice in the title and in the header, and once in the notes");
    let rows: Value = serde_json::from_str(between(&page, r#"id="data">"#, "</script>")).unwrap();
    assert_eq!(rows["workloads"][0]["name"], HOSTILE);
}

#[test]
fn the_page_may_load_nothing_and_run_only_its_own_script() {
    let page = page_naming("web");
    let hash = BASE64_STANDARD.encode(digest(&SHA256, between(&page, "<script>", "</script>").as_bytes()));
    assert_eq!(
        between(&page, r#"http-equiv="Content-Security-Policy" content=""#, "\""),
        format!("default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'")
    );
}

#[test]
fn a_hostile_name_is_no_formula_and_cannot_steer_a_terminal() {
    let clusters = [cluster_naming(HOSTILE), Cluster { name: "b".into(), findings: None, error: Some(HOSTILE.into()) }];
    let report = report_on(&clusters);
    let sheet = csv::containers(&report).unwrap();
    assert_eq!([sheet.matches("=1+1").count(), sheet.matches(",\"'=1+1").count()], [2, 2]);
    assert!(!table::text(&report, Layout { is_wide: true, ..Layout::default() }).contains("\u{1b}[2J"));
}

#[test]
fn clusters_add_up_and_one_that_has_two_contexts_counts_once() {
    let twin = Cluster { name: "twin".into(), ..cluster_naming("web") };
    let dead = Cluster { name: "dead".into(), findings: None, error: Some("no route".into()) };
    let clusters = [cluster_naming("web"), dead, cluster_naming("api"), twin];
    let report = json!(report_on(&clusters));
    let savings: Vec<&Value> = (0..4).map(|position| &report["clusters"][position]["monthlySaving"]).collect();
    assert_eq!(savings, [40.0, 0.0, 40.0, 0.0]);
    assert_eq!([&report["summary"]["monthlySaving"], &report["summary"]["totals"]["shop"]["monthlySaving"]], [80.0; 2]);
    assert_eq!(report["clusters"][1]["error"], "no route");
    assert!(report["notes"].to_string().contains("twin: This is the same cluster as web"), "{}", report["notes"]);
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
