//! Leader election on a Lease.
//!
//! Every write to the Lease is a compare-and-swap on its `resourceVersion`. No replica trusts another's clock: it takes
//! over only after it has seen the Lease unchanged for the Lease's duration, by a clock of its own.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::write_fence::{LEASE_DURATION, WriteFence};
use super::{ApiServer, Error, Write, path};
use crate::base::schedule::{Span, Time};

const API_VERSION: &str = "coordination.k8s.io/v1";
const NAME: &str = "podfit";
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Short enough that a call that hangs leaves time for another before the renew deadline.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);

pub struct Elector {
    api_server: ApiServer,
    namespace: String,
    identity: String,
    rival: Option<Rival>,
    handover: Time,
    /// Why the latest attempt failed.
    fault: watch::Sender<Option<String>>,
}

/// Another replica's hold on the Lease.
#[derive(Clone, Debug, PartialEq)]
struct Rival {
    /// `None` once the Lease has been deleted.
    version: Option<String>,
    duration: Duration,
    unchanged_since: Instant,
}

impl Rival {
    fn after_seeing(known: Option<Self>, lease: Option<&Lease>, identity: &str, now: Instant) -> Option<Self> {
        let (version, duration) = match lease {
            Some(lease) => {
                if holder(lease).is_empty() || holder(lease) == identity {
                    return None;
                }
                let seconds = lease.spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
                (lease.metadata.resource_version.clone(), seconds.map_or(LEASE_DURATION, Duration::from_secs))
            }
            // Deleting the Lease does not stop its holder.
            None => (None, known.as_ref()?.duration),
        };
        known.filter(|known| known.version == version).or(Some(Self { version, duration, unchanged_since: now }))
    }

    fn has_lapsed(&self, now: Instant) -> bool {
        now - self.unchanged_since >= self.duration
    }
}

/// Empty for a Lease that has been released.
fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

