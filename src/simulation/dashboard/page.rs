//! The dashboard of a daemon on the virtual clock, as a reader meets it. That clock stands still
//! during each call here.

use std::future::ready;

use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::browser::{Browser, DESKTOP};
use crate::monitor::{Monitor, api};
use crate::net::http;
use crate::runtime;

/// Resolves when a request that begins after now has been answered.
const NEXT_POLL: &str = "new Promise((done) => {
      const now = performance.now();
      const look = (seen) => seen.getEntries().some((it) => it.startTime > now) && setTimeout(done, 50);
      new PerformanceObserver(look).observe({ type: 'resource' });
    })";

pub(super) struct Page {
    pub browser: Browser,
    /// The API is served until this is dropped.
    pub server: Option<DropGuard>,
}

impl Page {
    pub(super) fn open(monitor: &Monitor) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let (monitor, virtual_clock) = (monitor.clone(), Handle::current());
        let handler = move |request: &http::Request| {
            let _entered = virtual_clock.enter();
            ready(api::answer(&monitor, request))
        };
        let stop = CancellationToken::new();
        let server = Some(stop.clone().drop_guard());
        std::thread::spawn(move || {
            runtime::block_on(async {
                let listeners = vec![tokio::net::TcpListener::from_std(listener).unwrap()];
                http::serve(listeners, api::LIMITS, stop, handler, http::refusal).await;
            })
        });
        let mut page = Self { browser: Browser::open(&origin), server };
        page.browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        page.browser.call("Emulation.setTimezoneOverride", json!({ "timezoneId": "UTC" }));
        page.browser.resize(DESKTOP);
        page.wait_for("#reading", " UTC");
        page
    }

    /// Waits until the page shows the daemon as it is now.
    pub(super) fn catch_up(&mut self) {
        self.browser.evaluate(NEXT_POLL);
        self.browser.settle();
    }

    /// Returns the element's whole text.
    #[track_caller]
    pub(super) fn wait_for(&mut self, selector: &str, words: &str) -> String {
        self.browser.wait_for_text(selector, |text| text.contains(words))
    }

    /// That of each match, as it is rendered, with single spaces between its parts.
    pub(super) fn texts(&mut self, selector: &str) -> Vec<String> {
        let script = format!(
            "[...document.querySelectorAll({selector:?})]\
             .map((node) => (node.innerText ?? node.textContent).trim().replace(/\\s+/g, ' '))"
        );
        serde_json::from_value(self.browser.evaluate(&script)).unwrap()
    }

    /// An expression on the first match, which it knows as `node`.
    pub(super) fn ask(&mut self, selector: &str, expression: &str) -> Value {
        let script = format!("((node) => {expression})(document.querySelector({selector:?}))");
        self.browser.evaluate(&script)
    }

    /// Scrolls to the element, and returns the point that lies this far across it.
    fn aim(&mut self, selector: &str, across: f64) -> (f64, f64) {
        self.ask(selector, "node.scrollIntoView({ block: 'nearest' })");
        self.browser.settle();
        let frame = self.ask(selector, "node.getBoundingClientRect().toJSON()");
        let [x, y, width, height] =
            ["x", "y", "width", "height"].map(|key| frame[key].as_f64().unwrap());
        (x + across * width, y + height / 2.0)
    }

    pub(super) fn point_at(&mut self, selector: &str, across: f64) {
        let (x, y) = self.aim(selector, across);
        let event = json!({ "type": "mouseMoved", "x": x, "y": y });
        self.browser.call("Input.dispatchMouseEvent", event);
        self.browser.settle();
    }

    pub(super) fn tap(&mut self, selector: &str, across: f64) {
        let (x, y) = self.aim(selector, across);
        for (kind, points) in [("touchStart", json!([{ "x": x, "y": y }])), ("touchEnd", json!([]))]
        {
            let event = json!({ "type": kind, "touchPoints": points });
            self.browser.call("Input.dispatchTouchEvent", event);
        }
        self.browser.settle();
    }

    pub(super) fn press(&mut self, key: &str) {
        for kind in ["keyDown", "keyUp"] {
            let code = if key == "Tab" { 9 } else { 0 };
            let event = json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code });
            self.browser.call("Input.dispatchKeyEvent", event);
        }
    }
}
