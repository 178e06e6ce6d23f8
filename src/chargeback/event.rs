//! Windows as batches of CloudEvents. Receivers depend on these names: add to them, or raise the version in `TYPE`.

use hyper::body::Bytes;
use serde_json::{Value, json};

use super::meter::{Tally, Window};
use crate::base::resources::{PerResource, Resource};
use crate::model::workload_size::short_hash;

pub const MEDIA_TYPE: &str = "application/cloudevents-batch+json";
const TYPE: &str = "dev.podfit.usage.v1";
const LARGEST_BATCH: usize = 200;
const AMOUNT: PerResource<&str> = PerResource { cpu: "cpuSeconds", memory: "memoryByteSeconds" };
const COVERAGE: PerResource<&str> = PerResource { cpu: "cpuCoverage", memory: "memoryCoverage" };

/// One request's body. It is made once, so that every resend is the same to the byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub key: String,
    pub body: Bytes,
    pub events: usize,
}

pub fn batches(window: &Window) -> Vec<Batch> {
    let tallies: Vec<&Tally> = window.tallies.values().collect();
    let batch = |tallies: &[&Tally]| {
        let body = tallies.iter().map(|tally| event(window, tally)).collect::<Value>().to_string().into_bytes();
        let key = format!("{}-{}", window.start.0, short_hash(&body));
        Batch { key, body: body.into_boxed_slice().into(), events: tallies.len() }
    };
    tallies.chunks(LARGEST_BATCH).map(batch).collect()
}

fn event(window: &Window, tally: &Tally) -> Value {
    let (namespace, id) = (&tally.payer.namespace, &tally.payer.id);
    let mut data = json!({
        "workload": {"namespace": namespace, "apiVersion": id.api_version, "kind": id.kind, "name": id.name, "uid": id.uid},
        "start": window.start,
        "end": window.end,
        "podSeconds": tally.pod_seconds,
    });
    for resource in Resource::ALL {
        data["requested"][AMOUNT[resource]] = rounded(tally.requested[resource], resource).into();
        let measured = tally.measured[resource];
        if measured > 0 {
            let coverage = measured * 1000 / tally.container_seconds.max(measured);
            data["used"][AMOUNT[resource]] = rounded(tally.used[resource], resource).into();
            data["used"][COVERAGE[resource]] = (coverage as f64 / 1000.0).into();
        }
    }
    json!({
        "specversion": "1.0",
        "type": TYPE,
        "source": "podfit",
        "id": format!("{}-{}-{}", id.uid, window.start.0, window.end.0),
        "subject": namespace,
        "time": window.start,
        "datacontenttype": "application/json",
        "data": data,
    })
}

/// To a microsecond of CPU, or a whole byte-second.
fn rounded(amount: f64, resource: Resource) -> f64 {
    let parts = if resource == Resource::Cpu { 1e6 } else { 1.0 };
    (amount * parts).round() / parts
}
