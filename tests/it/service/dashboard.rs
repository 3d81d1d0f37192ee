//! The dashboard in headless Chromium, driven over its DevTools protocol.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, WebSocket};

use super::Daemon;
use crate::support::{Folder, PATIENCE, Process, eventually};

const QUIET_FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync \
    --disable-dev-shm-usage --remote-debugging-port=0";

pub(super) struct Browser {
    socket: WebSocket<TcpStream>,
    /// The tab's, once there is one.
    session: Option<String>,
    _process: Process,
    _profile: Folder,
}

impl Browser {
    pub(super) fn open(url: &str) -> Self {
        let profile = Folder::new();
        let mut command = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
        command.args(QUIET_FLAGS.split(' ')).arg(format!("--user-data-dir={}", profile.path("")));
        // Chromium refuses to start its sandbox as root.
        if std::fs::metadata(profile.path("")).unwrap().uid() == 0 {
            command.arg("--no-sandbox");
        }
        let mut process = Process::spawn(command.arg("about:blank"));
        let line = process.wait_for_line("DevTools listening on ");
        let endpoint = line.split(' ').next_back().unwrap();
        let stream = TcpStream::connect(endpoint.split('/').nth(2).unwrap()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (socket, _) = tungstenite::client(endpoint, stream).unwrap();

        let mut browser = Self { socket, session: None, _process: process, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({ "url": url }));
        let wanted = json!({ "targetId": tab["targetId"], "flatten": true });
        let attached = browser.call("Target.attachToTarget", wanted);
        browser.session = attached["sessionId"].as_str().map(String::from);
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut call = json!({ "id": 1, "method": method, "params": params });
        if let Some(session) = &self.session {
            call["sessionId"] = json!(session);
        }
        self.socket.send(call.to_string().into()).unwrap();
        loop {
            let message = self.socket.read().unwrap().into_data();
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            }
        }
    }

    pub(super) fn visit(&mut self, origin: &str) {
        self.call("Page.navigate", json!({ "url": origin }));
        eventually(origin, || (self.evaluate("location.origin") == origin).then_some(()));
    }

    pub(super) fn evaluate(&mut self, script: &str) -> Value {
        let params = json!({ "expression": script, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    pub(super) fn wait_for_text(&mut self, selector: &str, holds: impl Fn(&str) -> bool) -> String {
        let script = format!("document.querySelector({selector:?})?.textContent");
        eventually(selector, || {
            self.evaluate(&script).as_str().filter(|text| holds(text)).map(String::from)
        })
    }
}

#[test]
#[ignore = "needs chromium"]
fn the_numbers_move_and_html_from_outside_stays_text() {
    let (worker, remark) = ("<img src=x onerror=alert(1)>", "<b>closing</b> <script>soon</script>");
    let daemon = Daemon::mining(worker, remark);
    let mut browser = Browser::open(&format!("http://{}/", daemon.api));

    for selector in ["#tiles .figure", "#outcomes b", ".device .figure"] {
        let first = browser.wait_for_text(selector, |text| !text.is_empty());
        browser.wait_for_text(selector, |text| text != first);
    }
    browser.wait_for_text("#chart polyline.measured", |_| true);
    browser.wait_for_text("#health", |text| text == "healthy");
    browser.wait_for_text("#pools", |text| text.contains(worker));
    browser.wait_for_text("#events", |text| text.contains(remark));
    assert_eq!(
        browser.evaluate("document.querySelector('main img, main script, #events b')"),
        Value::Null
    );
    let hosts =
        "[...new Set(performance.getEntriesByType('resource').map((r) => new URL(r.name).host))]";
    assert_eq!(browser.evaluate(hosts), json!([daemon.api]));

    let phone = json!({ "width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": true });
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);
    let [light, dark] = ["light", "dark"].map(|scheme| {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.call("Emulation.setEmulatedMedia", features);
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(light, dark);

    drop(daemon);
    browser.wait_for_text("#health", |text| text == "unreachable");
}
