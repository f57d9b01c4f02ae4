//! A blocking client for one server on loopback.

use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

pub struct Http {
    pub url: String,
    agent: Agent,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

/// A body that cannot be sent whole unless the server reads it.
pub fn more_than_sockets_buffer() -> String {
    " ".repeat(16 << 20)
}

impl Http {
    pub fn new(url: String) -> Self {
        let config =
            Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        let config = config.timeout_global(Some(Duration::from_secs(120)));
        // The server closes a connection that has been idle for 10 s, perhaps just as it is reused.
        let config = config.max_idle_age(Duration::from_secs(5));
        Self { url, agent: config.build().into() }
    }

    #[track_caller]
    pub fn send(&self, method: &str, route: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let request = Request::builder().method(method).uri(format!("{}{route}", self.url));
        let request = headers.iter().fold(request, |it, &(name, value)| it.header(name, value));
        let reply = match body {
            "" => self.agent.run(request.body(()).unwrap()),
            body => self.agent.run(request.body(body).unwrap()),
        };
        let (head, mut body) = reply.unwrap().into_parts();
        let text = String::from_utf8_lossy(&body.read_to_vec().unwrap()).into_owned();
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Reply {
        self.send("GET", route, &[], "")
    }

    /// It reads no body, since a stream's never ends.
    #[track_caller]
    pub fn status_for(&self, token: &str, route: &str) -> u16 {
        let request = self.agent.get(format!("{}{route}", self.url));
        request.header("authorization", format!("Bearer {token}")).call().unwrap().status().as_u16()
    }

    #[track_caller]
    pub fn post(&self, route: &str, body: &Value) -> Reply {
        self.send("POST", route, &[("content-type", "application/json")], &body.to_string())
    }

    /// One field of each item of a listing.
    #[track_caller]
    pub fn column(&self, route: &str, field: &str) -> Vec<Value> {
        let listing = self.get(route).json();
        listing["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }
}

impl Reply {
    /// The body of a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn assert_done(&self) {
        assert_eq!(self.status, 204, "{}", self.text);
    }

    #[track_caller]
    pub fn assert_problem(&self, status: u16, words: &str) {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!(problem["status"], status);
        assert!(problem["detail"].as_str().unwrap().contains(words), "{problem} lacks {words:?}");
    }
}
