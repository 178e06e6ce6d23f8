//! What whoever has stolen podfit's token can write. Every field of each kind is changed in turn. The fields are read from
//! the API server's own schema, so one that a later Kubernetes adds is tried too.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;

use super::{ACCOUNT, OWN_NAMESPACE, Tenant, is_by_guard, send_as, start};
use crate::support::api::Reply;
use crate::support::envelopes::{self, Support};
use crate::support::podfit::LEASE;
use crate::support::prelude::*;

const JSON_PATCH: &str = "application/json-patch+json";
const WEBHOOK: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/podfit";
const SECRET: &str = "/api/v1/namespaces/podfit-system/secrets/podfit-webhook-tls";
const SIZE: &str = "20m 32Mi";

/// The OpenAPI document of one API version.
struct Schemas(Value);

impl Schemas {
    fn of(object: &Value) -> Self {
        let api_version = text(&object["apiVersion"]);
        let root = if api_version == "v1" { "api" } else { "apis" };
        Self(api::get(&format!("/openapi/v3/{root}/{api_version}")).unwrap()["components"]["schemas"].take())
    }

    fn resolved<'a>(&'a self, schema: &'a Value) -> &'a Value {
        let reference = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
        reference.map_or(schema, |reference| &self.0[reference.rsplit('/').next().unwrap()])
    }

    /// The fields of what `pointer` names in an object of that kind.
    fn fields(&self, kind: &str, pointer: &str) -> BTreeMap<&String, &Value> {
        let is_root = |schema: &&Value| schema["x-kubernetes-group-version-kind"][0]["kind"] == kind;
        let mut schema = self.0.as_object().unwrap().values().find(is_root).unwrap();
        for step in pointer.split('/').skip(1) {
            schema = self.resolved(if step == "0" { &schema["items"] } else { &schema["properties"][step] });
        }
        schema["properties"].as_object().into_iter().flatten().collect()
    }

    /// Values to try in place of `present`. The API server takes at least one of them if the field can change at all.
    fn other_values(&self, name: &str, schema: &Value, present: &Value) -> Vec<Value> {
        let schema = self.resolved(schema);
        let mut values = items(&schema["enum"]).to_vec();
        values.extend(match text(&schema["type"]) {
            "boolean" => vec![json!(true), json!(false)],
            "integer" => vec![json!(present.as_i64().unwrap_or(1) + 1), json!(0)],
            "string" => vec![json!("other"), json!("2099-01-01T00:00:00.000000Z")],
            "array" => vec![json!(["example.com/other"]), json!([{"name": "other"}]), json!([])],
            // Emptying it could mean removing nothing but podfit's own.
            _ if name == "annotations" => vec![with(present.clone(), json!({"other": "a"}))],
            _ => vec![with(present.clone(), json!({"other": "b3RoZXI="})), json!({})],
        });
        let owner = json!({"apiVersion": "v1", "kind": "Service", "name": "a", "uid": "a"});
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
        let term = json!({"labelSelector": {}, "topologyKey": "a"});
        values.extend(match name {
            "ownerReferences" => Some(json!([owner])),
            "strategy" => Some(json!({"type": "Recreate"})),
            "updateStrategy" => Some(json!({"type": "OnDelete"})),
            "ordinals" => Some(json!({"start": 1})),
            "persistentVolumeClaimRetentionPolicy" => Some(json!({"whenScaled": "Delete"})),
            "schedule" => Some(json!("@hourly")),
            "timeZone" => Some(json!("UTC")),
            "resources" => Some(resources("50m 128Mi")),
            "resizePolicy" => Some(json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}])),
            "tolerations" => Some([items(present), &[json!({"operator": "Exists"})]].concat().into()),
            "securityContext" => Some(json!({"runAsUser": 0})),
            "affinity" => Some(json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})),
            "rules" => Some(json!([rule])),
            "url" => Some(json!("https://127.0.0.1:1/other")),
            "caBundle" => Some(json!("b3RoZXI=")),
            "namespaceSelector" | "objectSelector" => Some(json!({"matchLabels": {"a": "b"}})),
            "matchConditions" => Some(json!([{"name": "a", "expression": "false"}])),
            _ => None,
        });
        values.retain(|value| value != present);
        values
    }
}

