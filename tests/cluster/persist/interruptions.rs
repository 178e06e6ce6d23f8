//! A persist without a rollout takes several writes, and anything can happen between two of them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{DECLARED_SIZE, KINDS, MARKER, Undisturbed, WANTED, with_own_strategy};
use crate::support::api::Reply;
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};

/// For each namespace, how many more of podfit's writes may land. After the last, the namespace
/// stays exactly as if podfit had died on the spot, so one SIGKILL serves every crash point.
type Allowances = Arc<Mutex<HashMap<String, usize>>>;

fn rationing_proxy(allowances: Allowances) -> Proxy {
    Proxy::start(move |call| {
        let Some(namespace) = call.writes_in() else {
            return forward(call);
        };
        // Held across the write, so that two cannot share the last place.
        match allowances.lock().get_mut(namespace) {
            Some(0) => Reply::status(503, "ServiceUnavailable", "podfit is as good as dead here"),
            Some(left) => {
                let reply = forward(call);
                *left -= usize::from(reply.code < 300);
                reply
            }
            None => forward(call),
        }
    })
}

/// A workload whose persist is cut off, and how it looked before.
struct Victim {
    ns: Namespace,
    web: Workload,
    before: Undisturbed,
}

/// Persists one workload for each kind and number of writes, until it is done or cut off.
fn persist(podfit: &Podfit, allowances: &Allowances, cuts: &[(&str, usize)]) -> Vec<Victim> {
    let create = |(kind, _): &(&str, usize)| {
        let ns = podfit.namespace(Some("auto"));
        let web = ns.add(with_own_strategy(kind));
        (ns, web)
    };
    let resize = |(ns, web): (Namespace, Workload)| {
        web.await_rollout();
        web.policy(fixed(WANTED));
        Victim { before: Undisturbed::read(&web), ns, web }
    };
    let created: Vec<_> = cuts.iter().map(create).collect();
    let victims: Vec<_> = created.into_iter().map(resize).collect();
    for (Victim { ns, web, .. }, (_, writes)) in victims.iter().zip(cuts) {
        web.await_resized(WANTED);
        web.await_phase("Settled");
        allowances.lock().insert(ns.name.clone(), *writes);
        web.policy(persisted_in_place(fixed(WANTED)));
    }
    for Victim { ns, web, .. } in &victims {
        until(&format!("the persist of {} is cut off or done", web.path), || {
            allowances.lock()[&ns.name] == 0 || is_closed(web)
        });
    }
    victims
}

fn is_closed(web: &Workload) -> bool {
    let status = web.status();
    let persisted = condition(&status, "Persisted");
    status["persisting"].is_null() && (persisted["status"] == "True" || persisted["reason"] == "PersistInterrupted")
}

#[test]
fn killing_podfit_after_any_write_leaves_nothing_paused_changed_or_replaced() {
    if lab::lacks_node() {
        return;
    }
    let allowances = Allowances::default();
    let proxy = rationing_proxy(allowances.clone());
    let podfit = Turn::take().start_with(&proxy.kubeconfig);

    // A persist that runs to its end tells how many writes there are to die after.
    let whole = persist(&podfit, &allowances, &KINDS.map(|kind| (kind, usize::MAX)));
    let mut cuts = Vec::new();
    for (kind, victim) in KINDS.into_iter().zip(whole) {
        let writes = usize::MAX - allowances.lock()[&victim.ns.name];
        assert!((3..=15).contains(&writes), "a {kind} took {writes} writes");
        cuts.extend((1..writes).map(|n| (kind, n)));
    }

    let victims = persist(&podfit, &allowances, &cuts);
    podfit.kill();
    for kind in KINDS {
        let half_done = |v: &Victim| v.web.kind == kind && annotation(&v.web.read(), MARKER).is_some();
        assert!(victims.iter().any(half_done), "no {kind} was caught halfway");
    }

    podfit.start_again(&lab::kubeconfig());
    for (Victim { web, before, .. }, cut) in victims.iter().zip(&cuts) {
        eprintln!("checking {cut:?} in {}", web.namespace);
        until("the persist is closed", || is_closed(web));
        until_eq(|| Undisturbed::read(web).markers, 0);
        before.assert_still_holds(web);
        let template = size(&web.template(), "app");
        if condition(&web.status(), "Persisted")["status"] == "True" {
            assert_eq!(template, WANTED);
        } else {
            assert!([WANTED, DECLARED_SIZE].contains(&template.as_str()), "{template}");
        }
    }
}

