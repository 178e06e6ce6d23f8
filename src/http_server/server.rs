//! Serves a router within limits, and drains on shutdown. The benchmark's fixed-reply server is built from this very file,
//! with `connections` and `bodies`, so none of them may import the rest of the crate.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, header};
use futures::TryFutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::connections::{Activity, Connections};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// The API server connects only when it has a request to send.
const FIRST_HEADER_DEADLINE: Duration = Duration::from_secs(5);
const LARGEST_HEADER: usize = 16 << 10;
/// This also ends idle connections. The API server keeps its own for 90 s, and closing one first would race with a
/// request and let its pod through unsized.
const HEADER_DEADLINE: Duration = Duration::from_secs(120);
const DRAIN_DEADLINE: Duration = Duration::from_secs(3);
/// How many times the shutdown delay a steady flow of new connections can keep the server up.
const MOST_DELAYS: u32 = 4;
/// EMFILE, on Linux and macOS alike.
const TOO_MANY_OPEN_FILES: i32 = 24;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A thread for each core, up to four. One alone answers more requests than an API server can send.
pub fn runtime() -> std::io::Result<Runtime> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    Builder::new_multi_thread().thread_name("webhook").worker_threads(threads).enable_all().build()
}

/// The API server goes on calling a replica until the news of its end has reached the endpoints and kube-proxy. So
/// after `stop` the server carries on until no connection has come for `delay`.
pub async fn run(
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
    router: Router,
    stop: CancellationToken,
    delay: Duration,
    most_connections: impl Fn() -> usize,
) {
    let (acceptor, drain) = (tls.map(|tls| TlsAcceptor::from(Arc::new(tls))), GracefulShutdown::new());
    let (mut connections, mut last_call) = (Connections::default(), None);
    loop {
        let accepted = match stop.run_until_cancelled(listener.accept()).await {
            Some(accepted) => accepted,
            None => {
                let last_call = *last_call.get_or_insert_with(|| Instant::now() + delay * MOST_DELAYS);
                match timeout_at(last_call.min(Instant::now() + delay), listener.accept()).await {
                    Ok(accepted) => accepted,
                    Err(_) => break,
                }
            }
        };
        match accepted {
            Ok((stream, _)) => {
                connections.spawn(most_connections(), |activity| {
                    serve(stream, acceptor.clone(), router.clone(), activity, stop.clone(), drain.watcher())
                });
            }
            // The limit on file descriptors may be lower than that on connections.
            Err(error) if error.raw_os_error() == Some(TOO_MANY_OPEN_FILES) && connections.close_quietest() => {
                sleep(Duration::from_millis(1)).await;
            }
            Err(error) => {
                // Trying again at once would spin.
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    timeout(DRAIN_DEADLINE, drain.shutdown()).await.ok();
}

async fn serve(
    stream: TcpStream,
    acceptor: Option<TlsAcceptor>,
    router: Router,
    activity: Activity,
    stop: CancellationToken,
    watcher: Watcher,
) {
    stream.set_nodelay(true).ok();
    let stream: Box<dyn Stream> = match acceptor {
        Some(acceptor) => {
            let Ok(Ok(stream)) = timeout(HANDSHAKE_DEADLINE, acceptor.accept(stream)).await else { return };
            Box::new(stream)
        }
        None => Box::new(stream),
    };
    let (router, stop) = (TowerToHyperService::new(router), &stop);
    let service = service_fn(|request| {
        activity.note_request();
        router.call(request).map_ok(move |mut response| {
            // A connection that stays open stays with this replica, whatever the endpoints say. Asking the client to
            // close it cannot race with its next request, as closing it here would.
            if stop.is_cancelled() {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_DEADLINE)
        .max_buf_size(LARGEST_HEADER)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(watcher.watch(connection));
    let outcome = match timeout(FIRST_HEADER_DEADLINE, &mut connection).await {
        Ok(outcome) => outcome,
        Err(_) if activity.has_had_request() => connection.await,
        Err(_) => return,
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection failed");
    }
}
