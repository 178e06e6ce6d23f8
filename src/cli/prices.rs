//! The flags `--cpu-price` and `--memory-price`, for the commands that speak of money.

use crate::report::prices::Prices;

/// The defaults are round figures for a general-purpose cloud machine, on demand, in US dollars.
#[derive(clap::Args)]
#[command(next_help_heading = "Prices")]
pub struct PriceFlags {
    /// What one core costs for a month, in dollars
    #[arg(long = "cpu-price", value_name = "PRICE", default_value = "23", value_parser = price)]
    core_month: f64,
    /// What one GiB of memory costs for a month, in dollars
    #[arg(long = "memory-price", value_name = "PRICE", default_value = "3", value_parser = price)]
    gib_month: f64,
}

impl PriceFlags {
    pub fn prices(&self) -> Prices {
        Prices { core_month: self.core_month, gib_month: self.gib_month }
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
}