#[test]
fn a_users_edit_between_podfits_read_and_its_write_survives_and_rolls_out() {
    if lab::lacks_node() {
        return;
    }
    // For each Deployment: how many of podfit's writes to let by, and the edit to make then.
    let edits = Arc::new(Mutex::new(HashMap::<String, (usize, Value)>::new()));
    let waiting = edits.clone();
    let proxy = Proxy::start(move |call| {
        let mut edits = waiting.lock();
        let pending = if call.writes_in().is_some() { edits.get_mut(call.path()) } else { None };
        match pending {
            Some((0, edit)) => {
                api::patch(call.path(), "application/json-patch+json", edit).unwrap();
                edits.remove(call.path());
            }
            Some((earlier, _)) => *earlier -= 1,
            None => {}
        }
        drop(edits);
        forward(call)
    });
    let ns = Turn::take().start_with(&proxy.kubeconfig).namespace(Some("auto"));

    for (name, earlier_writes) in [("before-the-pause", 0), ("before-the-unpause", 1)] {
        let pair = running_with(&[container("app", DECLARED_SIZE), container("cache", "15m 40Mi")]);
        let web = ns.start(deployment(name, 1, pair));
        // The only image at hand, under another name.
        let image = web.pod()["status"]["containerStatuses"][0]["imageID"].clone();
        let list = "/spec/template/spec/containers";
        let edit = json!([
            {"op": "replace", "path": format!("{list}/0/image"), "value": image},
            {"op": "move", "from": format!("{list}/0"), "path": format!("{list}/1")},
        ]);
        edits.lock().insert(web.path.clone(), (earlier_writes, edit));
        web.policy(persisted_in_place(fixed(WANTED)));
        until("the user has edited", || edits.lock().is_empty());

        until_eq(|| size(&web.template(), "app"), WANTED);
        until("the persist is closed", || is_closed(&web));
        web.await_rollout();
        for pod in [web.template(), web.pod()] {
            let app = &pod["spec"]["containers"][1];
            assert_eq!((text(&app["name"]), &app["image"]), ("app", &image));
            assert_eq!([size(&pod, "app"), size(&pod, "cache")], [WANTED, "15m 40Mi"]);
        }
        assert_eq!(web.read()["spec"]["paused"], Value::Null);
        until_eq(|| Undisturbed::read(&web).markers, 0);
    }
}

#[test]
fn a_workload_whose_workload_size_is_deleted_in_mid_persist_is_released_with_no_pod_replaced() {
    if lab::lacks_node() {
        return;
    }
    let allowances = Allowances::default();
    let proxy = rationing_proxy(allowances.clone());
    let podfit = Turn::take().start_with(&proxy.kubeconfig);
    let victims = persist(&podfit, &allowances, &KINDS.map(|kind| (kind, 1)));
    for Victim { ns, web, .. } in &victims {
        until("the persist is half done", || {
            // The lock keeps the proxy from making a write in between.
            let mut allowances = allowances.lock();
            let is_half_done = annotation(&web.read(), MARKER).is_some();
            allowances.insert(ns.name.clone(), usize::from(!is_half_done));
            is_half_done
        });
        lab::kubectl(&["delete", "sizingpolicies,workloadsizes", "--all", "--namespace", &ns.name]);
    }
    allowances.lock().clear();
    for Victim { web, before, .. } in &victims {
        until("it is released", || Undisturbed::read(web).markers == 0);
        before.assert_still_holds(web);
    }
}
