//! Commands against an API server that is overloaded, behind a SOCKS proxy, or entered with OIDC.

use std::collections::HashMap;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Tenant, base64, start};
use crate::support::api::{RUNTIME, Reply};
use crate::support::cli::{command, run};
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};
use crate::support::server::{Server, answer};

#[test]
fn commands_retry_when_the_server_says_to_and_no_sooner() {
    let podfit = start(&[]);
    let tenant = Tenant::of(&podfit);
    let web = tenant.add_sized("web", 1, pending("10m -"), fixed("20m -"));
    web.await_pods("20m -");

    let (calls, refused_at) = (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(HashMap::new())));
    let waits = Arc::new(Mutex::new(Vec::<Duration>::new()));
    let seen = waits.clone();
    let server = Server::plain(Router::new().fallback(move |request: Request| async move {
        let call = format!("{} {}", request.method(), request.uri());
        seen.lock().extend(refused_at.lock().remove(&call).as_ref().map(Instant::elapsed));
        let number = calls.fetch_add(1, Ordering::Relaxed);
        if number % 10 != 3 {
            return answer(request, |call| forward(&call)).await;
        }
        // Only the one that asks for a pause is timed.
        if number % 20 == 13 {
            return answer(request, |_| Reply::status(503, "ServiceUnavailable", "restarting")).await;
        }
        refused_at.lock().insert(call, Instant::now());
        let mut refusal = answer(request, |_| Reply::status(429, "TooManyRequests", "later")).await;
        refusal.headers_mut().insert("retry-after", 1.into());
        refusal
    }));
    std::sync::LazyLock::force(&api::ANONYMOUS);
    let cluster = json!({"server": format!("http://127.0.0.1:{}", server.port)});
    let kubeconfig = lab::kubeconfig_with(|config| config["clusters"][0]["cluster"] = cluster);
    for line in ["status", "explain web", "report", "savings", "pause web", "resume web", "restore web"] {
        run(command(&kubeconfig, &format!("{line} -n {}", tenant.ns.name))).ok();
    }
    assert_eq!(size(&web.pod(), "app"), "10m -");
    let waits = waits.lock();
    assert!(waits.len() > 3 && waits.iter().all(|wait| *wait >= Duration::from_secs(1)), "{waits:?}");
}

/// The part of RFC 1928 that a client with no password uses. It connects to the API server and nowhere else.
async fn relay(mut client: TcpStream, api_server: String) -> std::io::Result<()> {
    let [_, methods] = client.read_u16().await?.to_be_bytes();
    client.read_exact(&mut vec![0; methods.into()]).await?;
    client.write_all(&[5, 0]).await?;
    let [.., address_type] = client.read_u32().await?.to_be_bytes();
    let length = if address_type == 3 { client.read_u8().await? } else { 4 };
    client.read_exact(&mut vec![0; usize::from(length) + 2]).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(api_server).await?).await.map(drop)
}

#[test]
fn a_socks_proxy_works_as_it_does_for_kubectl() {
    lab::prepare();
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut api_server = String::new();
    let kubeconfig = lab::kubeconfig_with(|config| {
        let cluster = &mut config["clusters"][0]["cluster"];
        api_server = text(&cluster["server"]).trim_start_matches("https://").into();
        // Nothing listens there, so only the proxy leads anywhere.
        cluster["server"] = format!("https://{}:1", api_server.rsplit_once(':').unwrap().0).into();
        cluster["proxy-url"] = format!("socks5://{}", listener.local_addr().unwrap()).into();
    });
    let proxy = RUNTIME.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, api_server.clone()));
        }
    });
    lab::kubectl(&["get", "namespaces", "--kubeconfig", kubeconfig.to_str().unwrap()]);
    run(command(&kubeconfig, "status -n default")).ok();
    proxy.abort();
}

fn id_token(expires: i64) -> String {
    format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expires}).to_string()))
}

/// The provider is a stand-in that takes each refresh token once. kubectl is run against it too, to show that it is a fair
/// one, and that podfit leaves the user logged in.
#[test]
fn an_oidc_token_is_renewed_and_saved_as_kubectl_does() {
    lab::prepare();
    let now = jiff::Timestamp::now().as_second();
    let (renewals, issuer) = (Arc::new(AtomicUsize::new(0)), Arc::new(OnceLock::<String>::new()));
    let (counted, own_url) = (renewals.clone(), issuer.clone());
    let (provider, certificate) = Server::tls(move |call| {
        let valid = format!("refresh_token=refresh-{}", counted.load(Ordering::Relaxed));
        if call.path() == "/.well-known/openid-configuration" {
            return Reply::ok(&json!({"token_endpoint": format!("{}/token", own_url.get().unwrap())}));
        }
        if !String::from_utf8_lossy(&call.body).contains(&valid) {
            return Reply { code: 400, body: json!({"error": "invalid_grant"}).to_string() };
        }
        let refresh_token = format!("refresh-{}", counted.fetch_add(1, Ordering::Relaxed) + 1);
        Reply::ok(&json!({"access_token": "a", "id_token": id_token(now + 3600), "refresh_token": refresh_token}))
    });
    issuer.set(format!("https://127.0.0.1:{}", provider.port)).unwrap();
    let (api_server, api_certificate) = Server::tls(move |mut call| match call.head.headers.remove("authorization") {
        Some(header) if header == format!("Bearer {}", id_token(now + 3600)) => forward(&call),
        _ => Reply::status(401, "Unauthorized", "the token has expired"),
    });
    let kubeconfig = lab::kubeconfig_with(|config| {
        let server = format!("https://127.0.0.1:{}", api_server.port);
        config["clusters"][0]["cluster"] =
            json!({"server": server, "certificate-authority-data": base64(&api_certificate)});
        config["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": {
            "idp-issuer-url": issuer.get(), "idp-certificate-authority-data": base64(&certificate),
            "client-id": "kubectl", "id-token": id_token(now - 60), "refresh-token": "refresh-0",
        }}});
    });
    let edit = |from: &str, to: &str| {
        fs::write(&kubeconfig, fs::read_to_string(&kubeconfig).unwrap().replace(from, to)).unwrap()
    };
    let status = || run(command(&kubeconfig, "status -n default"));

    status().ok();
    status().ok();
    assert_eq!(renewals.load(Ordering::Relaxed), 1);
    edit(&id_token(now + 3600), &id_token(now - 60));
    lab::kubectl(&["get", "--raw", "/version", "--kubeconfig", kubeconfig.to_str().unwrap()]);
    assert_eq!(renewals.load(Ordering::Relaxed), 2);

    edit(&id_token(now + 3600), &id_token(now - 60));
    edit("refresh-2", "revoked");
    let ran = status();
    assert!(ran.code == 1 && ran.stderr.contains("cannot renew the OIDC token of admin; log in again"), "{ran:#?}");
}

#[test]
fn the_server_goes_on_while_one_call_in_ten_is_turned_away() {
    let calls = AtomicUsize::new(0);
    let proxy = Proxy::start(move |call| match calls.fetch_add(1, Ordering::Relaxed) % 20 {
        3 => Reply::status(429, "TooManyRequests", "later"),
        13 => Reply::status(503, "ServiceUnavailable", "restarting"),
        _ => forward(call),
    });
    let podfit = super::start_through(crate::support::podfit::Turn::take(), &proxy.kubeconfig, &[]);
    let tenant = Tenant::of(&podfit);
    tenant.add_sized("web", 5, pending("10m -"), fixed("20m -")).await_pods("20m -");
    assert!(!podfit.log().contains("cannot"), "{}", podfit.log());
}
