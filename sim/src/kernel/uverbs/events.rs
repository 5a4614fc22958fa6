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

use ferrule_abi::uverbs::{AsyncEvent, CompEvent};
use ferrule_abi::verbs::EventType;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::pipe::{PipeFlags, pipe_with};
use zerocopy::IntoBytes;

use super::PORT;
use super::command::{Command, Reported};
use crate::base::host::Subject;
use crate::base::refusal::Result;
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

pub(super) struct EventFile {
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

    pub fn raise_for_port(&self, event_type: EventType) {
        if self.kind == Kind::Async {
            self.push(PORT.into(), event_type);
        }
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
            backlog.push_front(crate::kernel::driver::read_padded(bytes));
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

/// Moves waiting events into their pipes, and forgets the pipes that nobody can read any more.
pub(super) fn tend(files: &mut HashMap<u64, Rc<EventFile>>) {
    files.values().for_each(|file| file.flush());
    let mut polled: Vec<_> =
        files.values().map(|file| PollFd::new(&file.pipe, PollFlags::empty())).collect();
    if !polled.is_empty()
        && rustix::event::poll(&mut polled, Some(&Timespec::default()))
            .is_ok_and(|closed| closed > 0)
    {
        let closed = files.keys().zip(&polled).filter(|(_, polled)| !polled.revents().is_empty());
        for inode in closed.map(|(&inode, _)| inode).collect::<Vec<_>>() {
            files.remove(&inode);
        }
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

    pub fn retire(self) -> Reported {
        Reported {
            completions: self.completions.retire(self.user_handle),
            events: self.events.retire(self.user_handle),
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

impl Command<'_> {
    /// Gives the caller a new descriptor, whose number it stores at `number_at`.
    pub fn open_event_file(&mut self, kind: Kind, number_at: u64) -> Result<()> {
        if self.file.event_files.len() % 64 == 63 {
            tend(&mut self.file.event_files);
        }
        require!(
            self.file.event_files.len() < MAX_EVENT_FILES,
            EMFILE,
            "a context has at most {MAX_EVENT_FILES} completion channels"
        );
        let open = || -> io::Result<_> {
            let (reader, pipe) = pipe_with(PipeFlags::CLOEXEC)?;
            rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
            Ok((rustix::fs::fstat(&pipe)?.st_ino, reader, pipe))
        };
        let (inode, reader, pipe) = open()?;
        let file = Rc::new(EventFile { kind, pipe, backlog: RefCell::default() });
        if kind == Kind::Async {
            self.file.default_events.get_or_insert_with(|| Rc::clone(&file));
        }
        self.file.event_files.insert(inode, file);
        self.outcome.descriptor = Some((reader, number_at));
        Ok(())
    }

    fn event_file(&self, fd: i32, kind: Kind) -> Result<Rc<EventFile>> {
        let file =
            self.file.event_files.get(&self.process.inode(fd)?).filter(|file| file.kind == kind);
        file.cloned().ok_or_else(|| {
            refusal!(EBADF, "descriptor {fd} is not one of this context's for {kind:?} events")
        })
    }

    /// Finds the descriptors that a create names. [`listen`](Self::listen) follows if it succeeds.
    pub fn listener(&self, audience: Audience) -> Result<Listener> {
        let channel =
            audience.channel.map(|fd| self.event_file(fd, Kind::Completion)).transpose()?;
        let events = audience.event_fd.map(|fd| self.event_file(fd, Kind::Async)).transpose()?;
        Ok(Listener {
            user_handle: audience.user_handle,
            completions: Stream { file: channel, sent: 0 },
            events: Stream { file: events.or_else(|| self.file.default_events.clone()), sent: 0 },
        })
    }

    pub fn listen(&mut self, subject: Subject, listener: Listener) {
        self.listeners.insert((self.node(), subject), listener);
    }
}
