//! The batches that the receiver has not accepted yet. They are sent in order and retried with backoff. They are kept in
//! memory, so they outlast the loss of the Lease, but not the process.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::event::Batch;
use super::receiver::Receiver;
use crate::base::schedule::Span;
use crate::telemetry::Delivery;

const FIRST_RETRY: Span = Span::seconds(1);
const LONGEST_RETRY: Span = Span::minutes(1);
/// What is left of the chart's grace period after the slowest release of the Lease.
const FLUSH_DEADLINE: Duration = Duration::from_secs(8);

pub struct Outbox {
    receiver: Receiver,
    /// The most bytes in the backlog.
    capacity: usize,
    backlog: Mutex<VecDeque<Batch>>,
    arrival: Notify,
    /// Keeps a flush from sending a batch that is already on its way.
    sending: tokio::sync::Mutex<()>,
    flushing: CancellationToken,
    metrics: Delivery,
}

impl Outbox {
    pub fn new(receiver: Receiver, capacity: usize, metrics: Delivery) -> Self {
        Self {
            receiver,
            capacity,
            backlog: Mutex::default(),
            arrival: Notify::new(),
            sending: tokio::sync::Mutex::default(),
            flushing: CancellationToken::new(),
            metrics,
        }
    }

    /// Never waits. The oldest batches make room.
    pub fn push(&self, batches: impl Iterator<Item = Batch>) {
        let mut backlog = self.backlog.lock();
        for batch in batches {
            self.metrics.waiting.inc_by(batch.events as i64);
            backlog.push_back(batch);
            self.arrival.notify_one();
        }
        let mut bytes: usize = backlog.iter().map(|batch| batch.body.len()).sum();
        let mut dropped = 0;
        while let Some(oldest) = backlog.pop_front_if(|_| bytes > self.capacity) {
            bytes -= oldest.body.len();
            dropped += oldest.events;
        }
        if dropped > 0 {
            self.metrics.waiting.dec_by(dropped as i64);
            self.metrics.dropped.inc_by(dropped as u64);
            tracing::warn!(events = dropped, "dropped the oldest usage events, since the backlog is full");
        }
    }

    /// Never returns.
    pub async fn deliver(&self) {
        loop {
            self.arrival.notified().await;
            self.drain().await;
        }
    }

    /// Hurries the sending, and waits for it for the last few seconds of the process.
    pub async fn flush(&self) {
        self.flushing.cancel();
        if timeout(FLUSH_DEADLINE, self.drain()).await.is_err() {
            tracing::warn!(events = self.metrics.waiting.get(), "stopped before all usage events were sent");
        }
    }

    async fn drain(&self) {
        let _turn = self.sending.lock().await;
        let mut failures = 0;
        let oldest = || self.backlog.lock().front().cloned();
        while let Some(batch) = oldest() {
            if let Err(error) = self.receiver.post(&batch).await {
                failures += 1;
                self.metrics.failed_requests.inc();
                tracing::warn!(cause = format!("{error:#}"), "cannot send usage events, and will try again");
                let pause = sleep(FIRST_RETRY.backoff(failures, LONGEST_RETRY).duration());
                tokio::join!(sleep(FIRST_RETRY.duration()), self.flushing.run_until_cancelled(pause));
                continue;
            }
            failures = 0;
            // It may have been dropped meanwhile.
            if self.backlog.lock().pop_front_if(|first| first.key == batch.key).is_some() {
                self.metrics.waiting.dec_by(batch.events as i64);
                self.metrics.sent.inc_by(batch.events as u64);
            }
        }
    }
}