/// Changes each field at each of `pointers`. It returns those that podfit's account could change, and how many the guard
/// refused. The API server turns the others down for anyone, or ignores them.
fn try_every_field(path: &str, pointers: &[&str]) -> (BTreeSet<String>, usize) {
    let object = api::get(path.trim_end_matches("/resize")).unwrap();
    let (schemas, kind) = (Schemas::of(&object), text(&object["kind"]));
    let (mut changed, mut refused) = (BTreeSet::new(), BTreeSet::new());
    for pointer in pointers {
        for (name, schema) in schemas.fields(kind, pointer) {
            let field = format!("{pointer}/{name}");
            // Those below it are tried, and the API server keeps these two itself.
            let is_container = pointers.iter().any(|other| format!("{other}/").starts_with(&format!("{field}/")));
            if is_container || ["managedFields", "resourceVersion", "status"].contains(&name.as_str()) {
                continue;
            }
            let present = object.pointer(&field).unwrap_or(&Value::Null);
            for value in schemas.other_values(name, schema, present) {
                let patch = json!([{"op": "add", "path": field, "value": value}]);
                match write(path, &patch) {
                    Ok((before, after)) if before.pointer(&field) != after.pointer(&field) => {
                        changed.insert(field.clone())
                    }
                    Err(refusal) if is_by_guard(&refusal) => refused.insert(field.clone()),
                    _ => false,
                };
            }
        }
    }
    (changed, refused.len())
}

/// A dry run as podfit's account, with the verb that it has for that kind. It gives the object before and after.
fn write(path: &str, patch: &Value) -> Result<(Value, Value), Reply> {
    let (before, dry_run) = (api::get(path.trim_end_matches("/resize")).unwrap(), format!("{path}?dryRun=All"));
    let after = if [LEASE, SECRET].contains(&path) {
        let mut edited = before.clone();
        json_patch::patch(&mut edited, &serde_json::from_value::<json_patch::Patch>(patch.clone()).unwrap()).unwrap();
        send_as(ACCOUNT, Method::PUT, &dry_run, "application/json", &edited)
    } else {
        send_as(ACCOUNT, Method::PATCH, &dry_run, JSON_PATCH, patch)
    };
    Ok((before, after?))
}

#[track_caller]
fn assert_changes_only(path: &str, pointers: &[&str], expected: &[String], least_refused: usize) {
    let (changed, refused) = try_every_field(path, &[&["", "/metadata"], pointers].concat());
    assert_eq!(changed, expected.iter().cloned().collect(), "{path}");
    assert!(refused >= least_refused, "the guard refused only {refused} fields of {path}");
}

#[track_caller]
fn assert_refused(outcome: Result<Value, Reply>) {
    assert!(outcome.as_ref().is_err_and(is_by_guard), "{outcome:?}");
}

fn merge(path: &str, change: Value) -> Result<Value, Reply> {
    send_as(ACCOUNT, Method::PATCH, &format!("{path}?dryRun=All"), api::MERGE, &change)
}

fn create(path: &str, object: &Value) -> Result<Value, Reply> {
    send_as(ACCOUNT, Method::POST, &format!("{path}?dryRun=All"), "application/json", object)
}

/// Each resource with each verb that writes, among the rules of podfit's account.
fn granted_writes() -> BTreeSet<String> {
    let roles = ["clusterroles/podfit", "namespaces/podfit-system/roles/podfit"];
    let roles = roles.map(|role| api::get(&format!("/apis/rbac.authorization.k8s.io/v1/{role}")).unwrap());
    let mut granted = BTreeSet::new();
    for rule in roles.iter().flat_map(|role| items(&role["rules"])) {
        for verb in items(&rule["verbs"]).iter().map(text).filter(|verb| !["get", "list", "watch"].contains(verb)) {
            granted.extend(items(&rule["resources"]).iter().map(|resource| format!("{verb} {}", text(resource))));
        }
    }
    granted
}

