//! The server's limits, on real loopback connections.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::body::Bytes;
use futures::stream;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::*;
use crate::http_server::server;
use crate::model::cluster_state::ClusterState;

const REVIEW: &str = include_str!("../../tests/cluster/reviews/deployment.json");

struct Server(SocketAddr, TlsConnector);

impl Server {
    /// The webhook of a podfit that has not listed anything yet, and so never calls its cluster.
    async fn start(most_connections: usize) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(identity.cert.der().clone()).unwrap();
        let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();

        let nowhere = tower::service_fn(async |_| Err::<Response, _>(std::io::Error::other("there is no cluster")));
        let (api_server, index) =
            (kube::Client::new(nowhere, "").into(), Arc::new(Index::new(ClusterState::default())));
        let router = router(Webhook { api_server, metrics: Arc::new(Metrics::new(index.clone())), index });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(server::run(listener, Some(tls), router, Default::default(), Duration::ZERO, move || {
            most_connections
        }));
        Self(address, Arc::new(client.with_root_certificates(roots).with_no_client_auth()).into())
    }

    async fn send(&self, text: &str) -> TlsStream<TcpStream> {
        let mut stream = self.1.connect(self.0.ip().into(), TcpStream::connect(self.0).await.unwrap()).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        stream
    }
}

fn head(length: usize, more: &str) -> String {
    format!("POST /mutate HTTP/1.1\r\nHost: podfit\r\nContent-Length: {length}\r\n{more}\r\n")
}

/// All that comes until the server closes the connection.
async fn last_words(mut stream: impl AsyncRead + Unpin) -> String {
    let mut text = Vec::new();
    tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut text)).await.expect("it is still open").ok();
    String::from_utf8_lossy(&text).into_owned()
}

async fn assert_answers(stream: &mut TlsStream<TcpStream>) {
    stream.write_all((head(REVIEW.len(), "") + REVIEW).as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut reply = Vec::new();
    while !reply.ends_with(br#""allowed":true}}"#) {
        assert_ne!(stream.read_buf(&mut reply).await.unwrap(), 0, "{}", String::from_utf8_lossy(&reply));
    }
}

#[tokio::test]
async fn a_body_or_a_header_that_is_too_large_is_refused_unread() {
    let server = Server::start(10).await;
    let reply = last_words(server.send(&head(21 << 20, "Connection: close\r\n")).await).await;
    assert!(reply.starts_with("HTTP/1.1 413") && reply.ends_with("the body is above 20 MiB\n"), "{reply}");
    let endless = format!("POST /mutate HTTP/1.1\r\nPadding: {}", "a".repeat(16 << 10));
    let reply = last_words(server.send(&endless).await).await;
    assert!(reply.starts_with("HTTP/1.1 431"), "{reply}");
}

#[tokio::test]
async fn a_stalled_handshake_header_or_body_is_ended_and_an_idle_connection_is_kept() {
    let server = Server::start(10).await;
    let mut idle = server.send("").await;
    assert_answers(&mut idle).await;
    let handshake = TcpStream::connect(server.0).await.unwrap();
    let (header, body) = (server.send("POST /mutate HT").await, server.send(&(head(100, "") + "{")).await);
    assert_answers(&mut server.send("").await).await;

    assert_eq!([last_words(handshake).await, last_words(header).await], ["", ""]);
    let reply = last_words(body).await;
    assert!(reply.starts_with("HTTP/1.1 408") && reply.ends_with("the body took more than 5 s\n"), "{reply}");
    assert_answers(&mut idle).await;
}

#[tokio::test]
async fn at_the_limit_the_quietest_connection_makes_room_for_a_new_one() {
    let server = Server::start(2).await;
    let [mut busy, mut quiet] = [server.send("").await, server.send("").await];
    assert_answers(&mut busy).await;
    assert_answers(&mut quiet).await;
    assert_answers(&mut busy).await;
    assert_answers(&mut server.send("").await).await;
    assert_eq!(last_words(quiet).await, "");
    assert_answers(&mut busy).await;
}

#[tokio::test]
async fn connections_that_say_nothing_do_not_push_out_one_that_is_in_use() {
    let server = Server::start(4).await;
    let mut real = server.send("").await;
    assert_answers(&mut real).await;
    let mut silent = Vec::new();
    for _ in 0..12 {
        silent.push(server.send("").await);
    }
    assert_answers(&mut real).await;
}

/// With no stated length, in pieces of 1 KiB.
fn streamed(kibibytes: usize) -> Body {
    let piece = Ok::<_, Infallible>(Bytes::from(vec![b' '; 1024]));
    Body::from_stream(stream::iter(std::iter::repeat_n(piece, kibibytes)))
}

#[tokio::test]
async fn large_bodies_share_their_room_and_never_crowd_out_a_small_one() {
    let bodies = Bodies::default();
    let status = async |kibibytes| bodies.read(streamed(kibibytes)).await.err().map(|(status, _)| status.as_u16());
    assert_eq!([status(20 << 10).await, status((20 << 10) + 1).await], [None, Some(413)]);
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(bodies.read(streamed(16 << 10)).await.unwrap());
    }
    assert_eq!([status(64).await, status(65).await], [None, Some(503)]);
    held.pop();
    assert_eq!(status(65).await, None);
}
