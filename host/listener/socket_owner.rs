//! Finds who owns a TCP socket of this machine, on Linux.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{IpAddr, SocketAddr};

/// An IPv6 socket that reaches an IPv4 address is in the second, with mapped addresses.
const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
/// A table is read in pieces, and a row can be missed while others come and go.
const ATTEMPTS: usize = 3;
const DEFAULT_OVERFLOW_ID: u32 = 65_534;

/// The user id of the open socket at `local` that is connected to `remote`. This blocks.
pub(super) fn socket_owner(local: SocketAddr, remote: SocketAddr) -> io::Result<u32> {
    #[cfg(target_os = "linux")]
    if let Some(owner) = super::sock_diag::owner(local, remote) {
        return unambiguous(owner);
    }
    unambiguous(owner_in_tables(local, remote)?)
}

/// This takes milliseconds, but works in sandboxes that have no `sock_diag`.
fn owner_in_tables(local: SocketAddr, remote: SocketAddr) -> io::Result<u32> {
    for table in TABLES.repeat(ATTEMPTS) {
        let rows = match File::open(table) {
            // A kernel without IPv6 has no table for it.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => BufReader::new(opened?).lines(),
        };
        for row in rows {
            if let Some(owner) = owner_in(&row?, local, remote) {
                return Ok(owner);
            }
        }
    }
    Err(io::Error::other("/proc/net lists no open socket for it"))
}

/// A user namespace lists every account from outside it under one id.
fn unambiguous(owner: u32) -> io::Result<u32> {
    let read = |path| fs::read_to_string(path).ok();
    let overflow_id = read("/proc/sys/kernel/overflowuid").and_then(|it| it.trim().parse().ok());
    let maps_every_id = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    if owner == overflow_id.unwrap_or(DEFAULT_OVERFLOW_ID)
        && !read("/proc/self/uid_map").is_none_or(maps_every_id)
    {
        return Err(io::Error::other("its user may be outside this user namespace"));
    }
    Ok(owner)
}

fn owner_in(row: &str, local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    let mut fields = row.split_ascii_whitespace().skip(1);
    if !is_address(fields.next()?, local) || !is_address(fields.next()?, remote) {
        return None;
    }
    let (owner, inode) = (fields.nth(4)?, fields.nth(1)?);
    // A socket that its owner has closed has no inode, and may be listed as root's.
    owner.parse().ok().filter(|_| inode != "0")
}

fn is_address(field: &str, address: SocketAddr) -> bool {
    field.split_once(':').is_some_and(|(ip, port)| {
        u16::from_str_radix(port, 16) == Ok(address.port())
            && parse_ip(ip) == Some(address.ip().to_canonical())
    })
}

/// An address is printed as 32-bit words, each in the machine's byte order.
fn parse_ip(text: &str) -> Option<IpAddr> {
    let printed = hex::decode(text).ok()?;
    let words = printed.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word));
    let bytes = Vec::from_iter(words.flat_map(u32::to_ne_bytes));
    let v4 = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from);
    Some(v4.or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from)).ok()?.to_canonical())
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;
    use crate::listener::sock_diag;

    #[test]
    fn an_open_socket_has_an_owner_and_a_closed_one_has_none() {
        for (listen, connect) in [
            ("127.0.0.1", "127.0.0.1"),
            ("127.0.0.1", "::ffff:127.0.0.1"),
            ("::ffff:127.0.0.1", "127.0.0.1"),
            ("::1", "::1"),
        ] {
            let listener = TcpListener::bind((listen, 0)).unwrap();
            let server = listener.local_addr().unwrap();
            let client = TcpStream::connect((connect, server.port())).unwrap();
            let (_accepted, peer) = listener.accept().unwrap();
            let own = rustix::process::geteuid().as_raw();
            let owners = || [sock_diag::owner(peer, server), owner_in_tables(peer, server).ok()];
            assert_eq!(owners(), [Some(own); 2], "{connect} to {listen}");
            drop(client);
            assert_eq!(owners(), [None; 2], "{connect} to {listen}");
        }
    }

    #[test]
    fn a_listener_is_not_taken_for_a_connection_from_its_port() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let remote = "127.0.0.1:8080".parse().unwrap();
        assert!(socket_owner(listener.local_addr().unwrap(), remote).is_err());
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn a_row_counts_only_if_both_its_addresses_match() {
        let row =
            "7: 0100007F:C350 0100007F:1F90 01 00000000:00000000 00:00000000 00000000 1234 0 99 1";
        let owner = |row, local: &str, remote: &str| {
            owner_in(row, local.parse().unwrap(), remote.parse().unwrap())
        };
        assert_eq!(owner(row, "127.0.0.1:50000", "127.0.0.1:8080"), Some(1234));
        assert_eq!(owner(row, "127.0.0.1:8080", "127.0.0.1:50000"), None);
        assert_eq!(owner(row, "127.0.0.2:50000", "127.0.0.1:8080"), None);
        assert_eq!(owner(row, "127.0.0.1:50000", "127.0.0.1:8081"), None);
        assert_eq!(owner(&row[..40], "127.0.0.1:50000", "127.0.0.1:8080"), None);
    }
}
