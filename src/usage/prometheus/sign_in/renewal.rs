//! Keeps a credential, and renews it when half of its life has passed. The other half is the time that the sign-in
//! service may be down for without a query failing.

use super::Issued;
use crate::base::schedule::{Span, Time};

/// A credential with less left than this could expire on its way to the store. AWS's signer insists on ten seconds.
const LEAST_LEFT: Span = Span::seconds(30);

pub struct Renewing<T> {
    held: Option<Issued<T>>,
    renew_at: Time,
}

impl<T> Default for Renewing<T> {
    fn default() -> Self {
        Self { held: None, renew_at: Time(0) }
    }
}

impl<T: Clone> Renewing<T> {
    /// `fetch` runs only if a renewal is due.
    pub async fn get(
        &mut self,
        now: impl Fn() -> Time,
        fetch: impl Future<Output = anyhow::Result<Issued<T>>>,
    ) -> anyhow::Result<T> {
        if let Some((credential, _)) = self.usable(now()).filter(|_| now() < self.renew_at) {
            return Ok(credential);
        }
        let (credential, expiry) = match fetch.await {
            Ok(issued) => issued,
            Err(error) => {
                let Some(held) = self.usable(now()) else { return Err(error) };
                tracing::warn!(cause = format!("{error:#}"), "cannot renew the credential for Prometheus yet");
                held
            }
        };
        self.renew_at = expiry.map_or(Time(i64::MAX), |expiry| now() + Span((expiry - now()).0 / 2));
        self.held = Some((credential.clone(), expiry));
        Ok(credential)
    }

    fn usable(&self, now: Time) -> Option<Issued<T>> {
        self.held.clone().filter(|(_, expiry)| expiry.is_none_or(|expiry| now + LEAST_LEFT <= expiry))
    }
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_credential_is_renewed_at_half_its_life_and_outlasts_an_outage_until_it_expires() {
        let mut renewing = Renewing::default();
        // Each credential is the second in which it was issued, and lasts an hour.
        let mut at = |second: i64, is_service_up: bool| {
            let fetch = async move {
                ensure!(is_service_up, "down");
                Ok((second, Some(Time(second + 3600))))
            };
            renewing.get(|| Time(second), fetch).now_or_never().unwrap().ok()
        };
        assert_eq!([at(0, false), at(0, true), at(1799, true), at(1800, true)], [None, Some(0), Some(0), Some(1800)]);
        assert_eq!([at(3600, false), at(5370, false), at(5371, false)], [Some(1800), Some(1800), None]);
        assert_eq!(at(5392, true), Some(5392));
    }
}
