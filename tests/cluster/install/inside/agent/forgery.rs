//! Reports that the server must not believe, each beside one that differs only in being genuine.

use http::Request;
use kube::Config;

use super::super::Install;
use super::grower::DECLARED;
use super::{AGENT_NAMESPACE, agent_on};
use crate::support::api::Reply;
use crate::support::prelude::*;

const RAISED: &str = "10m 128Mi/384Mi";

fn token(node: &str, audience: &str) -> String {
    let pod = &agent_on(node)["metadata"];
    let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": pod["uid"]});
    let path = format!("/api/v1/namespaces/{AGENT_NAMESPACE}/serviceaccounts/podfit-agent/token");
    let request = json!({"spec": {"audiences": [audience], "boundObjectRef": bound}});
    text(&api::post(&path, &request).unwrap()["status"]["token"]).into()
}

fn send(replica: &Value, token: Option<&str>, report: &Value) -> Reply {
    let mut config = Config::new(format!("https://{}:8443", text(&replica["status"]["podIP"])).parse().unwrap());
    config.accept_invalid_certs = true;
    let request = token
        .iter()
        .fold(Request::post("/agent"), |request, token| request.header("authorization", format!("Bearer {token}")));
    api::exchange(&api::client(config), request.body(report.to_string().into_bytes()).unwrap())
}

/// An alarm, and a kill that would raise the request too.
fn report_about(pod: &Value) -> Value {
    let id = text(&pod["status"]["containerStatuses"][0]["containerID"]).rsplit('/').next().unwrap();
    let name = json!({"podUid": pod["metadata"]["uid"], "containerId": id});
    let alarm = with(name.clone(), json!({"usedBytes": 250 << 20, "limitBytes": 256 << 20}));
    let usage = with(name, json!({"peakBytes": 1, "childKill": {"total": 1, "limitBytes": 1 << 30}}));
    json!({"speaks": {"min": 1, "max": 1}, "version": 1, "alarms": [alarm], "usage": [usage]})
}

pub fn only_a_nodes_own_agent_is_believed(install: &Install) {
    // No kubelet runs this node, so the test writes its pod's status.
    let node = api::apply(object("Node", "node2", json!({"unschedulable": true}))).unwrap();
    // From 1.36 the API server refuses a resize beyond this.
    let room = json!({"status": {"allocatable": {"cpu": "1", "memory": "1Gi"}}});
    api::patch(&format!("{}/status", node.path), api::MERGE, &room).unwrap();
    let its_agent = with(pending("-"), json!({"nodeName": "node2", "serviceAccountName": "podfit-agent"}));
    api::post(&api::collection("Pod", AGENT_NAMESPACE), &pod(its_agent)).unwrap();
    let spec = with(pending(DECLARED), json!({"nodeName": "node2"}));
    let (near, far) = (install.add(deployment("near", 1, running(DECLARED))), install.add(deployment("far", 1, spec)));
    let container =
        json!({"name": "app", "containerID": format!("containerd://{}", "f".repeat(64)), "image": "", "imageID": ""});
    let status =
        json!({"status": {"containerStatuses": [with(container, json!({"ready": false, "restartCount": 0}))]}});
    api::patch(&format!("{}/status", Object::of(&far.pod()).path), api::MERGE, &status).unwrap();

    let (of_node1, other) = (token("node1", "podfit"), token("node2", "podfit"));
    let (leader, about_near) = (install.leader(), report_about(&near.pod()));
    let unsigned = format!("{}.AAAA", of_node1.rsplit_once('.').unwrap().0);
    for token in [None, Some("junk"), Some(&unsigned), Some(&token("node1", "another"))] {
        assert_eq!(send(&leader, token, &about_near).code, 401, "{token:?}");
    }
    for (token, report) in [(&other, &about_near), (&of_node1, &report_about(&far.pod()))] {
        let reply = send(&leader, Some(token), report).json().unwrap();
        assert!(text(&reply["verdicts"][0]["message"]).contains("no such pod on this node"), "{reply}");
    }
    let later = with(about_near.clone(), json!({"speaks": {"min": 8, "max": 9}, "version": 9}));
    assert!(send(&leader, Some(&of_node1), &later).body.contains("upgrade the server"));
    assert_eq!([&near, &far].map(|web| size(&web.pod(), "app")), [DECLARED; 2]);

    // A replica that does not lead rescues, and leaves the usage with the agent.
    let follower =
        install.replicas().into_iter().find(|pod| pod["metadata"]["uid"] != leader["metadata"]["uid"]).unwrap();
    for (token, web) in [(&of_node1, &near), (&other, &far)] {
        let reply = send(&follower, Some(token), &report_about(&web.pod())).json().unwrap();
        assert_eq!((size(&web.pod(), "app").as_str(), &reply["usageTaken"]), (RAISED, &Value::Null), "{reply}");
    }
    near.await_resized(RAISED);
    assert_eq!([&near, &far].map(|web| web.status()["oomKills"].take()), [Value::Null, Value::Null]);
    assert_eq!(send(&leader, Some(&of_node1), &about_near).json().unwrap()["usageTaken"], true);
    until_eq(|| near.status()["oomKills"]["count"].take(), 1);
    node.delete();
}
