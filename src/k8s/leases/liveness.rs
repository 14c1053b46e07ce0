//! Proof that another process has ended.
//!
//! Each process binds an abstract Unix socket with a random name, which the kernel removes when the process ends and no
//! sooner. Such names belong to a network namespace, and that of a pod outlasts the restarts of its containers.

use std::{
    fs, io,
    os::unix::net::{SocketAddr, UnixDatagram},
};

use tracing::debug;

pub struct Liveness {
    /// The boot and the network namespace. From anywhere else, a live process's socket looks absent too.
    scope: String,
    id: u64,
    _socket: UnixDatagram,
}

impl Liveness {
    pub fn announce() -> Option<Self> {
        Self::bind().inspect_err(|error| debug!(%error, "After a restart, the Lease will have to expire")).ok()
    }

    fn bind() -> io::Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let network = fs::read_link("/proc/self/ns/net")?;
        // A sandbox may mask the file, and then all machines would look alike.
        if boot.trim().is_empty() {
            return Err(io::Error::other("the boot ID is empty"));
        }
        let (scope, id) = (format!("{} {}", boot.trim(), network.display()), fastrand::u64(..));
        Ok(Self { scope, id, _socket: UnixDatagram::bind_addr(&address(id)?)? })
    }

    pub fn token(&self) -> String {
        format!("{} {:016x}", self.scope, self.id)
    }

    pub fn has_ended(&self, token: &str) -> bool {
        let id = token.rsplit_once(' ').filter(|(scope, _)| *scope == self.scope).map(|(_, id)| id);
        let Some(id) = id.and_then(|id| u64::from_str_radix(id, 16).ok()) else { return false };
        // Connecting a datagram socket sends nothing and needs no answer, so it succeeds with a paused process too.
        let connect = || UnixDatagram::unbound()?.connect_addr(&address(id)?);
        connect().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

#[cfg(target_os = "linux")]
fn address(id: u64) -> io::Result<SocketAddr> {
    use std::os::linux::net::SocketAddrExt;
    SocketAddr::from_abstract_name(format!("csi-attacher/{id:016x}"))
}

#[cfg(not(target_os = "linux"))]
fn address(_: u64) -> io::Result<SocketAddr> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_socket_in_our_own_scope_is_proof() {
        let (ours, other) = (Liveness::bind().unwrap(), Liveness::bind().unwrap());
        assert!(!ours.has_ended(&other.token()) && !ours.has_ended(&ours.token()));
        let ended = format!("{} {:016x}", other.scope, !other.id);
        assert!(ours.has_ended(&ended));
        for unproven in [format!("0{ended}"), ended.replace("net:[", "net:[1"), format!("{ended}/"), String::new()] {
            assert!(!ours.has_ended(&unproven), "{unproven}");
        }
    }
}
