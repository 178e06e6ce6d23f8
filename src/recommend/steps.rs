//! How an estimate was reached: a list of causes, each with the amount that it led to. `explain` and `report` show
//! them. They are kept as numbers, and put into words only when someone asks.

use std::fmt;

use crate::base::quantity::Quantity;
use crate::base::resources::Resource;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    UsagePercentile(f64),
    BusiestPod,
    RecentMedian,
    SinceFall,
    RecentHigh,
    Rise,
    Headroom,
    SecondHighestSample,
    PeakPercentile(f64),
    LatestPeak,
    StartUpPeak,
    Margin(u16),
    Swing,
    RoomForSwing,
    ShortHistory,
    SharedMemory,
    PageCache,
}

/// Each cause, with the cores or bytes that it led to.
#[derive(Clone, Debug, PartialEq)]
pub struct Steps(Vec<(Cause, f64)>);

impl Steps {
    pub fn from(cause: Cause, amount: f64) -> Self {
        Self(vec![(cause, amount)])
    }

    pub fn amount(&self) -> f64 {
        self.0.last().map_or(0.0, |step| step.1)
    }

    pub fn push(&mut self, cause: Cause, amount: f64) {
        self.0.push((cause, amount));
    }

    pub fn raise(&mut self, cause: Cause, least: f64) {
        if least > self.amount() {
            self.push(cause, least);
        }
    }

    pub fn cap(&mut self, cause: Cause, most: f64) {
        if most < self.amount() {
            self.push(cause, most);
        }
    }

    pub fn request(&self, resource: Resource) -> Quantity {
        whole(self.amount(), resource)
    }

    /// The measured figure that the steps start from, which is the busiest pod's if one stands out, and leaves out the days
    /// before a fall.
    pub fn usage(&self, resource: Resource) -> Quantity {
        let measured =
            self.0.iter().rfind(|step| matches!(step.0, Cause::BusiestPod | Cause::SinceFall)).or(self.0.first());
        whole(measured.map_or(0.0, |step| step.1), resource)
    }

    pub fn lines(&self, resource: Resource) -> Vec<String> {
        self.0.iter().map(|(cause, amount)| format!("{cause} {}", whole(*amount, resource))).collect()
    }
}

fn whole(amount: f64, resource: Resource) -> Quantity {
    Quantity::from_units(amount).round_up(resource.unit())
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UsagePercentile(percentile) => write!(f, "p{percentile} of usage is"),
            Self::BusiestPod => f.write_str("covering the busiest pod raises it to"),
            Self::RecentMedian => f.write_str("the last hour's median raises it to"),
            Self::SinceFall => f.write_str("leaving out the days before usage fell gives"),
            Self::RecentHigh => f.write_str("the high of the last 90 minutes is"),
            Self::Rise => f.write_str("covering its usual rises gives"),
            Self::Headroom => f.write_str("headroom that spares resizes gives"),
            Self::LatestPeak => f.write_str("going mostly by today and yesterday gives"),
            Self::RoomForSwing => f.write_str("room for the usual daily swing gives"),
            Self::SecondHighestSample => f.write_str("the second-highest sample caps it at"),
            Self::PeakPercentile(100.0) => f.write_str("the highest daily peak is"),
            Self::PeakPercentile(percentile) => write!(f, "p{percentile} of daily peaks is"),
            Self::StartUpPeak => f.write_str("the last start-up peak raises it to"),
            Self::Margin(percent) => write!(f, "a margin of {percent}% gives"),
            Self::Swing => f.write_str("a quarter of the usual daily swing gives"),
            Self::SharedMemory => f.write_str("what the pod holds outside its containers raises it to"),
            Self::PageCache => f.write_str("leaving out page cache beyond the present request gives"),
            Self::ShortHistory => f.write_str("widening for a short history gives"),
        }
    }
}
