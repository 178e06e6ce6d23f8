//! The arithmetic of a request that an HPA scales on. docs/hpa.md has the reasoning, with examples.
//!
//! With a demand D summed over all pods, a request R and a target T, an HPA keeps `D / (T * R)` replicas, within its bounds.

use serde::Serialize;

use crate::base::schedule::Span;

/// Keeps the peak below the point at which the HPA would wake.
pub const PEAK_MARGIN: f64 = 1.1;
const PINNED_MARGIN: f64 = 1.09;
/// An HPA does nothing while utilization is this close to its target.
pub const TOLERANCE: f64 = 0.1;
/// How long a lowered request may cost extra replicas. An HPA waits a third of that by default before it scales down.
pub const LONGEST_SCALE_OUT: Span = Span::minutes(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub percent: u32,
}

/// What the HPA does at the declared request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Regime {
    /// It stays at `minReplicas`, so a smaller request saves in full.
    Parked,
    /// It scales with the load, and reserves about the same whatever the request is.
    InRange,
    /// It is at `maxReplicas` for much of the time.
    Pinned,
}

/// The steps to a request, in cores or bytes for one pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sums {
    pub regime: Regime,
    /// The least request at which the peak leaves the HPA parked.
    pub to_stay_parked: f64,
    /// The least at which `maxReplicas` can take a surge.
    pub for_surge: f64,
    /// The least at which `maxReplicas` covers the usual demand.
    pub at_max_replicas: f64,
    pub wanted: f64,
}

impl Scaling {
    pub fn target(self) -> f64 {
        f64::from(self.percent.max(1)) / 100.0
    }

    /// A target above 100% would otherwise have podfit give pods less than they use.
    fn safe_target(self) -> f64 {
        self.target().min(1.0)
    }

    pub fn replicas_for(self, demand: f64, request: f64) -> u32 {
        // The margin keeps a product that is whole from being rounded up.
        let wanted = (demand / (self.target() * request) - 1e-9).ceil() as u32;
        wanted.min(self.max_replicas).max(self.min_replicas)
    }

    /// The count after the HPA's next look, when it has `replicas` now.
    pub fn next_replicas(self, replicas: u32, demand: f64, request: f64) -> u32 {
        let ratio = demand / (f64::from(replicas) * self.target() * request);
        if (ratio - 1.0).abs() <= TOLERANCE { replicas } else { self.replicas_for(demand, request) }
    }

    /// The demand above which the HPA leaves `minReplicas`.
    pub fn wakes_at(self, request: f64) -> f64 {
        (1.0 + TOLERANCE) * self.target() * request * f64::from(self.min_replicas)
    }

    /// `peak` and `p95` are of the demand of all pods together.
    pub fn fit_cpu(self, peak: f64, p95: f64, surge: f64, declared: f64) -> Sums {
        let (least, most) = (f64::from(self.min_replicas), f64::from(self.max_replicas.max(self.min_replicas)));
        let to_stay_parked = PEAK_MARGIN * peak / (least * self.safe_target());
        let for_surge = surge * peak / (most * self.safe_target());
        let at_max_replicas = PINNED_MARGIN * p95 / most;
        let regime = if at_max_replicas > declared || p95 > most * self.target() * declared {
            Regime::Pinned
        } else if peak <= least * self.target() * declared {
            Regime::Parked
        } else {
            Regime::InRange
        };
        let wanted = at_max_replicas.max(declared.min(to_stay_parked.max(for_surge)));
        Sums { regime, to_stay_parked, for_surge, at_max_replicas, wanted }
    }

    /// More replicas do not lower a pod's memory, so only the peak of one pod counts.
    pub fn fit_memory(self, peak: f64, declared: f64) -> Sums {
        let to_stay_parked = PEAK_MARGIN * peak / self.safe_target();
        let regime = if peak <= self.target() * declared { Regime::Parked } else { Regime::InRange };
        Sums { regime, to_stay_parked, for_surge: 0.0, at_max_replicas: 0.0, wanted: declared.min(to_stay_parked) }
    }
}

/// One container's claim on a sum that is shared out.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub weight: f64,
    pub least: f64,
    pub most: f64,
}

/// Shares `total` out by weight, each within its own bounds. The shares add up to no less if the bounds allow that.
pub fn share_out(total: f64, claims: &[Claim]) -> Vec<f64> {
    // An idle container still takes its part of what nobody else can.
    let heaviest = claims.iter().map(|claim| claim.weight).fold(1e-9, f64::max);
    let shares = |level: f64| {
        claims.iter().map(move |claim| (level * (claim.weight / heaviest).max(1e-3)).min(claim.most).max(claim.least))
    };
    let (mut too_low, mut enough) = (0.0, total.max(0.0) * 1e3);
    for _ in 0..60 {
        let level = f64::midpoint(too_low, enough);
        if shares(level).sum::<f64>() >= total { enough = level } else { too_low = level }
    }
    shares(enough).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCALING: Scaling = Scaling { min_replicas: 2, max_replicas: 10, percent: 70 };

    #[test]
    fn each_regime_has_its_request() {
        let fit = |scaling: Scaling, peak, p95| {
            let Sums { regime, wanted, .. } = scaling.fit_cpu(peak, p95, 3.0, 1.0);
            (regime, (wanted * 1000.0).round())
        };
        assert_eq!(fit(SCALING, 0.35, 0.3), (Regime::Parked, 275.0));
        assert_eq!(fit(Scaling { max_replicas: 3, ..SCALING }, 0.35, 0.3), (Regime::Parked, 500.0));
        assert_eq!(fit(Scaling { percent: 200, ..SCALING }, 0.4, 0.3), (Regime::Parked, 220.0));
        assert_eq!(fit(SCALING, 5.0, 4.0), (Regime::InRange, 1000.0));
        assert_eq!(fit(SCALING, 9.0, 8.0), (Regime::Pinned, 1000.0));
        assert_eq!(fit(SCALING, 16.0, 15.0), (Regime::Pinned, 1635.0));
    }

    #[test]
    fn what_one_container_cannot_take_goes_to_the_others() {
        let claim = |weight, least, most| Claim { weight, least, most };
        let millis = |total, claims: &[Claim]| {
            share_out(total, claims).iter().map(|share| (share * 1e3).round()).collect::<Vec<_>>()
        };
        assert_eq!(millis(0.4, &[claim(3.0, 0.0, 1.0), claim(1.0, 0.0, 1.0)]), [300.0, 100.0]);
        assert_eq!(millis(0.4, &[claim(3.0, 0.0, 0.1), claim(0.0, 0.0, 1.0)]), [100.0, 300.0]);
        assert_eq!(millis(-1.0, &[claim(3.0, 0.2, 1.0)]), [200.0]);
    }
}
