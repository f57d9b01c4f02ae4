//! IAM, as far as the policies in `deploy/iam/` use it, in front of the emulators.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::Value;

use super::read;
use crate::kinesis::standin::{ACCOUNT, Kinesis, arn};
use crate::support::emulator::{Endpoint, REGION};
use crate::support::process::Process;
use crate::support::proxy::{Fault, Proxy, Request};
use crate::support::site::Site;
use crate::support::wait::wait_until;

pub const STORE: &str = "leasehold";
pub const KCL_TABLE: &str = crate::support::emulator::TABLE;
pub const STREAM: &str = "orders";
const APP: &str = "billing";

/// Whatever else IAM allows in a statement would be misjudged here, so it fails to parse.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Statement {
    sid: String,
    effect: String,
    action: Vec<String>,
    resource: Vec<String>,
    condition: Option<Condition>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Condition {
    #[serde(rename = "ForAllValues:StringLike")]
    all_like: LeadingKeys,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LeadingKeys {
    #[serde(rename = "dynamodb:LeadingKeys")]
    patterns: Vec<String>,
}

/// An action on a resource.
type Right = (String, String);

#[derive(Default)]
struct Ledger {
    unused: BTreeSet<Right>,
    denied: BTreeSet<String>,
}

/// Runs the binary with the rights of some policies, and no others.
pub struct Identity<'a> {
    site: &'a Site,
    statements: Arc<Vec<Statement>>,
    ledger: Arc<Mutex<Ledger>>,
    dynamodb: Option<Proxy>,
    kinesis: Option<Proxy>,
}

impl<'a> Identity<'a> {
    pub fn new(site: &'a Site, policies: &[&str]) -> Self {
        let statements: Vec<_> = policies.iter().flat_map(|name| statements_of(name)).collect();
        let ledger =
            Ledger { unused: statements.iter().flat_map(rights).collect(), ..Ledger::default() };
        let (statements, ledger) = (Arc::new(statements), Arc::new(Mutex::new(ledger)));
        let mut identity = Self { site, statements, ledger, dynamodb: None, kinesis: None };
        identity.use_dynamodb(site.emulator.as_ref().unwrap());
        identity
    }

    /// One of its policies need not be used in full, because it is another role's.
    pub fn borrowing(self, policy: &str) -> Self {
        for right in statements_of(policy).iter().flat_map(rights) {
            self.ledger.lock().unwrap().unused.remove(&right);
        }
        self
    }

    pub fn use_dynamodb(&mut self, emulator: &Endpoint) {
        self.dynamodb = Some(self.guard("dynamodb", emulator));
    }

    pub fn with_kinesis(self, kinesis: &Kinesis) -> Self {
        Self { kinesis: Some(self.guard("kinesis", &kinesis.endpoint)), ..self }
    }

    fn guard(&self, service: &'static str, upstream: &Endpoint) -> Proxy {
        let (statements, ledger) = (Arc::clone(&self.statements), Arc::clone(&self.ledger));
        let proxy = Proxy::before(upstream);
        proxy.inject(move |request| {
            let right = (format!("{service}:{}", request.action), resource(service, request));
            let (keys, mut ledger) = (partition_keys(request), ledger.lock().unwrap());
            if statements.iter().any(|statement| allows(statement, &right, &keys)) {
                ledger.unused.remove(&right);
                return None;
            }
            ledger.denied.insert(format!("{right:?} {keys:?}"));
            Some(Fault::Deny)
        });
        proxy
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = unrestricted(self.site, arguments);
        command.env("AWS_ENDPOINT_URL", self.dynamodb.as_ref().unwrap().url());
        command.envs(self.kinesis.iter().map(|proxy| ("AWS_ENDPOINT_URL_KINESIS", proxy.url())));
        command
    }

