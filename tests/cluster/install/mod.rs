//! Installing podfit and keeping it up. These tests replace what a whole cluster shares, so `make test-install` gives
//! them clusters of their own and runs them one at a time.

mod inside;
mod load;
mod outside;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::prelude::*;

const DECLARED_SIZE: &str = "20m 32Mi";
const WANTED: &str = "30m 48Mi";
const WEBHOOK: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/podfit";

/// A path in the checkout.
fn repo_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// What a command printed, or what it said when it failed.
fn attempt(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| format!("{command:?}: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    output
        .status
        .success()
        .then(|| text(&output.stdout))
        .ok_or_else(|| format!("{command:?}: {}", text(&output.stderr)))
}

#[track_caller]
fn run(command: &mut Command) -> String {
    attempt(command).unwrap_or_else(|error| panic!("{error}"))
}

fn decoded(field: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(field)).unwrap()).unwrap()
}

fn ca_bundle() -> String {
    decoded(&api::get(WEBHOOK).unwrap()["webhooks"][0]["clientConfig"]["caBundle"])
}

/// Whether a new connection to `address` is shown that certificate.
fn serves(address: &str, certificate: &str) -> bool {
    let shown = run(Command::new("openssl").args(["s_client", "-connect", address]));
    !certificate.is_empty() && shown.contains(certificate.trim())
}

/// The sum of the series whose names and labels begin so.
fn metric(page: &str, series: &str) -> f64 {
    let lines = page.lines().filter(|line| line.starts_with(series));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Asks for [`WANTED`], and waits until a pod that then missed it could not be put down to a race with the change.
fn settle(web: &Workload) {
    web.policy(fixed(WANTED));
    web.await_next_pod(WANTED);
    web.await_phase("Settled");
    let changed: jiff::Timestamp = text(&web.status()["change"]["startedAt"]).parse().unwrap();
    until("the change is 2 s old", || jiff::Timestamp::now().as_second() > changed.as_second() + 1);
}

/// podfit's main job, with no pod replaced or restarted.
#[track_caller]
fn assert_is_sized_resized_and_persisted(web: &Workload) {
    let before = identities(&web.pods());
    web.policy(fixed(WANTED));
    web.await_resized(WANTED);
    web.await_next_pod(WANTED);
    web.policy(persisted_in_place(fixed(WANTED)));
    web.await_true("Persisted");
    assert_eq!(size(&web.template(), "app"), WANTED);
    assert_eq!(identities(&web.pods()), before);
}