/// The Lease as `identity` would write it. It keeps the `resourceVersion` that was read.
fn claimed(stored: Option<Lease>, identity: &str, now: Timestamp) -> Lease {
    let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
    let mut lease = stored.unwrap_or(Lease { metadata, spec: None });
    let spec = lease.spec.get_or_insert_default();
    if spec.holder_identity.as_deref() != Some(identity) {
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        spec.acquire_time = Some(MicroTime(now));
        spec.holder_identity = Some(identity.into());
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();
    lease
}

/// When the holder of `lease` stopped leading at the latest, by that holder's clock.
fn end_of(lease: &Lease) -> Time {
    let renew_time = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    let renewed = renew_time.map_or(Time::default(), |time| Time(time.0.as_second()));
    if holder(lease).is_empty() { renewed } else { renewed + Span::seconds(LEASE_DURATION.as_secs().cast_signed()) }
}

impl Elector {
    pub fn new(api_server: ApiServer, namespace: String) -> anyhow::Result<Self> {
        // A restarted container has its predecessor's name, and must not inherit its Lease.
        let mut suffix = [0; 4];
        aws_lc_rs::rand::fill(&mut suffix)?;
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.into());
        let identity = format!("{host}_{:08x}", u32::from_be_bytes(suffix));
        Ok(Self {
            api_server,
            namespace,
            identity,
            rival: None,
            handover: Time::default(),
            fault: watch::Sender::new(None),
        })
    }

    pub fn fault(&self) -> watch::Receiver<Option<String>> {
        self.fault.subscribe()
    }

    /// After `acquire`: the latest time that the previous leader's clock can have shown while it led.
    pub fn handover(&self) -> Time {
        self.handover
    }

    pub async fn acquire(&mut self) -> WriteFence {
        loop {
            if let Ok(Some(sent)) = self.attempt().await {
                tracing::info!(identity = self.identity, "became the leader");
                return WriteFence::begin(sent);
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Renews the Lease for as long as it can, and returns why it no longer can.
    pub async fn hold(&mut self, write_fence: &WriteFence) -> &'static str {
        let mut pause = RENEW_EVERY;
        loop {
            let renewal = async {
                sleep(pause).await;
                self.attempt().await
            };
            pause = match timeout_at(write_fence.renew_deadline(), renewal).await {
                Ok(Ok(Some(sent))) => {
                    write_fence.extend(sent, Instant::now());
                    RENEW_EVERY
                }
                Ok(Ok(None)) => return "another replica holds the Lease",
                Ok(Err(())) => RETRY_EVERY,
                Err(_) => return "the Lease could not be renewed in time",
            };
        }
    }

    /// Lets another replica lead at once. Every write that the fence permitted must be over.
    pub async fn release(&self) {
        let release = async {
            if let Some(mut lease) = self.read().await?.filter(|lease| holder(lease) == self.identity) {
                let spec = lease.spec.get_or_insert_default();
                spec.holder_identity = Some(String::new());
                spec.renew_time = Some(MicroTime(Timestamp::now().max(self.handover.into())));
                self.api_server.write(Write::Replace, &self.path(), &json!(lease)).await?;
                tracing::info!("released the Lease");
            }
            Ok(())
        };
        if let Err(error) = bounded(release).await {
            tracing::warn!(%error, "cannot release the Lease");
        }
    }

    /// When the claim was sent, or `None` if the Lease is someone else's.
    async fn attempt(&mut self) -> Result<Option<Instant>, ()> {
        let outcome = bounded(self.claim()).await;
        // Losing a race is routine.
        let fault = outcome.as_ref().err().filter(|error| !error.is_conflict());
        let fault = fault.map(|error| format!("cannot use the Lease {}/{NAME}: {error}", self.namespace));
        if self.fault.send_replace(fault.clone()) != fault
            && let Some(fault) = fault
        {
            tracing::warn!("{fault}");
        }
        outcome.map_err(drop)
    }

    async fn claim(&mut self) -> Result<Option<Instant>, Error> {
        let stored = self.read().await?;
        let now = Instant::now();
        // Renewals leave it as it was, so that a release can pass it on.
        let foreign = stored.as_ref().filter(|lease| holder(lease) != self.identity);
        self.handover = foreign.map_or(self.handover, end_of);
        self.rival = Rival::after_seeing(self.rival.take(), stored.as_ref(), &self.identity, now);
        if self.rival.as_ref().is_some_and(|rival| !rival.has_lapsed(now)) {
            return Ok(None);
        }
        let exists = stored.is_some();
        let lease = json!(claimed(stored, &self.identity, Timestamp::now()));
        if exists {
            self.api_server.write(Write::Replace, &self.path(), &lease).await?;
        } else {
            self.create(&lease).await?;
        }
        Ok(Some(now))
    }

    async fn create(&self, lease: &Value) -> Result<Value, Error> {
        let leases = path(API_VERSION, Some(&self.namespace), &["leases"]);
        match self.api_server.write(Write::Create, &leases, lease).await {
            // Run from a kubeconfig, podfit may be the first thing in its namespace.
            Err(error) if error.is_not_found() => {
                let namespace = json!({"metadata": {"name": self.namespace}});
                self.api_server.write(Write::Create, &path("v1", None, &["namespaces"]), &namespace).await?;
                self.api_server.write(Write::Create, &leases, lease).await
            }
            reply => reply,
        }
    }

    /// A Lease that does not decode is an error and never `None`, since someone may hold it.
    async fn read(&self) -> Result<Option<Lease>, Error> {
        match self.api_server.get(&self.path()).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => Lease::deserialize(reply?)
                .map(Some)
                .map_err(|error| Error::BadReply(format!("the reply is not a Lease: {error}"))),
        }
    }

    fn path(&self) -> String {
        path(API_VERSION, Some(&self.namespace), &["leases", NAME])
    }
}

async fn bounded<T>(calls: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(ATTEMPT_DEADLINE, calls).await.map_err(|_| Error::TimedOut(ATTEMPT_DEADLINE))?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(holder: &str, version: u32) -> Option<Lease> {
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "1999-01-01T00:00:00Z"});
        Some(Lease::deserialize(json!({"metadata": {"resourceVersion": version.to_string()}, "spec": spec})).unwrap())
    }

    /// Whether "me" may take the Lease after these sightings, each at so many seconds.
    fn may_take(sightings: &[(u64, Option<Lease>)]) -> bool {
        let start = Instant::now();
        let mut rival = None;
        let mut now = start;
        for (seconds, lease) in sightings {
            now = start + Duration::from_secs(*seconds);
            rival = Rival::after_seeing(rival, lease.as_ref(), "me", now);
        }
        rival.is_none_or(|rival| rival.has_lapsed(now))
    }

    #[test]
    fn a_lease_that_is_absent_released_or_ones_own_is_free() {
        assert!(may_take(&[(0, None)]));
        assert!(may_take(&[(0, held_by("other", 1)), (1, held_by("", 2))]));
        assert!(may_take(&[(0, held_by("me", 1))]));
    }

    #[test]
    fn a_held_lease_is_free_once_seen_unchanged_for_its_duration_whatever_its_own_times_say() {
        assert!(!may_take(&[(0, held_by("other", 1)), (14, held_by("other", 1))]));
        assert!(may_take(&[(0, held_by("other", 1)), (15, held_by("other", 1))]));
        assert!(!may_take(&[(0, held_by("other", 1)), (15, held_by("other", 2))]));
    }

    #[test]
    fn a_lease_that_is_deleted_under_its_holder_is_waited_out() {
        assert!(!may_take(&[(0, held_by("other", 1)), (1, None), (15, None)]));
        assert!(may_take(&[(0, held_by("other", 1)), (1, None), (16, None)]));
    }

    #[test]
    fn leadership_ends_at_its_release_or_else_when_its_lease_runs_out() {
        let end = |holder| end_of(&held_by(holder, 1).unwrap()).to_string();
        assert_eq!([end(""), end("other")], ["1999-01-01T00:00:00Z", "1999-01-01T00:00:15Z"]);
    }

    #[test]
    fn a_claim_is_conditional_on_what_was_read_and_counts_only_a_change_of_holder() {
        let first = claimed(held_by("other", 7), "me", Timestamp::UNIX_EPOCH);
        assert_eq!(json!(first)["metadata"]["resourceVersion"], "7");
        assert_eq!(json!(first)["spec"]["renewTime"], "1970-01-01T00:00:00.000000Z");
        assert_eq!(claimed(Some(first.clone()), "me", Timestamp::UNIX_EPOCH), first);
        assert_eq!(json!(claimed(Some(first), "next", Timestamp::UNIX_EPOCH))["spec"]["leaseTransitions"], 1);
    }
}
