//! Sends datagrams between two QPs: of one device, or of this host and another.
//!
//! Every device that ferrule serves has UD, which needs no connection and so tests the path alone.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::verbs::{Address, Context, DEPTH, DatagramQp, Payload};

const PAYLOAD: Payload = *b"Is anybody there? ferrule doctor";
/// How long a datagram is waited for.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long the other host's doctor is waited for.
const PEER_PATIENCE: Duration = Duration::from_secs(30);
const PROTOCOL_VERSION: u32 = 1;
const LONGEST_LINE: u64 = 64 << 10;

/// What became of the datagrams that were meant for one QP.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arrival {
    Arrived,
    Silence,
    /// A call or a request failed, or the data was damaged.
    Failed(String),
}

/// Has each QP send to its address, and tells what each has heard. Datagrams may be lost, so
/// several go, a little apart.
fn converse(qps: &mut [(DatagramQp, Address)]) -> Vec<Arrival> {
    let mut arrivals = vec![Arrival::Silence; qps.len()];
    let start = Instant::now();
    for round in 0.. {
        for ((qp, to), arrival) in qps.iter_mut().zip(&mut arrivals) {
            let sent = if round < DEPTH { qp.send(*to, PAYLOAD) } else { Ok(()) };
            *arrival = match sent.and_then(|()| qp.poll()) {
                _ if matches!(arrival, Arrival::Failed(_)) => continue,
                Ok(None) => continue,
                Ok(Some(PAYLOAD)) => Arrival::Arrived,
                Ok(Some(_)) => Arrival::Failed("a message arrived with other contents".into()),
                Err(why) => Arrival::Failed(why),
            };
        }
        if round >= DEPTH && (!arrivals.contains(&Arrival::Silence) || start.elapsed() > PATIENCE) {
            break;
        }
        sleep(Duration::from_millis(2));
    }
    arrivals
}

/// Between two QPs on one port. Gives the worse of the two directions.
pub fn within(context: &Context, port: u8) -> Arrival {
    let (first, second) =
        match context.datagram_qp(port).and_then(|it| Ok((it, context.datagram_qp(port)?))) {
            Ok(qps) => qps,
            Err(why) => return Arrival::Failed(why),
        };
    let addresses = (first.address, second.address);
    let mut arrivals = converse(&mut [(first, addresses.1), (second, addresses.0)]);
    arrivals.sort_by_key(|arrival| (*arrival == Arrival::Arrived, *arrival == Arrival::Silence));
    arrivals.swap_remove(0)
}

/// How the exchange between one of our devices and one of the peer's went.
#[derive(Serialize, Deserialize)]
pub struct Link {
    pub device: String,
    pub peers_device: String,
    pub here: Arrival,
    pub there: Arrival,
}

/// Gives the peer a line of JSON, and takes one from it.
fn swap<T: Serialize + DeserializeOwned>(
    peer: &mut BufReader<&TcpStream>,
    ours: &T,
) -> Result<T, String> {
    let (mut line, ours) = (Vec::new(), serde_json::json!([PROTOCOL_VERSION, ours]));
    let sent = peer.get_mut().write_all(format!("{ours}\n").as_bytes());
    sent.and_then(|()| peer.take(LONGEST_LINE).read_until(b'\n', &mut line))
        .map_err(|error| format!("its doctor does not answer: {error}"))?;
    match serde_json::from_slice(&line) {
        Ok((PROTOCOL_VERSION, theirs)) => Ok(theirs),
        _ => Err("what answers there is not this version of `ferrule doctor`".into()),
    }
}

/// Between each of `ours` and the peer's QP in the same place in its list.
pub fn across(stream: &TcpStream, ours: Vec<(String, DatagramQp)>) -> Result<Vec<Link>, String> {
    stream.set_read_timeout(Some(PEER_PATIENCE)).map_err(|error| error.to_string())?;
    let peer = &mut BufReader::new(stream);
    let offered: Vec<_> = ours.iter().map(|(name, qp)| (name.clone(), qp.address)).collect();
    let theirs = swap(peer, &offered)?;
    if ours.is_empty() || theirs.is_empty() {
        let who = if ours.is_empty() { "this host" } else { "it" };
        return Err(format!("{who} has no device that can send"));
    }
    let mut qps: Vec<_> =
        ours.into_iter().zip(&theirs).map(|((_, qp), (_, to))| (qp, *to)).collect();
    let here = converse(&mut qps);
    let there = swap(peer, &here)?;
    let names = offered.into_iter().zip(theirs).map(|((ours, _), (theirs, _))| (ours, theirs));
    let link = |((device, peers_device), (here, there))| Link { device, peers_device, here, there };
    Ok(names.zip(here.into_iter().zip(there)).map(link).collect())
}
