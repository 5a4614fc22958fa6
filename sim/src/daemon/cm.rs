//! What a channel to `rdma_cm` needs beyond one to a device. Each open `rdma_cm` has only one.
//!
//! Its descriptor is readable while there are bytes in its socket. Each new event sends one, so
//! that an edge-triggered `epoll` sees it. Only the client can take them out again, and each reply
//! tells it how many. It leaves one while events remain.
//!
//! A program may have a channel for each of thousands of connections, and every round looks at
//! every channel. So all but the latest few are parked: their clients are told that the daemon
//! sleeps, and send a byte with their next request.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::atomic::{Ordering::SeqCst, fence};

use ferrule_protocol::mailbox::daemon::ASLEEP;

use super::Daemon;
use super::peers::{Channel, Peer, Token};
use crate::base::ids::FileId;
use crate::kernel::Core;

const MOST_WATCHED: usize = 16;

#[derive(Default)]
pub struct CmChannels {
    /// Each file's socket, and how many bytes are in it.
    sockets: HashMap<FileId, (Token, u32)>,
    parked: HashMap<Token, Channel>,
}

impl CmChannels {
    pub fn opened(&mut self, file: FileId, token: Token) {
        self.sockets.insert(file, (token, 0));
    }

    pub fn closed(&mut self, file: FileId) {
        self.sockets.remove(&file);
    }

    pub fn unpark(&mut self, token: Token) -> Option<Channel> {
        self.parked.remove(&token)
    }

    /// How many bytes a client is to take out of its socket before its command returns.
    pub fn take_stale(&mut self, core: &Core, channel: &Channel) -> u32 {
        let socket = channel.cm.as_ref().and_then(|_| self.sockets.get_mut(&channel.context));
        let Some((_, bytes)) = socket else { return 0 };
        let stale = bytes.saturating_sub(core.is_readable(channel.context).into());
        *bytes -= stale;
        stale
    }
}

impl Daemon {
    /// Picks the requests for the next round. The kernel frees a closed file's ports before `close`
    /// returns, so a command that may want them is taken only after a look at the sockets.
    pub(super) fn admit_cm_requests(&mut self) {
        let (mut is_any_due, mut watched, mut idlest) = (false, 0, None);
        for (index, Channel { cm, mailbox, .. }) in self.channels.iter_mut().enumerate() {
            let Some(cm) = cm else { continue };
            cm.is_due = mailbox.has_request();
            if cm.is_due {
                (cm.last_used, is_any_due) = (self.core.host.now, true);
            } else if idlest.is_none_or(|(_, time)| cm.last_used < time) {
                idlest = Some((index, cm.last_used));
            }
            watched += 1;
        }
        if let Some((index, _)) = idlest.filter(|_| watched > MOST_WATCHED) {
            self.park(index);
        }
        // Whether the fabric is still wanted is asked again soon.
        _ = is_any_due && self.attend_sockets();
    }

    fn park(&mut self, index: usize) {
        let mailbox = &self.channels[index].mailbox;
        mailbox.announce(ASLEEP);
        fence(SeqCst);
        // A client that was held back is still waiting to hear of its reply.
        mailbox.tell(self.news);
        if !mailbox.has_request() {
            let channel = self.channels.swap_remove(index);
            self.cm.parked.insert(channel.token, channel);
        }
    }

    /// Makes the descriptors of files that have new events readable.
    pub(super) fn show_cm_events(&mut self) {
        while let Some(file) = self.core.next_woken() {
            let socket = self.cm.sockets.get_mut(&file).filter(|_| self.core.is_readable(file));
            let Some((token, bytes)) = socket else { continue };
            if let Some(Peer::Device(stream)) = self.peers.get(token) {
                // A socket that is too full for another byte is readable already.
                *bytes +=
                    u32::from(ferrule_protocol::send(stream.socket.as_fd(), &[0], None).is_ok());
            }
        }
    }
}
