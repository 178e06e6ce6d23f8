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
