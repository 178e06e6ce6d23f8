//! What a leader writes as it loses the Lease, seen on the wire.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;

use super::super::{DECLARED_SIZE, WANTED, metric};
use crate::support::api::Reply;
use crate::support::podfit::{LEASE, Turn};
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};

const LEASE_DURATION: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Wire {
    is_lease_refused: AtomicBool,
    refusals: AtomicUsize,
    /// How long the server was given for each write.
    writes: Mutex<Vec<Duration>>,
}

fn holder() -> String {
    text(&api::get(LEASE).unwrap()["spec"]["holderIdentity"]).to_owned()
}

/// The unit tests of `k8s::write_fence` have the exact moment at which writes stop.
#[test]
fn a_leader_that_cannot_renew_stops_writing_and_starts_no_write_that_could_outlast_its_lease() {
    let wire = Arc::new(Wire::default());
    let seen = wire.clone();
    let proxy = Proxy::start(move |call| {
        let is_about_lease = call.path().contains("/leases");
        if is_about_lease && seen.is_lease_refused.load(Relaxed) {
            seen.refusals.fetch_add(1, Relaxed);
            return Reply::status(503, "ServiceUnavailable", "the Lease is out of reach");
        }
        if call.head.method != Method::GET && !is_about_lease {
            let timeout = call.head.uri.query().unwrap().split('&').find_map(|pair| pair.strip_prefix("timeout="));
            seen.writes.lock().push(Duration::from_millis(timeout.unwrap().trim_end_matches("ms").parse().unwrap()));
        }
        forward(call)
    });
    let ns = Turn::take().start_with(&proxy.kubeconfig).namespace(Some("auto"));
    let web = ns.start(deployment("web", 1, pending(DECLARED_SIZE)));
    let mut millicores = 100;
    let mut keep_busy_until = |what: &str, holds: &dyn Fn() -> bool| {
        until(what, || {
            millicores += 1;
            web.policy(fixed(&format!("{millicores}m -")));
            holds()
        });
    };

    let longest = *wire.writes.lock().iter().max().unwrap();
    assert!(longest < LEASE_DURATION, "{longest:?}");
    wire.is_lease_refused.store(true, Relaxed);
    keep_busy_until("it has stood down", &|| metric(&ns.podfit.get("/metrics").body, "podfit_leader ") == 0.0);
    let shortest = *wire.writes.lock().iter().min().unwrap();
    assert!(shortest < longest, "its last writes were given as long as its first: {shortest:?}");

    // A write that began before that may still be on its way during the first round.
    let [_, later_writes] = [(); 2].map(|()| {
        wire.writes.lock().clear();
        let before = wire.refusals.load(Relaxed);
        keep_busy_until("it has tried twice more to lead", &|| wire.refusals.load(Relaxed) >= before + 2);
        wire.writes.lock().len()
    });
    assert_eq!(later_writes, 0);

    wire.is_lease_refused.store(false, Relaxed);
    web.policy(fixed(WANTED));
    web.await_pods(WANTED);
}

#[test]
fn a_leader_stands_down_for_another_holder_and_releases_only_its_own_lease() {
    let podfit = Turn::take().start();
    let hand_to = |holder: &str| api::patch(LEASE, api::MERGE, &json!({"spec": {"holderIdentity": holder}})).unwrap();
    hand_to("another");
    until_eq(|| metric(&podfit.get("/metrics").body, "podfit_leader "), 0.0);
    podfit.terminate();
    assert_eq!(holder(), "another");

    podfit.start_again(&lab::kubeconfig());
    assert_ne!(holder(), "");
    podfit.terminate();
    assert_eq!(holder(), "");
}
