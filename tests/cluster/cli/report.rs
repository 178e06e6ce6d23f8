//! `podfit report`, from each source of usage and in each format.

use crate::prometheus::history::*;
use crate::prometheus::server::{Prometheus, unused_address};
use crate::support::api::Reply;
use crate::support::cli::{command, run};
use crate::support::prelude::*;
use crate::support::proxy::{self, Proxy};

/// A namespace that has not opted in, with a workload for each thing that a report must get right.
fn shop(ns: &Namespace) -> History {
    let with_proxy = with(pending("2 2Gi"), json!({"initContainers": [sidecar("proxy", "500m 256Mi")]}));
    ns.add(deployment("web", 3, with_proxy));
    ns.add(deployment("short", 2, pending("100m 128Mi/128Mi")));
    ns.add(workload("StatefulSet", "db", 1, pending("2/2 2Gi/2Gi")));
    ns.add(deployment("boxed", 1, enveloped("3 3Gi", pending("2 2Gi"))));
    ns.add(deployment("unseen", 1, pending("2 2Gi")));
    ns.add(deployment("young", 1, pending("2 2Gi"))).policy(json!({"minHistory": "30d"}));
    let scaled = ns.add(deployment("scaled", 2, pending("2 2Gi")));
    let hpa = json!({"scaleTargetRef": scaled.reference(), "minReplicas": 2, "maxReplicas": 8});
    ns.apply(object("HorizontalPodAutoscaler", "scaled", hpa));
    add_nightly_job(ns);

    let mut history = History::new(&ns.name);
    for name in ["web", "short", "boxed", "young", "scaled"] {
        history.steady(&replica(name, 0), WEEK, 0.3, 200.0);
    }
    history.steady(&replica("web", 0).replace("\"app\"", "\"proxy\""), WEEK, 0.02, 50.0);
    history.steady(&app("db-0"), WEEK, 0.3, 200.0);
    history.scrape_interval = 30;
    for day in 0..=7 {
        let start = -day * DAY - 10 * MINUTE;
        history.steady(&app(&format!("nightly-2945376{day}-x2k4p")), start..start + 6 * MINUTE + 1, 0.3, 200.0);
    }
    history
}

/// Its last two runs were a day apart and took a tenth of that.
fn add_nightly_job(ns: &Namespace) {
    let nightly = ns.add(workload("CronJob", "nightly", 1, pending("2 2Gi")));
    let now = jiff::Timestamp::now().as_second();
    for day in [1, 2] {
        let job = workload("Job", &format!("nightly-{day}"), 1, pending("2 2Gi"));
        let job =
            ns.apply(nightly.owning(with(job, json!({"spec": {"suspend": false, "managedBy": "example.com/test"}}))));
        let [start, end] = [0, DAY / 10].map(|after| jiff::Timestamp::from_second(now - day * DAY + after).unwrap());
        let conditions = ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        let status = json!({"startTime": start, "completionTime": end, "succeeded": 1, "conditions": conditions});
        api::patch(&format!("{}/status", job.path), api::MERGE, &json!({"status": status})).unwrap();
    }
}

#[test]
fn a_week_in_prometheus_gives_sizes_costs_and_what_holds_them_back() {
    let ns = Podfit::shared().namespace(None);
    let prometheus = Prometheus::start(&shop(&ns), json!({}), &[]);
    let report = |flags: &str| ns.run(&format!("report --prometheus-url {} {flags}", prometheus.url()));
    ns.assert_snapshot("report", &report("").ok());
    ns.assert_snapshot("report-wide", &report("-o wide short boxed scaled --cpu-price 10 --memory-price 0").ok());
    // The history's ends fall anywhere within a step.
    let sheet = report("-o csv").ok();
    let cells: Vec<&str> = sheet.split(',').map(|cell| if cell.starts_with("7.0") { "7" } else { cell }).collect();
    ns.assert_snapshot("report-csv", &cells.join(","));

    let mut json = report("-o json short").json();
    let mut yaml: Value = serde_saphyr::from_str(&report("-o yaml short").ok()).unwrap();
    for document in [&mut json, &mut yaml] {
        assert!(text(&document["items"][0]["containers"][0]["history"].take()).starts_with("7d"));
        assert!(document["generatedAt"].take().is_string());
        assert!(document["clusters"][0]["readAt"].take().is_string());
    }
    assert_eq!(json, yaml);
    ns.assert_snapshot("report-json", &format!("{json:#}"));
    ns.assert_snapshot("export-measured", &ns.run(&format!("export --prometheus-url {}", prometheus.url())).ok());
}

