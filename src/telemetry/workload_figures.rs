//! What the gauges say about one workload, and which workloads get gauges when not all can.

use foldhash::HashMap;

use crate::api::ledger::Net;
use crate::base::fair;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::ObjectId;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::observed::WorkloadState;
use crate::plan::workload::with_workload;
use crate::report::prices::Prices;
use crate::report::savings::balance;

/// In cores and bytes.
pub type Amount = PerResource<f64>;

/// Each is a sum over the workload's pods that have a node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub declared: Amount,
    pub actual: Amount,
    /// These two are those of `podfit savings`, so an increase is negative.
    pub freed: Amount,
    pub possible: Amount,
}

impl Figures {
    /// `None` unless `key` is a workload with a WorkloadSize that can be read, which is what `podfit savings` lists.
    pub fn of(
        cluster: &ClusterState,
        key: &WorkloadKey,
        observed: &WorkloadState,
        now: Time,
    ) -> Option<(ObjectId, Self)> {
        let balance = balance(cluster, key, observed, now)?;
        let mut figures = Self { freed: amount(balance.freed), possible: amount(balance.possible), ..Self::default() };
        with_workload(cluster, key, |workload| {
            workload.stored().ok().flatten()?;
            let (context, _) = Context::load(workload, observed, now, &mut Effects::new(now));
            for managed in &context.managed_pods {
                let Some(reserved) = managed.pod.reserved_resources() else { continue };
                let (declared, actual) = (managed.declared.requests(), reserved.requests());
                for resource in Resource::ALL {
                    figures.declared[resource] += declared[resource].units();
                    figures.actual[resource] += actual[resource].units();
                }
            }
            Some((workload.id.clone(), figures))
        })?
    }

    /// What the pods would request at the size that mode Auto would give them.
    pub fn recommended(&self) -> Amount {
        Amount::from_fn(|resource| self.actual[resource] - self.possible[resource])
    }

    pub fn plus(self, other: Self) -> Self {
        let sum = |one: Amount, other: Amount| Amount::from_fn(|resource| one[resource] + other[resource]);
        Self {
            declared: sum(self.declared, other.declared),
            actual: sum(self.actual, other.actual),
            freed: sum(self.freed, other.freed),
            possible: sum(self.possible, other.possible),
        }
    }

    /// The price of all that podfit has changed or would change. An increase matters as much as a saving.
    pub fn stake(&self) -> f64 {
        let moved = Amount::from_fn(|resource| self.freed[resource].abs() + self.possible[resource].abs());
        WEIGHTS.monthly(moved)
    }
}

/// Only their ratio matters, which is that of the commands' default prices.
const WEIGHTS: Prices = Prices { core_month: 23.0, gib_month: 3.0 };

fn amount(net: Net) -> Amount {
    Amount::from_fn(|resource| net[resource] as f64 * resource.unit().millis() as f64 / 1000.0)
}

/// Gives out `places` to the workloads in `ranked`, best first. A namespace takes a place only while it holds fewer than
/// are free, as with every cap that namespaces share. The places that are then left go to the best of the rest.
pub fn choose<T>(ranked: Vec<T>, places: usize, namespace_of: impl Fn(&T) -> &str) -> Vec<T> {
    let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
    let mut held = HashMap::<String, i64>::default();
    for workload in ranked {
        let free = i64::try_from(places - chosen.len()).unwrap_or(i64::MAX);
        let own = held.entry(namespace_of(&workload).into()).or_default();
        if fair::room(free, *own) > 0 {
            *own += 1;
            chosen.push(workload);
        } else {
            passed_over.push(workload);
        }
    }
    passed_over.truncate(places - chosen.len());
    chosen.extend(passed_over);
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first letter of a name is its namespace.
    fn chosen(ranked: &str, places: usize) -> String {
        choose(ranked.split(' ').collect(), places, |name| &name[..1]).join(" ")
    }

    #[test]
    fn the_best_get_the_places_but_no_namespace_crowds_out_the_rest() {
        assert_eq!(chosen("a1 b1 c1 a2", 3), "a1 b1 c1");
        assert_eq!(chosen("a1 a2 a3 a4 b1 b2 c1", 4), "a1 a2 b1 c1");
        assert_eq!(chosen("a1 a2 b1", 1), "a1");
    }

    #[test]
    fn no_place_stays_empty_while_a_workload_is_left_out() {
        assert_eq!(chosen("a1 a2 a3 a4 a5 b1", 5), "a1 a2 a3 b1 a4");
        assert_eq!(chosen("a1 a2 a3", usize::MAX), "a1 a2 a3");
    }
}
