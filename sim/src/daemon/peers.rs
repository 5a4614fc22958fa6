//! The daemon's connections: who may join, what each is for, and what its end sets free.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use ferrule_protocol::{DeviceNumber, Hello, VERSION, Welcome, duty, role};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use zerocopy::IntoBytes;

use super::Daemon;
use super::closing::Hold;
use super::control::{self, Fabric};
use super::mailbox::Mailbox;
use super::netlink::Netlink;
use super::process::Client;
use super::remote::RemoteMemory;
use super::stream::Stream;
use crate::base::host::Time;
use crate::base::ids::{FileId, NodeId};
use crate::base::settings::{ENGINE, MEMLOCK, NETLINK, YIELD};
use crate::kernel::FileKind;

/// Names a peer to epoll. Never reused.
pub type Token = u64;

/// Something that the daemon waits on.
pub enum Peer {
    /// A connection that has not said what it is for.
    Stranger(Stream),
    /// A connection with a [`Channel`], which only wakes the daemon and ends.
    Device(Stream),
    Control {
        stream: Stream,
        holds: bool,
    },
    Netlink(Netlink),
    /// A `ferrule run` or a descendant, which holds the fabric even if it closes every descriptor.
    Run(#[expect(dead_code, reason = "held open for epoll")] OwnedFd),
}

impl Peer {
    pub fn keeps_fabric_alive(&self) -> bool {
        matches!(self, Self::Device(_) | Self::Run(_) | Self::Control { holds: true, .. })
    }
}

/// One process's way to one open file.
pub struct Channel {
    pub token: Token,
    pub context: FileId,
    pub client: Rc<Client>,
    /// With the pid, this tells one program from the next.
    identity: (Pid, u64),
    pub mailbox: Mailbox,
    /// As in [`Hold`].
    pub queues: Option<u64>,
    /// Only for `rdma_cm`.
    pub cm: Option<CmUse>,
}

/// When a channel to `rdma_cm` has had requests.
pub struct CmUse {
    /// It had one before the daemon last looked at its sockets.
    pub is_due: bool,
    pub last_used: Time,
}

impl Channel {
    /// Whether it has a request to be taken in this round.
    pub fn is_due(&self) -> bool {
        self.cm.as_ref().map_or_else(|| self.mailbox.has_request(), |it| it.is_due)
    }
}

impl Daemon {
    fn watch(&mut self, file: impl AsFd) -> io::Result<Token> {
        self.last_token += 1;
        epoll::add(&self.epoll, file, EventData::new_u64(self.last_token), EventFlags::IN)?;
        Ok(self.last_token)
    }

    /// Keeps the fabric alive until the process with this pidfd has ended.
    pub(super) fn hold_for(&mut self, process: OwnedFd) -> io::Result<()> {
        let token = self.watch(&process)?;
        self.peers.insert(token, Peer::Run(process));
        Ok(())
    }

    pub(super) fn accept(&mut self) -> io::Result<()> {
        let stream = Stream::new(self.listener.accept()?.0)?;
        let token = self.watch(&stream.socket)?;
        self.peers.insert(token, Peer::Stranger(stream));
        Ok(())
    }

    /// Attends to a peer that is ready, and drops it if it has gone or misbehaves.
    pub(super) fn attend(&mut self, token: Token) {
        self.channels.extend(self.cm.unpark(token));
        let kept = match self.peers.remove(&token) {
            Some(Peer::Stranger(stream)) => self.meet(token, stream),
            Some(Peer::Control { stream, holds }) => {
                self.answer(token, stream).map(|stream| Peer::Control { stream, holds })
            }
            Some(Peer::Device(mut stream)) => {
                stream.fill().map(|()| stream.discard_input()).map(|()| Peer::Device(stream))
            }
            Some(Peer::Netlink(mut netlink)) => {
                netlink.attend(&mut self.core).and_then(|interest| {
                    epoll::modify(
                        &self.epoll,
                        &netlink.socket,
                        EventData::new_u64(token),
                        interest,
                    )?;
                    Ok(Peer::Netlink(netlink))
                })
            }
            Some(Peer::Run(_)) => return self.control(control::drop_orphaned_rules),
            None => return,
        };
        match kept {
            Ok(peer) => drop(self.peers.insert(token, peer)),
            Err(_) => self.close_channel(token),
        }
    }

    fn close_channel(&mut self, token: Token) {
        let Some(place) = self.channels.iter().position(|channel| channel.token == token) else {
            return;
        };
        let Channel { context: file, client, queues, .. } = self.channels.swap_remove(place);
        self.cm.closed(file);
        self.release(Hold { file, client, queues });
    }

    /// Ends a hold unless its mappings remain, and closes the file if that was the last.
    pub(super) fn release(&mut self, hold: Hold) {
        if hold.is_mapped() {
            self.closing.push_back(hold);
        } else if self.channels.iter().all(|channel| channel.context != hold.file)
            && self.closing.iter().all(|other| other.file != hold.file)
        {
            self.core.close(hold.file, &*hold.client);
        }
    }

