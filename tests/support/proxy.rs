//! A proxy that gives the emulator the faults of a real network and a real account, and its bill.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::emulator::Endpoint;

const READS: [&str; 4] = ["GetItem", "BatchGetItem", "Query", "Scan"];
const WRITES: [&str; 3] = ["PutItem", "UpdateItem", "DeleteItem"];

/// Capacity units, as DynamoDB bills them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Units {
    pub read: f64,
    pub write: f64,
}

impl Units {
    /// For this many a second over 30 days, at the on-demand prices that docs/benchmarks.md gives.
    pub fn dollars_a_month(self) -> f64 {
        (self.write * 0.625 + self.read * 0.125) * 30.0 * 86_400.0 / 1e6
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `UpdateItem`.
    pub action: String,
    pub body: Value,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// The request is applied, and then the connection closes.
    DropReply,
    Throttle,
    Deny,
    /// The item is in a running transaction, so the request is not applied.
    Conflict,
    /// The request is neither applied nor answered.
    Hang,
    /// The request is not applied, and this is the reply.
    Answer(Value),
}

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    requests: Vec<Request>,
    /// A proxy that counts keeps no requests, so that it can run for long.
    units: Option<Units>,
}

pub struct Proxy {
    endpoint: Endpoint,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn before(upstream: &Endpoint) -> Self {
        Self::start(upstream, State::default())
    }

    /// One that passes every request, and adds up what they cost.
    pub fn counting(upstream: &Endpoint) -> Self {
        Self::start(upstream, State { units: Some(Units::default()), ..State::default() })
    }

    fn start(upstream: &Endpoint, state: State) -> Self {
        let upstream = upstream.url.trim_start_matches("http://").to_owned();
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::clone(&state);
        let endpoint = Endpoint::serve(|listener| async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, upstream.clone(), Arc::clone(&shared)));
            }
        });
        Self { endpoint, state }
    }

    pub fn url(&self) -> &str {
        &self.endpoint.url
    }

    /// From now on, `rule` decides the fate of each request.
    pub fn inject(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.state.lock().unwrap().rule = Some(Box::new(rule));
    }

    /// From now on, these actions meet `fault`, and all others pass.
    pub fn fail(&self, actions: &[&'static str], fault: Fault) {
        let actions = actions.to_vec();
        self.inject(move |request| actions.contains(&&*request.action).then(|| fault.clone()));
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    /// The units a second that pass while `work` runs.
    pub async fn rates_during(&self, work: impl Future<Output = ()>) -> Units {
        let units = || self.state.lock().unwrap().units.expect("this proxy counts");
        let (before, began) = (units(), Instant::now());
        work.await;
        let (after, seconds) = (units(), began.elapsed().as_secs_f64());
        Units {
            read: (after.read - before.read) / seconds,
            write: (after.write - before.write) / seconds,
        }
    }

    /// The body of each request for this action so far, whatever became of it.
    pub fn seen(&self, action: &str) -> Vec<Value> {
        let requests = &self.state.lock().unwrap().requests;
        requests.iter().filter(|it| it.action == action).map(|it| it.body.clone()).collect()
    }
}

async fn relay(client: TcpStream, upstream: String, state: Arc<Mutex<State>>) -> io::Result<()> {
    let upstream = TcpStream::connect(upstream).await?;
    let (mut client, mut upstream) = (BufReader::new(client), BufReader::new(upstream));
    let counts = state.lock().unwrap().units.is_some();
    loop {
        let message = Message::read(&mut client).await?;
        if counts {
            count(message, &mut upstream, &state).await?.write(&mut client).await?;
            continue;
        }
        let reply = match judge(&message, &state) {
            None => message.exchange(&mut upstream).await?,
            Some(Fault::DropReply) => return message.exchange(&mut upstream).await.map(drop),
            Some(Fault::Throttle) => Message::error("ProvisionedThroughputExceededException"),
            Some(Fault::Deny) => Message::error("AccessDeniedException"),
            Some(Fault::Conflict) => Message::error("TransactionConflictException"),
            Some(Fault::Hang) => return client.read_u8().await.map(drop),
            Some(Fault::Answer(body)) => Message::reply("200 OK", &body),
        };
        reply.write(&mut client).await?;
    }
}

/// Asks the emulator what the request costs, whether or not the client did.
async fn count(
    message: Message,
    upstream: &mut BufReader<TcpStream>,
    state: &Mutex<State>,
) -> io::Result<Message> {
    let Request { action, mut body } = message.request();
    let (reads, writes) = (READS.contains(&&*action), WRITES.contains(&&*action));
    if !reads && !writes {
        assert!(action.ends_with("Table"), "the proxy cannot price {action}");
        return message.exchange(upstream).await;
    }
    body["ReturnConsumedCapacity"] = "TOTAL".into();
    let reply = message.with_body(&body).exchange(upstream).await?;
    let cost = match &serde_json::from_slice::<Value>(&reply.body).unwrap()["ConsumedCapacity"] {
        // A refused write states no cost. It is billed by its row's size, here always under 1 KB.
        Value::Null => f64::from(writes),
        Value::Array(tables) => tables.iter().map(|it| it["CapacityUnits"].as_f64().unwrap()).sum(),
        table => table["CapacityUnits"].as_f64().unwrap(),
    };
    let mut state = state.lock().unwrap();
    let units = state.units.as_mut().unwrap();
    *(if reads { &mut units.read } else { &mut units.write }) += cost;
    Ok(reply)
}

fn judge(message: &Message, state: &Mutex<State>) -> Option<Fault> {
    let request = message.request();
    let mut state = state.lock().unwrap();
    let fault = state.rule.as_mut().and_then(|rule| rule(&request));
    state.requests.push(request);
    fault
}

/// An HTTP/1.1 request or reply. The SDK and the emulator always state a length.
struct Message {
    head: String,
    body: Vec<u8>,
}

impl Message {
    fn reply(status: &str, body: &Value) -> Self {
        let body = body.to_string().into_bytes();
        Self { head: format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", body.len()), body }
    }

    fn error(code: &str) -> Self {
        Self::reply("400 Bad Request", &json!({ "__type": code, "message": "the proxy says so" }))
    }

    fn request(&self) -> Request {
        let (_, action) = self.header("x-amz-target").unwrap().split_once('.').unwrap();
        Request { action: action.to_owned(), body: serde_json::from_slice(&self.body).unwrap() }
    }

    /// The signature no longer fits, which the emulator does not check.
    fn with_body(&self, body: &Value) -> Self {
        let body = body.to_string().into_bytes();
        let is_length = |line: &&str| line.to_ascii_lowercase().starts_with("content-length:");
        let stated = self.head.lines().find(is_length).unwrap();
        Self { head: self.head.replace(stated, &format!("content-length: {}", body.len())), body }
    }

    fn header(&self, wanted: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    }

    async fn read(from: &mut BufReader<TcpStream>) -> io::Result<Self> {
        let mut message = Self { head: String::new(), body: Vec::new() };
        while !message.head.ends_with("\r\n\r\n") {
            if from.read_line(&mut message.head).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        message.body = vec![0; message.header("content-length").unwrap().parse().unwrap()];
        from.read_exact(&mut message.body).await?;
        Ok(message)
    }

    /// In one piece, or Nagle's algorithm would hold the body back.
    async fn write(&self, to: &mut BufReader<TcpStream>) -> io::Result<()> {
        to.write_all(&[self.head.as_bytes(), &self.body].concat()).await
    }

    async fn exchange(&self, with: &mut BufReader<TcpStream>) -> io::Result<Self> {
        self.write(with).await?;
        Self::read(with).await
    }
}
