//! `podfit export`, with its patches applied by kubectl's own kustomize.

use std::fs;

use crate::support::prelude::*;

#[test]
fn the_patches_apply_to_every_kind_and_a_second_export_keeps_them() {
    let ns = Podfit::shared().namespace(None);
    let early = [container("migrate", "100m 64Mi"), sidecar("proxy", "500m 256Mi")];
    let with_sidecar = with(pending("2/4 128Mi/192Mi"), json!({"initContainers": early}));
    let resized = "300m/4 256Mi/256Mi";
    // Each with its sizes afterwards, and the QoS class that it must keep.
    let cases = [
        (deployment("my.web", 1, with_sidecar.clone()), resized, "Burstable"),
        (deployment("my-web", 1, pending("1500m/1500m 1Gi/1Gi")), "300m/300m 256Mi/256Mi", "Guaranteed"),
        (deployment("boxed", 1, enveloped("200m/1 128Mi/1Gi", pending("100m 64Mi"))), "300m 256Mi", "Burstable"),
        (workload("StatefulSet", "db", 1, pending("2/2 1Gi/1Gi")), "2/2 1Gi/1Gi", "Guaranteed"),
        (workload("DaemonSet", "agent", 1, pending("-/1 -")), "300m/1 256Mi", "Burstable"),
        (workload("ReplicaSet", "plain", 1, pending("1 1Gi")), "300m 256Mi", "Burstable"),
        (workload("CronJob", "nightly", 1, with_sidecar), resized, "Burstable"),
        (workload("Job", "once", 1, pending("1 1Gi")), "1 1Gi", "Burstable"),
    ];
    ns.apply(policy("SizingPolicy", "all", fixed_for(&[("app", "300m 256Mi"), ("proxy", "50m 64Mi")])));
    let sizes = fixed("300m 256Mi");
    ns.apply(policy("SizingPolicy", "guaranteed", with(proportional(sizes), json!({"target": {"name": "my-web"}}))));

    // As in many repositories, the manifests get their namespace from the kustomization.
    let folder = tempfile::tempdir_in(lab::dir()).unwrap();
    let write = |name: &str, content: String| fs::write(folder.path().join(name), content).unwrap();
    let manifests = cases.iter().map(|(workload, ..)| {
        with(workload.clone(), json!({"apiVersion": api::describe(text(&workload["kind"])).0})).to_string()
    });
    write("workloads.yaml", manifests.collect::<Vec<_>>().join("\n---\n"));
    let apply = |components: &[&str]| {
        let kustomization = json!({"namespace": ns.name, "resources": ["workloads.yaml"], "components": components});
        write("kustomization.yaml", kustomization.to_string());
        lab::kubectl(&["apply", "--kustomize", folder.path().to_str().unwrap()]);
    };
    apply(&[]);

    let diff = ns.run("export --no-prometheus").ok();
    let exported = ns.run("export --no-prometheus -o kustomize");
    ns.assert_snapshot("export", &diff);
    ns.assert_snapshot("export-kustomize", &format!("{}{}", exported.stdout, exported.stderr));
    fs::create_dir(folder.path().join("sizes")).unwrap();
    write("sizes/kustomization.yaml", exported.stdout.clone());
    apply(&["sizes"]);

    for (manifest, expected, qos) in &cases {
        let stored = Workload(Object::of(&with(manifest.clone(), json!({"metadata": {"namespace": ns.name}}))));
        let created = ns.dry_run(&pod(stored.template()["spec"].clone())).unwrap();
        assert_eq!(
            (size(&created, "app").as_str(), text(&created["status"]["qosClass"])),
            (*expected, *qos),
            "{}",
            stored.name
        );
        let early: Vec<&str> =
            items(&created["spec"]["initContainers"]).iter().map(|init| text(&init["name"])).collect();
        if *expected == resized {
            assert_eq!((early, size(&created, "proxy")), (vec!["migrate", "proxy"], "50m 64Mi".into()));
        }
    }
    assert_eq!(ns.run("export --no-prometheus -o kustomize").ok(), exported.stdout);
    assert_eq!(ns.run("export --no-prometheus deployments").ok(), "");

    // What the Component does not change still comes from the base, and a container that leaves the base stays away.
    let base = fs::read_to_string(folder.path().join("workloads.yaml")).unwrap();
    let build = |from: &str, to: &str| {
        write("workloads.yaml", base.replace(from, to));
        std::process::Command::new("kubectl").arg("kustomize").arg(folder.path()).output().unwrap()
    };
    assert!(String::from_utf8(build(r#""cpu":"4""#, r#""cpu":"7""#).stdout).unwrap().contains("cpu: \"7\""));
    assert!(!build("proxy", "other").status.success());
}

#[test]
fn every_export_removes_a_cpu_limit_that_a_policy_has_asked_to_go() {
    let ns = Podfit::shared().namespace(None);
    let manifest = with(deployment("web", 0, pending("500m/500m 64Mi/64Mi")), json!({"apiVersion": "apps/v1"}));
    let web = ns.add(manifest.clone());
    web.policy(with(fixed("200m 32Mi"), json!({"qos": "Relax", "cpu": {"limits": "Remove"}})));
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("sizes")).unwrap();
    write("web.yaml", manifest.to_string());
    write("kustomization.yaml", json!({"resources": ["web.yaml"], "components": ["sizes"]}).to_string());
    for _ in 0..2 {
        write("sizes/kustomization.yaml", ns.run("export --no-prometheus -o kustomize").ok());
        let built: Value =
            serde_saphyr::from_str(&lab::kubectl(&["kustomize", folder.path().to_str().unwrap()])).unwrap();
        assert_eq!(size(&built["spec"]["template"], "app"), "200m 32Mi/64Mi");
        ns.apply(built);
    }
}
