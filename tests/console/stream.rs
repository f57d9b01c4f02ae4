//! A page's stream of updates, as its script reads it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

pub struct Stream {
    pub status: u16,
    lines: std::io::Lines<BufReader<TcpStream>>,
}

impl Stream {
    pub fn open(url: &str, page: &str) -> Self {
        let mut socket = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        // Under HTTP/1.0 the reply is not cut into chunks.
        write!(socket, "GET {page} HTTP/1.0\r\naccept: text/event-stream\r\n\r\n").unwrap();
        let mut lines = BufReader::new(socket).lines();
        let status = lines.next().unwrap().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
        Self { status, lines }
    }

    pub fn next_update(&mut self) -> Value {
        let mut lines = self.lines.by_ref().map(Result::unwrap);
        lines.find_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).unwrap()
    }
}
