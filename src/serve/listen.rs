//! The addresses that podfit listens on.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenAddress {
    /// `:8443`: every address of the machine, IPv4 and IPv6.
    AnyHost {
        port: u16,
    },
    Exact(SocketAddr),
}

impl ListenAddress {
    pub async fn bind(self) -> io::Result<TcpListener> {
        let port = match self {
            Self::Exact(address) => return TcpListener::bind(address).await,
            Self::AnyHost { port } => port,
        };
        // A kernel that has IPv6 turned off makes no such socket.
        let Ok(socket) = TcpSocket::new_v6() else { return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await };
        // Whether an IPv6 socket takes IPv4 too would otherwise depend on the sysctl net.ipv6.bindv6only.
        SockRef::from(&socket).set_only_v6(false)?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
        socket.listen(BACKLOG)
    }
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(port) = text.strip_prefix(':').and_then(|port| port.parse().ok()) {
            return Ok(Self::AnyHost { port });
        }
        let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
        address.map(Self::Exact).ok_or("write it as :8443, 127.0.0.1:8443 or [::]:8443")
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AnyHost { port } => write!(f, ":{port}"),
            Self::Exact(address) => address.fmt(f),
        }
    }
}