#[test]
fn the_token_can_change_what_podfit_needs_and_no_other_field() {
    let podfit = start(&[]);
    let tenant = Tenant::of(&podfit);
    let ns = &tenant.ns;
    let spec = with(pending(SIZE), json!({"initContainers": [sidecar("proxy", SIZE)]}));
    let web = tenant.add_sized("web", 1, spec.clone(), json!({}));
    let db = ns.start(workload("StatefulSet", "db", 1, spec.clone()));
    web.await_condition("Recommended", "False", "NoUsage");
    podfit.kill();
    let mut tried = BTreeSet::<String>::new();
    let fields = |fields: &[&str]| fields.iter().map(|field| (*field).to_owned()).collect::<Vec<_>>();

    for (kind, template, for_persist) in [
        ("Deployment", "/spec/template", &["/spec/paused"][..]),
        ("ReplicaSet", "/spec/template", &[]),
        ("StatefulSet", "/spec/template", &["/spec/updateStrategy"]),
        ("DaemonSet", "/spec/template", &["/spec/updateStrategy"]),
        ("CronJob", "/spec/jobTemplate/spec/template", &[]),
    ] {
        let object = ns.apply(workload(kind, "idle", 0, spec.clone()));
        let inside = ["/metadata", "/spec", "/spec/containers/0", "/spec/initContainers/0"]
            .map(|part| format!("{template}{part}"));
        let mut pointers = vec!["/spec"];
        pointers.extend(inside.iter().map(String::as_str));
        pointers.extend(["/spec/jobTemplate", "/spec/jobTemplate/spec"].iter().filter(|_| kind == "CronJob"));
        let resources = inside[1..].iter().map(|holder| format!("{holder}/resources"));
        assert_changes_only(&object.path, &pointers, &[fields(for_persist), resources.collect()].concat(), 30);
        merge(&object.path, json!({"metadata": {"annotations": {DECLARED: "{}"}}})).unwrap();
        tried.insert(format!("patch {}", api::describe(kind).1));
        object.delete();
    }

    let (web_pod, db_pod) = (Object::of(&web.pod()), Object::of(&db.pod()));
    let in_pod = ["/spec", "/spec/containers/0", "/spec/initContainers/0"];
    assert_changes_only(&web_pod.path, &in_pod, &[], 6);
    let mut resized = fields(&["/spec/containers/0/resources", "/spec/initContainers/0/resources"]);
    if envelopes::real_support() == Support::Full {
        resized.push("/spec/resources".into());
    }
    assert_changes_only(&format!("{}/resize", web_pod.path), &in_pod, &resized, 1);
    let relabel = |pod: &Object, label: &str| merge(&pod.path, json!({"metadata": {"labels": {label: "other"}}}));
    relabel(&db_pod, "controller-revision-hash").unwrap();
    assert_refused(relabel(&db_pod, "app"));
    web_pod.annotate("example.com/a", Some("b"));
    assert_refused(merge(&web_pod.path, json!({"metadata": {"annotations": {"example.com/a": null}}})));
    assert_refused(relabel(&web_pod, "controller-revision-hash"));
    merge(&web_pod.path, json!({"metadata": {"annotations": {DECLARED: "{}"}}})).unwrap();

    let revisions = format!("/apis/apps/v1/namespaces/{}/controllerrevisions", ns.name);
    let revision = format!("{revisions}/{}", text(&db.pod()["metadata"]["labels"]["controller-revision-hash"]));
    assert_changes_only(&revision, &[], &fields(&["/revision"]), 3);

    let in_webhook = ["/webhooks/0", "/webhooks/0/clientConfig"];
    assert_changes_only(WEBHOOK, &in_webhook, &fields(&["/webhooks/0/clientConfig/caBundle"]), 10);
    assert_refused(merge(WEBHOOK, json!({"webhooks": []})));
    assert_refused(merge(WEBHOOK, json!({"metadata": {"annotations": {DECLARED: "{}"}}})));
    tried.extend(fields(&[
        "patch pods",
        "patch pods/resize",
        "patch controllerrevisions",
        "patch mutatingwebhookconfigurations",
    ]));

    // podfit's own objects. Their content is its to write, so only what lies around it is tried.
    let reference = with(web.reference(), json!({"uid": web.uid}));
    let checkpoint = json!({"workload": reference, "savedAt": "2026-01-01T00:00:00Z", "usage": ""});
    for object in [Object::of(&web.record()), ns.apply(object("UsageCheckpoint", "other", checkpoint))] {
        let (changed, refused) = try_every_field(&object.path, &["/metadata"]);
        assert_eq!((Vec::from_iter(changed), refused >= 3), (fields(&["/metadata/ownerReferences"]), true));
        let stored = object.read();
        let new = |metadata| json!({"apiVersion": stored["apiVersion"], "kind": stored["kind"], "metadata": metadata, "spec": stored["spec"]});
        let in_namespace = |namespace| api::collection(&object.kind, namespace);
        create(&in_namespace(&ns.name), &new(json!({"name": "new"}))).unwrap();
        assert_refused(create(&in_namespace(&ns.name), &new(json!({"name": "new", "finalizers": ["example.com/a"]}))));
        assert_refused(create(&in_namespace("kube-system"), &new(json!({"name": "new"}))));
        let in_system = api::apply(new(json!({"name": ns.name, "namespace": "kube-system"}))).unwrap();
        assert_refused(send_as(ACCOUNT, Method::DELETE, &in_system.path, "application/json", &json!({})));
        in_system.delete();
        tried.extend(["create", "patch", "delete"].map(|verb| format!("{verb} {}", api::describe(&object.kind).1)));
    }
    for kind in ["SizingPolicy", "ClusterSizingPolicy"] {
        let stored = ns.apply(policy(kind, &ns.name, json!({"target": {"name": "none"}})));
        let (changed, _) = try_every_field(&format!("{}/status", stored.path), &["", "/metadata", "/spec"]);
        assert_eq!(changed, BTreeSet::new());
        tried.insert(format!("patch {}/status", api::describe(kind).1));
    }
    assert_eq!(Vec::from_iter(try_every_field(LEASE, &["/metadata"]).0), fields(&[]));
    assert_changes_only(SECRET, &[], &fields(&["/data"]), 4);

    let own = |plural: &str| format!("/api/v1/namespaces/{OWN_NAMESPACE}/{plural}");
    let token = json!({
        "metadata": {"name": "other", "annotations": {"kubernetes.io/service-account.name": "default"}},
        "type": "kubernetes.io/service-account-token",
    });
    assert_refused(create(&own("secrets"), &token));
    assert_refused(create(LEASE.trim_end_matches("/podfit"), &json!({"metadata": {"name": "other"}})));
    let token_for = |seconds| json!({"spec": {"expirationSeconds": seconds}});
    create(&own("serviceaccounts/podfit-kubelet/token"), &token_for(600)).unwrap();
    assert_refused(create(&own("serviceaccounts/podfit-kubelet/token"), &token_for(86_400)));
    assert_eq!(create(&own("serviceaccounts/podfit/token"), &token_for(600)).unwrap_err().code, 403);
    let event = |component| json!({"metadata": {"name": "a"}, "source": {"component": component}, "involvedObject": {"namespace": ns.name}});
    let events = format!("/api/v1/namespaces/{}/events", ns.name);
    create(&events, &event("podfit")).unwrap();
    assert_refused(create(&events, &event("kubelet")));
    tried.extend(fields(&[
        "update leases",
        "create leases",
        "update secrets",
        "create secrets",
        "create serviceaccounts/token",
        "create events",
    ]));

    assert_eq!(tried, granted_writes());
}

