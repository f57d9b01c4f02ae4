//! A store's rows as ZooKeeper's nodes, exactly as its server has them.

use std::sync::Arc;

use tokio::runtime::Runtime;
use zookeeper_client::{Acls, CreateMode};

use super::items::{Stored, put_all};
use crate::support::site::Site;
use crate::zookeeper::{ZooKeeper, plain_client};

/// A node's path and data on each line, and a parent before its children.
pub fn dump(rows: &[Stored]) -> String {
    let server = Arc::new(ZooKeeper::single());
    put_all(&Site::on(server.clone()), rows);
    Runtime::new().unwrap().block_on(async {
        let client = plain_client(&server).await;
        let (mut lines, mut paths) = (String::new(), vec!["/leasehold".to_owned()]);
        while let Some(path) = paths.pop() {
            let data = String::from_utf8(client.get_data(&path).await.unwrap().0).unwrap();
            lines += &format!("{}\n", serde_json::json!([path, data]));
            let children = client.list_children(&path).await.unwrap();
            paths.extend(children.iter().map(|child| format!("{path}/{child}")));
        }
        lines
    })
}

pub fn restore(lines: &str) -> Site {
    let server = ZooKeeper::single();
    Runtime::new().unwrap().block_on(async {
        let client = plain_client(&server).await;
        let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
        for line in lines.lines() {
            let (path, data): (String, String) = serde_json::from_str(line).unwrap();
            client.create(&path, data.as_bytes(), &open).await.unwrap();
        }
    });
    Site::on(Arc::new(server))
}
