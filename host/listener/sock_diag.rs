//! Asks Linux about one TCP socket, as `sock_diag(7)` describes.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use socket2::{Socket, Type};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// An `nlmsghdr` and an `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 72;
/// An `nlmsghdr` and an `inet_diag_msg`, and then offsets into those.
const REPLY_BYTES: usize = 88;
const TYPE_AT: usize = 4;
const REMOTE_PORT_AT: usize = 22;
const USER_AT: usize = 80;
const INODE_AT: usize = 84;

/// The user id of the open socket at `local` that is connected to `remote`. `None` if there is no
/// such socket, or the kernel does not answer these requests.
pub(super) fn owner(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    let reply = ask(&request(local, remote)).ok()?;
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| reply[at + index]));
    // Where no connection matches, the kernel describes a listener on the local port.
    let is_match = reply[TYPE_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes())
        && reply[REMOTE_PORT_AT..].starts_with(&remote.port().to_be_bytes());
    // A socket that its owner has closed has no inode, and may be given as root's.
    (is_match && word(INODE_AT) != 0).then(|| word(USER_AT))
}

fn ask(request: &[u8]) -> io::Result<[u8; REPLY_BYTES]> {
    let protocol = Some(libc::NETLINK_SOCK_DIAG.into());
    let mut socket = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, protocol)?;
    // The reply is queued before `send` returns.
    socket.set_nonblocking(true)?;
    socket.send(request)?;
    let mut reply = [0; REPLY_BYTES];
    socket.read_exact(&mut reply).map(|()| reply)
}

fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    let [local_ip, remote_ip] = [local, remote].map(|it| it.ip().to_canonical());
    let family = if local_ip.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let (sequence_and_sender, every_state, any_interface, no_cookie) =
        ([0; 8], [u8::MAX; 4], [0; 4], [u8::MAX; 8]);
    let fields: [&[u8]; 12] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &every_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &padded(local_ip),
        &padded(remote_ip),
        &any_interface,
        &no_cookie,
    ];
    fields.concat()
}

fn padded(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}
