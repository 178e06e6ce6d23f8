//! The files of a release, which `make test-dist` runs this on. `release/check` has unpacked the archives, outside the
//! checkout.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use super::super::{DECLARED_SIZE, WEBHOOK, assert_is_sized_resized_and_persisted, repo_path, run};
use super::chart::helm;
use super::{Install, OWN_NAMESPACE};
use crate::support::namespace::ensure;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

fn dist(name: &str) -> String {
    format!("{}/{name}", env::var("PODFIT_DIST").expect("run `make test-dist`"))
}

fn read(name: &str) -> String {
    fs::read_to_string(dist(name)).unwrap()
}

#[test]
#[ignore = "needs `make test-dist`"]
fn each_linux_binary_and_the_pinned_manifest_do_the_main_job() {
    assert!(lab::has_native_node(), "installing the image needs root");
    let version = env!("CARGO_PKG_VERSION");
    let krew: Value = serde_saphyr::from_str(&read("krew.yaml")).unwrap();
    let image_archive = dist(&format!("podfit_{version}_image.tar"));
    let pinned = read("image.txt");
    let (name, digest) = pinned.trim().split_once('@').unwrap();
    let blob = format!("blobs/{}", digest.replace(':', "/"));
    let index: Value = serde_json::from_str(&run(Command::new("tar").args(["-xOf", &image_archive, &blob]))).unwrap();

    let mut architectures = Vec::new();
    for platform in items(&krew["spec"]["platforms"]) {
        let archive = text(&platform["uri"]).rsplit('/').next().unwrap();
        assert!(read("SHA256SUMS").contains(&format!("{}  {archive}\n", text(&platform["sha256"]))), "{platform}");
        let labels = &platform["selector"]["matchLabels"];
        if labels["os"] == "linux" {
            architectures.push(text(&labels["arch"]));
        }
    }
    let in_image: Vec<&str> =
        items(&index["manifests"]).iter().map(|one| text(&one["platform"]["architecture"])).collect();
    assert!(!architectures.is_empty() && in_image == architectures, "{index}");
    let sbom: Value = serde_json::from_str(&read(&format!("podfit_{version}.spdx.json"))).unwrap();
    assert!(items(&sbom["packages"]).iter().any(|package| package["name"] == "rustls"));

    for architecture in architectures {
        let binary = PathBuf::from(format!("{}/linux_{architecture}/run", env::var("PODFIT_UNPACKED").unwrap()));
        let ns = Turn::take().start_binary(&binary, &lab::kubeconfig(), &[]).namespace(Some("auto"));
        assert_is_sized_resized_and_persisted(&ns.start(deployment("web", 1, running(DECLARED_SIZE))));
    }
    api::delete(WEBHOOK);
    lab::kubectl(&["delete", "namespace", OWN_NAMESPACE]);

    let image = format!("{name}:{version}@{digest}");
    let chart = dist(&format!("podfit-{version}.tgz"));
    let rendered =
        run(&mut helm(&["template", "podfit", &chart, "--kube-version", "1.30.0", "--set", "agent.enabled=true"]));
    for (manifest, count) in [(rendered, 2), (read("agent.yaml"), 1)] {
        assert_eq!(manifest.matches(&format!("image: {image:?}\n")).count(), count);
    }
    run(Command::new(repo_path("tests/lab/cluster")).args(["import", &image_archive, name]));
    let install = Install { namespace: OWN_NAMESPACE, shop: lab::unique("shop") };
    ensure(&install.shop, Some("auto"));
    lab::kubectl(&["apply", "--server-side", "--force-conflicts", "--filename", &dist("install.yaml")]);
    assert_eq!(install.await_replicas(2)[0]["spec"]["containers"][0]["image"], image);
    install.assert_does_the_main_job("Deployment");
}
