//! `leasehold route` in front of real servers, and the directory's HTTP routes.

mod deploys;
mod holding;
mod lookups;
mod protocols;
mod requests;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use axum::Router;
use leasehold::serve::ServeLayer;
use leasehold::{Coordinator, Lease};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

const ROUTE: &str = "route --listen 127.0.0.1:0 --status-listen 127.0.0.1:0";

/// A store with the key `room`, and a runtime for workers in this process.
struct Rig {
    site: Site,
    runtime: Runtime,
}

struct RunningRouter {
    process: Process,
    http: Http,
    status: Http,
}

impl Rig {
    fn new() -> Self {
        Self::on(Site::sqlite())
    }

    fn on(site: Site) -> Self {
        site.output("lease add room");
        Self { site, runtime: Runtime::new().unwrap() }
    }

    /// Serves `app` as it is, and returns its address.
    fn listen(&self, app: Router) -> String {
        let listener = self.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        self.runtime.spawn(axum::serve(listener, app).into_future());
        address
    }

    /// Returns once it holds `room`.
    fn worker_at(&self, address: &str, layer: ServeLayer) -> Coordinator {
        let handler = move |lease: Lease| {
            let layer = layer.clone();
            async move {
                layer.serve(&lease, ()).await;
                Ok(())
            }
        };
        let worker = self.runtime.block_on(async {
            let builder = Coordinator::builder(self.site.store().await).address(address);
            builder.lease_duration(Duration::from_secs(4)).start(handler).await.unwrap()
        });
        wait_until("it holds the room", || worker.lease("room").is_some());
        worker
    }

    /// With `app` behind the layer.
    fn worker(&self, app: Router) -> Coordinator {
        let layer = ServeLayer::new();
        self.worker_at(&self.listen(app.layer(layer.clone())), layer)
    }

    /// A request's key is the first segment of its path.
    fn router(&self, flags: &str) -> RunningRouter {
        RunningRouter::start(&self.site, &format!("--key path:0 {flags}"))
    }
}

impl RunningRouter {
    fn start(site: &Site, flags: &str) -> Self {
        Self::of(&mut site.leasehold(&format!("{ROUTE} {flags}")))
    }

    fn of(command: &mut Command) -> Self {
        let process = Process::start(command);
        let [http, status] = ["Router:", "Status:"].map(|it| Http::new(process.printed_after(it)));
        Self { process, http, status }
    }

    fn address(&self) -> &str {
        self.http.url.trim_start_matches("http://")
    }

    /// `None` until it has a value.
    fn metric(&self, name: &str) -> Option<f64> {
        let (text, prefix) = (self.status.get("/metrics").text, format!("leasehold_route_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    #[track_caller]
    fn await_held(&self, count: u32) {
        wait_until("the requests are held", || self.metric("held") == Some(count.into()));
    }

    fn send_raw(&self, text: &str) -> RawConnection {
        let mut connection = RawConnection::new(TcpStream::connect(self.address()).unwrap());
        connection.write(text);
        connection
    }
}

/// For what an HTTP client would not send, or would not show as it arrives.
struct RawConnection(BufReader<TcpStream>);

impl RawConnection {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self(BufReader::new(stream))
    }

    fn write(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// All up to the end of the first line that has `marker`, in lower case.
    #[track_caller]
    fn read_through(&mut self, marker: &str) -> String {
        let mut text = String::new();
        while !text.contains(marker) {
            assert!(self.0.read_line(&mut text).unwrap() > 0, "{marker:?} is not in {text:?}");
        }
        text.to_lowercase()
    }

    fn read_to_end(mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        text
    }
}