    pub fn start(&self, arguments: &str) -> Process {
        Process::start(&mut self.command(arguments))
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub fn output(&self, arguments: &str) -> String {
        let mut process = self.start(arguments);
        assert_eq!(process.exit_code(), Some(0), "leasehold {arguments}");
        process.stdout()
    }

    #[track_caller]
    pub fn assert_denied(&self, arguments: &str, action: &str) {
        let mut process = self.start(arguments);
        assert_eq!(process.exit_code(), Some(1), "leasehold {arguments}");
        assert!(process.stderr().contains(&format!("denied {action}")), "leasehold {arguments}");
    }

    #[track_caller]
    pub fn assert_nothing_was_denied(&self) {
        assert_eq!(self.ledger.lock().unwrap().denied.clone(), BTreeSet::new());
    }

    /// The policies allow each call that was made, and no action on a resource besides.
    #[track_caller]
    pub fn assert_an_exact_fit(&self) {
        self.assert_nothing_was_denied();
        assert_eq!(self.ledger.lock().unwrap().unused.clone(), BTreeSet::new(), "never used");
    }

    /// Waits until the action has been used on the table of this name.
    #[track_caller]
    pub fn await_use(&self, action: &str, resource: &str) {
        wait_until(&format!("{action} is used on {resource}"), || {
            self.assert_nothing_was_denied();
            let unused = &self.ledger.lock().unwrap().unused;
            !unused.iter().any(|it| it.0.ends_with(action) && it.1.ends_with(resource))
        });
    }
}

/// On the same store and application, with every right.
pub fn unrestricted(site: &Site, arguments: &str) -> Command {
    let mut command = site.leasehold(arguments);
    command.env("LEASEHOLD_STORE", format!("dynamodb:{STORE}")).env("LEASEHOLD_APP", APP);
    command
}

#[track_caller]
pub fn prepare(site: &Site, arguments: &str) {
    assert_eq!(Process::start(&mut unrestricted(site, arguments)).exit_code(), Some(0));
}

fn statements_of(policy: &str) -> Vec<Statement> {
    let variables = [
        ("${AWS_REGION}", REGION),
        ("${ACCOUNT}", ACCOUNT),
        ("${TABLE}", STORE),
        ("${APP}", APP),
        ("${KCL_TABLE}", KCL_TABLE),
        ("${STREAM}", STREAM),
        ("${CONSUMER}", "leasehold-billing"),
    ];
    let text = read(&format!("deploy/iam/{policy}.json"));
    let text = variables.iter().fold(text, |text, (name, value)| text.replace(name, value));
    let document: Value = serde_json::from_str(&text).unwrap();
    Vec::deserialize(&document["Statement"]).unwrap()
}

fn rights(statement: &Statement) -> impl Iterator<Item = Right> {
    assert_eq!(statement.effect, "Allow", "{}", statement.sid);
    let on_each = |action: &String| {
        Vec::from_iter(statement.resource.iter().map(|it| (action.clone(), it.clone())))
    };
    statement.action.iter().flat_map(on_each)
}

fn allows(statement: &Statement, right: &Right, keys: &[&str]) -> bool {
    let fits = |condition: &Condition, key: &str| {
        let mut patterns = condition.all_like.patterns.iter();
        patterns.any(|pattern| key.starts_with(pattern.strip_suffix('*').unwrap()))
    };
    // IAM would pass a request with no key. Here that means that its keys were not understood.
    let all_fit = |condition| !keys.is_empty() && keys.iter().all(|key| fits(condition, key));
    rights(statement).any(|it| it == *right) && statement.condition.as_ref().is_none_or(all_fit)
}

fn resource(service: &str, Request { body, .. }: &Request) -> String {
    if service == "kinesis" {
        if let Some((consumer, _created)) =
            body["ConsumerARN"].as_str().and_then(|it| it.rsplit_once(':'))
        {
            return format!("{consumer}:*");
        }
        let named = body["StreamName"].as_str().map(arn);
        return body["StreamARN"].as_str().map(str::to_owned).or(named).unwrap_or_default();
    }
    let batched = body["RequestItems"].as_object().and_then(|tables| tables.keys().next());
    let table = body["TableName"].as_str().or(batched.map(String::as_str)).unwrap_or_default();
    let index = body["IndexName"].as_str().map(|it| format!("/index/{it}")).unwrap_or_default();
    format!("arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/{table}{index}")
}

fn partition_keys(Request { body, .. }: &Request) -> Vec<&str> {
    let batch = body["RequestItems"][STORE]["Keys"].as_array().into_iter().flatten();
    let of_items = batch.chain([&body["Key"]]).map(|key| &key["pk"]);
    let keys = of_items.chain([&body["ExpressionAttributeValues"][":partition"]]);
    keys.filter_map(|key| key["S"].as_str()).collect()
}
