//! A container that runs shell commands on cue, in its main process, so that a test decides when it fails.

use std::fs;
use std::path::PathBuf;

use super::evidence::{is_ready, name, restarts};
use crate::support::prelude::*;

const SCRIPT: &str = r#"
httpd -p 8080 -h /tmp
while sleep 0.5; do
  [ -e /cues/$HOSTNAME ] || continue
  mv /cues/$HOSTNAME /tmp/cue
  . /tmp/cue
  touch /cues/$HOSTNAME.done
done"#;

/// Shared with the pods, as /cues.
fn cues() -> PathBuf {
    lab::shared_dir().join("cues")
}

/// The spec of a pod whose container `app` takes cues.
pub fn actor(size: &str) -> Value {
    actor_with(size, json!({}))
}

/// An actor that is Ready only once it is told to be, and not after a restart.
pub fn probed_actor(size: &str, extra: Value) -> Value {
    let probe = json!({"httpGet": {"port": 8080, "path": "/ready"}, "periodSeconds": 1, "timeoutSeconds": 5});
    actor_with(size, with(json!({"readinessProbe": probe}), extra))
}

fn actor_with(size: &str, extra: Value) -> Value {
    fs::create_dir_all(cues()).unwrap();
    let app = json!({"command": ["sh", "-c", SCRIPT], "volumeMounts": [{"name": "cues", "mountPath": "/cues"}]});
    let volumes = json!({"volumes": [{"name": "cues", "hostPath": {"path": cues()}}]});
    with(running_with(&[with(with(container("app", size), app), extra)]), volumes)
}

/// A command that needs that many Mi for a moment, and ends the container if the kernel kills it. The runtime misses
/// the OOM event of a container that exits at once, hence the pause.
pub fn spike(mebibytes: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1 || {{ sleep 2; exit 137; }}")
}

/// Has the pod run a command, and does not wait for it.
pub fn cue(pod: &Value, command: &str) {
    let path = cues().join(name(pod));
    let _ = fs::remove_file(path.with_extension("done"));
    fs::write(path.with_extension("draft"), command).unwrap();
    fs::rename(path.with_extension("draft"), path).unwrap();
}

/// Waits until the pod has come through its latest cue alive.
#[track_caller]
pub fn await_survival(pod: &Value) {
    until(&format!("{} has run its cue", name(pod)), || cues().join(name(pod)).with_extension("done").exists());
}

/// Has the pod take that many Mi and keep them for five minutes.
pub fn hold(pod: &Value, mebibytes: u32) {
    // dd fills its buffer before it writes the first byte, and then blocks on the pipe.
    let reader = "{ head -c 1 >/dev/null; touch /tmp/held; sleep 300; }";
    let wait = "until [ -e /tmp/held ]; do sleep 0.2; done";
    cue(pod, &format!("dd if=/dev/zero bs={mebibytes}M count=1 | {reader} &\n{wait}"));
    await_survival(pod);
}

/// Cues a command that ends the container, and waits until it runs again.
#[track_caller]
pub fn crash(pod: &Value, command: &str) {
    let object = Object::of(pod);
    let before = restarts(&object.read());
    cue(pod, command);
    until_it("the container runs again", || object.read(), |pod| restarts(pod) > before && is_ready(pod));
}

#[track_caller]
pub fn set_ready(pod: &Value, ready: bool) {
    cue(pod, if ready { "touch /tmp/ready" } else { "rm /tmp/ready" });
    until_eq(|| is_ready(&Object::of(pod).read()), ready);
}
