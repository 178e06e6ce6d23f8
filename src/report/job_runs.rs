//! How much of the time a CronJob's pods exist, and so cost something. It is estimated from the start and the end of
//! each completed Job that the CronJob has kept.

use crate::base::schedule::Time;

/// The mean run over the mean time between starts, or over the time since the last one ended if that is longer.
pub fn share_of_time(runs: &[(Time, Time)], now: Time) -> Option<f64> {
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
        assert_eq!(share_of_time(&hourly, Time(9000)), Some(0.1));
        assert_eq!(share_of_time(&hourly, Time(7560 + 36_000)), Some(0.01));
        assert_eq!(share_of_time(&hourly[..1], Time(9000)), None);
    }
}
