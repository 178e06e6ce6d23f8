//! The planner on a fake clock: stories about one workload.

mod checkpoints;
mod cluster;
mod driver;
mod envelopes;
mod fleet;
mod measured;
mod nodes;
mod nudges;
mod pacing;
mod persisting;
mod previews;
mod rescues;
mod reverts;
mod savings;
mod sources;
mod stuck;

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

fn persisted(more: Value) -> Value {
    merged(json!({"persist": {"when": "AfterSuccessfulResize"}}), more)
}
