//! DynamoDB's wire protocol, served on loopback.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_dynamodb::config::{Credentials, SharedCredentialsProvider};
use leasehold::DynamoDbTable;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

pub const TABLE: &str = "fleet";
pub const REGION: &str = "us-east-1";
/// Serves as both the key's id and its secret.
pub const DUMMY_KEY: &str = "dummy";

/// A server on a thread or in a process of its own, so that no test can starve it. It stops when
/// dropped.
pub struct Endpoint {
    pub url: String,
    _alive: Box<dyn Send + Sync>,
}

impl Endpoint {
    pub fn serve<F: Future>(serve: impl FnOnce(TcpListener) -> F + Send + 'static) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (alive, dropped) = oneshot::channel::<()>();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                tokio::select! {
                    _ = serve(TcpListener::from_std(listener).unwrap()) => {}
                    _ = dropped => {}
                }
            });
        });
        Self { url, _alive: Box::new(alive) }
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit_once(':').unwrap().1.parse().unwrap()
    }
}

/// A DynamoDB with no tables.
pub fn emulator() -> Endpoint {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(build_emulator);
    let child = Command::new(&*PROGRAM).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut process = Emulator(child.unwrap());
    let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
    let url = lines.next().expect("the emulator exited at its start").unwrap();
    Endpoint { url, _alive: Box::new(process) }
}

struct Emulator(Child);

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Builds `tests/emulator`, with optimisation for a benchmark.
fn build_emulator() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("emulator");
    let (profile, folder) =
        if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    let build = (Command::new(env!("CARGO")).args(["build", "--locked", "--profile", profile]))
        .args(["--examples", "--target-dir"])
        .arg(&target)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/emulator"))
        .output()
        .unwrap();
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    target.join(folder).join("examples/dynamodb-emulator")
}

/// The address of the moto server that ignored tests are given.
pub fn moto() -> String {
    let url = std::env::var("LEASEHOLD_TEST_MOTO")
        .expect("set LEASEHOLD_TEST_MOTO to moto's address, such as http://127.0.0.1:5000");
    let address = url.trim_start_matches("http://").parse::<std::net::SocketAddr>();
    assert!(address.is_ok_and(|it| it.ip().is_loopback()), "{url} is not http://127.0.0.1:PORT");
    url
}

/// Takes nothing from the environment, so it cannot reach a real account.
pub fn sdk_config(url: &str) -> SdkConfig {
    let credentials = Credentials::new(DUMMY_KEY, DUMMY_KEY, None, None, "tests");
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(REGION))
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .endpoint_url(url)
        .http_client(aws_smithy_http_client::Builder::new().build_http())
        .build()
}

pub fn table_at(url: &str) -> DynamoDbTable {
    DynamoDbTable::new(TABLE).sdk_config(sdk_config(url))
}

/// For what a test does to the table behind Leasehold's back.
pub fn sdk_client(url: &str) -> aws_sdk_dynamodb::Client {
    aws_sdk_dynamodb::Client::new(&sdk_config(url))
}

/// Makes the table as someone else might have. The first key is the partition key.
pub async fn create_table_with_keys(url: &str, keys: &[(&str, &str)]) {
    use aws_sdk_dynamodb::types::{AttributeDefinition, KeySchemaElement};
    let mut request = sdk_client(url).create_table().table_name(TABLE);
    for (&(name, kind), role) in keys.iter().zip(["HASH", "RANGE"]) {
        let key = KeySchemaElement::builder().attribute_name(name).key_type(role.into());
        let kind = AttributeDefinition::builder().attribute_name(name).attribute_type(kind.into());
        request =
            request.key_schema(key.build().unwrap()).attribute_definitions(kind.build().unwrap());
    }
    request.billing_mode("PAY_PER_REQUEST".into()).send().await.unwrap();
}
