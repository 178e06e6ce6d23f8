//! The planner on a fake clock: stories about one workload.

mod autoscaler;
mod checkpoints;
mod cluster;
mod driver;
mod envelopes;
mod estate;
mod fleet;
mod gaps;
mod held_back;
mod hpa_histories;
mod hpas;
mod learning;
mod merges;
mod neighbours;
mod nodes;
mod nudges;
mod pacing;
mod persisting;
mod previews;
mod programs;
mod qos;
mod reports;
mod rescues;
mod reverts;
mod savings;
mod sources;
mod starts;
mod stuck;
mod truth;
mod uneven;

use serde_json::{Value, json};

use crate::fixtures::spec;

/// A policy that fixes the requests in `text`, with `more` merged over it.
fn fixed(text: &str, more: Value) -> Value {
    let containers = spec(text)["containers"].as_array().unwrap().clone();
    let entries =
        containers.iter().map(|own| merged(own["resources"]["requests"].clone(), json!({"container": own["name"]})));
    merged(json!({"source": {"fixed": entries.collect::<Vec<_>>()}}), more)
}

fn merged(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

fn proportional(more: Value) -> Value {
    merged(json!({"cpu": {"limits": "Proportional"}, "memory": {"limits": "Proportional"}}), more)
}

/// A pod's spec with `more` merged over its first container.
fn spec_with(text: &str, more: Value) -> Value {
    let mut pod = spec(text);
    json_patch::merge(&mut pod["containers"][0], &more);
    pod
}

/// A policy under which measured usage is acted on within minutes.
fn measured(more: Value) -> Value {
    merged(json!({"minHistory": "10m"}), more)
}

fn persisted(more: Value) -> Value {
    merged(json!({"persist": {"when": "AfterSuccessfulResize"}}), more)
}