#[test]
fn the_token_can_write_nothing_in_kube_system_nor_touch_podfit_itself() {
    let podfit = start(&[]);
    let ns = podfit.namespace(Some("auto"));
    // As the chart grants it with `permissions.eviction`.
    let rule = json!({"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]});
    ns.apply(json!({"kind": "ClusterRole", "metadata": {"name": ns.name}, "rules": [rule]}));
    ns.apply(json!({
        "kind": "ClusterRoleBinding",
        "metadata": {"name": ns.name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": ns.name},
        "subjects": [{"kind": "ServiceAccount", "name": "podfit", "namespace": OWN_NAMESPACE}],
    }));
    let evict = |pod: &Object| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}});
        create(&format!("{}/eviction", pod.path), &eviction)
    };
    let add = |namespace: &str| {
        // podfit's namespace enforces the restricted Pod Security Standard.
        let restricted = json!({"securityContext": {
            "runAsNonRoot": true, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        }});
        let spec = pending_with(&[with(container("app", SIZE), restricted)]);
        let placed = with(deployment(&ns.name, 1, spec), json!({"metadata": {"namespace": namespace}}));
        Workload(api::apply(placed).unwrap())
    };
    let opted_in = Object::of(&add(&ns.name).pod());
    until_it("an eviction is allowed", || evict(&opted_in), Result::is_ok).unwrap();
    ns.set_mode(Some("initial"));
    assert_refused(until_it("it no longer is", || evict(&opted_in), Result::is_err));

    let mark = json!({"metadata": {"annotations": {DECLARED: "{}"}}});
    for namespace in ["kube-system", OWN_NAMESPACE] {
        let web = add(namespace);
        let pod = Object::of(&web.pod());
        let policy = web.policy(json!({}));
        for path in
            [web.path.clone(), pod.path.clone(), format!("{}/resize", pod.path), format!("{}/status", policy.path)]
        {
            assert_refused(merge(&path, mark.clone()));
        }
        assert_refused(evict(&pod));
        [&policy, &web.0].into_iter().for_each(Object::delete);
    }
}

