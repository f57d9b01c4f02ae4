//! Digest authentication, and who can read and change the nodes.

use futures_util::future::join_all;
use leasehold::Store;
use leasehold::store::{Condition, StoreError};
use serde_json::json;
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Error, Permission};

use super::ZooKeeper;
use super::rig::{FAILURE, Rows, SECRET, assert_refused, node_of, plain_client, with_login};
use crate::support::process::Process;
use crate::support::server::StoreServer;
use crate::support::site::Site;

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn only_the_user_who_made_the_store_can_read_or_change_it() {
    let (server, site) = (ZooKeeper::single(), Site::sqlite());
    let url = with_login(&server.url(), &format!("ann:{SECRET}%40%2F:%3F"));
    let mut makers = join_all([&url; 4].map(|url| Rows::open(url))).await;
    let rows = makers.remove(0);
    rows.put("key", json!({ "n": 1 })).await;

    let (stranger, node) = (plain_client(&server).await, node_of("key"));
    let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let ends = node.match_indices('/').skip(1).map(|(end, _)| end).chain([node.len()]);
    for path in ends.map(|end| &node[..end]) {
        assert_eq!(stranger.get_data(path).await, Err(Error::NoAuth), "{path}");
        assert_eq!(stranger.set_data(path, b"", None).await, Err(Error::NoAuth), "{path}");
        assert_eq!(stranger.create(&format!("{path}/x"), b"", &open).await, Err(Error::NoAuth));
    }
    assert_eq!(stranger.delete(&node, None).await, Err(Error::NoAuth));
    assert_eq!(stranger.list_children("/").await.unwrap().len(), 2, "a temporary node is left");

    let leasehold = |url: &str, line| site.leasehold(&format!("--store {url} {line}"));
    let mistyped = with_login(&server.url(), &format!("ann:{SECRET}"));
    for line in ["status", "run -- true"] {
        assert_refused(&mut leasehold(&mistyped, line), FAILURE, &["denied", "check the password"]);
        assert_refused(
            &mut leasehold(&server.url(), line),
            FAILURE,
            &["no user", "USER:PASSWORD@"],
        );
    }

    let mut command = leasehold(&server.url(), "lease add other");
    command.env("LEASEHOLD_ZOOKEEPER_USER", "ann").env("LEASEHOLD_LOG", "trace");
    command.env("LEASEHOLD_ZOOKEEPER_PASSWORD", format!("{SECRET}@/:?"));
    let mut process = Process::start(&mut command);
    assert_eq!(process.exit_code(), Some(0));
    let (log, as_numbers) = (process.stderr(), format!("{:?}", SECRET.as_bytes()));
    assert!(log.contains("sending request"), "the client library's log is not shown");
    assert!(!log.contains(SECRET) && !log.contains(as_numbers.trim_matches(['[', ']'])));
    assert!(rows.get("other").await.unwrap().is_some());
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_path_made_without_a_user_is_as_private_as_its_parent() {
    let server = ZooKeeper::single();
    let (owner, acl) =
        (plain_client(&server).await, [Acl::new(Permission::ALL, AuthId::new("ip", "127.0.0.1"))]);
    let restricted = CreateMode::Persistent.with_acls(Acls::new(&acl));
    owner.create("/leasehold", b"", &restricted).await.unwrap();

    Rows::open(&format!("{}/team/shop", server.url())).await.put("key", json!({})).await;

    let row = node_of("key").replacen("/leasehold", "/leasehold/team/shop", 1);
    for path in ["/leasehold/team", "/leasehold/team/shop", &row] {
        assert_eq!(owner.get_acl(path).await.unwrap().0, acl, "{path}");
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn new_nodes_get_the_rights_that_the_path_was_given() {
    let server = ZooKeeper::single();
    let owner = plain_client(&server).await;
    owner.auth("digest", format!("ann:{SECRET}").as_bytes()).await.unwrap();
    let url = with_login(&server.url(), &format!("ann:{SECRET}"));
    let create = async |path, rights, others| {
        let acl = [Acl::new(rights, AuthId::authed()), Acl::new(others, AuthId::anyone())];
        owner.create(path, b"", &CreateMode::Persistent.with_acls(Acls::new(&acl))).await.unwrap();
    };
    let assert_denied = |outcome| match outcome {
        Err(StoreError::Unusable(cause)) => assert!(cause.contains("denied"), "{cause}"),
        other => panic!("{other:?}"),
    };

    create("/leasehold", Permission::ALL, Permission::READ).await;
    Rows::open(&url).await.put("key", json!({ "n": 1 })).await;
    let viewer = Rows::open(&server.url()).await;
    assert_eq!(viewer.get("key").await.unwrap(), Some(json!({ "n": 1 })));
    assert_denied(viewer.write("key", Condition::default(), json!({ "n": 2 })).await);

    let all_but_admin =
        Permission::READ | Permission::WRITE | Permission::CREATE | Permission::DELETE;
    create("/leasehold-no-admin", all_but_admin, Permission::READ).await;
    let rows = Rows::open(&format!("{url}-no-admin")).await;
    assert_denied(rows.write("key", Condition::default(), json!({})).await);
    assert_eq!(owner.list_children("/leasehold-no-admin").await.unwrap(), [""; 0]);

    create("/leasehold-open", Permission::ALL, Permission::DELETE).await;
    let refusal = Store::open(&format!("{url}-open")).await.unwrap_err().to_string();
    assert!(refusal.contains("anyone may change") && refusal.contains("setAcl"), "{refusal}");

    for user in ["ann", "bob"] {
        let url = with_login(&format!("{}-shared/by/{user}", server.url()), &format!("{user}:x"));
        Rows::open(&url).await.put("key", json!({})).await;
    }
}
