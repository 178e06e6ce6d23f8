//! Rollouts, rotations, crashes and outages, with two replicas behind the Service.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use super::super::load::Load;
use super::super::{
    DECLARED_SIZE, WANTED, WEBHOOK, attempt, ca_bundle, decoded, metric, repo_path, run, serves, settle,
};
use super::{Install, OWN_NAMESPACE, metrics_of};
use crate::support::namespace::ensure;
use crate::support::prelude::*;

const SECRET: &str = "/api/v1/namespaces/podfit-system/secrets/podfit-webhook-tls";

fn stored(key: &str) -> String {
    decoded(&api::get(SECRET).unwrap_or_default()["data"][key])
}

/// Disturbs the Secret, and waits until both replicas serve a new certificate without having restarted.
fn rotate(install: &Install, disturb: impl FnOnce()) {
    let (old, before) = (stored("tls.crt"), identities(&install.replicas()));
    disturb();
    let new = until_it("there is a new certificate", || stored("tls.crt"), |new| !new.is_empty() && *new != old);
    for pod in install.replicas() {
        until("it is served", || serves(&format!("{}:8443", text(&pod["status"]["podIP"])), &new));
    }
    assert_eq!(identities(&install.replicas()), before);
}

#[test]
fn no_pod_fails_or_goes_unsized_through_a_new_certificate_a_new_ca_and_a_rollout() {
    let Some(install) = Install::from_manifest() else { return };
    ensure(&install.shop, Some("initial"));
    let web = install.add(deployment("web", 0, pending(DECLARED_SIZE)));
    settle(&web);
    let old_ca = stored("ca.crt");

    Load::assert_all_sized(&web, 1000, |load| {
        let someone_elses_key = json!({"data": {"tls.key": api::get(SECRET).unwrap()["data"]["ca.key"]}});
        for change in [json!({"data": {"tls.crt": ""}}), someone_elses_key] {
            rotate(&install, || drop(api::patch(SECRET, api::MERGE, &change).unwrap()));
            assert_eq!(stored("ca.crt"), old_ca);
            load.await_more();
        }
        rotate(&install, || api::delete(SECRET));
        assert_ne!(stored("ca.crt"), old_ca);
        assert!(ca_bundle().contains(&old_ca) && ca_bundle().contains(&stored("ca.crt")));
        load.await_more();

        let before = identities(&install.replicas());
        lab::kubectl(&["rollout", "restart", "deployment/podfit", "--namespace", OWN_NAMESPACE]);
        install.await_rollout();
        assert!(identities(&install.replicas()).iter().all(|replica| !before.contains(replica)));
    });
    assert_eq!(metric(&metrics_of(&install.leader()), "podfit_bypassed_pods_total "), 0.0);

    let whole = ca_bundle();
    let overwrite = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": "anVuaw=="}]);
    api::patch(WEBHOOK, "application/json-patch+json", &overwrite).unwrap();
    until_eq(ca_bundle, whole);
    web.await_next_pod(WANTED);
}

/// SIGKILL, through the node's own containerd.
fn kill(pod: &Value) {
    let id = text(&pod["status"]["containerStatuses"][0]["containerID"]).trim_start_matches("containerd://");
    let node = fs::read_to_string(lab::dir().join("pid")).unwrap();
    let ctr = ["ctr", "--namespace", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", id];
    run(Command::new("nsenter").args(["--target", node.trim(), "--mount"]).args(ctr));
}

#[test]
fn a_killed_leader_is_replaced_and_pods_that_missed_it_are_counted_and_resized() {
    let Some(install) = Install::from_manifest() else { return };
    let web = install.add(deployment("web", 1, pending(DECLARED_SIZE)));
    let witness = install.add(deployment("witness", 1, pending(DECLARED_SIZE)));
    settle(&web);
    let first = web.pod()["metadata"]["name"].take();

    kill(&install.leader());
    let killed = Instant::now();
    web.scale(100);
    witness.policy(fixed(WANTED));
    witness.await_pods(WANTED);
    let took = killed.elapsed();

    web.await_rollout();
    web.await_pods(WANTED);
    let failures = format!("/api/v1/namespaces/{}/events?fieldSelector=reason%3DFailedCreate", install.shop);
    assert_eq!(api::list(&failures), [Value::Null; 0]);
    let missed = |pod: &&Value| annotation(pod, "podfit.dev/resized").is_some() && pod["metadata"]["name"] != first;
    let bypassed = web.pods().iter().filter(missed).count();
    println!("a new leader had resized a pod after {took:.1?}; {bypassed} of 99 pods had bypassed the webhook");
    assert_eq!(metric(&metrics_of(&install.leader()), "podfit_bypassed_pods_total "), bypassed as f64);
}

/// Silently drops all traffic between pods and the API server, in the cluster's own network.
struct Cut([String; 2]);

impl Cut {
    fn begin() -> Self {
        let port =
            api::get("/api/v1/namespaces/default/endpoints/kubernetes").unwrap()["subsets"][0]["ports"][0]["port"]
                .take();
        let cut = Self(
            ["INPUT -i cni0 -p tcp --dport", "OUTPUT -o cni0 -p tcp --sport"]
                .map(|rule| format!("{rule} {port} -j DROP")),
        );
        cut.iptables("-I").unwrap();
        cut
    }

    fn iptables(&self, action: &str) -> Result<(), String> {
        let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap());
        let apply = |rule: &String| {
            attempt(Command::new("iptables").env("PATH", &path).args(["-w", action]).args(rule.split(' ')))
        };
        self.0.iter().try_for_each(|rule| apply(rule).map(drop))
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        let _ = self.iptables("-D");
    }
}

#[test]
fn podfit_recovers_by_itself_from_a_60_s_cut_and_from_a_restart_of_the_api_server() {
    let Some(install) = Install::from_manifest() else { return };
    let web = install.add(deployment("web", 1, pending(DECLARED_SIZE)));
    settle(&web);
    let before = identities(&install.replicas());
    let assert_recovers = |outage: &str, size: &str| {
        let ended = Instant::now();
        web.await_pods(size);
        web.await_next_pod(size);
        println!("podfit resized and sized pods {:.1?} after {outage}", ended.elapsed());
        install.await_rollout();
        install.leader();
        assert_eq!(identities(&install.replicas()), before, "podfit restarted");
    };

    let (cut, began) = (Cut::begin(), Instant::now());
    web.policy(fixed("40m 64Mi"));
    until("the leader has stood down", || install.leaders().is_empty());
    std::thread::sleep(Duration::from_secs(60).saturating_sub(began.elapsed()));
    assert_eq!(size(&web.pod(), "app"), WANTED, "the cut did not hold");
    drop(cut);
    assert_recovers("the cut", "40m 64Mi");

    run(Command::new(repo_path("tests/lab/cluster")).arg("restart"));
    web.policy(fixed("50m 80Mi"));
    assert_recovers("the restart", "50m 80Mi");
}