    fn meet(&mut self, token: Token, mut stream: Stream) -> io::Result<Peer> {
        stream.fill()?;
        let Some(hello) = stream.take::<Hello>() else { return Ok(Peer::Stranger(stream)) };
        let welcome = match self.admit(token, &stream, &hello) {
            Ok(_) if hello.role == role::NETLINK => return self.give_netlink(token, &stream),
            Ok(welcome) => welcome,
            Err(error) => {
                Welcome { errno: error.raw_os_error().unwrap_or(libc::EIO), ..Default::default() }
            }
        };
        let mailbox = self
            .channels
            .last()
            .filter(|channel| channel.token == token)
            .and_then(|channel| channel.mailbox.file());
        ferrule_protocol::send(stream.socket.as_fd(), welcome.as_bytes(), mailbox)?;
        if welcome.errno != 0 {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        if mailbox.is_some() {
            return Ok(Peer::Device(stream));
        }
        stream.send_message(&serde_json::to_vec(&self.settings)?)?;
        Ok(Peer::Control { stream, holds: hello.role == role::HOLD })
    }

    /// The socket takes the place of the connection that has asked for it.
    fn give_netlink(&mut self, token: Token, stream: &Stream) -> io::Result<Peer> {
        let (netlink, theirs) = Netlink::pair()?;
        let welcome = Welcome::default();
        ferrule_protocol::send(stream.socket.as_fd(), welcome.as_bytes(), Some(theirs.as_fd()))?;
        epoll::add(&self.epoll, &netlink.socket, EventData::new_u64(token), EventFlags::IN)?;
        Ok(Peer::Netlink(netlink))
    }

    fn admit(&mut self, token: Token, stream: &Stream, hello: &Hello) -> io::Result<Welcome> {
        // A process that is outside the daemon's pid namespace is beyond its reach.
        let caller = ferrule_protocol::peer(stream.socket.as_fd())?.ok_or(Errno::PERM);
        if hello.version != VERSION {
            return Err(Errno::PROTO.into());
        }
        match hello.role {
            role::VISIT => {}
            role::NETLINK if self.settings.is_on(&NETLINK) => {}
            role::NETLINK => return Err(Errno::PROTONOSUPPORT.into()),
            role::HOLD => {
                RemoteMemory::new(caller?.as_raw_pid() as u32, hello.sentinel).probe()?;
                // Where there are no pidfds, the inherited connection alone holds the fabric.
                if let Ok(process) = pidfd_open(caller?, PidfdFlags::empty()) {
                    self.hold_for(process)?;
                }
                self.has_been_used = true;
            }
            role::OPEN if hello.subject == u64::from(DeviceNumber::CM) => {
                return self.open_channel(token, caller?, hello, Some(FileKind::Cm));
            }
            role::OPEN => {
                let is_named =
                    |&index: &u16| hello.subject == u64::from(DeviceNumber::uverbs(index));
                let node = NodeId((0..self.settings.devices()).find(is_named).ok_or(Errno::NXIO)?);
                return self.open_channel(token, caller?, hello, Some(FileKind::Uverbs(node)));
            }
            role::INHERIT => return self.open_channel(token, caller?, hello, None),
            _ => return Err(Errno::PROTO.into()),
        }
        Ok(Welcome::default())
    }

    /// Makes a channel to a new file of this `kind`, or else to the open one that `hello` names.
    fn open_channel(
        &mut self,
        token: Token,
        pid: Pid,
        hello: &Hello,
        kind: Option<FileKind>,
    ) -> io::Result<Welcome> {
        let (identity, number) = ((pid, hello.sentinel), pid.as_raw_pid() as u32);
        // The others may be parked, and are of no use to a child: the kernel takes no `write` from it.
        let mut to_devices = self.channels.iter().filter(|channel| channel.cm.is_none());
        let client = match to_devices.clone().find(|channel| channel.identity == identity) {
            Some(channel) => Rc::clone(&channel.client),
            None => {
                let memory = RemoteMemory::new(number, hello.sentinel);
                memory.probe()?;
                Rc::new(Client::new(number, memory, self.settings.is_on(&MEMLOCK)))
            }
        };
        let mailbox = Mailbox::new()?;
        let context = match kind {
            Some(kind) => {
                self.core.open(kind, &*client).map_err(|it| Errno::from_raw_os_error(it.errno))?
            }
            None => to_devices.find(|it| it.context.0 == hello.subject).ok_or(Errno::IO)?.context,
        };
        let is_cm = matches!(kind, Some(FileKind::Cm));
        let cm = is_cm.then_some(CmUse { is_due: false, last_used: self.core.host.now });
        if is_cm {
            self.cm.opened(context, token);
        }
        let duties = if is_cm { 0 } else { self.duties() };
        self.channels.push(Channel { token, context, client, identity, mailbox, queues: None, cm });
        Ok(Welcome { errno: 0, duties, context: context.0 })
    }

    fn duties(&self) -> u32 {
        let arms_by_doorbell =
            self.core.driver.identity(NodeId(0)).arms_by_doorbell && self.settings.is_on(&ENGINE);
        let duties = [
            (duty::YIELD, self.settings.is_on(&YIELD)),
            (duty::REPORT_ARMING, arms_by_doorbell),
            (duty::REPORT_UNMAPPING | duty::REPORT_REFUSALS, self.settings.is_on(&ENGINE)),
        ];
        duties.into_iter().filter(|&(_, applies)| applies).map(|(duty, _)| duty).sum()
    }

    /// Acts on the fabric, and lets its users see the result.
    fn control<T>(&mut self, act: impl FnOnce(&mut Fabric) -> T) -> T {
        let (driver, host) = (&mut *self.core.driver, &mut self.core.host);
        let result =
            act(&mut Fabric { settings: &self.settings, driver, host, faults: &self.faults });
        self.core.deliver_events();
        self.keep_house();
        result
    }

    fn answer(&mut self, token: Token, mut stream: Stream) -> io::Result<Stream> {
        stream.flush()?;
        stream.fill()?;
        while let Some(request) = stream.take_message() {
            let reply = self.control(|fabric| control::handle(fabric, &request));
            stream.send_message(&reply)?;
        }
        let interest = if stream.has_output() { EventFlags::OUT } else { EventFlags::IN };
        epoll::modify(&self.epoll, &stream.socket, EventData::new_u64(token), interest)?;
        Ok(stream)
    }
}
