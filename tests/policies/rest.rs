//! The life cycle, through REST.

use leasehold::{Admin, Store};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;

use super::rig::{Fleet, LEASES, assert_says, hoarder};
use crate::support::component::{policy_that, provocation};

struct Api(String);

impl Api {
    async fn serve(admin: &Admin) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let api = Self(format!("http://{}/api/v1", listener.local_addr().unwrap()));
        let router = leasehold::router(admin.clone(), leasehold::Access::default());
        tokio::spawn(axum::serve(listener, router).into_future());
        api
    }

    async fn send(&self, route: &str, body: Vec<u8>) -> (u16, Vec<u8>) {
        let (method, path) = route.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.0));
        let request = request.body(body).unwrap();
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.allow_non_standard_methods(true).build().new_agent();
        let call = move || {
            let mut response = agent.run(request).unwrap();
            (response.status().as_u16(), response.body_mut().read_to_vec().unwrap())
        };
        tokio::task::spawn_blocking(call).await.unwrap()
    }

    async fn expect(&self, status: u16, route: &str, body: impl Into<Vec<u8>>) -> Value {
        let (got, reply) = self.send(route, body.into()).await;
        let reply = serde_json::from_slice(&reply).unwrap();
        assert_eq!(got, status, "{route}: {reply}");
        reply
    }
}

#[tokio::test]
async fn a_running_fleet_swaps_its_policy_over_rest() {
    let fleet = Fleet::start(Store::memory()).await;
    let api = Api::serve(fleet.admin()).await;
    let choice = json!({"name": "hoarder", "settings": provocation()}).to_string();

    let digest = &api.expect(200, "PUT /policies/hoarder", hoarder()).await["digest"];
    assert_eq!(&api.expect(200, "GET /policies/hoarder", "").await["digest"], digest);
    assert_eq!(api.expect(200, "GET /policies", "").await["items"][1]["name"], "hoarder");
    assert_eq!(api.send("GET /policies/hoarder/component", Vec::new()).await, (200, hoarder()));
    let snapshot = api.expect(200, "GET /policy/snapshot", "").await;
    assert_eq!(snapshot["leases"].as_array().unwrap().len(), LEASES);

    let trial = json!({"settings": provocation()}).to_string();
    let preview = api.expect(200, "POST /policies/hoarder/preview", trial).await;
    assert_eq!(preview["moves"].as_array().unwrap().len(), 8);

    api.expect(200, "PUT /policy/shadow", &*choice).await;
    fleet.until_policy(|it| it.shadow.as_ref().is_some_and(|it| it.calls > 0)).await;
    let shadow = api.expect(200, "GET /policy/shadow", "").await;
    assert_eq!(shadow["plans"][0]["moves"], preview["moves"]);
    assert_eq!(api.send("DELETE /policy/shadow", Vec::new()).await.0, 204);

    api.expect(200, "PUT /policy", &*choice).await;
    fleet.until_counts_are(&[0, 0, 12]).await;
    assert_eq!(&api.expect(200, "GET /status", "").await["policy"]["digest"], digest);
    api.expect(409, "DELETE /policies/hoarder", "").await;

    assert_eq!(api.expect(200, "POST /policy/rollback", "").await["name"], "count-based");
    fleet.until_counts_are(&[4, 4, 4]).await;
    assert_eq!(api.expect(200, "GET /policy/history", "").await["items"][0]["rollback"], true);

    let refused = r#"{"name": "count-based", "settings": {"version-label": ""}}"#;
    assert_says(api.expect(400, "PUT /policy", refused).await, "must be a label's name");
    api.expect(200, "PUT /policy", r#"{"name": "utilization-aware"}"#).await;
    api.expect(200, "DELETE /policies/hoarder", "").await;
    api.expect(404, "GET /policies/hoarder", "").await;
}

#[tokio::test]
async fn each_bad_upload_is_told_what_is_wrong_and_leaves_the_active_policy_alone() {
    let admin = Admin::open(Store::memory()).await.unwrap();
    admin.upload_policy("mine", hoarder()).await.unwrap();
    let active = admin.activate_policy("mine", None).await.unwrap();
    let (api, stored) = (Api::serve(&admin).await, admin.policies().await.unwrap());

    let wasm = |text: &str| wat::parse_str(text).unwrap();
    let edited = |from, to| wasm(&include_str!("../support/policy.wat").replacen(from, to, 1));
    let (code, whole) = ("(core module $code", policy_that(""));
    for (status, component, why) in [
        (400, Vec::new(), "the file is empty"),
        (400, b"policy.wasm".to_vec(), "is not WebAssembly"),
        (400, whole[..whole.len() / 2].to_vec(), "truncated or damaged"),
        (400, whole[..6].to_vec(), "truncated or damaged"),
        (400, wasm("(module)"), "a core WebAssembly module"),
        (400, wasm("(component)"), "it is not a policy"),
        (400, edited("planner@1.0.0", "planner@2.0.0"), "built for version 2.0.0"),
        (400, edited(r#"(export "plan" (func $plan))"#, ""), "does not fit the contract"),
        (400, edited(code, r#"(import "shell" (func)) (core module $code"#), "it imports shell"),
        (400, edited("(global.set $moves", "unreachable (global.set $moves"), "while planning"),
        (413, vec![0; (32 << 20) + 1], "larger than the limit of 32 MiB"),
        (413, vec![0; 64 << 20], "larger than the limit of 32 MiB"),
    ] {
        assert_says(&api.expect(status, "PUT /policies/mine", component).await["detail"], why);
    }

    assert_eq!(admin.status().await.unwrap().policy.active, active);
    assert_eq!(admin.policies().await.unwrap(), stored);
}
