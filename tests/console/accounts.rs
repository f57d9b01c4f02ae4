//! With no token, the console, the sidecar and a child's URL serve only their own account and root.

use std::fs::File;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;

use super::{ADMIN_TOKEN, serve_with_tokens};
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

const STRANGER: u32 = 54_321;
const FREEZE: &str = "/api/v1/freeze";

/// Prints the reply's status and body, for a method, a URL and a token.
const CLIENT: &str = r#"
import http.client, sys, urllib.parse
method, url, token = sys.argv[1], urllib.parse.urlsplit(sys.argv[2]), sys.argv[3]
connection = http.client.HTTPConnection(url.hostname, url.port)
headers = {"host": "localhost", "authorization": f"Bearer {token}"}
connection.request(method, url.path, headers=headers)
reply = connection.getresponse()
print(reply.status, reply.read().decode())
"#;

/// Sends the admin's token, which a server with no token ignores.
fn as_stranger(method: &str, url: &str, route: &str) -> String {
    let mut command = Command::new("python3");
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin").current_dir("/");
    command.args(["-c", CLIENT, method, &format!("{url}{route}"), ADMIN_TOKEN]);
    let mut client = Process::start(command.uid(STRANGER).gid(STRANGER));
    assert_eq!(client.exit_code(), Some(0));
    client.stdout()
}

#[track_caller]
fn assert_status(reply: &str, status: u16) {
    assert!(reply.starts_with(&format!("{status} ")), "{reply}");
}

#[track_caller]
fn assert_told_how_to_get_in(reply: &str, variable: &str) {
    assert_status(reply, 403);
    for words in [&format!("user {STRANGER}"), variable, "--allow-unauthenticated"] {
        assert!(reply.contains(words), "{reply} lacks {words:?}");
    }
}

fn start(command: &mut Command, marker: &str) -> (Process, String) {
    let server = Process::start(command);
    let url = server.printed_after(marker);
    (server, url)
}

#[test]
#[ignore = "needs root and Python"]
fn another_account_reaches_only_the_consoles_health_checks() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let mut worker = site.leasehold("run --listen [::1]:0 -- true");
    let (_worker, ipv6) = start(&mut worker, "the dashboard is at");
    let mapped = api.url.replace("127.0.0.1", "[::ffff:127.0.0.1]");
    for (method, url, route) in [
        ("POST", &api.url, FREEZE),
        ("POST", &ipv6, FREEZE),
        ("POST", &mapped, FREEZE),
        ("POST", &api.url, "/sign-in"),
        ("GET", &api.url, "/metrics"),
    ] {
        assert_told_how_to_get_in(&as_stranger(method, url, route), "LEASEHOLD_ADMIN_TOKEN");
    }
    for route in ["/healthz", "/readyz"] {
        assert_status(&as_stranger("GET", &api.url, route), 200);
    }
    assert_eq!(site.status()["frozen"], false);
    Http::new(ipv6).send("POST", FREEZE, &[], "").assert_done();
}

#[test]
#[ignore = "needs root and Python"]
fn another_account_can_neither_attach_to_a_sidecar_nor_read_its_directory() {
    let site = Site::sqlite();
    let (_sidecar, url) = start(&mut site.leasehold("sidecar --listen 127.0.0.1:0"), "Sidecar:");
    for (method, route) in [("POST", "/v1/clients"), ("GET", "/v1/route")] {
        assert_told_how_to_get_in(&as_stranger(method, &url, route), "LEASEHOLD_SIDECAR_TOKEN");
    }
    assert_status(&as_stranger("GET", &url, "/healthz"), 200);
}

#[test]
#[ignore = "needs root and Python"]
fn another_account_can_use_a_childs_url_only_with_its_secret() {
    let site = Site::sqlite().with_default_timing();
    let tell = r#"echo "Secret: $LEASEHOLD_CHILD_SECRET"; echo "URL: $LEASEHOLD_URL"; sleep 600"#;
    let (worker, url) = start(site.leasehold("run --shards 1 -- sh -c").arg(tell), "URL:");
    let secret = worker.printed_after("Secret:");
    for (method, route) in [("POST", "/checkpoint"), ("POST", "/finish"), ("GET", "/labels")] {
        let reply = as_stranger(method, &url, route);
        assert_status(&reply, 403);
        assert!(reply.contains("LEASEHOLD_CHILD_SECRET is not that of"), "{reply}");
    }

    // The stranger may have no right to the binary's folder, so it runs one that is open already.
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(File::open(LEASEHOLD).unwrap()).args(["checkpoint", "mine"]).current_dir("/");
    command.env_clear().env("LEASEHOLD_URL", &url).env("LEASEHOLD_CHILD_SECRET", secret);
    let output = command.uid(STRANGER).gid(STRANGER).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(site.output("lease list --json").contains(r#""mine""#));
}

#[test]
#[ignore = "needs root and Python"]
fn a_token_or_the_flag_lets_another_account_in() {
    let site = Site::sqlite();
    let (_server, api) = serve_with_tokens(&site);
    assert_status(&as_stranger("POST", &api.url, FREEZE), 204);
    let mut open = site.leasehold("serve --listen 127.0.0.1:0 --allow-unauthenticated");
    let (_server, url) = start(&mut open, "Dashboard:");
    assert_status(&as_stranger("POST", &url, "/api/v1/thaw"), 204);

    for setting in [
        ("LEASEHOLD_SIDECAR_TOKEN", ADMIN_TOKEN),
        ("LEASEHOLD_SIDECAR_ALLOW_UNAUTHENTICATED", "true"),
    ] {
        let mut command = site.leasehold("sidecar --listen 127.0.0.1:0");
        let (_sidecar, url) = start(command.envs([setting]), "Sidecar:");
        assert_status(&as_stranger("POST", &url, "/v1/clients"), 201);
    }
}

#[test]
fn a_caller_that_has_closed_its_socket_is_not_taken_for_root() {
    let site = Site::sqlite();
    let mut command = site.leasehold("serve --listen 127.0.0.1:0");
    let (server, url) = start(command.env("LEASEHOLD_LOG", "leasehold=debug"), "Dashboard:");
    site.freeze_between_writes(&server);
    let mut socket = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    // With a second request begun, the server handles the first before it notices the close.
    write!(socket, "POST {FREEZE} HTTP/1.1\r\nhost: localhost\r\n\r\nGET").unwrap();
    drop(socket);
    server.signal(Signal::CONT);

    let is_frozen = || site.status()["frozen"] == true;
    wait_until("it is handled", || server.stderr().contains("no open socket") || is_frozen());
    assert!(!is_frozen());
}

#[test]
#[ignore = "needs user namespaces"]
fn a_server_whose_id_stands_for_every_outside_account_serves_none() {
    let site = Site::sqlite();
    let mut command = site.command("unshare");
    command.args(["--map-user=65534", LEASEHOLD, "serve", "--listen", "127.0.0.1:0"]);
    let (_server, url) = start(&mut command, "Dashboard:");
    Http::new(url).send("POST", FREEZE, &[], "").assert_problem(403, "user namespace");
}
