//! `podfit backtest`, from a file and from a Prometheus behind TLS, a password and a path prefix.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use flate2::write::GzEncoder;
use parking_lot::Mutex;

use super::history::*;
use super::server::Prometheus;
use crate::support::api::Reply;
use crate::support::prelude::*;
use crate::support::server::Server;

/// bcrypt of "open sesame".
const PASSWORD_HASH: &str = "$2b$04$iA9qT4ZdRd91W6Ej2hHm1.9XbStDBStqJqL634QHJWroVb2b3ivui";

/// What it prints, with single spaces, or its error.
fn backtest(folder: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(lab::prepare());
    command.current_dir(folder).env("NO_PROXY", "127.0.0.1").arg("backtest").args(arguments.split(' '));
    let output = command.output().unwrap();
    let words = |bytes| String::from_utf8(bytes).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    if output.status.success() { Ok(words(output.stdout)) } else { Err(words(output.stderr)) }
}

#[test]
fn a_gzipped_file_gives_a_score_and_a_size_for_each_row_in_its_order() {
    let folder = tempfile::tempdir().unwrap();
    let mut file = GzEncoder::new(fs::File::create(folder.path().join("usage")).unwrap(), Default::default());
    writeln!(file, "Time,Workload,Memory,CPU").unwrap();
    for slot in (0..9 * 288).rev() {
        writeln!(file, "{},=web,200Mi,300m", 1_767_225_600 + slot * 300).unwrap();
    }
    file.finish().unwrap();

    let table = backtest(folder.path(), "usage --sizes sizes.csv").unwrap();
    assert!(table.contains("=web 0.03 0.01 0.00 0.00 0.00 0.50 9.68 2.96 0.33 0.20"), "{table}");
    assert!(table.contains("steady 0.03 0.01 ") && table.contains("adaptive 0.00 0.01 "), "{table}");
    let sizes = fs::read_to_string(folder.path().join("sizes.csv")).unwrap();
    let lines: Vec<&str> = sizes.lines().collect();
    assert_eq!(lines[..2], ["workload,time,cpu,memory", "'=web,1768002900,0.332,216006656"]);
    assert_eq!(lines[9 * 288..], ["'=web,1767225600,,"]);
    assert!(backtest(folder.path(), "usage --sizes ./usage").unwrap_err().contains("would overwrite"));
}

#[test]
fn grafanas_exports_give_a_page_with_charts_on_which_names_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, cell: &dyn Fn(i64) -> String| {
        let line = |slot: i64| {
            let time = jiff::Timestamp::from_second(1_767_225_600 + slot * 900).unwrap().strftime("%F %T");
            format!("{time},{0},{0},{0}\n", cell(slot))
        };
        let lines: String = (0..9 * 96).map(line).collect();
        fs::write(folder.path().join(name), format!("\"Time\",\"db-0\",\"db-1\",\"<b>\"\n{lines}")).unwrap();
    };
    write("cpu.csv", &|_| "0.300".into());
    write("memory.csv", &|slot| format!("{} MiB", 412 + slot));
    let table = backtest(folder.path(), "--cpu cpu.csv --memory memory.csv").unwrap();
    assert!(table.contains(" db 0.03 ") && table.contains("the memory of db grows by about 96Mi a day"), "{table}");
    let page = backtest(folder.path(), "--cpu cpu.csv --memory memory.csv -o html").unwrap();
    assert!(page.contains("<h2>&lt;b&gt;</h2>") && !page.contains("<b>"));
    assert_eq!(page.matches("<path class=\"adaptive\" d=\"M").count(), 4);
    assert!(backtest(folder.path(), "cpu.csv").unwrap_err().contains("--cpu FILE --memory FILE"));
}

#[test]
fn a_workload_is_replayed_from_a_guarded_prometheus_with_sparse_scrapes_and_a_small_sample_limit() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let web = json!({
        "tls_server_config": {"cert_file": path("ca"), "key_file": path("key")},
        "basic_auth_users": {"podfit": PASSWORD_HASH},
    });
    for (name, content) in [
        ("ca", identity.cert.pem()),
        ("key", identity.signing_key.serialize_pem()),
        ("password", "open sesame\n".into()),
        ("web", web.to_string()),
    ] {
        fs::write(path(name), content).unwrap();
    }
    let mut history = History::new("shop");
    history.scrape_interval = 5 * MINUTE;
    let start = history.last_noon() - 9 * DAY;
    history.steady(&app("db-0"), start..1, 0.3, 200.0);
    history.steady(&app("db-backup-0"), start..1, 2.0, 900.0);
    let web = format!("--web.config.file={}", path("web").display());
    let prometheus =
        Prometheus::start(&history, json!({}), &[&web, "--web.route-prefix=/prom", "--query.max-samples=1000"]);

    let good = format!(
        "--prometheus-url https://{}/prom/ -n shop --workload statefulset/db --since 11d --prometheus-rate 100 \
         --prometheus-ca-file ca --prometheus-user podfit --prometheus-password-file password",
        prometheus.address
    );
    let table = backtest(folder.path(), &format!("{good} --sizes sizes.csv")).unwrap();
    assert!(table.contains("shop/db/app ") && table.contains(" 0.33 0.20 "), "{table}");
    let sizes = fs::read_to_string(path("sizes.csv")).unwrap();
    assert_eq!(sizes.lines().last().unwrap().splitn(3, ',').last(), Some("0.332,216006656"));
    for (from, to, cause) in [
        ("file password", "file web", "401"),
        ("file password", "file missing", "cannot read missing"),
        ("/prom/", "/", "path prefix"),
        (" --prometheus-ca-file ca", "", "certificate"),
        ("file ca", "file password", "no certificate in PEM"),
        ("statefulset/db", "db", "no usage"),
        ("-n shop", "-n shop\"}", "no usage"),
    ] {
        let error = backtest(folder.path(), &good.replace(from, to)).unwrap_err();
        assert!(error.contains(cause), "{to}: {error}");
    }
}

/// Prometheus itself checks neither of these, so a gateway's part is played here.
#[test]
fn queries_carry_the_token_and_the_headers_and_a_huge_reply_is_refused() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let calls = seen.clone();
    let (gateway, certificate) = Server::tls(move |call| {
        calls.lock().push(["authorization", "x-scope-orgid"].map(|name| call.head.headers[name].clone()));
        Reply { code: 200, body: " ".repeat(17 << 20) }
    });
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ca"), certificate).unwrap();
    fs::write(folder.path().join("token"), "sesame\n").unwrap();
    let arguments = format!(
        "--prometheus-url https://127.0.0.1:{} --workload web --since 5m --prometheus-ca-file ca \
         --prometheus-token-file token --prometheus-header X-Scope-OrgID:team",
        gateway.port
    );
    assert!(backtest(folder.path(), &arguments).unwrap_err().contains("more than 16 MiB"));
    assert_eq!(*seen.lock(), [["Bearer sesame", "team"]]);
}
