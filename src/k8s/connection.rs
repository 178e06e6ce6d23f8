//! Builds the HTTP client for the API server. It differs from kube's default in its socket options, which notice a dead
//! connection within seconds, and in its smaller buffers.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

use super::CALL_DEADLINE;

/// A connection whose packets go unanswered for this long is dropped. Otherwise a watch would outlive a cut in
/// silence, and the kernel would deliver an abandoned write when the cut ends, long after the Lease has passed on.
pub const SILENCE: Duration = Duration::from_secs(4);
/// Each of some twenty connections keeps a buffer of up to this size, which would otherwise grow to 400 KiB.
const LARGEST_READ: usize = 32 << 10;

pub fn client(mut config: Config) -> Result<Client, kube::Error> {
    // The built-in retry would repeat evictions, and send writes past the write fence.
    config.default_retry = false;
    config.connect_timeout = Some(CALL_DEADLINE);
    if config.proxy_url.is_some() {
        // Only kube's own client can tunnel, and it has no socket options.
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(SILENCE));
    tcp.set_keepalive_interval(Some(SILENCE / 4));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(SILENCE));
    let https = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .http1_max_buf_size(LARGEST_READ)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(https);
    Ok(Client::new(service, config.default_namespace))
}