#[test]
fn prometheus_is_found_with_no_flags_no_crds_and_an_account_that_only_reads() {
    if lab::lacks_native_node() {
        return;
    }
    let ns = Podfit::shared().namespace(None);
    ns.add(deployment("web", 1, pending("2 2Gi")));
    // The API server proxies only to a pod's address, so a pod lends Prometheus the node's.
    let host = ns.start(deployment("host", 1, with(running("10m 16Mi"), json!({"hostNetwork": true}))));
    let address =
        until_it("the pod runs", || host.pod(), |pod| pod["status"]["phase"] == "Running")["status"]["podIP"].take();
    let mut history = History::new(&ns.name);
    history.steady(&replica("web", 0), WEEK, 0.3, 200.0);
    let prometheus = Prometheus::start_on(text(&address), &history, json!({}), &[]);
    let port: u16 = prometheus.address.rsplit(':').next().unwrap().parse().unwrap();
    for (name, app) in [("a-dead-prometheus", "none"), ("prometheus-k8s", "host")] {
        ns.apply(object(
            "Service",
            name,
            json!({"selector": {"app": app}, "ports": [{"port": 9090, "targetPort": port}]}),
        ));
    }
    let service = format!("{}/prometheus-k8s:9090", ns.name);
    let ready = format!("{}/prometheus-k8s:9090/proxy/api/v1/status/buildinfo", api::collection("Service", &ns.name));
    until("the Service answers", || api::get(&ready).is_ok());

    let viewer = ns.viewer();
    let refused = ns.run(&format!("report --as {viewer} --prometheus-service {service}")).error();
    let unfound = ns.run(&format!("report --as {viewer}")).error();
    ns.assert_snapshot("report-no-permission", &(refused + &unfound));

    let rules = json!([{"apiGroups": [""], "resources": ["services/proxy"], "verbs": ["get"]}]);
    ns.apply(json!({"kind": "Role", "metadata": {"name": "proxy"}, "rules": rules}));
    ns.apply(json!({
        "kind": "RoleBinding", "metadata": {"name": "proxy"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "proxy"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": viewer}],
    }));
    let as_viewer = until_it(
        "the role applies",
        || ns.run(&format!("report web --as {viewer}")),
        |ran| ran.stdout.contains("332m"),
    );
    ns.assert_snapshot("report-read-only", &as_viewer.ok());

    let elsewhere = ns.run(&format!("report web --prometheus-service {service} --prometheus-matcher cluster=other"));
    assert!(elsewhere.ok().starts_with("There is no usage to go by yet."));

    let bare = Proxy::start(|call| match call.path() {
        _ if call.head.method != "GET" => Reply::status(405, "MethodNotAllowed", "a report only reads"),
        path if path.starts_with("/apis/podfit.dev") => Reply::status(404, "NotFound", "no such resource"),
        _ => proxy::forward(call),
    });
    ns.assert_snapshot("report-no-crds", &run(command(&bare.kubeconfig, &format!("report web -n {}", ns.name))).ok());
}

#[test]
fn without_prometheus_usage_is_sampled_or_taken_from_the_records() {
    if lab::lacks_node() {
        return;
    }
    let ns = Podfit::shared().namespace(None);
    let web = ns.start(deployment("web", 1, running("50m 128Mi")));
    until("the pod runs", || web.pod()["status"]["phase"] == "Running");
    let unasked = ns.run("report --no-prometheus");
    assert!((unasked.stdout + &unasked.stderr).contains("--read-kubelets asks the nodes"));
    let report = || ns.run("report --no-prometheus --read-kubelets --kubelet-insecure-tls -o json");
    let has_both = |report: &Value| {
        ["cpu", "memory"].iter().all(|resource| report["items"][0]["containers"][0][resource]["used"].is_string())
    };
    let sampled = until_it(
        "the kubelet has measured it",
        || serde_json::from_str(&report().stdout).unwrap_or_default(),
        has_both,
    );
    let (item, summary) = (&sampled["items"][0], &sampled["summary"]);
    assert_eq!((text(&item["source"]), text(&item["heldBy"][0]["reason"])), ("Live", "InsufficientHistory"));
    assert_eq!((text(&item["containers"][0]["memory"]["target"]), &summary["monthlyChange"]), ("128Mi", &json!(0.0)));
    assert!(summary["provisionalMonthlyChange"].as_f64() < Some(0.0), "{sampled:#}");
    assert!(text(&sampled["notes"][0]).contains("one sample"), "{sampled:#}");

    ns.set_mode(Some("recommend"));
    until("podfit has a recommendation", || web.status()["recommendation"]["app"]["cpu"].is_object());
    let recorded = report().json();
    assert!(recorded["items"][0]["source"] == "Record" && has_both(&recorded), "{recorded:#}");
}

#[test]
fn a_name_is_never_markup_or_a_formula() {
    const NAME: &str = "=1+1</script><img src=x onerror=alert(1)>\u{1b}[2J";
    let ns = Podfit::shared().namespace(None);
    ns.add(deployment("web", 1, pending("2 2Gi")));
    ns.apply(policy("SizingPolicy", "all", fixed("1 1Gi")));
    // The API server takes no such name, but a custom kind's owner reference or a broken proxy could bring one.
    let proxy = Proxy::rewriting(proxy::forward, |object| {
        if object["metadata"]["name"] == "web" {
            object["metadata"]["name"] = NAME.into();
        }
    });
    let report =
        |format| run(command(&proxy.kubeconfig, &format!("report --no-prometheus -n {} -o {format}", ns.name))).ok();
    assert!(report("csv").contains(&format!(",'{NAME},")));
    assert!(!report("wide").contains('\u{1b}'));
    let page = report("html");
    assert!(!page.contains("<img") && page.matches("</script>").count() == 2);
    let data = page.split_once(r#"id="data">"#).unwrap().1.split_once("</script>").unwrap().0;
    assert_eq!(serde_json::from_str::<Value>(data).unwrap()["workloads"][0]["name"], NAME);
}

#[test]
fn each_mistake_is_one_line() {
    let ns = Podfit::shared().namespace(None);
    let mut lines = vec![ns.run("report").error(), ns.run("export").error()];
    ns.add(deployment("web", 0, pending("10m -")));
    let viewer = ns.viewer();
    for verb in ["report", "export"] {
        lines.push(run(command("/nonexistent/config".as_ref(), verb)).error());
        lines.push(ns.run(&format!("{verb} --as nobody")).error());
        lines.push(ns.run(&format!("{verb} deploy/wbe")).error());
    }
    lines.push(ns.run(&format!("export --as {viewer}")).error());
    lines.push(ns.run("export --no-prometheus").error());
    lines.push(ns.run(&format!("report --prometheus-url http://{}", unused_address())).error());
    ns.assert_snapshot("report-mistakes", &lines.concat());
}

#[test]
fn an_hpa_in_range_gets_a_price_for_a_higher_target_and_an_edit_that_works() {
    let ns = Podfit::shared().namespace(None);
    let web = ns.add(deployment("web", 6, pending("1 -")));
    let on = |resource: &str| {
        let target = json!({"type": "Utilization", "averageUtilization": 50});
        json!({"type": "Resource", "resource": {"name": resource, "target": target}})
    };
    let spec = json!({"scaleTargetRef": web.reference(), "maxReplicas": 10, "metrics": [on("memory"), on("cpu")]});
    let hpa = ns.apply(object("HorizontalPodAutoscaler", "web", spec));
    let mut history = History::new(&ns.name);
    (0..2).for_each(|number| history.steady(&replica("web", number), WEEK, 1.4, 200.0));
    let prometheus = Prometheus::start(&history, json!({}), &[]);

    let report = ns.run(&format!("report --prometheus-url {} --cpu-price 10 -o json", prometheus.url())).json();
    let higher = &report["items"][0]["higherTarget"];
    // 2.8 cores take six replicas at 50%, and four at 80%.
    assert_eq!([&report["summary"]["monthlyChange"], &higher["monthlyChange"]], [0.0, -20.0], "{report}");
    let edit = text(&higher["edit"]);
    assert!(text(&report["notes"][0]).ends_with(edit));
    lab::kubectl(&edit.split(' ').skip(1).map(|word| word.trim_matches('\'')).collect::<Vec<_>>());
    let percent = |metric: &Value| metric["resource"]["target"]["averageUtilization"].clone();
    assert_eq!(items(&hpa.read()["spec"]["metrics"]).iter().map(percent).collect::<Vec<_>>(), [50, 80]);
}
