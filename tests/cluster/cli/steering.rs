//! `status`, `history`, `pause`, `resume` and `promote`, and the habits that they share with kubectl.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::cli::{command, podfit, run};
use crate::support::prelude::*;

#[test]
fn a_canary_is_followed_promoted_paused_and_resumed() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 2, running("40m 64Mi")));
    let by_hand = |size| with(fixed(size), json!({"pacing": {"canaryPercent": 50, "promote": "Manual"}}));
    let mut transcript = String::new();
    let mut type_in = |line: &str| transcript += &format!("$ podfit {line}\n{}\n", ns.run(line).ok());

    web.policy(by_hand("20m 48Mi"));
    web.await_condition("ResizeBlocked", "False", "AwaitingPromotion");
    type_in("status -o wide");
    type_in("promote deployment web");
    web.await_resized("20m 48Mi");
    web.await_phase("Settled");

    type_in("pause deploy/web");
    web.await_blocked("Paused");
    web.policy(fixed("10m 48Mi"));
    ns.podfit.catch_up();
    web.await_pods("20m 48Mi");
    type_in("pause --all");
    type_in("status web");
    type_in("status -o yaml");
    type_in("resume -l app=web");
    web.await_resized("10m 48Mi");
    web.await_phase("Settled");
    type_in("history");
    type_in("history deploy/web -o json");
    ns.assert_snapshot("steering", &transcript);
}

#[test]
fn workloads_are_chosen_as_kubectl_chooses_them() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, pending("10m -")));
    let others = [("StatefulSet", "db"), ("CronJob", "nightly"), ("Rollout", "shop")];
    let [db, nightly, shop] = others.map(|(kind, name)| ns.add(workload(kind, name, 0, pending("10m -"))));
    ns.add(shop.owning(workload("ReplicaSet", "shop-1", 0, pending("10m -"))));
    until("each has a record", || [&web, &db, &nightly, &shop].iter().all(|workload| workload.record().is_object()));

    let listed = |line: &str| {
        let listed = podfit(&format!("{line} --sort name -o json")).json();
        let in_namespace = items(&listed["items"]).iter().filter(|item| item["workload"]["namespace"] == *ns.name);
        in_namespace.map(|item| text(&item["workload"]["name"])).collect::<Vec<_>>().join(" ")
    };
    let pod = format!("pod/{}", text(&web.pod()["metadata"]["name"]));
    for (names, expected) in [
        ("", "nightly web shop db"),
        ("deploy", "web"),
        ("sts db", "db"),
        ("deployments.apps/web cj/nightly", "nightly web"),
        ("rollout/shop", "shop"),
        ("db web", "web db"),
        ("-l app!=web,app!=shop", "nightly db"),
        (&pod, "web"),
    ] {
        assert_eq!(listed(&format!("status {names} -n {}", ns.name)), expected, "{names}");
    }
    assert_eq!(listed(&format!("-n {} status db", ns.name)), "db");
    assert_eq!(listed("status -A"), "nightly web shop db");
    let here = lab::kubeconfig_with(|config| {
        let mut context = config["contexts"][0].clone();
        (context["name"], context["context"]["namespace"]) = (json!("here"), json!(ns.name));
        config["contexts"].as_array_mut().unwrap().push(context);
    });
    assert_eq!(listed(&format!("status db --kubeconfig {} --context here", here.display())), "db");

    assert_eq!(ns.run("pause rollout/shop").ok(), "rollout/shop paused\n");
    shop.await_blocked("Paused");
}

#[test]
fn a_watch_prints_each_change_and_ends_quietly_when_its_reader_does() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("100m -")));
    let mut watch = command(&lab::kubeconfig(), &format!("status --watch -n {}", ns.name));
    let mut watch = watch.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().starts_with("WORKLOAD "));

    web.policy(fixed("20m -"));
    assert!(lines.any(|line| line.starts_with("deployment/web ") && line.contains("100m -> 20m")));
    ns.add(deployment("later", 0, pending("100m -")));
    assert!(lines.any(|line| line.starts_with("deployment/later ")));

    drop(lines);
    web.policy(fixed("30m -"));
    until("the watch ends", || watch.try_wait().unwrap().is_some());
    let output = watch.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn it_is_a_kubectl_plugin_with_colours_and_completions() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("100m -")));
    web.await_blocked("ScaledToZero");
    let plugin = std::path::Path::new(env!("CARGO_BIN_EXE_podfit")).parent().unwrap();
    let through_kubectl = |line: &str| {
        let mut kubectl = Command::new("kubectl");
        kubectl.env("PATH", format!("{}:{}", plugin.display(), std::env::var("PATH").unwrap()));
        kubectl.env("KUBECONFIG", lab::kubeconfig()).arg("podfit").args(line.split(' ')).args(["-n", &ns.name]);
        run(kubectl)
    };
    assert_eq!(through_kubectl("status").ok(), ns.run("status").ok());
    assert!(through_kubectl("promote web").error().contains("`kubectl podfit explain deployment/web`"));

    let is_coloured = |variables: &[&str]| {
        let mut status = command(&lab::kubeconfig(), &format!("status -n {}", ns.name));
        status.env_remove("NO_COLOR").envs(variables.iter().map(|name| (name, "1")));
        run(status).ok().contains('\x1b')
    };
    assert_eq!([&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(is_coloured), [false, true, false]);

    let script = podfit("completion bash").ok();
    let complete =
        "COMP_WORDS=(podfit restore --dry); COMP_CWORD=2; _podfit podfit --dry restore; echo ${COMPREPLY[*]}";
    let mut bash = Command::new("bash");
    let file = lab::dir().join(lab::unique("completion"));
    std::fs::write(&file, format!("{script}\n{complete}")).unwrap();
    bash.arg(file);
    assert_eq!(run(bash).ok(), "--dry-run\n");
}

#[test]
fn every_namespace_that_is_named_is_used() {
    let [one, other, third] = [(); 3].map(|()| Namespace::auto());
    let workloads = [&one, &other, &third].map(|ns| ns.add(deployment("web", 0, pending("100m -"))));
    workloads.iter().for_each(|web| web.await_blocked("ScaledToZero"));
    let both = |line: &str| podfit(&format!("-n {} {line} -n {}", one.name, other.name));
    let status = both("status").ok();
    assert!(status.starts_with("NAMESPACE ") && status.matches(" deployment/web ").count() == 2, "{status}");
    assert_eq!(both("pause deploy/web").ok().lines().count(), 2);
    for web in &workloads {
        web.annotate("podfit.dev/promote", Some("now"));
    }
    both("restore --all").ok();
    let marks = workloads
        .map(|web| ["paused", "promote"].map(|key| annotation(&web.read(), &format!("podfit.dev/{key}")).is_some()));
    assert_eq!(marks, [[true, false], [true, false], [false, true]]);
}

#[test]
fn restore_leaves_the_annotation_of_a_later_podfit() {
    let ns = Namespace::auto();
    let web =
        ns.start(with(deployment("web", 1, pending("100m -")), json!({"spec": {"strategy": {"type": "Recreate"}}})));
    web.policy(persisted_at_once(fixed("50m -")));
    until_eq(|| size(&web.template(), "app"), "50m -");
    until("the persist has ended", || web.status()["persisting"].is_null());
    let later = r#"{"version":99}"#;
    web.annotate(DECLARED, Some(later));
    let ran = ns.run("restore deploy/web --allow-rollout --timeout 5s");
    assert!(ran.code == 1 && ran.stdout.contains("has version 99"), "{ran:#?}");
    assert_eq!(annotation(&web.read(), DECLARED), Some(later));
}
