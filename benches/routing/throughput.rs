//! The proxy beside nginx, in front of the same servers and under the same load from wrk.

use std::fs;
use std::time::Duration;

use axum::Router;
use rustix::process::Signal;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::runtime::Runtime;

use crate::markdown::{markdown, number};
use crate::router;
use crate::sample::Sample;
use crate::support::process::{Process, children_of};
use crate::support::server::{free_port, is_listening};
use crate::support::site::Site;
use crate::support::wait::wait_until;
use crate::verdict::Bound::AtLeast;
use crate::verdict::Verdict;
use crate::worker::{idle_fleet, listen};

const ROOMS: usize = 30;
const CONNECTIONS: &str = "64";
const RUN: Duration = Duration::from_secs(8);

struct Run {
    requests_a_second: f64,
    /// Of the proxy's processes, for each request.
    cpu_us: f64,
}

/// It stops its workers when it is asked to, and not when it is killed.
struct Nginx(Process);

impl Drop for Nginx {
    fn drop(&mut self) {
        self.0.signal(Signal::TERM);
        self.0.exit_code();
    }
}

pub fn measure(runtime: &Runtime, runs: u32) -> Verdict {
    let site = Site::sqlite().with_default_timing();
    // Without the layer, since nginx does not know who holds a room.
    let servers =
        [(); 3].map(|()| runtime.block_on(listen(Router::new().fallback(async || "hello"))));
    let fleet = runtime.block_on(async { idle_fleet(site.store().await, &servers, ROOMS).await });
    let (router, port) = (Process::start(&mut router(&site)), free_port());
    let nginx = start_nginx(&site, port, &servers);
    let proxies = [
        ("`leasehold route`", &router, router.printed_after("Router:")),
        ("nginx", &nginx.0, format!("http://127.0.0.1:{port}")),
    ];
    let script = format!(
        "n = 0; all = {{}}
         function init() for i = 0, {ROOMS} - 1 do all[i] = wrk.format('GET', '/room-' .. i) end end
         function request() n = n + 1; return all[n % {ROOMS}] end"
    );
    fs::write(site.path("rooms.lua"), script).unwrap();

    let in_turn =
        (0..runs).map(|_| proxies.each_ref().map(|(_, proxy, url)| run_wrk(&site, proxy, url)));
    let in_turn = Vec::from_iter(in_turn);

    runtime.block_on(futures_util::future::join_all(fleet.iter().map(|it| it.shutdown())));
    let median = |index: usize, of: fn(&Run) -> f64| {
        Sample::new(in_turn.iter().map(|pair| of(&pair[index]))).unwrap().percentile(50)
    };
    let rate = |index| median(index, |run| run.requests_a_second);
    let rows = proxies.iter().enumerate().map(|(index, (name, ..))| {
        vec![
            name.to_string(),
            number(rate(index)),
            format!("{} µs", number(median(index, |run| run.cpu_us))),
        ]
    });
    let head = ["Proxy", "Requests a second", "Its CPU for each"].map(String::from);
    println!("{}", markdown("Throughput", head.into(), rows));
    let result = Some(100.0 * rate(0) / rate(1));
    Verdict {
        title: "The proxy's throughput, against nginx's".into(),
        bound: AtLeast(80.0, "%"),
        result,
    }
}

fn start_nginx(site: &Site, port: u16, servers: &[String]) -> Nginx {
    let servers = String::from_iter(servers.iter().map(|server| format!("server {server}; ")));
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path temp;"));
    let config = format!(
        "daemon off; pid nginx.pid; error_log stderr; worker_processes auto; events {{}}
         http {{
             access_log off; keepalive_requests 100000000; {}
             upstream rooms {{ hash $uri consistent; {servers} keepalive 256; keepalive_requests 100000000; }}
             server {{
                 listen 127.0.0.1:{port} reuseport;
                 location / {{ proxy_pass http://rooms; proxy_http_version 1.1; proxy_set_header Connection ''; }}
             }}
         }}",
        folders.join(" ")
    );
    fs::write(site.path("nginx.conf"), config).unwrap();
    let mut command = site.command("/usr/sbin/nginx");
    let nginx =
        Nginx(Process::start(command.arg("-p").arg(site.path("")).args(["-c", "nginx.conf"])));
    wait_until("nginx listens", || is_listening(port));
    nginx
}

fn run_wrk(site: &Site, proxy: &Process, url: &str) -> Run {
    let (before, seconds) = (cpu_time(proxy), RUN.as_secs().to_string());
    let arguments = ["--threads", "1", "--connections", CONNECTIONS, "--duration", &seconds];
    let mut wrk =
        Process::start(site.command("wrk").args(arguments).args(["--script", "rooms.lua", url]));
    assert_eq!(wrk.exit_code(), Some(0));
    assert!(
        !["Non-2xx", "Socket errors"].iter().any(|it| wrk.stdout().contains(it)),
        "{}",
        wrk.stdout()
    );
    let requests_a_second: f64 = wrk.printed_after("Requests/sec:").parse().unwrap();
    let cores = (cpu_time(proxy) - before).div_duration_f64(RUN);
    Run { requests_a_second, cpu_us: cores * 1e6 / requests_a_second }
}

/// With that of its children.
fn cpu_time(process: &Process) -> Duration {
    let family = children_of(process.pid()).into_iter().chain([process.pid()]);
    let pids = Vec::from_iter(family.map(|pid| Pid::from_u32(pid.as_raw_pid().cast_unsigned())));
    let (mut system, cpu) =
        (System::new(), ProcessRefreshKind::nothing().without_tasks().with_cpu());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), true, cpu);
    Duration::from_millis(system.processes().values().map(|it| it.accumulated_cpu_time()).sum())
}
