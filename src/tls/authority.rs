//! podfit's own certificate authority, and the serving certificate that it signs. Each is replaced 120 days before it
//! expires, or at once if it is damaged. Nothing here does I/O, and the time is an argument.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;

use super::Error;
use super::pair::{Pair, certified_key, expiries};
use crate::base::schedule::{Span, Time};

const CA_LIFETIME: Span = Span::days(3650);
const LIFETIME: Span = Span::days(365);
const RENEW_BEFORE: Span = Span::days(120);
/// The API server's clock may be behind.
const BACKDATE: Span = Span::hours(1);

/// PEM texts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle {
    pub ca_certificate: String,
    pub ca_key: String,
    pub certificate: String,
    pub key: String,
}

impl Bundle {
    /// This bundle if it can serve `host` for a good while yet. Otherwise a new certificate, from the same CA if that
    /// is still good.
    pub fn renewed(&self, host: &str, now: Time) -> Result<Self, Error> {
        let mut bundle = self.clone();
        let is_ca_good = lasts(&self.ca_certificate, now) && certified_key(&self.ca_certificate, &self.ca_key).is_ok();
        if !is_ca_good {
            let mut params = params(&format!("podfit CA {now}"), vec![], now, CA_LIFETIME)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            let key = KeyPair::generate()?;
            bundle.ca_certificate = params.self_signed(&key)?.pem();
            bundle.ca_key = key.serialize_pem();
        }
        if !(is_ca_good && lasts(&self.certificate, now) && self.pair(host, now).is_ok()) {
            let issuer = Issuer::from_ca_cert_pem(&bundle.ca_certificate, KeyPair::from_pem(&bundle.ca_key)?)?;
            let mut params = params("podfit webhook", vec![host.into()], now, LIFETIME)?;
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            params.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            bundle.certificate = params.signed_by(&key, &issuer)?.pem();
            bundle.key = key.serialize_pem();
        }
        Ok(bundle)
    }

    pub fn pair(&self, host: &str, now: Time) -> Result<Pair, String> {
        Pair::verified(&self.certificate, &self.key, &self.ca_certificate, host, now)
    }
}

fn lasts(certificate: &str, now: Time) -> bool {
    expiries(certificate).next().is_some_and(|expiry| now + RENEW_BEFORE < expiry)
}

fn params(name: &str, hosts: Vec<String>, now: Time, lifetime: Span) -> Result<CertificateParams, Error> {
    let date = |time: Time| OffsetDateTime::from_unix_timestamp(time.0).map_err(|_| rcgen::Error::Time);
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = date(now - BACKDATE)?;
    params.not_after = date(now + lifetime)?;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(1_800_000_000);

    #[test]
    fn a_good_bundle_is_kept() {
        let bundle = Bundle::default().renewed("127.0.0.1", NOW).unwrap();
        assert_eq!(bundle.renewed("127.0.0.1", NOW + Span::days(200)).unwrap(), bundle);
    }

    #[test]
    fn the_ca_is_replaced_while_the_old_certificate_still_works() {
        let late = NOW + CA_LIFETIME - RENEW_BEFORE;
        let old = Bundle::default().renewed("a.example", NOW).unwrap();
        let old = old.renewed("a.example", late - Span::days(1)).unwrap();
        let new = old.renewed("a.example", late).unwrap();
        assert_ne!(new.ca_certificate, old.ca_certificate);
        assert!(old.pair("a.example", late).is_ok() && new.pair("a.example", late).is_ok());
    }

    #[test]
    fn a_new_host_an_old_certificate_or_a_wrong_key_gets_a_new_certificate_from_the_same_ca() {
        let bundle = Bundle::default().renewed("a.example", NOW).unwrap();
        let wrong_key = Bundle { key: bundle.ca_key.clone(), ..bundle.clone() };
        for (old, host, now) in
            [(&bundle, "b.example", NOW), (&bundle, "a.example", NOW + Span::days(300)), (&wrong_key, "a.example", NOW)]
        {
            let new = old.renewed(host, now).unwrap();
            assert!(new.pair(host, now).is_ok() && new.certificate != old.certificate);
            assert_eq!(new.ca_certificate, bundle.ca_certificate);
        }
    }
}
