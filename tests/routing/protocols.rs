//! Streamed bodies, WebSockets, HTTP/2 and gRPC.

use std::convert::Infallible;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use hyper_util::rt::{TokioExecutor, TokioIo};
use leasehold::Lease;
use leasehold::serve::{Admitted, ServeLayer};
use tokio::io::AsyncWriteExt;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;

use super::Rig;

#[test]
fn bodies_stream_both_ways() {
    let rig = Rig::new();
    let (_worker, router) =
        (rig.worker(Router::new().fallback(async |body: Body| body)), rig.router(""));

    let mut caller =
        router.send_raw("GET /room HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");

    for word in ["one", "two"] {
        caller.write(&format!("4\r\n{word}\n\r\n"));
        caller.read_through(word);
    }
    caller.write("0\r\n\r\n");
    caller.read_through("0\r\n\r\n");
}

/// Echoes the bytes of a WebSocket, until its lease is asked to stop.
async fn echo_socket(
    Extension(admitted): Extension<Admitted>,
    mut request: Request,
) -> impl axum::response::IntoResponse {
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
        tokio::select! {
            _ = tokio::io::copy(&mut reader, &mut writer) => {}
            () = admitted.lease().stop_requested() => writer.write_all(b"goodbye").await.unwrap(),
        }
    });
    let key = request.headers()["sec-websocket-key"].clone();
    (
        StatusCode::SWITCHING_PROTOCOLS,
        [("connection", "upgrade"), ("upgrade", "websocket")],
        [("sec-websocket-accept", key)],
    )
}

#[test]
fn a_websocket_reaches_its_holder_and_lasts_until_that_closes_it() {
    let rig = Rig::new();
    let (worker, router) = (rig.worker(Router::new().fallback(echo_socket)), rig.router(""));

    let mut caller = router.send_raw(
        "GET /room HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\
         Sec-WebSocket-Key: abc\r\n\r\n",
    );

    let head = caller.read_through("\r\n\r\n");
    for line in
        ["http/1.1 101", "connection: upgrade", "upgrade: websocket", "sec-websocket-accept: abc"]
    {
        assert!(head.contains(line), "{head}");
    }
    caller.write("ping\n");
    assert_eq!(caller.read_through("ping"), "ping\n");
    drop(worker);
    assert_eq!(caller.read_to_end(), "goodbye");
}

#[test]
fn a_caller_in_http2_reaches_a_worker_in_http1_unless_its_address_says_h2c() {
    for (scheme, version) in [("http", "HTTP/1.1"), ("h2c", "HTTP/2.0")] {
        let rig = Rig::new();
        let address = rig.listen(Router::new().fallback(async |request: Request| {
            let host = request
                .uri()
                .host()
                .or_else(|| request.headers()["host"].to_str().ok())
                .unwrap()
                .to_owned();
            let seen = format!("{:?} {host} {:?}", request.version(), request.headers()["cookie"]);
            format!("{seen} {:?}", to_bytes(request.into_body(), 100).await.unwrap())
        }));
        let _worker = rig.worker_at(&format!("{scheme}://{address}"), ServeLayer::new());
        let router = rig.router("");

        let seen = rig.runtime.block_on(async {
            let socket =
                TokioIo::new(tokio::net::TcpStream::connect(router.address()).await.unwrap());
            let (mut sender, connection) =
                hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
            tokio::spawn(connection);
            let request =
                Request::post("http://rooms/room").header("cookie", "a=1").header("cookie", "b=2");
            let body = Body::from_stream(stream::iter(["x", "y"].map(Ok::<_, Infallible>)));
            let response = sender.send_request(request.body(body).unwrap()).await.unwrap();
            to_bytes(Body::new(response.into_body()), 100).await.unwrap()
        });

        assert_eq!(seen, format!(r#"{version} rooms "a=1; b=2" b"xy""#));
    }
}

/// A bidirectional call that answers each text with the lease's key, and ends with an error.
#[derive(Clone)]
struct Chat;

impl tonic::server::StreamingService<String> for Chat {
    type Response = String;
    type ResponseStream = stream::BoxStream<'static, Result<String, Status>>;
    type Future = std::future::Ready<Result<tonic::Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: tonic::Request<Streaming<String>>) -> Self::Future {
        let key = request.extensions().get::<Lease>().unwrap().key().clone();
        let answers = request.into_inner().map(move |text| Ok(format!("{} in {key}", text?)));
        let end = stream::iter([Err(Status::out_of_range("that is all"))]);
        std::future::ready(Ok(answers.chain(end).boxed().into()))
    }
}

#[test]
fn a_grpc_call_to_tonic_streams_both_ways_and_keeps_its_trailers() {
    let (rig, layer) = (Rig::new(), ServeLayer::new());
    let _runtime = rig.runtime.enter();
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = incoming.local_addr().unwrap().to_string();
    let service = Router::new().fallback(async |request: Request| {
        tonic::server::Grpc::new(ProstCodec::<String, String>::default())
            .streaming(Chat, request)
            .await
    });
    rig.runtime
        .spawn(Server::builder().layer(layer.clone()).serve_with_incoming(service, incoming));
    let _worker = rig.worker_at(&address, layer);
    let router = super::RunningRouter::start(&rig.site, "--key header:room");

    rig.runtime.block_on(async {
        let channel =
            Channel::from_shared(router.http.url.clone()).unwrap().connect().await.unwrap();
        let chat = async |room: &str| {
            let (texts, mut inbox) = tokio::sync::mpsc::unbounded_channel::<String>();
            let mut request = tonic::Request::new(stream::poll_fn(move |it| inbox.poll_recv(it)));
            request.metadata_mut().insert("room", room.parse().unwrap());
            let (mut client, codec) = (
                tonic::client::Grpc::new(channel.clone()),
                ProstCodec::<String, String>::default(),
            );
            client.ready().await.unwrap();
            let answers =
                client.streaming(request, "/rooms.Rooms/Chat".parse().unwrap(), codec).await;
            answers.map(|answers| (texts, answers.into_inner()))
        };

        let (texts, mut answers) = chat("room").await.unwrap();
        for text in ["one", "two"] {
            texts.send(text.into()).unwrap();
            assert_eq!(answers.message().await.unwrap(), Some(format!("{text} in room")));
        }
        drop(texts);
        let end = answers.message().await.unwrap_err();
        assert_eq!((end.code(), end.message()), (Code::OutOfRange, "that is all"));

        let refusal = chat("nowhere").await.unwrap_err();
        assert_eq!(
            (refusal.code(), refusal.message()),
            (Code::NotFound, r#"there is no lease "nowhere""#)
        );
    });
}
