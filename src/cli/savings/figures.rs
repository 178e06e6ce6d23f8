//! Savings in cores, bytes and money, for one workload or summed over several.

use std::collections::BTreeMap;

use serde::Serialize;

use super::period::Period;
use crate::api::ledger::{Ledger, Net, in_units, sum};
use crate::base::schedule::{Span, Time};
use crate::report::prices::Prices;
use crate::report::savings::Balance;

const MONTH: Span = Span::hours(730);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub freed: Rate,
    pub saved: Amount,
    pub days: BTreeMap<Time, Amount>,
    pub months: BTreeMap<Time, Amount>,
    pub possible: Rate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rate {
    #[serde(skip)]
    pub net: Net,
    pub cpu_cores: f64,
    pub memory_bytes: f64,
    pub money_per_month: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Amount {
    #[serde(skip)]
    net: Net,
    pub cpu_seconds: f64,
    pub memory_byte_seconds: f64,
    pub money: f64,
}

impl Rate {
    fn of(net: Net, prices: &Prices) -> Self {
        let units = in_units(net);
        Self { net, cpu_cores: units.cpu, memory_bytes: units.memory, money_per_month: prices.monthly(units) }
    }

    pub fn is_zero(&self) -> bool {
        self.net == Net::default()
    }
}

impl Amount {
    fn of(net: Net, prices: &Prices) -> Self {
        let units = in_units(net);
        let money = prices.monthly(units) / MONTH.0 as f64;
        Self { net, cpu_seconds: units.cpu, memory_byte_seconds: units.memory, money }
    }
}

impl Figures {
    pub fn of(balance: Balance, ledger: &Ledger, period: Period, prices: &Prices) -> Self {
        let days = ledger.days.iter().filter(|day| period.has(day.start));
        let mut months = ledger.by_month();
        let saved = match period {
            Period::AllTime => ledger.total,
            Period::Since(_) => {
                months.clear();
                days.clone().map(|day| day.freed).fold(Net::default(), sum)
            }
            Period::Month(_) => {
                months.retain(|start, _| period.has(*start));
                months.values().copied().fold(Net::default(), sum)
            }
        };
        Self {
            freed: Rate::of(balance.freed, prices),
            saved: Amount::of(saved, prices),
            days: days.map(|day| (day.start, Amount::of(day.freed, prices))).collect(),
            months: months.into_iter().map(|(start, freed)| (start, Amount::of(freed, prices))).collect(),
            possible: Rate::of(balance.possible, prices),
        }
    }

    pub fn add(&mut self, other: &Self, prices: &Prices) {
        self.freed = Rate::of(sum(self.freed.net, other.freed.net), prices);
        self.possible = Rate::of(sum(self.possible.net, other.possible.net), prices);
        self.saved = Amount::of(sum(self.saved.net, other.saved.net), prices);
        for (own, others) in [(&mut self.days, &other.days), (&mut self.months, &other.months)] {
            for (start, amount) in others {
                let period = own.entry(*start).or_default();
                *period = Amount::of(sum(period.net, amount.net), prices);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_at_a_rate_saves_its_monthly_price_and_since_leaves_earlier_days_out() {
        let (prices, rate) = (Prices { core_month: 20.0, gib_month: 4.0 }, Net { cpu: 500, memory: -1024 });
        let mut ledger = Ledger { rate, ..Ledger::default() };
        ledger.accrue(Time(0), Time(0) + MONTH);
        let balance = Balance { freed: rate, possible: Net { cpu: 1000, memory: 0 } };
        let mut all = Figures::of(balance, &ledger, Period::AllTime, &prices);
        assert_eq!((all.freed.money_per_month, all.saved.money, all.possible.money_per_month), (6.0, 6.0, 20.0));

        let lately = Figures::of(balance, &ledger, Period::Since(Time(0) + Span::days(29)), &prices);
        assert_eq!((lately.days.len(), lately.saved.cpu_seconds), (2, 0.5 * 34.0 * 3600.0));
        all.add(&lately, &prices);
        assert_eq!((all.freed.money_per_month, all.days[&(Time(0) + Span::days(29))].cpu_seconds), (12.0, 86_400.0));
    }

    #[test]
    fn a_month_is_whole_long_after_its_days_have_gone() {
        let mut ledger = Ledger { rate: Net { cpu: 1000, memory: 0 }, ..Ledger::default() };
        ledger.accrue(Time(0), Time(0) + Span::days(80));
        let (february, prices) = (Period::Month(Time(0) + Span::days(31)), Prices { core_month: 1.0, gib_month: 1.0 });
        let figures = Figures::of(Balance::default(), &ledger, february, &prices);
        assert_eq!((figures.saved.cpu_seconds, figures.months.len(), figures.days.len()), (28.0 * 86_400.0, 1, 14));
    }
}
