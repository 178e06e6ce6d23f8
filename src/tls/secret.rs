//! Reads and renews the Secret through which every replica has the same CA and certificate. A Secret that podfit did not
//! make, or that a later version made, is never overwritten.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::authority::Bundle;
use super::{Error, pair};
use crate::base::schedule::Time;
use crate::clock;
use crate::k8s::{ApiServer, Write, path};

pub const NAME: &str = "podfit-webhook-tls";
const FORMAT_ANNOTATION: &str = "podfit.dev/format-version";
const FORMAT: &str = "1";

/// Replaces whatever in the Secret is missing, damaged or near its end. Either write fails if `stored` is out of date.
pub async fn renew(api_server: &ApiServer, namespace: &str, stored: Option<&Value>, host: &str) -> Result<(), Error> {
    let old = stored.map(read).transpose()?.unwrap_or_default();
    let bundle = old.renewed(host, clock::now())?;
    if bundle == old {
        return Ok(());
    }
    let mut secret =
        stored.cloned().unwrap_or_else(|| json!({"metadata": {"name": NAME}, "type": "kubernetes.io/tls"}));
    secret["metadata"]["annotations"][FORMAT_ANNOTATION] = FORMAT.into();
    for (key, text) in [
        ("ca.crt", &bundle.ca_certificate),
        ("ca.key", &bundle.ca_key),
        ("tls.crt", &bundle.certificate),
        ("tls.key", &bundle.key),
    ] {
        secret["data"][key] = STANDARD.encode(text).into();
    }
    let written = match stored {
        Some(_) => api_server.write(Write::Replace, &path("v1", Some(namespace), &["secrets", NAME]), &secret).await,
        None => api_server.write(Write::Create, &path("v1", Some(namespace), &["secrets"]), &secret).await,
    };
    written.map_err(|cause| Error::Call { step: "store the certificate Secret", cause })?;
    tracing::info!(host, new_ca = bundle.ca_certificate != old.ca_certificate, "issued a certificate");
    Ok(())
}

pub fn read(secret: &Value) -> Result<Bundle, Error> {
    match secret["metadata"]["annotations"][FORMAT_ANNOTATION].as_str() {
        Some(FORMAT) => {}
        Some(other) => return Err(Error::Secret(format!("it has format {other}, and this podfit reads {FORMAT}"))),
        None => return Err(Error::Secret("podfit did not make it".into())),
    }
    let text = |key: &str| decoded(&secret["data"][key]);
    Ok(Bundle {
        ca_certificate: text("ca.crt"),
        ca_key: text("ca.key"),
        certificate: text("tls.crt"),
        key: text("tls.key"),
    })
}

/// When the certificate in any TLS Secret, or its CA, runs out.
pub fn expiry(secret: &Value) -> Option<Time> {
    let [certificate, authority] = ["tls.crt", "ca.crt"].map(|key| decoded(&secret["data"][key]));
    pair::expiry(&certificate, &authority)
}

/// The text in a base64 field. It is empty if there is none.
pub fn decoded(field: &Value) -> String {
    let bytes = STANDARD.decode(field.as_str().unwrap_or_default()).unwrap_or_default();
    String::from_utf8(bytes).unwrap_or_default()
}
