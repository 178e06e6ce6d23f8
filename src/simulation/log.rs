//! The audit log of the simulated API server. It feeds podfit's watches, the referee, and the account of a failure.

use serde_json::Value;

use super::cluster::faults::Fate;
use super::objects::{Object, WORKLOAD_PLURALS, condition, is_ready, is_terminating, items, name, text};
use super::sizes::{app_status, describe};
use crate::base::schedule::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Podfit,
    /// podfit, under the field manager of its rescues.
    Rescue,
    User,
    Controller,
    /// A controller that replaces pods because their template has changed.
    Rollout,
    Kubelet,
}

#[derive(Clone)]
pub struct Entry {
    pub at: Time,
    pub record: Record,
}

#[derive(Clone)]
pub enum Record {
    /// A line of the history's story.
    Story(String),
    Write(Write),
    Admission(Admission),
    /// The API server's validation refused a resize by podfit, for this reason.
    InvalidResize(String),
    /// A policy engine or a quota refused a resize of the pod with this UID.
    DeniedResize(String),
    /// Something went wrong with a write by podfit to this plural.
    Fault(Fate, String),
}

#[derive(Clone)]
pub struct Write {
    pub actor: Actor,
    pub plural: String,
    pub before: Option<Object>,
    pub after: Option<Object>,
}

/// A pod before and after the webhook. It may be a dry run.
#[derive(Clone)]
pub struct Admission {
    pub submitted: Object,
    pub admitted: Object,
}

impl Write {
    /// The object's last state.
    pub fn object(&self) -> &Object {
        self.after.as_ref().or(self.before.as_ref()).expect("a write has an object")
    }

    pub fn is_by_podfit(&self) -> bool {
        matches!(self.actor, Actor::Podfit | Actor::Rescue)
    }

    pub fn is_to_workload(&self) -> bool {
        WORKLOAD_PLURALS.contains(&self.plural.as_str())
    }

    /// Whether it is to a pod or to something that holds a template.
    pub fn is_to_pod_or_template(&self) -> bool {
        self.is_to_workload() || self.plural == "pods" || self.plural == "replicasets"
    }

    fn describe(&self) -> String {
        let object = self.object();
        let state = match self.plural.as_str() {
            _ if self.after.is_none() => "is deleted".into(),
            "pods" => describe_pod(object),
            "events" => format!("{}: {}", text(&object["reason"]), text(&object["message"])),
            "workloadsizes" => describe_workload_size(object),
            "resourcequotas" => object["status"].to_string(),
            _ if self.is_to_pod_or_template() => describe_controller(object),
            _ => String::new(),
        };
        format!("{:?} {}/{} {state}", self.actor, self.plural, name(object))
    }
}

impl Record {
    pub fn describe(&self) -> String {
        match self {
            Self::Story(line) => format!("== {line}"),
            Self::Write(write) => write.describe(),
            Self::Admission(Admission { submitted, admitted }) => {
                format!("the webhook turns {} into {}", describe(submitted), describe(admitted))
            }
            Self::DeniedResize(pod) => format!("a resize of {pod} is denied"),
            Self::Fault(fate, plural) => format!("a write to {plural} meets its fate: {fate:?}"),
            Self::InvalidResize(why) => format!("a resize is invalid: {why}"),
        }
    }
}

fn describe_pod(pod: &Value) -> String {
    let mut words = vec![describe(pod), format!("on {}", pod["spec"]["nodeName"])];
    if is_terminating(pod) {
        words.push("terminating".into());
    } else if !is_ready(pod) {
        words.push(format!("not ready {}", app_status(pod)["state"]));
    }
    for kind in ["PodResizePending", "PodResizeInProgress"] {
        words.extend(condition(pod, kind)["reason"].as_str().map(String::from));
    }
    words.join(", ")
}

fn describe_controller(controller: &Value) -> String {
    let spec = &controller["spec"];
    let is_held = spec["paused"] == true || spec["updateStrategy"]["type"] == "OnDelete";
    let held = if is_held { ", held" } else { "" };
    format!("{} of {}{held}, {}", spec["replicas"], describe(&spec["template"]), controller["status"])
}

fn describe_workload_size(workload_size: &Value) -> String {
    let status = &workload_size["status"];
    let conditions = items(&status["conditions"]).iter().map(|condition| text(&condition["reason"]));
    format!("{}, {}", text(&status["phase"]), conditions.collect::<Vec<_>>().join(" "))
}
