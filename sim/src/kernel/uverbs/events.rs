//! Completion channels and asynchronous event descriptors.
//!
//! Each is a pipe, so the client polls and reads it with no help, and the daemon learns when it has
//! been closed. When an object is destroyed the kernel discards its unread events and reports only
//! those that were read. To do the same, the daemon empties the pipe through a second reading end
//! and puts the other objects' events back. An event is read whole, so it goes to one side only.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::rc::Rc;

use ferrule_abi::uverbs::{AsyncEvent, CompEvent, DestroyCqResp};
use ferrule_abi::verbs::EventType;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::pipe::{PipeFlags, pipe_with};
use zerocopy::IntoBytes;

use crate::base::refusal::Result;
use crate::kernel::driver::{PORT, read_padded};
use crate::kernel::request::Process;
use crate::{refusal, require};

/// The most events that wait, beyond what the pipe holds, for a client that does not read.
const MAX_BACKLOG: usize = 1 << 18;
/// The most completion channels and event descriptors of one context.
const MAX_EVENT_FILES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Completion,
    Async,
}

impl Kind {
    fn event_len(self) -> usize {
        match self {
            Self::Completion => size_of::<CompEvent>(),
            Self::Async => size_of::<AsyncEvent>(),
        }
    }
}

struct EventFile {
    kind: Kind,
    pipe: OwnedFd,
    /// A [`CompEvent`] is the start of an [`AsyncEvent`], so one type serves both kinds.
    backlog: RefCell<VecDeque<AsyncEvent>>,
}

impl EventFile {
    /// Queues an event, and says whether there was room.
    fn push(&self, element: u64, event_type: EventType) -> bool {
        let has_room = self.backlog.borrow().len() < MAX_BACKLOG;
        if has_room {
            self.backlog.borrow_mut().push_back(AsyncEvent { element, event_type, reserved: 0 });
            self.flush();
        }
        has_room
    }

    fn flush(&self) {
        let mut backlog = self.backlog.borrow_mut();
        while let Some(event) = backlog.front() {
            if rustix::io::write(&self.pipe, &event.as_bytes()[..self.kind.event_len()]).is_err() {
                break;
            }
            backlog.pop_front();
        }
    }

    /// Drops the unread events about `element`, and counts them.
    fn discard(&self, element: u64) -> u32 {
        let unread = self.take_unread().unwrap_or_default();
        let mut backlog = self.backlog.borrow_mut();
        for bytes in unread.chunks_exact(self.kind.event_len()).rev() {
            backlog.push_front(read_padded(bytes));
        }
        let before = backlog.len();
        backlog.retain(|event| event.element != element);
        let discarded = before - backlog.len();
        drop(backlog);
        self.flush();
        discarded as u32
    }

    fn take_unread(&self) -> io::Result<Vec<u8>> {
        let mut unread = vec![0; rustix::io::ioctl_fionread(&self.pipe)? as usize];
        if !unread.is_empty() {
            let path = format!("/proc/self/fd/{}", self.pipe.as_raw_fd());
            let len = fs::File::options()
                .read(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(path)?
                .read(&mut unread)?;
            unread.truncate(len);
        }
        Ok(unread)
    }
}

/// One object's events on one descriptor.
struct Stream {
    file: Option<Rc<EventFile>>,
    sent: u32,
}

impl Stream {
    fn push(&mut self, element: u64, event_type: EventType) {
        if self.file.as_ref().is_some_and(|file| file.push(element, event_type)) {
            self.sent = self.sent.wrapping_add(1);
        }
    }

    fn retire(self, element: u64) -> u32 {
        self.file
            .filter(|_| self.sent != 0)
            .map_or(0, |file| self.sent.wrapping_sub(file.discard(element)))
    }
}

/// Where the events of a CQ, QP or SRQ go.
pub(super) struct Listener {
    user_handle: u64,
    completions: Stream,
    events: Stream,
}

impl Listener {
    pub fn completion(&mut self) {
        self.completions.push(self.user_handle, EventType::default());
    }

    pub fn raise(&mut self, event_type: EventType) {
        self.events.push(self.user_handle, event_type);
    }

    /// Says how many of a destroyed object's events its owner has read.
    pub fn retire(self) -> DestroyCqResp {
        DestroyCqResp {
            comp_events_reported: self.completions.retire(self.user_handle),
            async_events_reported: self.events.retire(self.user_handle),
        }
    }
}

/// How a create names the destination of its object's events.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Audience {
    pub user_handle: u64,
    pub channel: Option<i32>,
    pub event_fd: Option<i32>,
}

/// One context's completion channels and event descriptors.
#[derive(Default)]
pub(super) struct EventFiles {
    by_inode: HashMap<u64, Rc<EventFile>>,
    /// Where events go for objects that name no descriptor of their own.
    default: Option<Rc<EventFile>>,
}

impl EventFiles {
    /// Makes one, and returns the caller's end.
    pub fn open(&mut self, kind: Kind) -> Result<OwnedFd> {
        if self.by_inode.len() % 64 == 63 {
            self.tend();
        }
        let has_room = self.by_inode.len() < MAX_EVENT_FILES;
        require!(has_room, EMFILE, "a context has at most {MAX_EVENT_FILES} completion channels");
        let open = || -> io::Result<_> {
            let (reader, pipe) = pipe_with(PipeFlags::CLOEXEC)?;
            rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
            Ok((rustix::fs::fstat(&pipe)?.st_ino, reader, pipe))
        };
        let (inode, reader, pipe) = open()?;
        let file = Rc::new(EventFile { kind, pipe, backlog: RefCell::default() });
        if kind == Kind::Async {
            self.default.get_or_insert_with(|| Rc::clone(&file));
        }
        self.by_inode.insert(inode, file);
        Ok(reader)
    }

    /// Finds the descriptors that a create names.
    pub fn listener(&self, process: &dyn Process, audience: Audience) -> Result<Listener> {
        let find = |fd, kind| {
            let file = self.by_inode.get(&process.inode(fd)?).filter(|file| file.kind == kind);
            file.cloned().ok_or_else(|| {
                refusal!(EBADF, "descriptor {fd} is not one of this context's for {kind:?} events")
            })
        };
        let channel = audience.channel.map(|fd| find(fd, Kind::Completion)).transpose()?;
        let events = audience.event_fd.map(|fd| find(fd, Kind::Async)).transpose()?;
        Ok(Listener {
            user_handle: audience.user_handle,
            completions: Stream { file: channel, sent: 0 },
            events: Stream { file: events.or_else(|| self.default.clone()), sent: 0 },
        })
    }

    pub fn raise_for_port(&self, event_type: EventType) {
        for file in self.by_inode.values().filter(|file| file.kind == Kind::Async) {
            file.push(PORT.into(), event_type);
        }
    }

    /// Moves waiting events into their pipes, and forgets the pipes that nobody can read any more.
    pub fn tend(&mut self) {
        let files = &mut self.by_inode;
        files.values().for_each(|file| file.flush());
        let mut polled: Vec<_> =
            files.values().map(|file| PollFd::new(&file.pipe, PollFlags::empty())).collect();
        if !polled.is_empty() && poll(&mut polled, Some(&Timespec::default())).is_ok() {
            let closed = files.keys().zip(&polled).filter(|(_, it)| !it.revents().is_empty());
            for inode in closed.map(|(&inode, _)| inode).collect::<Vec<_>>() {
                files.remove(&inode);
            }
        }
    }
}
