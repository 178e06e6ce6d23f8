//! Lists the Jobs that CronJobs have kept, to learn how long and how often each CronJob runs.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::base::schedule::Time;
use crate::cli::connect::{NamedWorkload, Session};
use crate::cli::usage::UsageByWorkload;
use crate::k8s::path;
use crate::model::meta::{BuiltIn, Meta, Uid};
use crate::report::job_runs::share_of_time;

/// The share of the time for which each CronJob runs. One that has kept fewer than two completed Jobs is left out.
pub async fn shares_of_time(
    session: &Session,
    usage: &UsageByWorkload,
    workloads: &[NamedWorkload],
) -> anyhow::Result<HashMap<Uid, f64>> {
    if workloads.iter().all(|workload| workload.id.built_in() != Some(BuiltIn::CronJob)) {
        return Ok(HashMap::new());
    }
    let mut runs = HashMap::<Uid, Vec<(Time, Time)>>::new();
    let mut take = |job: &Value| {
        let time = |field| Time::deserialize(&job["status"][field]).ok();
        let owner = Meta::deserialize(&job["metadata"]).ok().and_then(|meta| Some(meta.controller()?.uid.clone()));
        if let (Some(owner), Some(start), Some(end)) = (owner, time("startTime"), time("completionTime")) {
            runs.entry(owner).or_default().push((start, end));
        }
    };
    for namespace in usage.snapshot.namespaces.each() {
        // Without permission to list Jobs, the report goes on and says that it leaves their cost out.
        if let Err(error) = session.api_server.for_each(&path("batch/v1", namespace, &["jobs"]), &mut take).await
            && error.code() != Some(403)
        {
            return Err(session.explain("list Job objects", &error));
        }
    }
    Ok(runs.into_iter().filter_map(|(owner, runs)| Some((owner, share_of_time(&runs, usage.now)?))).collect())
}
