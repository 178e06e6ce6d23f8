//! Amazon Managed Service for Prometheus and CloudWatch, which both take queries signed with Signature Version 4.

use anyhow::{Context as _, bail};
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider, EnvCredentialProvider,
    PercentEncodingMode, RequestSigner,
};
use reqsign_core::{Context, ProvideCredentialDyn, SignRequest, hash};
use reqwest::{Request, Url};

use super::{CredentialSource, Issued, host, required_variable, variable};
use crate::base::schedule::Time;
use crate::usage::prometheus::Connection;

/// The name that a signature gives the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AwsService {
    Aps,
    Monitoring,
}

pub struct Account {
    service: AwsService,
    provider: Box<dyn ProvideCredentialDyn<Credential = Credential>>,
    signer: RequestSigner,
    context: Context,
}

impl Account {
    pub fn new(source: CredentialSource, connection: &Connection, url: &Url) -> anyhow::Result<Self> {
        let (service_of_host, region_of_host) = service_and_region(url.host_str().unwrap_or_default()).unzip();
        let service = connection.prometheus_aws_service.or(service_of_host).unwrap_or(AwsService::Aps);
        let region = connection.prometheus_aws_region.as_deref().or(region_of_host);
        let region = region.context("the URL names no AWS region; pass --prometheus-aws-region")?;
        let name = if service == AwsService::Aps { "aps" } else { "monitoring" };
        let signer = RequestSigner::new(name, region).with_percent_encoding_mode(PercentEncodingMode::Double);
        Ok(Self { service, provider: provider(source, region)?, signer, context: host::context() })
    }

    pub async fn fetch(&self) -> anyhow::Result<Issued<Credential>> {
        let credential = host::provide(&*self.provider).await?;
        let expiry = credential.expires_in.map(|expiry| Time(expiry.as_second()));
        Ok((credential, expiry))
    }

    pub async fn sign(&self, request: &mut Request, credential: &Credential) -> anyhow::Result<()> {
        let (mut head, ()) = http::Request::post(request.url().as_str()).body(())?.into_parts();
        head.headers = request.headers().clone();
        // Without this header the library leaves the body unsigned, which only S3 accepts.
        let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        head.headers.insert("x-amz-content-sha256", hash::hex_sha256(self.context.crypto_provider()?, body)?.parse()?);
        self.signer.sign_request(&self.context, &mut head, Some(credential), None).await?;
        *request.headers_mut() = head.headers;
        Ok(())
    }

    pub fn permission(&self) -> &'static str {
        match self.service {
            AwsService::Aps => "aps:QueryMetrics on the workspace",
            AwsService::Monitoring => "cloudwatch:GetMetricData and cloudwatch:ListMetrics",
        }
    }
}

/// EKS has two kinds of workload identity, and tells a pod which one it has by the variables that it sets.
fn provider(
    source: CredentialSource,
    region: &str,
) -> anyhow::Result<Box<dyn ProvideCredentialDyn<Credential = Credential>>> {
    if source == CredentialSource::Environment {
        required_variable("AWS_ACCESS_KEY_ID")?;
        required_variable("AWS_SECRET_ACCESS_KEY")?;
        return Ok(Box::new(EnvCredentialProvider::new()));
    }
    if let (Some(role), Some(token_file)) = (variable("AWS_ROLE_ARN"), variable("AWS_WEB_IDENTITY_TOKEN_FILE")) {
        let provider = AssumeRoleWithWebIdentityCredentialProvider::with_config(role, token_file.into())
            .with_role_session_name("podfit".into())
            .with_region(variable("AWS_REGION").unwrap_or_else(|| region.into()))
            .with_regional_sts_endpoint();
        return Ok(Box::new(provider));
    }
    if variable("AWS_CONTAINER_CREDENTIALS_FULL_URI").is_some() {
        return Ok(Box::new(ECSCredentialProvider::new()));
    }
    bail!(
        "EKS has given this process no identity; give podfit's service account a Pod Identity association or the \
         annotation eks.amazonaws.com/role-arn, or pass --prometheus-credentials environment"
    )
}

/// The region follows the service in a host's name, also in that of a VPC endpoint.
fn service_and_region(host: &str) -> Option<(AwsService, &str)> {
    let labels: Vec<&str> = host.split('.').collect();
    labels.windows(2).find_map(|pair| {
        let service = match pair[0].trim_end_matches("-fips") {
            "aps-workspaces" => AwsService::Aps,
            "monitoring" => AwsService::Monitoring,
            _ => return None,
        };
        let is_region = pair[1].contains('-') && pair[1].ends_with(|c: char| c.is_ascii_digit());
        is_region.then_some((service, pair[1]))
    })
}

#[cfg(test)]
mod tests {
    use super::AwsService::{Aps, Monitoring};
    use super::*;

    #[test]
    fn a_host_tells_the_service_and_the_region() {
        for (host, expected) in [
            ("aps-workspaces.eu-west-1.amazonaws.com", Some((Aps, "eu-west-1"))),
            ("aps-workspaces-fips.us-gov-west-1.api.aws", Some((Aps, "us-gov-west-1"))),
            ("vpce-0a1b-c2d3.monitoring.us-east-2.vpce.amazonaws.com", Some((Monitoring, "us-east-2"))),
            ("gateway.monitoring.svc", None),
        ] {
            assert_eq!(service_and_region(host), expected);
        }
    }
}
