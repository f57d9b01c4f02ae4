//! The node at the URL's path, whose ACL every node below it gets.

use zookeeper_client::{Acl, Acls, Client, CreateMode, CreateOptions, Error, Permission};

use super::errors::{Failure, optional};
use super::reads::catch_up;
use super::settings::Settings;
use crate::store::StoreError;

pub(super) struct Root {
    pub path: String,
    acl: Vec<Acl>,
}

impl Root {
    /// `None` if the node does not exist, and `create` is false.
    pub async fn open(
        client: Client,
        settings: &Settings,
        create: bool,
    ) -> Result<Option<Self>, Failure> {
        let path = settings.path.clone();
        catch_up(&client, &path).await?;
        let acl = match optional(client.get_acl(&path).await)? {
            Some((acl, _)) => acl,
            None if create => create_root(&client, settings).await?,
            None => return Ok(None),
        };
        if settings.login.is_some() && acl.iter().any(lets_anyone_write) {
            return Err(Failure::Store(StoreError::unusable(format!(
                "anyone may change {path} in ZooKeeper, so the password protects nothing; restrict \
                 it with `setAcl -R {path} auth::cdrwa`, or name a path that does not exist yet"
            ))));
        }
        Ok(Some(Self { path, acl }))
    }

    /// The options with which to create a node below this one.
    pub fn new_node(&self) -> Result<CreateOptions<'_>, Error> {
        // No one could use a node that was given a masked ACL.
        if self.acl.iter().any(is_masked) {
            return Err(Error::NoAuth);
        }
        Ok(CreateMode::Persistent.with_acls(Acls::new(&self.acl)))
    }
}

/// Returns the node's ACL, which is another process's if that one was first.
async fn create_root(client: &Client, settings: &Settings) -> Result<Vec<Acl>, Error> {
    let path = &settings.path;
    let parent = parent_of(path);
    let acl = match settings.login {
        Some(_) => {
            create_shared_parent(client, parent).await?;
            digest_acl(client, parent).await?
        }
        None => inherited_acl(client, parent).await?,
    };
    client.mkdir(path, &CreateMode::Persistent.with_acls(Acls::new(&acl))).await?;
    Ok(client.get_acl(path).await?.0)
}

/// Other stores, with other users, may share it.
async fn create_shared_parent(client: &Client, parent: &str) -> Result<(), Error> {
    if !parent.is_empty() && client.check_stat(parent).await?.is_none() {
        client.mkdir(parent, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
    }
    Ok(())
}

/// The ACL of the nearest ancestor, unless anyone may create nodes there. ZooKeeper checks only a
/// node's own ACL, so an open node below a restricted one would be open to all.
async fn inherited_acl(client: &Client, mut ancestor: &str) -> Result<Vec<Acl>, Error> {
    while !ancestor.is_empty() && client.check_stat(ancestor).await?.is_none() {
        ancestor = parent_of(ancestor);
    }
    let (mut acl, _) = client.get_acl(if ancestor.is_empty() { "/" } else { ancestor }).await?;
    acl.retain(|entry| !is_masked(entry));
    let is_open =
        acl.iter().any(|it| it.scheme() == "world" && it.permission().has(Permission::CREATE));
    Ok(if is_open { Acls::anyone_all().to_vec() } else { acl })
}

/// Empty for a child of the root.
fn parent_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// All rights for the session's user alone, read from a temporary node.
///
/// The server chooses the hash of the password. And its `auth` scheme would also let in whoever
/// has the same client certificate.
async fn digest_acl(client: &Client, parent: &str) -> Result<Vec<Acl>, Error> {
    let path = format!("{parent}/leasehold-{}", uuid::Uuid::new_v4().simple());
    client.create(&path, &[], &CreateMode::Ephemeral.with_acls(Acls::creator_all())).await?;
    let (mut acl, _) = client.get_acl(&path).await?;
    // Without the right to delete it, it goes when the session ends.
    let _ = client.delete(&path, None).await;
    acl.retain(|entry| entry.scheme() == "digest");
    Ok(acl)
}

fn lets_anyone_write(entry: &Acl) -> bool {
    entry.scheme() == "world" && !Permission::READ.has(entry.permission())
}

/// The server hides the hashes of passwords from a user without the admin right.
fn is_masked(entry: &Acl) -> bool {
    entry.scheme() == "digest" && entry.id().ends_with(":x")
}
