//! Keeps this replica's certificate current and, while it leads, the Secret and the caBundle too. It reconciles whenever
//! the Secret, the mounted files or the webhook configuration change, and at least once a minute.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::watch;

use super::pair::Pair;
use super::trust::{self, Handover};
use super::{Address, Error, Identity, registration, secret};
use crate::clock;
use crate::k8s::ApiServer;
use crate::k8s::single::{Sighting, Single};
use crate::telemetry::Metrics;

/// A mounted Secret is swapped through a symbolic link, which inotify misses.
const TICK: Duration = Duration::from_secs(1);
/// A reconcile checks signatures, which holds up admission requests. So each tick has one only for this long after a
/// change or a fault, which is long enough for a handover.
const ALERT_FOR: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// Keeps a fight over the caBundle with some other tool from becoming a flood.
const LEAST_GAP: Duration = Duration::from_millis(100);

pub struct CertificateRotation {
    pub identity: Arc<Identity>,
    pub namespace: String,
    pub address: Address,
    /// The folder of a pair that someone else issues.
    pub mounted: Option<PathBuf>,
    /// The means to write, while this replica leads.
    pub writer: watch::Receiver<Option<ApiServer>>,
    pub metrics: Arc<Metrics>,
}

impl CertificateRotation {
    pub async fn run(mut self, api_server: ApiServer) {
        let mut configuration = registration::watch(&api_server);
        let watch_secret =
            || Single::watch(&api_server, ("v1", "Secret", "secrets"), Some(&self.namespace), secret::NAME);
        let mut secret = if self.mounted.is_some() { Single::none() } else { watch_secret() };
        let mut handover = Handover::default();
        let mut last_fault = None;
        let mut last_change = Instant::now();
        loop {
            let files = self.mounted.as_deref().map(Pair::files);
            let mut writer = self.writer.borrow().clone();
            if writer.is_none() && self.is_newcomer() {
                writer = Some(api_server.clone());
            }
            match self.reconcile(writer, &secret.latest, &configuration.latest, &mut handover).await {
                // The watch will bring what won the race.
                Err(Error::Call { cause, .. }) if cause.is_conflict() => {}
                outcome => self.report(outcome.err(), &mut last_fault),
            }
            tokio::time::sleep(LEAST_GAP).await;
            if last_fault.is_some() {
                last_change = Instant::now();
            }
            let rest = if last_change.elapsed() < ALERT_FOR { TICK } else { LONGEST_REST };
            let swap = async {
                while self.mounted.as_deref().map(Pair::files) == files {
                    tokio::time::sleep(TICK).await;
                }
            };
            tokio::select! {
                () = swap => {}
                () = secret.changed() => {}
                () = configuration.changed() => {}
                Ok(()) = self.writer.changed() => {}
                () = tokio::time::sleep(rest) => continue,
            }
            last_change = Instant::now();
        }
    }

    /// An upgrade can change where the certificate comes from, and the old leader stays until the new replica is
    /// ready. So that one provides for itself. Its writes are conditional, and take away no CA.
    fn is_newcomer(&self) -> bool {
        matches!(self.address, Address::Service(_)) && self.identity.obstacle().is_some()
    }

    /// A step that fails does not hold up the rest, so the last good pair stays both served and trusted.
    async fn reconcile(
        &self,
        writer: Option<ApiServer>,
        secret: &Sighting,
        configuration: &Sighting,
        handover: &mut Handover,
    ) -> Result<(), Error> {
        let served = self.identity.pair.load_full();
        let served_ca = served.as_ref().map(|pair| pair.authority.as_str());
        let renewal = self.renew(secret, writer.as_ref()).await;
        let offered = self.offered(secret);
        let configuration = seen(configuration, "the MutatingWebhookConfiguration")?;
        let ca_bundle = registration::ca_bundle(configuration);

        if let Ok(pair) = &offered
            && handover.may_switch(served_ca, &pair.authority, &ca_bundle, clock::now())
            && served.as_ref().is_none_or(|old| old.key.cert != pair.key.cert || old.authority != pair.authority)
        {
            tracing::info!(expires = %pair.expires, "serving a new certificate");
            self.metrics.certificate_expiry.set(pair.expires.0);
            self.identity.pair.store(Some(Arc::new(pair.clone())));
        }
        let pair = self.identity.pair.load_full();
        let is_reachable =
            self.address.is_in(configuration) && pair.is_some_and(|pair| trust::includes(&ca_bundle, &pair.authority));
        let has_just_arrived = is_reachable && self.identity.obstacle.lock().take().is_some();
        let current_ca = offered.as_ref().ok().map(|pair| pair.authority.as_str()).or(served_ca);
        if has_just_arrived {
            tracing::info!(host = self.address.host(), "the webhook is registered");
        } else if let (Some(writer), Some(current_ca)) = (&writer, current_ca) {
            let registration = registration::Registration { address: &self.address, current_ca, served_ca };
            registration.store(writer, &self.namespace, configuration).await?;
        }
        renewal.and(offered)?;
        match (configuration, &self.address) {
            _ if is_reachable => Ok(()),
            (None, Address::Service(_)) => Err(Error::NotInstalled),
            _ => Err(Error::Waiting("the webhook to be registered")),
        }
    }

    async fn renew(&self, secret: &Sighting, writer: Option<&ApiServer>) -> Result<(), Error> {
        if self.mounted.is_some() {
            return Ok(());
        }
        let Some(writer) = writer else { return Ok(()) };
        secret::renew(writer, &self.namespace, seen(secret, "the certificate Secret")?, self.address.host()).await
    }

    fn offered(&self, secret: &Sighting) -> Result<Pair, Error> {
        let host = self.address.host();
        if let Some(folder) = &self.mounted {
            let unusable = |cause| Error::Mounted(folder.display().to_string(), cause);
            return Pair::read(folder, host, clock::now()).map_err(unusable);
        }
        let stored = seen(secret, "the certificate Secret")?;

        let pair = stored.map(secret::read).transpose()?.and_then(|bundle| bundle.pair(host, clock::now()).ok());
        pair.ok_or(Error::Waiting("a certificate to be issued"))
    }

    fn report(&self, fault: Option<Error>, last: &mut Option<String>) {
        self.metrics.certificate_fault.set(fault.is_some().into());
        let Some(fault) = fault else { return *last = None };
        let text = fault.to_string();
        if let Some(obstacle) = self.identity.obstacle.lock().as_mut() {
            obstacle.clone_from(&text);
        }
        if last.replace(text.clone()).as_ref() != Some(&text) && !matches!(fault, Error::Waiting(_)) {
            tracing::error!("{text}");
        }
    }
}

fn seen<'a>(sighting: &'a Sighting, what: &'static str) -> Result<Option<&'a Value>, Error> {
    match sighting {
        Sighting::Pending => Err(Error::Waiting(what)),
        Sighting::Failed(cause) => Err(Error::Watch(what, cause.clone())),
        Sighting::Seen(object) => Ok(object.as_ref()),
    }
}
