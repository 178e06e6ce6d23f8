//! Usage events, for chargeback: what each workload has requested and used, posted to a receiver as CloudEvents.
//!
//! The leader polls the index for the pods that hold room on a node (`tenant`), listens to the usage that goes to the
//! controller, and adds both up by window of time (`meter`). A task of its own posts the finished windows (`outbox`),
//! so that a slow receiver holds up nothing.

mod event;
mod meter;
mod options;
mod outbox;
mod receiver;
mod tenant;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::index::Index;
use crate::k8s::write_fence::WriteFence;
use crate::telemetry::Delivery;
use crate::usage::{self, Measure, Reading};
use meter::{Meter, Timing};
use outbox::Outbox;
use receiver::Receiver;

pub use options::Options;

const POLL_EVERY: Span = Span::seconds(5);
const BACKLOG_BYTES: usize = 32 << 20;
/// The kubelet and metrics-server refresh their figures well within this.
const SOURCE_REFRESH: Span = Span::seconds(30);

#[derive(Clone)]
pub struct Chargeback {
    outbox: Arc<Outbox>,
    timing: Timing,
}

impl Chargeback {
    /// Nothing, without `--usage-events-url`.
    pub fn new(options: &Options, usage: &usage::Options, metrics: &Delivery) -> anyhow::Result<Option<Self>> {
        let Some(receiver) = Receiver::new(options)? else { return Ok(None) };
        let (interval, delay) = usage.pace()?;
        let between_samples = Span(2 * interval.0 + SOURCE_REFRESH.0);
        let timing = Timing {
            window: options.usage_events_interval,
            lag: Span(between_samples.0 + delay.0),
            longest_gap: Span(2 * between_samples.0),
        };
        Ok(Some(Self { outbox: Arc::new(Outbox::new(receiver, BACKLOG_BYTES, metrics.clone())), timing }))
    }

    /// Never returns.
    pub async fn deliver(self) {
        self.outbox.deliver().await;
    }

    pub async fn flush(&self) {
        self.outbox.flush().await;
    }

    /// `not_before` is the latest moment that an earlier leader can have counted.
    pub fn begin(&self, index: Arc<Index>, write_fence: WriteFence, not_before: Time) -> Arc<Metering> {
        let meter = Mutex::new(Some(Meter::new(self.timing, not_before)));
        Arc::new(Metering { chargeback: self.clone(), index, write_fence, meter })
    }
}

/// The metering from when this replica becomes the leader to when it stops.
pub struct Metering {
    chargeback: Chargeback,
    index: Arc<Index>,
    write_fence: WriteFence,
    /// `None` once it has ended.
    meter: Mutex<Option<Meter>>,
}

impl Metering {
    /// Puts itself between the sampler and whoever takes `readings`, which it passes on as they are.
    pub fn overhear(self: Arc<Self>, readings: &mut mpsc::Receiver<Reading>) -> impl Future<Output = ()> + use<> {
        let (onward, passed_on) = mpsc::channel(1);
        let mut readings = std::mem::replace(readings, passed_on);
        async move {
            let listen = async {
                while let Some(reading) = readings.recv().await {
                    self.meter.lock().iter_mut().for_each(|meter| measure(meter, &reading));
                    onward.send(reading).await.ok();
                }
            };
            tokio::join!(listen, self.keep_polling());
        }
    }

    async fn keep_polling(&self) {
        let mut ticks = tokio::time::interval(POLL_EVERY.min(self.chargeback.timing.window).duration());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.meter.lock().iter_mut().for_each(|meter| self.poll(meter));
        }
    }

    /// Closes the open windows at this moment. It must come before the write fence ends.
    pub fn end(&self) {
        if let Some(mut meter) = self.meter.lock().take() {
            self.poll(&mut meter);
            self.chargeback.outbox.push(meter.stop().iter().flat_map(event::batches));
        }
    }

    fn poll(&self, meter: &mut Meter) {
        // The time is read first, so that it is one at which this replica led.
        let now = clock::now();
        let tenants = self.write_fence.permit(Instant::now()).and_then(|_| tenant::tenants(&self.index.cluster()));
        let windows = match tenants {
            Some(tenants) => meter.advance(now, tenants),
            None => meter.stop(),
        };
        self.chargeback.outbox.push(windows.iter().flat_map(event::batches));
    }
}

fn measure(meter: &mut Meter, reading: &Reading) {
    match reading {
        Reading::Samples(samples) => {
            for sample in samples {
                if let Measure::Usage(resource, usage) = sample.measure {
                    meter.measure(&sample.pod, &sample.container, resource, sample.at, usage);
                }
            }
        }
        Reading::Recent(key, Ok(points)) => {
            for point in points {
                let pod = (key.namespace.to_string(), point.pod.to_string());
                for (resource, usage) in
                    Resource::ALL.into_iter().filter_map(|resource| Some((resource, point.usage[resource]?)))
                {
                    meter.measure(&pod, &point.container, resource, point.at, usage);
                }
            }
        }
        _ => {}
    }
}
