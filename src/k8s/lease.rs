//! Leader election on a Lease. Every write to it is a compare-and-swap, and no replica trusts another's clock.

use std::time::Duration;

use jiff::Timestamp;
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
const LOOK_EVERY: Duration = Duration::from_secs(1);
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
    fn after_seeing(known: Option<Self>, lease: Option<&Value>, identity: &str, now: Instant) -> Option<Self> {
        let (version, duration) = match lease {
            Some(lease) => {
                lease["spec"]["holderIdentity"].as_str().filter(|holder| !["", identity].contains(holder))?;
                let seconds = lease["spec"]["leaseDurationSeconds"].as_u64();
                let version = lease["metadata"]["resourceVersion"].as_str().map(String::from);
                (version, seconds.map_or(LEASE_DURATION, Duration::from_secs))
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

/// The Lease as `identity` would write it. It keeps the `resourceVersion` that was read.
fn claimed(stored: Option<Value>, identity: &str, now: Timestamp) -> Value {
    let mut lease = stored.unwrap_or_else(|| json!({"metadata": {"name": NAME}}));
    let (spec, now) = (&mut lease["spec"], format!("{now:.6}"));
    if spec["holderIdentity"] != identity {
        spec["leaseTransitions"] = spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1).into();
        spec["acquireTime"] = now.clone().into();
        spec["holderIdentity"] = identity.into();
    }
    spec["renewTime"] = now.into();
    spec["leaseDurationSeconds"] = LEASE_DURATION.as_secs().into();
    lease
}

/// When the tenure that `lease` shows was over at the latest, by its holder's clock.
fn end_of(lease: &Value) -> Time {
    let is_released = lease["spec"]["holderIdentity"] == "";
    let renewed = Time::deserialize(&lease["spec"]["renewTime"]).unwrap_or_default();
    renewed + Span::seconds(if is_released { 0 } else { LEASE_DURATION.as_secs().cast_signed() })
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
            sleep(LOOK_EVERY).await;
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
                Ok(Err(())) => LOOK_EVERY,
                Err(_) => return "the Lease could not be renewed in time",
            };
        }
    }

    /// Lets another replica lead at once. Every write of the tenure must be over.
    pub async fn release(&self) {
        let release = async {
            if let Some(mut lease) = self.read().await?.filter(|lease| lease["spec"]["holderIdentity"] == self.identity)
            {
                lease["spec"]["holderIdentity"] = "".into();
                lease["spec"]["renewTime"] = format!("{:.6}", Timestamp::now().max(self.handover.into())).into();
                self.api_server.write(Write::Replace, &self.path(), &lease).await?;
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
        let fault = outcome.as_ref().err().filter(|error| error.code() != Some(409));
        let fault = fault.map(|error| format!("cannot use the Lease {}/{NAME}: {error}", self.namespace));
        if self.fault.send_replace(fault.clone()) != fault {
            fault.inspect(|fault| tracing::warn!("{fault}"));
        }
        outcome.map_err(drop)
    }

    async fn claim(&mut self) -> Result<Option<Instant>, Error> {
        let stored = self.read().await?;
        let now = Instant::now();
        // Renewals leave it as it was, so that a release can pass it on.
        let foreign = stored.as_ref().filter(|lease| lease["spec"]["holderIdentity"] != self.identity);
        self.handover = foreign.map_or(self.handover, end_of);
        self.rival = Rival::after_seeing(self.rival.take(), stored.as_ref(), &self.identity, now);
        if self.rival.as_ref().is_some_and(|rival| !rival.has_lapsed(now)) {
            return Ok(None);
        }
        let (exists, lease) = (stored.is_some(), claimed(stored, &self.identity, Timestamp::now()));
        match exists {
            true => self.api_server.write(Write::Replace, &self.path(), &lease).await?,
            false => self.create(&lease).await?,
        };
        Ok(Some(now))
    }

    async fn create(&self, lease: &Value) -> Result<Value, Error> {
        let leases = path(API_VERSION, Some(&self.namespace), &["leases"]);
        match self.api_server.write(Write::Create, &leases, lease).await {
            // Run from a kubeconfig, podfit may be the first thing in its namespace.
            Err(error) if error.code() == Some(404) => {
                let namespace = json!({"metadata": {"name": self.namespace}});
                self.api_server.write(Write::Create, &path("v1", None, &["namespaces"]), &namespace).await?;
                self.api_server.write(Write::Create, &leases, lease).await
            }
            reply => reply,
        }
    }

    async fn read(&self) -> Result<Option<Value>, Error> {
        match self.api_server.get(&self.path()).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    fn path(&self) -> String {
        path(API_VERSION, Some(&self.namespace), &["leases", NAME])
    }
}

async fn bounded<T>(calls: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(ATTEMPT_DEADLINE, calls).await.map_err(|_| Error::late(ATTEMPT_DEADLINE))?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(holder: &str, version: u32) -> Option<Value> {
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "1999-01-01T00:00:00Z"});
        Some(json!({"metadata": {"resourceVersion": version.to_string()}, "spec": spec}))
    }

    /// Whether "me" may take the Lease after these sightings, each at so many seconds.
    fn may_take(sightings: &[(u64, Option<Value>)]) -> bool {
        let (start, mut rival) = (Instant::now(), None);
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
    fn a_tenure_ends_at_its_release_or_else_when_its_lease_runs_out() {
        let end = |holder| end_of(&held_by(holder, 1).unwrap()).to_string();
        assert_eq!([end(""), end("other")], ["1999-01-01T00:00:00Z", "1999-01-01T00:00:15Z"]);
    }

    #[test]
    fn a_claim_is_conditional_on_what_was_read_and_counts_only_a_change_of_holder() {
        let first = claimed(held_by("other", 7), "me", Timestamp::UNIX_EPOCH);
        assert_eq!(first["metadata"]["resourceVersion"], "7");
        assert_eq!(claimed(Some(first.clone()), "me", Timestamp::UNIX_EPOCH), first);
        assert_eq!(claimed(Some(first), "next", Timestamp::UNIX_EPOCH)["spec"]["leaseTransitions"], 1);
    }
}
