//! Headless Chromium, driven over its DevTools protocol. The crate's own tests include this file
//! too, so it uses nothing from beside it.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_tungstenite::tungstenite::{self, WebSocket};

const QUIET_FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --lang=en-US \
    --disable-background-networking --disable-component-update --disable-sync \
    --disable-dev-shm-usage --hide-scrollbars --remote-debugging-port=0";
const PATIENCE: Duration = Duration::from_secs(120);

/// Width and height.
pub(crate) type Screen = (u32, u32);
pub(crate) const DESKTOP: Screen = (1280, 800);
pub(crate) const PHONE: Screen = (360, 740);

/// What axe-core finds against WCAG 2.2 AA, and any text whose contrast it could not judge. It
/// cannot in a drawing or a scrolled list, where the colours are those of other text.
const AUDIT: &str = "axe.run({ runOnly: ['wcag2a', 'wcag2aa', 'wcag21a', 'wcag21aa', 'wcag22aa'] })
    .then(({ violations, incomplete, passes }) => {
      const places = (rule) => rule.nodes.map((node) => `${rule.id}: ${node.target}`);
      const isExcused = ({ target }) => document.querySelector(target).closest('#chart, #events, #workers-list');
      const unjudged = incomplete.map((rule) => ({ ...rule, nodes: rule.nodes.filter((node) => !isExcused(node)) }));
      return passes.some((rule) => rule.id === 'color-contrast') && [...violations, ...unjudged].flatMap(places);
    })";

/// Tries until it works. An error says what there is instead.
#[track_caller]
fn retry<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(answer) => return answer,
            Err(instead) => assert!(Instant::now() < deadline, "gave up: {instead}"),
        }
        std::thread::sleep(Duration::from_millis(25));
    }
}

struct Chromium {
    process: Child,
    profile: TempDir,
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub(crate) struct Browser {
    socket: WebSocket<TcpStream>,
    /// The tab's, once there is one.
    session: Option<String>,
    _chromium: Chromium,
}

impl Browser {
    pub(crate) fn open(origin: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
        command.args(QUIET_FLAGS.split(' '));
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        // Chromium refuses to start its sandbox as root.
        if profile.path().metadata().unwrap().uid() == 0 {
            command.arg("--no-sandbox");
        }
        let process = command.arg("about:blank").stderr(Stdio::null()).spawn();
        let chromium = Chromium { process: process.expect("chromium runs"), profile };
        let endpoint = retry(|| {
            let file = std::fs::read_to_string(chromium.profile.path().join("DevToolsActivePort"));
            file.ok().filter(|text| text.contains('\n')).ok_or("no DevTools port".into())
        });
        let (port, path) = endpoint.split_once('\n').unwrap();
        let stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (socket, _) =
            tungstenite::client(format!("ws://127.0.0.1:{port}{path}"), stream).unwrap();

        let mut browser = Self { socket, session: None, _chromium: chromium };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let wanted = json!({ "targetId": tab["targetId"], "flatten": true });
        let attached = browser.call("Target.attachToTarget", wanted);
        browser.session = attached["sessionId"].as_str().map(String::from);
        browser.visit(origin.trim_end_matches('/'));
        browser
    }

    pub(crate) fn call(&mut self, method: &str, params: Value) -> Value {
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

    pub(crate) fn visit(&mut self, origin: &str) {
        self.call("Page.navigate", json!({ "url": origin }));
        retry(|| (self.evaluate("location.origin") == origin).then_some(()).ok_or(origin.into()));
    }

    pub(crate) fn evaluate(&mut self, script: &str) -> Value {
        let params = json!({ "expression": script, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    #[track_caller]
    pub(crate) fn wait_for_text(&mut self, selector: &str, holds: impl Fn(&str) -> bool) -> String {
        let script = format!("document.querySelector({selector:?})?.textContent");
        retry(|| match self.evaluate(&script) {
            Value::String(text) if holds(&text) => Ok(text),
            other => Err(format!("{selector} holds {other}")),
        })
    }

    pub(crate) fn resize(&mut self, (width, height): Screen) {
        let is_phone = (width, height) == PHONE;
        let metrics =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone });
        self.call("Emulation.setDeviceMetricsOverride", metrics);
        self.call("Emulation.setTouchEmulationEnabled", json!({ "enabled": is_phone }));
        self.settle();
    }

    /// Waits until what has happened so far is drawn.
    pub(crate) fn settle(&mut self) {
        let frames =
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))";
        self.evaluate(frames);
    }

    /// At both widths and in both colour schemes, the page must fit and pass axe-core. Pictures go
    /// to the folder that `HASHLOOM_SCREENSHOTS` names, if any.
    pub(crate) fn inspect(&mut self, name: &str) {
        if self.evaluate("typeof axe") == "undefined" {
            let modules = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop/node_modules");
            let axe = std::fs::read_to_string(modules.join("axe-core/axe.min.js"));
            self.evaluate(&axe.expect("npm ci has been run in tests/interop"));
        }
        for screen @ (width, _) in [PHONE, DESKTOP] {
            self.resize(screen);
            for scheme in ["light", "dark"] {
                let name = format!("{name}-{width}-{scheme}");
                let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
                self.call("Emulation.setEmulatedMedia", json!({ "features": features }));
                self.photograph(&name);
                assert_eq!(self.evaluate("document.documentElement.scrollWidth"), width, "{name}");
                assert_eq!(self.evaluate(AUDIT), json!([]), "{name}");
            }
        }
    }

    fn photograph(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("HASHLOOM_SCREENSHOTS") else { return };
        let [width, height] = ["Width", "Height"]
            .map(|side| self.evaluate(&format!("document.documentElement.scroll{side}")));
        let clip = json!({ "x": 0, "y": 0, "width": width, "height": height, "scale": 1 });
        let whole = json!({ "clip": clip, "captureBeyondViewport": true });
        let picture = self.call("Page.captureScreenshot", whole);
        let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), bytes).unwrap();
    }
}
