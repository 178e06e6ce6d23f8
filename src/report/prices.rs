//! What requests cost. `report` and `savings` turn cores and bytes into money with the same two prices.

use serde::Serialize;

use crate::base::resources::PerResource;

/// In dollars.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prices {
    pub core_month: f64,
    pub gib_month: f64,
}

impl Prices {
    /// The cost of requesting so many cores and bytes for a month. A negative amount gives a negative cost.
    pub fn monthly(&self, requests: PerResource<f64>) -> f64 {
        requests.cpu * self.core_month + requests.memory / f64::from(1 << 30) * self.gib_month
    }

    /// For pods that exist for only this share of the time.
    pub fn for_share(self, share: f64) -> Self {
        Self { core_month: self.core_month * share, gib_month: self.gib_month * share }
    }
}

/// Never the negative zero, which would print with its sign.
pub fn cents(dollars: f64) -> f64 {
    (dollars * 100.0).round() / 100.0 + 0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_of_one_resource_offsets_less_of_the_other() {
        let prices = Prices { core_month: 20.0, gib_month: 4.0 };
        assert_eq!(prices.monthly(PerResource { cpu: -0.5, memory: f64::from(1 << 29) }), -8.0);
    }
}
