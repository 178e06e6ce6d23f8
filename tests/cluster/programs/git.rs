//! `podfit export --write`, with real git, kustomize and Helm: deploy from a checkout, export into it, and deploy again.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::run_script;
use crate::prometheus::history::{History, WEEK, replica};
use crate::prometheus::server::Prometheus;
use crate::support::cli::{self, Ran};
use crate::support::prelude::*;

/// A checkout, and a namespace that has not opted in, so that only Git can give its pods a size.
struct Repository {
    folder: TempDir,
    ns: Namespace,
}

impl Repository {
    fn new() -> Self {
        let repository =
            Self { folder: tempfile::tempdir_in(lab::dir()).unwrap(), ns: Podfit::shared().namespace(None) };
        let bin = repository.folder.path().join("bin");
        fs::create_dir_all(&bin).unwrap();
        fs::create_dir_all(repository.path("")).unwrap();
        std::os::unix::fs::symlink(run_script("tests/lab/helm", &[]), bin.join("helm")).unwrap();
        std::os::unix::fs::symlink(lab::prepare(), bin.join("podfit")).unwrap();
        repository.sh("git init -q -b main .");
        repository
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join("checkout").join(file)
    }

    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text.replace("NAMESPACE", &self.ns.name)).unwrap();
    }

    /// `$NS` is the namespace.
    fn run(&self, script: &str) -> Ran {
        let mut command = Command::new("sh");
        let path = format!("{}:{}", self.folder.path().join("bin").display(), std::env::var("PATH").unwrap());
        command.args(["-ec", script]).current_dir(self.path("")).env("PATH", path).env("HOME", self.folder.path());
        command
            .env("NS", &self.ns.name)
            .env("KUBECONFIG", lab::kubeconfig())
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy");
        cli::run(command)
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.run(script).ok()
    }

    fn commit(&self) {
        self.sh("git add -A && git -c user.name=a -c user.email=a@example.com commit -qm sizes");
    }

    fn workload(&self, name: &str) -> Workload {
        Workload(Object::of(&api::get(&format!("{}/{name}", api::collection("Deployment", &self.ns.name))).unwrap()))
    }

    /// Returns the lines that the export has removed and added, and what it has said.
    #[track_caller]
    fn go_round(&self, deploy: &str, flags: &str) -> (Vec<String>, String) {
        self.commit();
        self.sh(deploy);
        let export = format!("podfit export -n $NS --write . {flags}");
        assert_eq!(self.run(&format!("{export} --check")).code, 1);
        assert_eq!(self.sh("git status --porcelain"), "");
        let said = self.sh(&format!("{export} --summary ../summary.md"));
        let diff = self.sh("git add -A && git diff --cached -U0");
        self.commit();
        self.sh(&format!("{export} --check; {deploy}; {export} --check"));
        let is_change =
            |line: &&str| line.starts_with(['+', '-']) && !line.starts_with("+++") && !line.starts_with("---");
        (diff.lines().filter(is_change).map(|line| format!("{}{}", &line[..1], line[1..].trim())).collect(), said)
    }

    #[track_caller]
    fn await_pods(&self, workload: &str, container: &str, expected: &str) {
        let sizes = || {
            let pods = api::get(&api::collection("Pod", &self.ns.name)).unwrap();
            let own = items(&pods["items"]).iter().filter(|pod| text(&pod["metadata"]["name"]).starts_with(workload));
            own.map(|pod| size(pod, container)).collect::<Vec<_>>()
        };
        until_it(expected, sizes, |sizes| sizes.iter().any(|size| size == expected));
    }
}

/// No node is needed to see a pod's size.
fn manifest(name: &str, containers: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: {name}\nspec:\n  selector: {{matchLabels: {{app: {name}}}}}\n  template:\n    \
         metadata: {{labels: {{app: {name}}}}}\n    spec:\n      nodeSelector: {{none: none}}\n      containers:\n{containers}"
    )
}

const APP: &str = "      - name: app\n        image: app\n        resources:\n          requests:\n            cpu: \"2\" # Black Friday\n            memory: 1Gi\n";

