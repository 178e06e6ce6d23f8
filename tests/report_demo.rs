//! `podfit report --demo`, on a machine with no cluster, no kubeconfig and no environment.

use std::process::{Command, Output};

use serde_json::{Value, json};

fn run(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_podfit")).env_clear().args(["report", "--demo"]).args(arguments).output().unwrap()
}

fn printed(arguments: &[&str]) -> String {
    let output = run(arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_format_says_that_the_data_is_generated() {
    for arguments in [&[][..], &["-o", "wide"]] {
        assert!(printed(arguments).starts_with("DEMO, from generated data\n"));
    }
    assert!(printed(&["-o", "html"]).contains("<title>podfit report (demo, from generated data)"));
    assert!(printed(&["-o", "yaml"]).contains("\ndemo: true\n"));
    let sheet = printed(&["-o", "csv"]);
    assert_eq!(sheet.lines().filter(|row| row.starts_with("demo-shop,")).count(), 7, "{sheet}");
}

#[test]
fn it_shows_a_saving_a_shortage_and_what_holds_sizes_back() {
    let report: Value = serde_json::from_str(&printed(&["-o", "json"])).unwrap();
    let item =
        |name: &str| report["items"].as_array().unwrap().iter().find(|item| item["workload"]["name"] == name).unwrap();
    assert_eq!([&report["demo"], &item("storefront")["source"]], [&json!(true), &json!("Generated")]);
    assert!(item("storefront")["monthlyChange"].as_f64() < Some(-100.0), "{}", item("storefront"));
    assert_eq!([&report["summary"]["underSized"], &item("thumbnails")["underSized"]], [&json!(1), &json!(true)]);
    assert_eq!(item("payments")["containers"][0]["cpu"]["target"], "236m");
    assert!(item("checkout")["higherTarget"]["monthlyChange"].as_f64() < Some(-10.0), "{}", item("checkout"));
    for (name, reason) in [
        ("checkout", "HPAInRange"),
        ("payments", "HPAParked"),
        ("orders-db", "QosWouldChange"),
        ("reviews", "InsufficientHistory"),
    ] {
        assert_eq!(item(name)["heldBy"][0]["reason"], reason, "{}", item(name));
    }
}

#[test]
fn workloads_can_be_chosen_and_a_cluster_cannot() {
    assert_eq!(printed(&["deploy/search", "-o", "csv"]).lines().count(), 2);
    let refused = run(&["--context", "production"]);
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("'--demo' cannot be used with '--context"),
        "{refused:?}"
    );
}

const RELAX: &str = "\
apiVersion: podfit.dev/v1alpha1
kind: SizingPolicy
metadata: {name: relax}
spec:
  target: {name: orders-db}
  qos: Relax
";

fn with_policy(bytes: &[u8], format: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    run(&["--policy", file.path().to_str().unwrap(), "-o", format])
}

#[test]
fn a_policy_from_a_file_frees_what_was_held_back_however_the_file_was_saved() {
    let summary = |output: Output| serde_json::from_slice::<Value>(&output.stdout).unwrap()["summary"].take();
    let (before, after) = (summary(run(&["-o", "json"])), summary(with_policy(RELAX.as_bytes(), "json")));
    let dollars = |amount: &Value| amount.as_f64().unwrap();
    let gain = dollars(&after["monthlySaving"]) - dollars(&before["monthlySaving"]);
    assert!(gain > 50.0 && (gain - dollars(&before["heldBack"]["QosWouldChange"])).abs() < 0.02, "{before} {after}");
    assert_eq!(after["policy"], json!({"matched": 1, "monthlySavingWithout": before["monthlySaving"]}));
    assert!(after["heldBack"]["QosWouldChange"].is_null());

    let from_windows = format!("\u{feff}{}", RELAX.replace('\n', "\r\n"));
    let in_utf16: Vec<u8> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let among_others = format!("---\n# All of it\n---\nkind: Service\napiVersion: v1\n---\n{RELAX}---\n");
    let as_list = json!({"kind": "List", "items": [serde_saphyr::from_str::<Value>(RELAX).unwrap()]}).to_string();
    for bytes in [from_windows.as_bytes(), &in_utf16, among_others.as_bytes(), as_list.as_bytes()] {
        assert_eq!(summary(with_policy(bytes, "json")), after, "{}", String::from_utf8_lossy(bytes));
    }
}

#[test]
fn a_policy_that_the_cluster_would_refuse_is_an_error_that_names_the_cause() {
    for (right, wrong, cause) in [
        ("qos:", "qso:", "there is no field spec.qso; did you mean qos?"),
        ("{name: orders-db}", "{nmae: orders-db}", "there is no field spec.target.nmae"),
        ("{name: orders-db}", "orders-db", "spec.target must be"),
        ("  qos:", "qos:", "settings go under spec"),
        ("Relax", "relaxed", "unknown variant `relaxed`"),
        ("qos: Relax", "pacing: {canaryPercent: 200}", "must be at most 100"),
        ("qos: Relax", "cpu: {min: '2', max: '1'}", "cpu.min 2 is above cpu.max 1"),
        ("{name: relax}", "{name: relax, namespace: other}", "is for namespace other"),
        ("{name: relax}", "{}", "no metadata.name"),
        ("kind: SizingPolicy", "kind: Policy", "neither SizingPolicy nor"),
        ("v1alpha1", "v1", "must have apiVersion"),
        (RELAX, "", "it has no SizingPolicy"),
        ("spec:", "spec: [", "line"),
    ] {
        let output = with_policy(RELAX.replace(right, wrong).as_bytes(), "wide");
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && error.contains(cause), "{wrong}: {error}");
    }
}

#[test]
fn totals_by_team_add_up_to_the_headline_and_workloads_come_by_their_stake() {
    let report: Value = serde_json::from_str(&printed(&["--by", "team", "-o", "json"])).unwrap();
    let (summary, cents) = (&report["summary"], |amount: &Value| (100.0 * amount.as_f64().unwrap()).round() as i64);
    let teams = summary["totals"].as_object().unwrap();
    assert_eq!(teams.keys().collect::<Vec<_>>(), ["catalog", "orders", "web"]);
    assert_eq!(teams.values().map(|team| cents(&team["monthlySaving"])).sum::<i64>(), cents(&summary["monthlySaving"]));
    let names: Vec<&Value> = (0..3).map(|position| &report["items"][position]["workload"]["name"]).collect();
    assert_eq!(names, ["storefront", "search", "orders-db"]);

    let sheet = printed(&["--by", "team", "--totals", "-o", "csv"]);
    assert!(sheet.starts_with("team,workloads,") && sheet.lines().count() == 4, "{sheet}");
}
