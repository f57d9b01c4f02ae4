//! Just enough WebDriver to use a page in headless Chromium.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_for;

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    session: Http,
    _driver: Process,
}

impl Browser {
    pub fn open(site: &Site, url: &str) -> Self {
        let driver = Process::start(site.command("chromedriver").arg("--port=0"));
        let port = driver.printed_after("started successfully on port");
        let sessions = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));

        let mut flags = FLAGS.to_vec();
        // Chromium refuses to start as root with its sandbox on.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let binary = which::which("chromium").expect("chromium is on PATH");
        let wishes = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "binary": binary, "args": flags },
            "goog:loggingPrefs": { "browser": "WARNING" },
        }}});
        let reply = Http::new(sessions.clone()).post("", &wishes).json();
        let id = reply["value"]["sessionId"].as_str().unwrap();
        let browser = Self { session: Http::new(format!("{sessions}/{id}")), _driver: driver };
        browser.go_to(url);
        browser
    }

    #[track_caller]
    fn call(&self, route: &str, body: Value) -> Value {
        self.session.post(route, &body).json()["value"].take()
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    #[track_caller]
    pub fn text(&self, selector: &str) -> Value {
        self.evaluate(&format!("document.querySelector({selector:?})?.textContent"))
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.await_settled();
        self.act_on(selector, "click", json!({}));
    }

    /// For a moment after a click, the page ignores another in the same place.
    #[track_caller]
    pub fn await_settled(&self) {
        let is_settled = "!document.querySelector('body[data-settling]')";
        wait_for("the page has settled", || (self.evaluate(is_settled) == true).then_some(()));
    }

    /// Moves the pointer there, and clicks once after each of these pauses.
    #[track_caller]
    pub fn point_and_click(&self, selector: &str, pauses_ms: &[u32]) {
        self.await_settled();
        let area =
            self.evaluate(&format!("document.querySelector({selector:?}).getBoundingClientRect()"));
        let [x, y] = ["x", "y"].map(|axis| area[axis].as_f64().unwrap() as u32 + 10);
        let mut actions = vec![json!({ "type": "pointerMove", "x": x, "y": y })];
        for pause in pauses_ms {
            actions.push(json!({ "type": "pause", "duration": pause }));
            actions
                .extend(["pointerDown", "pointerUp"].map(|it| json!({ "type": it, "button": 0 })));
        }
        self.call(
            "/actions",
            json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }),
        );
    }

    #[track_caller]
    pub fn go_to(&self, url: &str) {
        self.call("/url", json!({ "url": url }));
    }

    /// A file input takes the file's path.
    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.act_on(selector, "value", json!({ "text": text }));
    }

    /// Waits until the element is there, and can be used.
    #[track_caller]
    fn act_on(&self, selector: &str, action: &str, body: Value) {
        wait_for(&format!("{selector} takes a {action}"), || {
            let wanted = json!({ "using": "css selector", "value": selector });
            let found =
                Some(self.session.post("/element", &wanted)).filter(|it| it.status == 200)?;
            let id = found.json()["value"].as_object()?.values().next()?.as_str()?.to_owned();
            (self.session.post(&format!("/element/{id}/{action}"), &body).status == 200)
                .then_some(())
        });
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, words: &str) {
        wait_for(&format!("{selector} says {words:?}"), || {
            self.text(selector).as_str()?.contains(words).then_some(())
        });
    }

    /// The console's warnings and errors since the last call.
    pub fn complaints(&self) -> Value {
        self.call("/se/log", json!({ "type": "browser" }))
    }

    pub fn emulate(&self, width: u32, height: u32, scheme: &str) {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        for (command, params) in [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)]
        {
            let command = format!("Emulation.{command}");
            self.call("/goog/cdp/execute", json!({ "cmd": command, "params": params }));
        }
    }

    pub fn save_screenshot(&self, path: &Path) {
        let reply = self.session.get("/screenshot").json();
        let png = BASE64_STANDARD.decode(reply["value"].as_str().unwrap()).unwrap();
        std::fs::write(path, png).unwrap();
    }
}

impl Drop for Browser {
    /// Chromium would outlive a driver that is only killed.
    fn drop(&mut self) {
        self.session.send("DELETE", "", &[], "");
    }
}
