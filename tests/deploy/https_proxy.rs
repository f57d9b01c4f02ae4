//! `HTTPS_PROXY` and `NO_PROXY`.

use std::io::Read;
use std::net::TcpListener;

use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_for;

const TLS_HANDSHAKE: u8 = 22;

/// With its address.
fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

fn first_bytes(listener: &TcpListener, count: usize) -> Vec<u8> {
    let (mut connection, _) = wait_for("a connection", || listener.accept().ok());
    connection.set_nonblocking(false).unwrap();
    let mut bytes = vec![0; count];
    connection.read_exact(&mut bytes).unwrap();
    bytes
}

#[test]
fn dynamodb_and_kinesis_are_reached_through_the_proxy_unless_they_are_exempt() {
    let site = Site::dynamodb();
    for (arguments, variable, scheme) in [
        ("status", "HTTPS_PROXY", "http://"),
        ("status --kcl-table orders", "https_proxy", ""),
        ("run --kinesis-stream orders -- true", "HTTPS_PROXY", "http://"),
    ] {
        let ((service, endpoint), (proxy, address)) = (listen(), listen());
        let mut command = site.leasehold(arguments);
        command.env("AWS_ENDPOINT_URL", format!("https://{endpoint}"));
        command.env(variable, format!("{scheme}{address}"));
        let proxied = Process::start(&mut command);
        let connect = format!("CONNECT {endpoint} ");
        assert_eq!(first_bytes(&proxy, connect.len()), connect.as_bytes(), "{arguments}");
        drop(proxied);
        assert!(service.accept().is_err(), "{arguments}");

        let _direct = Process::start(command.env("NO_PROXY", "example.test, 127.0.0.1"));
        assert_eq!(first_bytes(&service, 1), [TLS_HANDSHAKE], "{arguments}");
    }
}

#[test]
fn plain_http_uses_no_proxy_and_an_invalid_proxy_is_refused() {
    let (site, (proxy, address)) = (Site::dynamodb(), listen());
    let mut command = site.leasehold("lease add a");
    let names = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"];
    command.envs(names.map(|name| (name, format!("http://{address}"))));
    assert_eq!(Process::start(&mut command).exit_code(), Some(0));
    assert!(proxy.accept().is_err());

    let mut refused = Process::start(command.env("HTTPS_PROXY", "ftp://me:secret@127.0.0.1:1"));
    assert_eq!(refused.exit_code(), Some(1));
    let error = refused.stderr();
    assert!(error.contains("HTTPS_PROXY is not valid") && !error.contains("secret"), "{error}");
}
