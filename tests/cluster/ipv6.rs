//! podfit in a pod that has only an IPv6 address, or one of each family.

use std::net::TcpStream;

use crate::support::podfit::Turn;
use crate::support::prelude::*;

#[test]
fn an_address_with_no_host_is_served_over_ipv6_and_ipv4() {
    // Its readiness is read, and its webhook called by the API server, at [::1].
    let ns = Turn::take().start_over_ipv6().namespace(Some("auto"));
    let webhook = api::get("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/podfit").unwrap();
    assert!(text(&webhook["webhooks"][0]["clientConfig"]["url"]).starts_with("https://[::1]:"), "{webhook}");
    let web = ns.add(deployment("web", 0, pending("100m -")));
    web.policy(fixed("200m -"));
    web.await_next_pod("200m -");

    for address in [ns.podfit.webhook_url(), ns.podfit.metrics_address()] {
        let port: u16 = address.rsplit(':').next().unwrap().parse().unwrap();
        TcpStream::connect(("127.0.0.1", port)).unwrap();
    }
}
