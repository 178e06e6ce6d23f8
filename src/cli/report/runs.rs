//! How much of the time a CronJob's pods exist, and so cost something, from the Jobs that it has kept.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::base::schedule::Time;
use crate::cli::connect::{NamedWorkload, Session};
use crate::cli::usage::UsageByWorkload;
use crate::k8s::path;
use crate::model::meta::{BuiltIn, Meta, Uid};

/// A CronJob that has kept fewer than two completed Jobs is left out.
pub async fn shares_of_time(
    session: &Session,
    usage_by_workload: &UsageByWorkload,
    workloads: &[NamedWorkload],
) -> anyhow::Result<HashMap<Uid, f64>> {
    let mut runs = HashMap::<Uid, Vec<(Time, Time)>>::new();
    if workloads.iter().any(|own| own.id.built_in() == Some(BuiltIn::CronJob)) {
        let take = |job: &Value| {
            let time = |field| Time::deserialize(&job["status"][field]).ok();
            let owner = Meta::deserialize(&job["metadata"]).ok().and_then(|meta| Some(meta.controller()?.uid.clone()));
            if let Some((owner, run)) = owner.zip(time("startTime").zip(time("completionTime"))) {
                runs.entry(owner).or_default().push(run);
            }
        };
        match session
            .api_server
            .for_each(&path("batch/v1", usage_by_workload.snapshot.namespace.as_deref(), &["jobs"]), take)
            .await
        {
            Err(error) if error.code() != Some(403) => return Err(session.explain("list Job objects", &error)),
            _ => {}
        }
    }
    Ok(runs.into_iter().filter_map(|(owner, runs)| Some((owner, share(&runs, usage_by_workload.now)?))).collect())
}

/// The mean run over the mean time between starts, or over the time since the last one ended if that is longer.
fn share(runs: &[(Time, Time)], now: Time) -> Option<f64> {
    let starts = || runs.iter().map(|(start, _)| *start);
    let spread = Some((starts().max()? - starts().min()?).0).filter(|spread| *spread > 0)?;
    let idle = (now - runs.iter().map(|(_, end)| *end).max()?).0;
    let period = (spread as f64 / (runs.len() - 1) as f64).max(idle as f64);
    let total: f64 = runs.iter().map(|(start, end)| (*end - *start).0.max(0) as f64).sum();
    Some(total / runs.len() as f64 / period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cronjob_costs_only_while_it_runs() {
        let hourly = [0, 3600, 7200].map(|start| (Time(start), Time(start + 360)));
        assert_eq!(share(&hourly, Time(9000)), Some(0.1));
        assert_eq!(share(&hourly, Time(7560 + 36_000)), Some(0.01));
        assert_eq!(share(&hourly[..1], Time(9000)), None);
    }
}
