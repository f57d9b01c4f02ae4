//! Fan-out on an emulator that we did not write, over TLS and HTTP/2 as on AWS.

use std::process::Command;

use rustix::process::Signal;

use super::flow::deliveries;
use super::rig::{HIGH, LOW, STREAM};
use crate::support::emulator::{DUMMY_KEY, REGION, sdk_config};
use crate::support::process::Process;
use crate::support::server::{free_port, is_listening};
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

const CERTIFICATE: &str = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
                           -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

/// It has no other listener, and is kept from any Docker daemon. Its output has a line for each call.
fn ministack(site: &Site, secure: u16, plain: u16) -> Process {
    let mut openssl = Process::start(site.command("openssl").args(CERTIFICATE.split_whitespace()));
    assert_eq!(openssl.exit_code(), Some(0));
    let mut command = site.command("hypercorn");
    command.args(
        "ministack.app:app --workers 0 --certfile cert.pem --keyfile key.pem --access-logfile -"
            .split(' '),
    );
    command.args(["--access-logformat", "%({x-amz-target}i)s HTTP/%(H)s %(s)s"]);
    command
        .args([format!("--bind=127.0.0.1:{secure}"), format!("--insecure-bind=127.0.0.1:{plain}")]);
    command.env("DOCKER_HOST", format!("unix://{}", site.path("no-docker").display()));
    command.envs([("SFTP_ENABLED", "0"), ("IOT_MTLS_ENABLED", "0"), ("PYTHONUNBUFFERED", "1")]);
    let server = Process::start(&mut command);
    wait_until("ministack listens", || is_listening(plain));
    server
}

#[tokio::test]
#[ignore = "needs ministack's hypercorn and openssl on the PATH"]
async fn records_are_pushed_over_http_2_through_a_handoff_and_a_split() {
    let (site, secure, plain) = (Site::sqlite(), free_port(), free_port());
    let server = ministack(&site, secure, plain);
    let kinesis = aws_sdk_kinesis::Client::new(&sdk_config(&format!("http://127.0.0.1:{plain}")));
    kinesis.create_stream().stream_name(STREAM).shard_count(1).send().await.unwrap();
    let leasehold = |arguments: &str| -> Command {
        let mut command = site.leasehold(arguments);
        command.envs([
            ("AWS_ACCESS_KEY_ID", DUMMY_KEY),
            ("AWS_SECRET_ACCESS_KEY", DUMMY_KEY),
            ("AWS_REGION", REGION),
        ]);
        command.env("AWS_ENDPOINT_URL_KINESIS", format!("https://127.0.0.1:{secure}"));
        command.env("SSL_CERT_FILE", site.path("cert.pem")).env("LEASEHOLD", LEASEHOLD);
        command
    };
    let start = |name: &str| {
        let mut run = leasehold(&format!(
            "run --kinesis-stream {STREAM} --records --kinesis-fan-out -- sh -c"
        ));
        Process::start(run.arg(include_str!("consumer.sh")).env("LEASEHOLD_NAME", name))
    };
    let mut sent = Vec::new();
    let mut send = async |key: &str| {
        sent.push(sent.len().to_string());
        let request = kinesis.put_record().stream_name(STREAM).partition_key(key);
        request.data(sent[sent.len() - 1].clone().into_bytes().into()).send().await.unwrap();
        wait_until("it is delivered", || deliveries(&site).len() >= sent.len());
    };

    let mut first = start("first");
    send(LOW).await;
    send(HIGH).await;
    let mut second = start("second");
    second.printed_after("joined the fleet");
    first.signal(Signal::TERM);
    assert_eq!(first.exit_code(), Some(0));
    send(LOW).await;
    let split = kinesis.split_shard().stream_name(STREAM).shard_to_split("shardId-000000000000");
    split.new_starting_hash_key((u128::MAX / 2).to_string()).send().await.unwrap();
    send(LOW).await;
    send(HIGH).await;
    second.signal(Signal::TERM);
    assert_eq!(second.exit_code(), Some(0));

    assert_eq!(Vec::from_iter(deliveries(&site).into_iter().map(|it| it.data)), sent);
    let mut deregister =
        Process::start(&mut leasehold(&format!("kinesis deregister --kinesis-stream {STREAM}")));
    assert_eq!(deregister.exit_code(), Some(0));
    wait_until("the subscriptions are logged", || {
        server.stdout().matches("SubscribeToShard HTTP/2 200").count() >= 3
    });
    assert!(!server.stdout().contains("SubscribeToShard HTTP/1"));
}