#[test]
fn podfit_does_its_whole_job_under_the_guard() {
    if lab::lacks_node() {
        return;
    }
    let podfit = start(&[]);
    let ns = podfit.namespace(Some("auto"));
    let kinds = ["Deployment", "StatefulSet", "DaemonSet"];
    let workloads = kinds.map(|kind| ns.add(workload(kind, &kind.to_lowercase(), 1, running(SIZE))));
    workloads.iter().for_each(Workload::await_rollout);
    let before = workloads.each_ref().map(|workload| identities(&workload.pods()));
    let nightly = ns.add(workload("CronJob", "nightly", 1, running(SIZE)));
    nightly.policy(persisted_at_once(fixed("30m 48Mi")));
    workloads.iter().for_each(|workload| drop(workload.policy(persisted_in_place(fixed("30m 48Mi")))));
    for workload in workloads.iter().chain([&nightly]) {
        workload.await_true("Persisted");
        assert_eq!(size(&workload.template(), "app"), "30m 48Mi");
    }
    assert_eq!(workloads.each_ref().map(|workload| identities(&workload.pods())), before);
    until("its Events arrive", || lab::kubectl(&["get", "events", "-n", &ns.name]).contains("Persisted"));

    // It also issues a certificate and registers its CA as that account.
    let ca_bundle = || api::get(WEBHOOK).unwrap()["webhooks"][0]["clientConfig"]["caBundle"].take();
    let first = ca_bundle();
    api::delete(SECRET);
    until("the new CA is registered", || ca_bundle() != first);
    assert!(!podfit.log().contains("podfit may"), "{}", podfit.log());
}
