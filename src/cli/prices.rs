//! What requests cost, for the commands that speak of money.

use crate::base::resources::PerResource;

/// The defaults are round figures for a general-purpose cloud machine, on demand, in US dollars.
#[derive(clap::Args, Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
#[command(next_help_heading = "Prices")]
pub struct Prices {
    /// What one core costs for a month, in dollars
    #[arg(long = "cpu-price", value_name = "PRICE", default_value = "23", value_parser = price)]
    pub core_month: f64,
    /// What one GiB of memory costs for a month, in dollars
    #[arg(long = "memory-price", value_name = "PRICE", default_value = "3", value_parser = price)]
    pub gib_month: f64,
}

impl Prices {
    /// The cost of requesting so many cores and bytes for a month. A negative amount gives a negative cost.
    pub fn monthly(&self, requests: PerResource<f64>) -> f64 {
        requests.cpu * self.core_month + requests.memory / f64::from(1 << 30) * self.gib_month
    }
}

fn price(text: &str) -> Result<f64, String> {
    let price = text.parse().ok().filter(|price| (0.0..=1e9).contains(price));
    price.ok_or_else(|| "write a plain number from 0 to 1000000000, like 23 or 2.5".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_price_is_a_finite_number_that_is_not_negative() {
        assert_eq!(price("2.5"), Ok(2.5));
        for text in ["-1", "NaN", "inf", "$3", ""] {
            assert!(price(text).is_err(), "{text}");
        }
    }

    #[test]
    fn more_of_one_resource_offsets_less_of_the_other() {
        let prices = Prices { core_month: 20.0, gib_month: 4.0 };
        assert_eq!(prices.monthly(PerResource { cpu: -0.5, memory: f64::from(1 << 29) }), -8.0);
    }
}
