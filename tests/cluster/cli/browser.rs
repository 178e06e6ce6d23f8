//! A real Chromium, driven through chromedriver's WebDriver API, and the dashboard that it is pointed at.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use kube::{Client, Config};

use crate::prometheus::server::unused_address;
use crate::support::prelude::*;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// A process that ends with the test.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn plain_client(url: &str) -> Client {
    api::client(Config::new(url.parse().unwrap()))
}

/// Starts `podfit dashboard`, and returns the address that it prints.
pub fn start_dashboard(mut command: Command) -> (Running, String) {
    let mut process = Running(command.args(["--port", "0"]).stdout(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (process, url)
}

pub struct Browser {
    client: Client,
    session: String,
    _driver: Running,
}

impl Browser {
    pub fn start() -> Self {
        let address = unused_address();
        let mut driver = Command::new("chromedriver");
        driver
            .arg(format!("--port={}", address.rsplit(':').next().unwrap()))
            .envs(["HOME", "TMPDIR"].map(|name| (name, lab::dir())));
        let driver = Running(driver.stdout(Stdio::null()).spawn().expect("chromedriver is on PATH"));
        let mut browser =
            Self { client: plain_client(&format!("http://{address}")), session: String::new(), _driver: driver };
        until("chromedriver answers", || browser.try_call("GET", "/status", &Value::Null).is_ok());

        let mut flags = vec!["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"];
        flags.extend(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // Chromium's sandbox refuses to run as root.
        if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
            flags.push("--no-sandbox");
        }
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.call("/session", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/session/{}", text(&session["sessionId"]));
        browser.resize(1280, 900);
        browser
    }

    fn try_call(&self, method: &str, path: &str, body: &Value) -> Result<Value, api::Reply> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(format!("{}{path}", self.session)).body(body).unwrap();
        api::exchange(&self.client, request).json().map(|mut reply| reply["value"].take())
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        self.try_call("POST", path, &body).unwrap()
    }

    fn devtools(&self, command: &str, parameters: Value) {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": parameters}));
    }

    /// As a new visitor would, even if only the part after `#` differs.
    pub fn open(&self, url: &str) {
        for url in ["about:blank", url] {
            self.call("/url", json!({"url": url}));
        }
    }

    pub fn url(&self) -> String {
        text(&self.evaluate("location.href")).into()
    }

    pub fn back(&self) {
        self.call("/back", json!({}));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// `light` or `dark`.
    pub fn set_theme(&self, theme: &str) {
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": theme}]}),
        );
    }

    /// A promise is awaited.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text that a reader sees in each element that matches.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.evaluate(&format!("{all}.filter(e => e.checkVisibility()).map(e => e.innerText)")))
            .unwrap()
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, part: &str) {
        until_it(&format!("{selector} says {part}"), || self.texts(selector).join("\n"), |seen| seen.contains(part));
    }

    /// Clicks the first link or button within `selector` whose text starts with `label`. A live page may replace it first.
    #[track_caller]
    pub fn click(&self, selector: &str, label: &str) {
        let all = format!("[...document.querySelectorAll({})]", json!(format!("{selector} :is(a, button)")));
        within(PATIENCE, &format!("{label} in {selector} takes a click"), || {
            let element = self.evaluate(&format!("{all}.find(e => e.innerText.startsWith({}))", json!(label)));
            let id = element[ELEMENT].as_str().ok_or("no such element")?;
            self.try_call("POST", &format!("/element/{id}/click"), &json!({})).map_err(|reply| reply.body)
        });
    }

    /// Presses keys on whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.call(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes.collect::<Vec<_>>()}]}),
        );
    }

    /// Presses Tab until the focus is on something whose text, or else whose label, starts with `label`.
    #[track_caller]
    pub fn tab_to(&self, label: &str) {
        for _ in 0..80 {
            self.press(TAB);
            let focused = self.evaluate("document.activeElement.innerText || document.activeElement.ariaLabel");
            if focused.as_str().is_some_and(|focused| focused.starts_with(label)) {
                return;
            }
        }
        panic!("Tab does not reach {label}");
    }

    /// Scripts that failed, and whatever the content security policy refused.
    pub fn errors(&self) -> Vec<String> {
        let log = self.call("/se/log", json!({"type": "browser"}));
        let of_page = items(&log).iter().filter(|entry| entry["source"] != "network");
        of_page.map(|entry| text(&entry["message"]).into()).collect()
    }

    /// Saves what is on the screen in both themes, if `SCREENSHOTS` names a folder.
    pub fn photograph(&self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else { return };
        for theme in ["dark", "light"] {
            self.set_theme(theme);
            let picture = BASE64_STANDARD.decode(text(&self.try_call("GET", "/screenshot", &Value::Null).unwrap()));
            std::fs::write(Path::new(&folder).join(format!("{name}-{theme}.png")), picture.unwrap()).unwrap();
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.try_call("DELETE", "", &Value::Null);
    }
}