#[test]
#[ignore = "needs `make test-programs`"]
fn a_plain_manifest_gets_its_size_from_prometheus_and_nothing_outside_is_touched() {
    let repository = Repository::new();
    let mut history = History::new(&repository.ns.name);
    for name in ["web", "linked"] {
        history.steady(&replica(name, 0), WEEK, 0.3, 200.0);
    }
    let prometheus = Prometheus::start(&history, json!({}), &[]);
    repository.write("web.yaml", &manifest("web", APP).replace('\n', "\r\n"));
    repository.write("../outside/linked.yaml", &manifest("linked", APP));
    repository.sh("chmod 640 web.yaml; ln -s ../outside/linked.yaml .; ln -s ../outside folder");

    let (diff, said) =
        repository.go_round("kubectl apply -n $NS -f .", &format!("--prometheus-url {}", prometheus.url()));
    assert_eq!(diff, ["-cpu: \"2\" # Black Friday", "-memory: 1Gi", "+cpu: \"332m\" # Black Friday", "+memory: 206Mi"]);
    repository.await_pods("web", "app", "332m 206Mi");
    assert!(said.contains("linked.yaml cannot be read: it is a link"), "{said}");
    assert_eq!(
        repository.sh("stat -c %a web.yaml; cat ../outside/linked.yaml"),
        format!("640\n{}", manifest("linked", APP))
    );
    let summary = repository.sh("cat ../summary.md");
    assert!(
        summary.contains(
            "| cpu | request 2 -> 332m | 305m | p95 of usage is 305m; a margin of 9% gives 332m | \\$38.36 | web.yaml |"
        ),
        "{summary}"
    );
    let outside = repository.run("podfit export -n $NS --write . --chart . --values linked.yaml").error();
    assert!(outside.contains("is outside"), "{outside}");
}

#[test]
#[ignore = "needs `make test-programs`"]
fn an_overlay_gets_its_own_patch_and_its_base_stays() {
    let repository = Repository::new();
    let two = format!("      - {{name: first, image: app}}\n{APP}");
    repository.write("base/all.yaml", &[manifest("web", &two), manifest("api", APP)].join("---\n"));
    repository.write("base/kustomization.yaml", "resources: [all.yaml]\n");
    repository.write("prod/api.yaml", &manifest("api", "      - name: app\n        resources: {requests: {cpu: 3}}\n"));
    repository.write(
        "prod/kustomization.yaml",
        "namespace: NAMESPACE\nnamePrefix: prod-\nresources:\n- ../base\npatches:\n- path: api.yaml # ours\n",
    );
    repository.ns.apply(policy("SizingPolicy", "all", fixed("300m -")));

    let (diff, said) = repository.go_round("kubectl apply -k prod", "--no-prometheus --kustomize prod");
    assert_eq!(diff[..2], ["-resources: {requests: {cpu: 3}}", "+resources: {requests: {cpu: 300m}}"], "{said}");
    assert!(diff[2..].iter().all(|line| line.starts_with('+')), "{diff:?}");
    assert_eq!(
        repository.sh("git diff --name-only HEAD~"),
        "prod/api.yaml\nprod/kustomization.yaml\nprod/sizes-deployment-web.yaml\n"
    );
    for name in ["prod-web", "prod-api"] {
        repository.await_pods(name, "app", "300m 1Gi");
    }
    assert_eq!(repository.workload("prod-web").template()["spec"]["containers"][0]["name"], "first");
}

