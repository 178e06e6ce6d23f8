//! The cluster that the harness started: what it can do, and what is installed in it once.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, io, thread};

use serde_json::{Value, json};

use super::api;
use super::read::{items, text};
use super::wait::until;

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run these tests with `make test`"))
}

/// The administrator's kubeconfig. The user's own is never a fallback.
pub fn kubeconfig() -> PathBuf {
    setting("PODFIT_LAB_KUBECONFIG").into()
}

/// Where logs and scratch files go.
pub fn dir() -> PathBuf {
    setting("PODFIT_LAB_DIR").into()
}

/// A folder that every node sees at the same path.
pub fn shared_dir() -> PathBuf {
    dir().join("shared")
}

/// A busybox image whose default command sleeps.
pub fn image() -> String {
    env::var("PODFIT_LAB_IMAGE").unwrap_or_else(|_| "lab.local/busybox:1".into())
}

/// Whether the server's InPlacePodVerticalScaling gate is on.
pub fn can_resize() -> bool {
    env::var("PODFIT_LAB_RESIZE").as_deref() != Ok("0")
}

/// The server's minor version: 34 for 1.34.3.
pub fn minor() -> u32 {
    let version = api::get("/version").unwrap();
    let minor = text(&version["minor"]).trim_end_matches('+');
    minor.parse().unwrap()
}

/// Whether the calling test must be skipped for lack of a node. In CI that is a failure.
pub fn lacks_node() -> bool {
    kubeconfig();
    let is_lacking = setting("PODFIT_LAB_NODE") == "none";
    if is_lacking {
        skip_outside_ci(&format!("a node: {}", setting("PODFIT_LAB_NO_NODE")));
    }
    is_lacking
}

/// The same, for a test that reaches into its node's cgroups, processes or pod network.
pub fn lacks_native_node() -> bool {
    let is_lacking = !has_native_node();
    if is_lacking {
        skip_outside_ci("a native node, which takes root");
    }
    is_lacking
}

/// Whether the calling test must be skipped because Kubernetes is older than 1.`least`.
pub fn lacks_version(least: u32) -> bool {
    let is_lacking = minor() < least;
    if is_lacking {
        skip(&format!("Kubernetes 1.{least}"));
    }
    is_lacking
}

fn skip_outside_ci(need: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "{} needs {need}", test_name());
    skip(need);
}

/// `make test` gathers these in a file, to list them at its end.
fn skip(need: &str) {
    let line = format!("{} needs {need}\n", test_name());
    match env::var("PODFIT_SKIPPED_TESTS") {
        Ok(list) => File::options().create(true).append(true).open(list).unwrap().write_all(line.as_bytes()).unwrap(),
        // Unlike `eprintln!`, this is not captured.
        Err(_) => io::stderr().write_all(format!("\n*** SKIPPED {line}").as_bytes()).unwrap(),
    }
}

pub fn has_native_node() -> bool {
    setting("PODFIT_LAB_NODE") == "native"
}

/// Whether any node runs under qemu with no KVM, and so is many times slower.
pub fn has_emulated_node() -> bool {
    env::var("PODFIT_LAB_EMULATED").as_deref() == Ok("1")
}

pub fn test_name() -> String {
    thread::current().name().unwrap_or("test").to_owned()
}

/// `prefix` with a random suffix, so that a cluster can serve more than one run.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:06x}", rand::random::<u32>() >> 8)
}

/// Writes a kubeconfig that is the administrator's after `edit`.
pub fn kubeconfig_with(edit: impl FnOnce(&mut Value)) -> PathBuf {
    let view = kubectl(&["config", "view", "--flatten", "--minify", "--output=json"]);
    let mut config = serde_json::from_str(&view).unwrap();
    edit(&mut config);
    let path = dir().join(unique("kubeconfig"));
    fs::write(&path, config.to_string()).unwrap();
    path
}

pub fn kubectl(args: &[&str]) -> String {
    let mut command = Command::new("kubectl");
    command.env("KUBECONFIG", kubeconfig());
    command.arg("--cache-dir").arg(dir().join("kubectl-cache"));
    let output = command.args(args).output().expect("kubectl is on PATH");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "kubectl {args:?}: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// The host and port at which the tests reach a node's kubelet.
pub fn kubelet_address(node: &Value) -> String {
    let port = &node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"];
    format!("{}:{port}", text(&node["status"]["addresses"][0]["address"]))
}

/// Installs the CRDs, once, and returns a copy of the binary that no later build can replace.
pub fn prepare() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let crds = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/crds.yaml");
        kubectl(&["apply", "--server-side", "--force-conflicts", "-f", crds]);
        for kind in ["SizingPolicy", "ClusterSizingPolicy", "WorkloadSize"] {
            await_served(kind);
        }
        for kind in ["VerticalPodAutoscaler", "Rollout", "Worker"] {
            install_crd(kind);
        }
        let copy = dir().join("podfit");
        fs::copy(env!("CARGO_BIN_EXE_podfit"), &copy).unwrap();
        copy
    });
    &BINARY
}

/// Installs a CRD that takes any content, status included, for a kind of another project.
pub fn install_crd(kind: &str) {
    let (api_version, plural, _) = api::describe(kind);
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    api::apply(json!({
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{group}"),
            "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version, "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    }))
    .unwrap();
    await_served(kind);
}

fn await_served(kind: &str) {
    let (api_version, ..) = api::describe(kind);
    until(&format!("{kind} is served"), || {
        let found = api::get(&format!("/apis/{api_version}")).unwrap_or_default();
        items(&found["resources"]).iter().any(|r| r["kind"] == kind) && api::get(&api::collection(kind, "")).is_ok()
    });
}
