//! Checkouts in memory. The tests with real kustomize and Helm are among the cluster's.

mod bytes;

use super::checkout::Checkout;
use super::summary;
use super::write::write;
use crate::fixtures::pod_resources;
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::ObjectId;
use crate::report::preview::Preview;
use crate::report::workload::NamedWorkload;

fn manifest(containers: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web}}\nspec:\n  template:\n    spec:\n{containers}\n"
    )
}

fn with_cpu(request: &str) -> String {
    manifest(&format!("      containers: [{{name: app, resources: {{requests: {{cpu: {request}}}}}}}]"))
}

/// The files afterwards, and what it says. `web` is in each of `namespaces`.
fn export(files: &[(&str, &str)], namespaces: &[&str], declared: &str, steady: &str) -> (Vec<String>, String) {
    let checkout = Checkout {
        files: files.iter().map(|(name, text)| (name.into(), (*text).into())).collect(),
        ..Checkout::default()
    };
    let workloads = namespaces.iter().map(|namespace| NamedWorkload {
        key: WorkloadKey { namespace: (*namespace).into(), uid: (*namespace).into() },
        id: ObjectId::new("apps/v1", "Deployment", "web", (*namespace).into()),
        labels: Default::default(),
    });
    let workloads: Vec<_> = workloads.collect();
    let preview = || Preview {
        declared_template: pod_resources(declared),
        committed_template: pod_resources(declared),
        sized_template: pod_resources(steady),
        ..Preview::default()
    };
    let sizes: Vec<_> = workloads.iter().map(|workload| (workload, preview())).collect();
    let outcome = write(&checkout, &sizes, None, 10).unwrap();
    let after = files.iter().map(|(name, _)| checkout.text(&outcome.edits, name.as_ref()).unwrap().into());
    (after.collect(), summary::lines(&outcome).join("\n"))
}

#[test]
fn only_a_size_that_is_far_enough_is_written_and_a_second_run_changes_nothing() {
    let (files, said) = export(&[("web.yml", &with_cpu("1"))], &["shop"], "app 1", "app 250m");
    assert_eq!(
        (&files[0], said.as_str()),
        (&with_cpu("250m"), "web.yml: shop/Deployment/web/app cpu request 1 -> 250m")
    );
    for (in_git, steady) in [("250m", "app 250m"), ("250m", "app 260m"), ("1", "app 901m")] {
        assert_eq!(
            export(&[("web.yml", &with_cpu(in_git))], &["shop"], "app 1", steady),
            (vec![with_cpu(in_git)], String::new())
        );
    }
}

#[test]
fn a_workload_is_found_in_a_list_among_other_documents_and_files() {
    let list = |cpu: &str| {
        let web = serde_json::json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "shop"},
            "spec": {"template": {"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]}}}});
        format!(
            "---\n# empty\n---\n- 1\n---\n{:#}",
            serde_json::json!({"kind": "List", "items": [{"kind": "Service"}, web]})
        )
    };
    let elsewhere = with_cpu("1").replace("name: web", "name: web, namespace: test");
    let others = [
        ("a.yaml", "{{- if .x }}\n: ["),
        ("b.json", ""),
        ("c.yaml", &elsewhere),
        ("c/Chart.yaml", "name: c"),
        ("c/templates/web.yaml", &with_cpu("1")),
    ];
    let (files, _) =
        export(&[&[("all.yaml", list("1").as_str())], &others[..]].concat(), &["shop"], "app 1", "app 250m");
    assert_eq!(files, [vec![list("250m")], others.map(|(_, text)| text.to_owned()).into()].concat());
}

#[test]
fn on_any_doubt_nothing_changes_and_the_cause_is_named() {
    let (plain, overlay) = (with_cpu("1"), "resources: [../base]");
    let aliased = manifest(
        "      containers:\n      - {name: app, resources: &both {requests: {cpu: 1}}}\n      - {name: b, resources: *both}",
    );
    let bases = [
        ("base/web.yaml", &*plain),
        ("base/kustomization.yaml", "resources: [./web.yaml]"),
        ("a/kustomization.yaml", overlay),
        ("b/kustomization.yml", overlay),
    ];
    for (files, cause) in [
        (&[("a.yaml", &*plain), ("b.yaml", &plain)][..], "in both a.yaml and b.yaml"),
        (&[("a.yaml", &aliased)], "anchor or alias"),
        (&[("a.yaml", &with_cpu("'${CPU}'"))], "template expression"),
        (&[("a.yaml", &with_cpu("{{ cpu }}"))], "template expression"),
        (&[("a.yaml", &(plain.clone() + "sops: {mac: x}"))], "SOPS"),
        (&[("a.yaml", &with_cpu("2"))], "its request is 2 in the checkout and 1 in the cluster"),
        (&[("a.yaml", &(plain.clone() + "]"))], "a.yaml cannot be read"),
        (&[("a.yaml", "a: b")], "# podfit: shop/Deployment/web/app"),
        (&[("a.yaml", "a: b # podfit: shop/deployment/web/app")], "a.yaml:1 is not on a resources key"),
        (&bases, "a base that several overlays share"),
    ] {
        let (after, said) = export(files, &["shop"], "app 1", "app 250m");
        assert!(said.starts_with("Skipped shop/Deployment/web/app cpu: ") && said.contains(cause), "{cause}: {said}");
        assert!(after.iter().zip(files).all(|(after, (_, before))| after == before), "{cause}");
    }
    assert!(export(&[("a.yaml", &plain)], &["shop", "test"], "app 1", "app 250m").1.contains("also matches test/"));
}

#[test]
fn a_marker_wins_and_a_block_with_two_gets_the_larger_size() {
    let values = |cpu: &str| {
        format!(
            "values:\n  # podfit: shop/Deployment/web/app\n  sidecarResources: # podfit: shop/Deployment/web/b\n    requests:\n      cpu: {cpu}\n"
        )
    };
    let (files, said) = export(
        &[("release.yaml", &values("1")), ("web.yaml", &with_cpu("1"))],
        &["shop"],
        "app 1; b 1",
        "app 250m; b 500m",
    );
    assert_eq!(files, [values("500m"), with_cpu("1")], "{said}");
    let (files, said) = export(&[("release.yaml", &values("1"))], &["shop"], "app 1; b 1", "app 250m; b 1");
    assert!(files == [values("1")] && said.contains("also feeds shop/Deployment/web/b, which needs more"), "{said}");
    assert!(
        export(&[("release.yaml", &values("1"))], &["shop"], "app 1", "app 250m").1.contains("export both together")
    );
}

#[test]
fn containers_and_their_pod_level_resources_are_written_together_or_not_at_all() {
    let pod = |a: &str, b: &str, pod: &str| {
        let block = |cpu: &str| format!("resources: {{requests: {{cpu: {cpu}}}}}");
        manifest(&format!(
            "      {}\n      containers: [{{name: a, {}}}, {{name: b, {}}}]",
            block(pod),
            block(a),
            block(b)
        ))
    };
    let run =
        |text: &str| export(&[("web.yaml", text)], &["shop"], "a 1; b 1; pod 2", "a 2; b 950m; pod 2950m").0.remove(0);
    assert_eq!(run(&pod("1", "1", "2")), pod("2", "950m", "2950m"));
    assert_eq!(run(&pod("1", "1", "$POD")), pod("1", "1", "$POD"));
}