#[test]
#[ignore = "needs `make test-programs`"]
fn values_are_found_in_a_new_chart_in_its_subcharts_and_where_one_feeds_two_containers() {
    let repository = Repository::new();
    repository.sh("helm create shop; helm create shop/charts/cache; helm create shop/charts/pair; rm -r shop/charts/pair/templates/*");
    let fed = |name: &str| {
        format!(
            "      - name: {name}\n        image: app\n        resources: {{{{ toJson .Values.both.resources }}}}\n"
        )
    };
    let random =
        "---\napiVersion: v1\nkind: Secret\nmetadata: {name: random}\nstringData: {password: {{ randAlpha 9 }} }\n";
    repository
        .write("shop/charts/pair/templates/pair.yaml", &(manifest("pair", &[fed("a"), fed("b")].concat()) + random));
    repository.write("shop/charts/pair/values.yaml", "both:\n  resources:\n    requests: {cpu: 2, memory: 1Gi}\n");
    repository.write("prod.yaml", "nodeSelector: {none: none}\nresources: {} # for podfit\ncache:\n    nodeSelector: {none: none}\n    resources:\n        requests:\n            cpu: 1\n");
    let sizes = [("shop", "300m 64Mi"), ("cache", "200m -"), ("a", "100m -"), ("b", "400m -")];
    repository.ns.apply(policy("SizingPolicy", "all", fixed_for(&sizes)));

    let deploy = "helm upgrade --install live shop -n $NS -f prod.yaml";
    let (_, said) = repository.go_round(deploy, "--no-prometheus --chart shop --values prod.yaml");
    assert_eq!(repository.sh("git diff --name-only HEAD~"), "prod.yaml\n");
    assert_eq!(
        repository.sh("cat prod.yaml"),
        "nodeSelector: {none: none}\nresources: # for podfit\n    requests:\n        cpu: 300m\n        memory: 64Mi\ncache:\n    nodeSelector: {none: none}\n    \
         resources:\n        requests:\n            cpu: 200m\npair:\n    both:\n        resources:\n            requests:\n                cpu: 400m\n",
        "{said}"
    );
    repository.await_pods("live-shop", "shop", "300m 64Mi");
    repository.await_pods("live-cache", "cache", "200m -");
    repository.await_pods("pair", "a", "400m 1Gi");
}

#[test]
#[ignore = "needs `make test-programs`"]
fn a_marker_names_a_value_and_the_server_knows_the_merged_size_for_its_own() {
    let repository = Repository::new();
    repository.write("shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    let container =
        "      - name: app\n        image: app\n        resources: {{ toJson (first .Values.apps).resources }}\n";
    repository.write("shop/templates/web.yaml", &manifest("web", container));
    repository.write("prod.yaml", "apps:\n- resources: # podfit: NAMESPACE/Deployment/web/app\n    requests:\n      cpu: 100m\n    limits:\n      cpu: 200m\n");
    let deploy = "helm upgrade --install live shop -n $NS -f prod.yaml";
    repository.ns.apply(policy("SizingPolicy", "all", fixed("300m -")));
    repository.ns.set_mode(Some("recommend"));
    repository.sh(deploy);
    repository.workload("web").await_true("Recommended");

    let (diff, said) = repository.go_round(deploy, "--no-prometheus");
    assert_eq!(diff, ["-cpu: 100m", "+cpu: 300m", "-cpu: 200m", "+cpu: 300m"], "{said}");
    repository.await_pods("web", "app", "300m/300m -");
    let status = until_it(
        "the size is known as merged",
        || repository.workload("web").status(),
        |status| status["merged"] == true,
    );
    assert!(
        status["floors"].is_null() && status["declared"]["containers"]["app"]["limits"]["cpu"] == "200m",
        "{status}"
    );
}

#[test]
#[ignore = "needs `make test-programs`"]
fn the_examples_script_keeps_one_branch_up_to_date() {
    let repository = Repository::new();
    repository.write("web.yaml", &manifest("web", APP));
    repository.commit();
    repository.sh("kubectl apply -n $NS -f .; git clone -q --bare . ../origin.git");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/git/update-sizes");
    let run = |size: &str| {
        repository.ns.apply(policy("SizingPolicy", "all", fixed(size)));
        let clone = "cd ..; rm -rf job; git clone -q origin.git job; cd job";
        repository.sh(&format!("{clone}; '{}' summary.md -n $NS --no-prometheus", script.display()))
    };
    assert_eq!(["2 -", "300m -", "300m -", "500m -"].map(run), ["none\n", "pushed\n", "unchanged\n", "pushed\n"]);
    let pushed = repository.sh("git -C ../origin.git log --format=%s -p -U0 main..podfit/sizes");
    assert!(pushed.matches("diff --git").count() == 1 && pushed.contains("+            cpu: \"500m\""), "{pushed}");
}
