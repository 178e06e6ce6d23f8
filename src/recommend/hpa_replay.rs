//! Replays one container's usage under an HPA on its CPU utilization, for `podfit backtest --hpa`. The demand is the sum of
//! the rows at each time, and the HPA spreads it evenly over the replicas that it would have kept.

use super::decision::{Decision, SourceRecommendation, decide};
use super::hpa::{LONGEST_SCALE_OUT, Scaling};
use super::replay::{Row, replay};
use super::score::{Score, mean};
use super::total_demand::{PodDemand, TotalDemand};
use crate::api::workload_size::Recommendation;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::{Amounts, PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::settings::Settings;

/// As after any revert.
const BACKOFF: Span = Span::days(1);

#[derive(Clone, Copy, Debug)]
pub struct Autoscaled {
    pub scaling: Scaling,
    /// With none, nothing caps the request, and so it keeps the HPA parked.
    pub declared_cpu: Option<Quantity>,
}

pub struct HpaReplay {
    /// One for each time.
    totals: Vec<Row>,
    /// The requests of one pod, and the number of pods, at each of those.
    sizes: Vec<Amounts>,
    replicas: Vec<u32>,
}

impl HpaReplay {
    /// `rows` are in order of time.
    pub fn of(rows: &[Row], settings: &Settings<'_>, autoscaled: Autoscaled) -> Self {
        let totals: Vec<Row> = rows.chunk_by(|a, b| a.at == b.at).map(total).collect();
        let Scaling { min_replicas, max_replicas, .. } = autoscaled.scaling;
        let of_one_pod = |row: &Row| {
            let cpu = row.usage.cpu.map(|cores| cores / f64::from(min_replicas));
            Row { usage: PerResource { cpu, ..row.usage }, ..*row }
        };
        let sizes = replay(&totals.iter().map(of_one_pod).collect::<Vec<_>>(), settings).sizes;
        let mut replayed = Self { replicas: vec![min_replicas; totals.len()], totals, sizes };
        if min_replicas < max_replicas {
            replayed.fit_cpu(settings, autoscaled);
        }
        replayed
    }

    fn fit_cpu(&mut self, settings: &Settings<'_>, Autoscaled { scaling, declared_cpu }: Autoscaled) {
        let mut demand = TotalDemand::default();
        let (mut request, mut replicas) = (declared_cpu, scaling.min_replicas);
        let (mut at_declared, mut falls_from, mut scaled_out_at) = (replicas, Time(i64::MIN), None);
        for (position, Row { at, usage }) in self.totals.iter().enumerate() {
            let may_fall = *at >= falls_from && replicas < scaling.max_replicas;
            if let Some(next) = next_request(&demand, settings, Autoscaled { scaling, declared_cpu }, request, may_fall)
            {
                (request, falls_from) = (Some(next), falls_from.max(*at + settings.cooldown));
            }
            if let Some(cores) = usage.cpu {
                replicas = request.map_or(replicas, |request| scaling.next_replicas(replicas, cores, request.units()));
                if let Some(declared) = declared_cpu {
                    at_declared = scaling.next_replicas(at_declared, cores, declared.units());
                    scaled_out_at = scaled_out_at.or(Some(*at)).filter(|_| replicas > at_declared);
                    let has_lasted = scaled_out_at.is_some_and(|since| *at >= since + LONGEST_SCALE_OUT);
                    if request < declared_cpu && (replicas == scaling.max_replicas || has_lasted) {
                        (request, falls_from) = (declared_cpu, *at + BACKOFF);
                    }
                }
                demand.observe(*at, &[PodDemand { container: "", cores, is_starting: false, is_leaving: false }]);
            }
            (self.sizes[position].cpu, self.replicas[position]) = (request, replicas);
        }
    }

    /// The requests of one pod at each time.
    pub fn sizes(&self) -> impl Iterator<Item = (Time, Amounts)> {
        self.totals.iter().map(|row| row.at).zip(self.sizes.iter().copied())
    }

    /// Scores replicas times request. A change in the number of replicas is no resize.
    pub fn score(&self, warm_up: Span) -> Score {
        let (mut rows, mut reserved) = (self.totals.clone(), self.sizes.clone());
        for ((row, size), replicas) in rows.iter_mut().zip(&mut reserved).zip(&self.replicas) {
            row.usage.memory = row.usage.memory.map(|bytes| bytes * f64::from(*replicas));
            *size = Amounts::from_fn(|resource| Some(size[resource]?.times((*replicas).into())));
        }
        let skipped = rows.partition_point(|row| row.at < rows[0].at + warm_up);
        Score {
            resizes_per_day: Score::of(&self.totals, &self.sizes, warm_up).resizes_per_day,
            mean_replicas: mean(self.replicas[skipped..].iter().copied().map(f64::from)),
            ..Score::of(&rows, &reserved, warm_up)
        }
    }
}

/// The CPU of all replicas, and the memory of the largest.
fn total(replicas: &[Row]) -> Row {
    let amounts = |resource: Resource| replicas.iter().filter_map(move |row| row.usage[resource]);
    let cpu = amounts(Resource::Cpu).reduce(|sum, cores| sum + cores);
    Row { at: replicas[0].at, usage: PerResource { cpu, memory: amounts(Resource::Memory).reduce(f64::max) } }
}

fn next_request(
    demand: &TotalDemand,
    settings: &Settings<'_>,
    autoscaled: Autoscaled,
    in_force: Option<Quantity>,
    may_fall: bool,
) -> Option<Quantity> {
    let series = demand.of(None)?;
    let declared = autoscaled.declared_cpu.map_or(f64::INFINITY, Quantity::units);
    let sums = autoscaled.scaling.fit_cpu(series.peak(), series.p95(), settings.hpa_surge, declared);
    let request = Quantity::from_units(sums.wanted - 1e-7).round_up(Resource::Cpu.unit());
    let recommendation = SourceRecommendation {
        recommendation: Recommendation { request, steps: Default::default() },
        may_rise: demand.coverage.allows_increase(settings.min_history, false),
        may_fall: may_fall && demand.coverage.covers(settings.min_history, false),
        is_exact: Some(request) == autoscaled.declared_cpu && in_force < Some(request),
        follows_load: false,
        takes_back_to: None,
        held_by: None,
        origin: Reason::MeasuredUsage.because(""),
    };
    match decide(&recommendation, &settings.rules("", Resource::Cpu), Resource::Cpu, in_force, None) {
        Decision::Move(request) => Some(request),
        Decision::Stay | Decision::CoolUntil(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::policy::Mode;
    use crate::fixtures::quantity;

    /// The mean cores and replicas of a second week. Two recorded pods share the demand of each hour.
    fn second_week(bounds: [u32; 2], declared: Option<&str>, demand: fn(i64) -> f64) -> [f64; 2] {
        let row =
            |hour| Row { at: Time(hour * 3600), usage: PerResource { cpu: Some(demand(hour) / 2.0), memory: None } };
        let rows: Vec<Row> = (0..15 * 24).flat_map(|hour| [row(hour); 2]).collect();
        let scaling = Scaling { min_replicas: bounds[0], max_replicas: bounds[1], percent: 70 };
        let autoscaled = Autoscaled { scaling, declared_cpu: declared.map(quantity) };
        let score = HpaReplay::of(&rows, &Settings::merge(Mode::Auto, &[]), autoscaled).score(Span::days(8));
        [score.mean_request.cpu, score.mean_replicas].map(|figure| (figure.unwrap() * 100.0).round() / 100.0)
    }

    #[test]
    fn it_scores_replicas_times_request_in_each_regime() {
        assert_eq!(second_week([2, 10], Some("1"), |_| 0.35), [0.55, 2.0]);
        assert_eq!(second_week([2, 10], None, |_| 0.35), [0.55, 2.0]);
        assert_eq!(second_week([2, 10], Some("1"), |_| 3.4), [5.0, 5.0]);
        assert_eq!(second_week([2, 4], Some("1"), |_| 8.0), [8.72, 4.0]);
        assert_eq!(second_week([4, 4], None, |_| 1.2), [1.33, 4.0]);
    }

    #[test]
    fn a_surge_brings_the_declared_request_back() {
        let [cores, replicas] = second_week([2, 10], Some("1"), |hour| if hour < 8 * 24 { 0.35 } else { 3.4 });
        assert!(cores == replicas && (5.0..5.1).contains(&cores), "{cores} {replicas}");
    }
}
