//! A certificate and its key, checked as the API server would check them. A pair that would be refused is never served,
//! and the error says which of its files is at fault.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use crate::base::schedule::Time;

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: Arc<CertifiedKey>,
    /// The CA's certificate, in PEM.
    pub authority: String,
    /// When the certificate or its CA expires.
    pub expires: Time,
}

impl Pair {
    pub fn verified(certificate: &str, key: &str, authority: &str, host: &str, now: Time) -> Result<Self, String> {
        let key = certified_key(certificate, key)?;
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authority.as_bytes()).flatten()).0 == 0 {
            return Err("ca.crt holds no certificate".into());
        }
        let leaf = key.end_entity_cert().and_then(ParsedCertificate::try_from).map_err(|error| error.to_string())?;
        let moment = UnixTime::since_unix_epoch(Duration::from_secs(now.0.unsigned_abs()));
        let algorithms = default_provider().signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &key.cert[1..], moment, algorithms)
            .map_err(|error| format!("tls.crt does not verify against ca.crt: {error}"))?;
        let name = ServerName::try_from(host).map_err(|error| format!("{host}: {error}"))?;
        verify_server_name(&leaf, &name).map_err(|error| format!("tls.crt is not for {host}: {error}"))?;

        let expires = expiry(certificate, authority).unwrap_or_default();
        if expires <= now {
            return Err(format!("ca.crt expired at {expires}"));
        }
        Ok(Self { key: Arc::new(key), authority: authority.into(), expires })
    }

    /// Reads a mounted Secret. A swap between two of the reads fails the checks, and the next read finds it whole.
    pub fn read(folder: &Path, host: &str, now: Time) -> Result<Self, String> {
        let [certificate, key, authority] = Self::files(folder);
        Self::verified(&certificate?, &key?, &authority?, host, now)
    }

    pub fn files(folder: &Path) -> [Result<String, String>; 3] {
        let text = |name| std::fs::read_to_string(folder.join(name)).map_err(|error| format!("{name}: {error}"));
        ["tls.crt", "tls.key", "ca.crt"].map(text)
    }
}

/// Fails unless the key is the certificate's.
pub fn certified_key(certificate: &str, key: &str) -> Result<CertifiedKey, String> {
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("tls.crt holds no certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "tls.key holds no private key")?;
    CertifiedKey::from_der(chain, key, &default_provider()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "tls.key is not the key of tls.crt".into(),
        error => error.to_string(),
    })
}

/// Of several CAs only one need be valid.
pub fn expiry(certificate: &str, authority: &str) -> Option<Time> {
    let earliest = expiries(certificate).min()?;
    Some(expiries(authority).max().map_or(earliest, |authority| authority.min(earliest)))
}

pub fn expiries(certificates: &str) -> impl Iterator<Item = Time> {
    CertificateDer::pem_slice_iter(certificates.as_bytes()).flatten().filter_map(|der| {
        Some(Time(x509_parser::parse_x509_certificate(&der).ok()?.1.validity().not_after.timestamp()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::schedule::Span;
    use crate::tls::authority::Bundle;

    const NOW: Time = Time(1_800_000_000);

    #[test]
    fn each_thing_that_can_be_wrong_with_a_pair_is_named() {
        let [good, other] = [(); 2].map(|()| Bundle::default().renewed("a.example", NOW).unwrap());
        assert_eq!(good.pair("a.example", NOW).unwrap().expires, NOW + Span::days(365));
        for (bundle, cause) in [
            (Bundle { key: other.key, ..good.clone() }, "tls.key is not the key of tls.crt"),
            (Bundle { key: "junk".into(), ..good.clone() }, "tls.key holds no private key"),
            (Bundle { certificate: String::new(), ..good.clone() }, "tls.crt holds no certificate"),
            (Bundle { ca_certificate: String::new(), ..good.clone() }, "ca.crt holds no certificate"),
            (Bundle { ca_certificate: other.ca_certificate, ..good.clone() }, "does not verify against ca.crt"),
        ] {
            let error = bundle.pair("a.example", NOW).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        assert!(good.pair("b.example", NOW).unwrap_err().contains("is not for b.example"));
        assert!(good.pair("a.example", NOW + Span::days(366)).unwrap_err().contains("expired"));
    }
}
