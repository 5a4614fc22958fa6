//! The check between two hosts. The doctors meet over TCP, and then send each other datagrams.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::exchange::{Arrival, Link};
use super::finding::{Check, Finding};
use super::probe::{self, Failure};
use crate::Result;
use crate::sysfs::Sysfs;

const CHECK: Check = Check("peer");
const DEFAULT_PORT: u16 = 18520;
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct PeerArgs {
    /// Also exchange messages with the host where `ferrule doctor --listen` waits
    #[arg(long, value_name = "HOST[:PORT]", group = "meeting")]
    peer: Option<String>,
    /// Wait for one `ferrule doctor --peer`, on TCP port 18520 of every address unless told
    #[arg(long, value_name = "ADDRESS[:PORT]", num_args = 0..=1, default_missing_value = "0.0.0.0", group = "meeting")]
    listen: Option<String>,
    /// Use only this device with the peer, not each with the peer's in the same place
    #[arg(long, value_name = "NAME", requires = "meeting")]
    pub device: Option<String>,
}

fn resolve(text: &str) -> io::Result<Vec<SocketAddr>> {
    let text = text.trim();
    match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => Ok(vec![(address, DEFAULT_PORT).into()]),
        Err(_) if text.contains(':') => Ok(text.to_socket_addrs()?.collect()),
        Err(_) => Ok((text, DEFAULT_PORT).to_socket_addrs()?.collect()),
    }
}

fn accept(address: &str) -> io::Result<TcpStream> {
    let listener = TcpListener::bind(&resolve(address)?[..])?;
    eprintln!("Waiting on {} for `ferrule doctor --peer`.", listener.local_addr()?);
    Ok(listener.accept()?.0)
}

fn connect(host: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in resolve(host)? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_PATIENCE));
    }
    outcome
}

fn judge(link: &Link, peer: IpAddr, is_efa: bool) -> Finding {
    let (ours, theirs) = (&link.device, format!("{} of {peer}", link.peers_device.escape_debug()));
    let silence = if is_efa {
        "On AWS, each host's security group must allow all traffic to and from that group itself, \
         outbound too: a rule for 0.0.0.0/0 does not cover EFA. The hosts must also share an availability zone."
    } else {
        "Check that both ports are on one fabric, and in one partition. On RoCE, check the route \
         between their addresses, and that UDP port 4791 is open."
    };
    let failure = "Run `ferrule explain` on this line. Both devices must be of one kind.";
    match (&link.here, &link.there) {
        (Arrival::Arrived, Arrival::Arrived) => {
            CHECK.ok(format!("messages pass both ways between {ours} and {theirs}"))
        }
        (Arrival::Failed(why), _) => {
            CHECK.error(format!("{ours} failed with {theirs}: {why}"), failure)
        }
        (_, Arrival::Failed(why)) => {
            CHECK.error(format!("{theirs} failed with {ours}: {}", why.escape_debug()), failure)
        }
        (Arrival::Arrived, _) => {
            CHECK.error(format!("{ours} hears {theirs}, but is not heard"), silence)
        }
        (_, Arrival::Arrived) => {
            CHECK.error(format!("{ours} is heard by {theirs}, but hears nothing"), silence)
        }
        _ => CHECK.error(
            format!("TCP connects, but no message passes between {ours} and {theirs}"),
            silence,
        ),
    }
}

/// Meets the peer, if one was asked for.
pub fn check(args: &PeerArgs) -> Result<Vec<Finding>> {
    let devices = Sysfs::from_environment().devices();
    let named = |name: &str| devices.iter().find(|device| device.name.eq_ignore_ascii_case(name));
    if let Some(name) = args.device.as_deref().filter(|name| named(name).is_none()) {
        return Err(format!("there is no device {name:?}; `ibv_devices` lists them").into());
    }
    let stream = match (&args.listen, &args.peer) {
        (Some(address), _) => {
            accept(address).map_err(|error| format!("cannot listen on {address}: {error}"))?
        }
        (_, Some(host)) => match connect(host) {
            Ok(stream) => stream,
            Err(error) => {
                let remedy = format!(
                    "Start `ferrule doctor --listen` there first, and let its TCP port ({DEFAULT_PORT} by default) through the firewall."
                );
                return Ok(vec![CHECK.error(format!("cannot connect to {host}: {error}"), remedy)]);
            }
        },
        _ => return Ok(Vec::new()),
    };
    let peer = stream.peer_addr()?.ip();
    let is_efa = |link: &Link| named(&link.device).is_some_and(|device| device.is_efa());
    Ok(match probe::ask_peer(stream, args.device.as_deref()) {
        Ok(links) => links.iter().map(|link| judge(link, peer, is_efa(link))).collect(),
        Err(Failure::NoLibrary(why) | Failure::Child(why)) => vec![CHECK.error(
            format!("no exchange with {peer}: {why}"),
            "Run one version of `ferrule doctor` on both hosts, and first mend what it finds on each.",
        )],
    })
}
