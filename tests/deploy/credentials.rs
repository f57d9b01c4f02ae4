//! Sources of AWS credentials that are slow, hang or fail, and credentials that AWS rejects.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, SharedCredentialsProvider};
use axum::http::{HeaderMap, StatusCode};
use leasehold::kcl::LeaseTable;
use leasehold::kinesis::Streams;
use leasehold::{Coordinator, DynamoDbTable, Error, Store};
use serde_json::json;

use crate::kcl::rig::{find, timers};
use crate::kinesis::rig::{LOW, STREAM, Seen, reader};
use crate::kinesis::standin::Kinesis;
use crate::support::emulator::{DUMMY_KEY, Endpoint, TABLE, emulator, sdk_config};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

const LEASE: Duration = Duration::from_secs(4);

/// `source` is told how many requests came before.
fn config<F>(url: &str, source: impl Fn(usize) -> F + Send + Sync + 'static) -> SdkConfig
where
    F: Future<Output = provider::Result> + Send + 'static,
{
    let requests = AtomicUsize::new(0);
    let source = provide_credentials_fn(move || source(requests.fetch_add(1, Ordering::SeqCst)));
    let source = SharedCredentialsProvider::new(source);
    sdk_config(url).into_builder().credentials_provider(source).build()
}

fn credentials(key: &str, seconds: u64) -> provider::Result {
    let expiry = SystemTime::now() + Duration::from_secs(seconds);
    Ok(Credentials::new(key, DUMMY_KEY, None, Some(expiry), "tests"))
}

async fn open(config: SdkConfig) -> leasehold::Result<Store> {
    Store::dynamodb(DynamoDbTable::new(TABLE).sdk_config(config)).await
}

/// A DynamoDB that describes a ready table, unless `refusal` gives a code and a message. That is
/// told the request's `Authorization` header.
fn dynamodb(
    refusal: impl Fn(&str) -> Option<[&'static str; 2]> + Clone + Send + Sync + 'static,
) -> Endpoint {
    let table = json!({ "Table": {
        "TableStatus": "ACTIVE",
        "KeySchema": [
            { "AttributeName": "pk", "KeyType": "HASH" },
            { "AttributeName": "sk", "KeyType": "RANGE" },
        ],
        "AttributeDefinitions": [
            { "AttributeName": "pk", "AttributeType": "S" },
            { "AttributeName": "sk", "AttributeType": "S" },
        ],
    }});
    let answer = move |headers: HeaderMap, _: String| async move {
        match refusal(headers["authorization"].to_str().unwrap()) {
            Some([code, message]) => {
                (StatusCode::BAD_REQUEST, json!({ "__type": code, "message": message }).to_string())
            }
            None => (StatusCode::OK, table.to_string()),
        }
    };
    Endpoint::serve(move |listener| {
        axum::serve(listener, axum::Router::new().fallback(answer)).into_future()
    })
}

#[tokio::test]
async fn a_source_that_hangs_stops_no_lease_and_no_reader() {
    let (emulator, kinesis, seen) = (emulator(), Kinesis::start(), Seen::default());
    kinesis.create(STREAM, 1);
    let (hangs, hanging) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let config = |url: &str| {
        let (hangs, hanging) = (Arc::clone(&hangs), Arc::clone(&hanging));
        config(url, move |_| {
            let (hangs, hanging) = (hangs.load(Ordering::SeqCst), Arc::clone(&hanging));
            async move {
                if hangs {
                    hanging.fetch_add(1, Ordering::SeqCst);
                    std::future::pending::<()>().await;
                }
                credentials(DUMMY_KEY, 16)
            }
        })
    };
    let streams = Streams::named([STREAM]).sdk_config(config(&kinesis.url));
    let streams = streams.connect().await.unwrap();
    let handler = || reader(&streams).handler(seen.handler());
    let ours = Coordinator::builder(open(config(&emulator.url)).await.unwrap());
    let ours = ours.lease_duration(LEASE).streams(&streams).start(handler()).await.unwrap();
    let table = LeaseTable::open(DynamoDbTable::new("kcl").sdk_config(config(&emulator.url)));
    let kcl = leasehold::kcl::Coordinator::builder(table.await.unwrap()).timers(timers(LEASE));
    let kcl = kcl.streams(&streams).start(handler()).await.unwrap();
    let leases = find("both read", async || ours.held().pop().zip(kcl.held().pop())).await;

    hangs.store(true, Ordering::SeqCst);
    // This blocks the caller's runtime, which a refresh must not need.
    wait_until("all three refresh", || hanging.load(Ordering::SeqCst) >= 3);
    tokio::time::sleep(LEASE).await;
    assert!(leases.0.is_held() && leases.1.is_held());
    kinesis.put(STREAM, LOW, "meanwhile");
    seen.up_to("meanwhile").await;
}

#[tokio::test]
async fn a_refresh_that_hangs_fails_or_panics_is_repeated() {
    let (emulator, requests) = (emulator(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&requests);
    let source = move |earlier| {
        counted.store(earlier + 1, Ordering::SeqCst);
        async move {
            match earlier {
                1 => std::future::pending().await,
                2 => Err(CredentialsError::provider_error("busy")),
                3 => panic!("a fault in the provider"),
                _ => credentials(DUMMY_KEY, 4),
            }
        }
    };
    let store = open(config(&emulator.url, source)).await.unwrap();
    wait_until("a refresh succeeds", || requests.load(Ordering::SeqCst) >= 5);
    drop(store);
}

#[test]
fn a_slow_credential_process_stops_no_start() {
    let site = Site::dynamodb();
    let keys = json!({ "Version": 1, "AccessKeyId": DUMMY_KEY, "SecretAccessKey": DUMMY_KEY });
    std::fs::write(site.path("keys"), keys.to_string()).unwrap();
    let profile = "[default]\ncredential_process = sleep 7 && cat keys\n";
    std::fs::write(site.path("profile"), profile).unwrap();
    let mut command = site.leasehold("run --shards 1 -- sh -c 'echo working; sleep 600'");
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    let worker = Process::start(command.env("AWS_CONFIG_FILE", site.path("profile")));
    worker.printed_after("working");
    assert!(worker.stderr().contains("waiting for the source of AWS credentials"));
}

#[tokio::test]
async fn a_failing_source_is_unavailable_unless_it_cannot_recover() {
    let server = dynamodb(|_| None);
    let failures: [(fn() -> CredentialsError, bool); 5] = [
        (|| CredentialsError::provider_error("503"), true),
        (|| CredentialsError::provider_timed_out(LEASE), true),
        (|| CredentialsError::not_loaded("nothing is set"), false),
        (|| CredentialsError::invalid_configuration("no such profile"), false),
        (
            || {
                let denied = aws_sdk_dynamodb::error::ErrorMetadata::builder().code("AccessDenied");
                CredentialsError::provider_error(denied.build())
            },
            false,
        ),
    ];
    for (failure, may_pass) in failures {
        let config = config(&server.url, move |_| async move { Err(failure()) });
        let table = DynamoDbTable::new(TABLE).sdk_config(config.clone());
        for error in [open(config).await.unwrap_err(), LeaseTable::open(table).await.unwrap_err()] {
            match error {
                Error::StoreUnavailable(_) => assert!(may_pass, "{error}"),
                Error::StoreUnusable(_) => assert!(!may_pass, "{error}"),
                other => panic!("{other:?}"),
            }
        }
    }
}

#[tokio::test]
async fn a_token_that_aws_calls_expired_is_replaced_and_is_refused_if_it_comes_again() {
    let server = dynamodb(|signature| {
        signature.contains("Credential=stale").then_some(["ExpiredTokenException", "expired"])
    });
    let renewed = |earlier| async move { credentials(["stale", "fresh"][earlier], 3600) };
    open(config(&server.url, renewed)).await.unwrap();
    let error = open(config(&server.url, |_| async { credentials("stale", 3600) })).await;
    assert!(matches!(&error, Err(Error::StoreUnusable(it)) if it.contains("renew")), "{error:?}");
}

#[tokio::test]
async fn a_signature_that_is_refused_for_its_time_is_tried_again_and_a_wrong_one_is_not() {
    for (message, opens) in [("Signature expired: too early", true), ("does not match", false)] {
        let is_first = Arc::new(AtomicBool::new(true));
        let server = dynamodb(move |_| {
            is_first.swap(false, Ordering::SeqCst).then_some(["InvalidSignatureException", message])
        });
        assert_eq!(open(sdk_config(&server.url)).await.is_ok(), opens, "{message}");
    }
}
