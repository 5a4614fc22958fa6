//! The fabric daemon: one thread that serves commands and lets the devices work.

mod closing;
mod cm;
mod control;
mod descendants;
mod mailbox;
mod maps;
mod netlink;
mod pace;
mod peers;
mod pinned;
mod process;
mod remote;
mod sleep;
mod stream;
mod sys;

use std::collections::{HashMap, VecDeque};
use std::error::Error;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferrule_protocol::SOCKET;
use ferrule_protocol::folder::Folder;
use ferrule_protocol::mailbox::PAYLOAD_LEN;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

use self::closing::Hold;
use self::cm::CmChannels;
use self::pace::Pace;
use self::peers::{Channel, Peer, Token};
use crate::base::fault::Faults;
use crate::base::host::{Time, monotonic_now};
use crate::base::settings::{ENGINE, SEED, Settings};
use crate::kernel::driver::Progress;
use crate::kernel::sysfs::{REFRESH_INTERVAL, Sysfs};
use crate::kernel::{Core, Outcome};

/// How often a busy daemon looks at its sockets.
const SOCKET_INTERVAL: Duration = Duration::from_micros(200);
/// How long a new daemon waits for the run that started it.
const FIRST_USER_WAIT: Duration = Duration::from_secs(5);

const LISTENER: Token = 0;
const STOP: Token = 1;

struct Daemon {
    folder: PathBuf,
    settings: Settings,
    core: Core,
    faults: Faults,
    sysfs: Sysfs,
    epoll: OwnedFd,
    listener: UnixListener,
    peers: HashMap<Token, Peer>,
    channels: Vec<Channel>,
    cm: CmChannels,
    closing: VecDeque<Hold>,
    last_token: Token,
    has_been_used: bool,
    runs_engine: bool,
    pace: Pace,
    /// Until a try has shown that the kernel is older than 5.16, or a sandbox forbids the call.
    has_futex_waitv: bool,
    /// Counts the rounds in which something happened.
    news: u32,
    started: Time,
    next_housekeeping: Time,
    scratch: Box<[u8; PAYLOAD_LEN]>,
    /// The channels whose replies wait for this round's step of the devices.
    answered: Vec<usize>,
    ready: Vec<epoll::Event>,
}

/// Becomes the daemon of the fabric in `folder`, unless it has one, until its last user leaves.
///
/// The calling process exits at once. Standard error closes when the fabric is ready.
pub fn serve(folder: &Path, settings: &Settings) -> Result<(), Box<dyn Error>> {
    let stop = sys::detach()?;
    let in_folder = |error| format!("{}: {error}", folder.display());
    let Some(folder) = Folder::claim(folder).map_err(in_folder)? else { return Ok(()) };
    let faults = Faults::new(settings.number(&SEED).unwrap_or_default());
    let core = Core::new(crate::models::build(settings, &faults)?, settings, &faults);
    let mut daemon = Daemon::new(folder.path(), settings, core, faults).map_err(in_folder)?;
    epoll::add(&daemon.epoll, &stop, EventData::new_u64(STOP), EventFlags::IN)?;
    sys::release_starter()?;
    // Nobody reads our stderr now, and the folder goes as we unwind.
    let mut last_words = folder.path().as_os_str().to_owned();
    last_words.push(".crash");
    std::panic::set_hook(Box::new(move |panic| {
        let file = std::fs::File::create_new(&last_words);
        let _ =
            file.and_then(|mut file| io::Write::write_fmt(&mut file, format_args!("{panic}\n")));
    }));
    daemon.run();
    // Removed while the socket is still open, so that a run which is waiting on it finds a clean start.
    drop(folder);
    Ok(())
}

impl Daemon {
    fn new(folder: &Path, settings: &Settings, core: Core, faults: Faults) -> io::Result<Self> {
        let started = monotonic_now();
        let sysfs = Sysfs::create(folder, settings, &*core.driver, started)?;
        let listener = UnixListener::bind(folder.join(SOCKET))?;
        listener.set_nonblocking(true)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        Ok(Self {
            folder: folder.into(),
            settings: settings.clone(),
            core,
            faults,
            sysfs,
            epoll,
            listener,
            peers: HashMap::new(),
            channels: Vec::new(),
            cm: CmChannels::default(),
            closing: VecDeque::new(),
            last_token: STOP,
            has_been_used: false,
            runs_engine: settings.is_on(&ENGINE),
            pace: Pace::new(started),
            has_futex_waitv: true,
            news: 0,
            started,
            next_housekeeping: started + REFRESH_INTERVAL,
            scratch: Box::new([0; PAYLOAD_LEN]),
            answered: Vec::new(),
            ready: Vec::with_capacity(1024),
        })
    }

    fn run(&mut self) {
        let mut last_look = self.started;
        loop {
            let now = self.read_clock();
            if now >= self.next_housekeeping {
                self.keep_house();
            }
            let (_, progress) = self.round();
            let mut must_look = now >= last_look + SOCKET_INTERVAL;
            // After a step that did something, the devices may have more to do at once.
            if !progress.worked && !self.pace.spin(now) {
                must_look |= self.sleep(progress);
            }
            if must_look {
                last_look = self.read_clock();
                if !self.attend_sockets() {
                    return;
                }
            }
        }
    }

    fn read_clock(&mut self) -> Time {
        self.core.host.now = monotonic_now();
        self.core.host.now
    }

    /// Takes a request from each mailbox, and lets the devices take a step before replying: a client
    /// that goes on may take the processor and spin on memory until that step has happened.
    /// Returns whether anything happened at all.
    fn round(&mut self) -> (bool, Progress) {
        self.read_clock();
        self.admit_cm_requests();
        for (index, channel) in
            self.channels.iter_mut().enumerate().filter(|(_, channel)| channel.is_due())
        {
            let mut outcome = Outcome::default();
            let request = channel.mailbox.take(&mut self.scratch, &channel.client);
            let result = request.and_then(|request| {
                let Some(request) = request else { return Ok(()) };
                self.core.execute(channel.context, &*channel.client, request, &mut outcome)
            });
            let stale = self.cm.take_stale(&self.core, channel);
            if let Some(Peer::Device(stream)) = self.peers.get(&channel.token) {
                let socket = stream.socket.as_fd();
                channel.mailbox.prepare_reply(socket, &result, &outcome, stale);
            }
            if let Some((arena, _)) = outcome.mapping.as_ref().and_then(|memory| memory.backing()) {
                channel.queues = rustix::fs::fstat(arena).ok().map(|status| status.st_ino);
            }
            self.answered.push(index);
        }
        let progress = if self.runs_engine {
            self.core.driver.progress(&mut self.core.host)
        } else {
            Progress::default()
        };
        self.core.deliver_events();
        self.show_cm_events();
        let has_news = progress.worked || !self.answered.is_empty();
        if has_news {
            self.answered.drain(..).for_each(|index| self.channels[index].mailbox.finish());
            self.tell_clients();
            let now = self.read_clock();
            self.pace.worked(now);
        }
        (has_news, progress)
    }

    fn keep_house(&mut self) {
        let now = self.read_clock();
        self.next_housekeeping = now + REFRESH_INTERVAL;
        // Stale counters are no reason to stop the traffic, and the next refresh tries again.
        let _ = self.sysfs.refresh(&*self.core.driver, now);
        self.core.tend_event_files();
        // One at a time, since looking at a process's mappings is slow.
        if let Some(hold) = self.closing.pop_front() {
            self.release(hold);
        }
    }

    /// Returns whether the fabric is still wanted.
    fn attend_sockets(&mut self) -> bool {
        let mut ready = std::mem::take(&mut self.ready);
        ready.clear();
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut ready), Some(&Timespec::default()));
        let has = |token| ready.iter().any(|event| { event.data }.u64() == token);
        let (is_stopped, has_caller) = (has(STOP), has(LISTENER));
        ready.iter().for_each(|event| self.attend({ event.data }.u64()));
        self.ready = ready;

        // Those who have left count first, so that a run never joins the remains of the one before.
        let awaits_first =
            !self.has_been_used && self.core.host.now < self.started + FIRST_USER_WAIT;
        let is_wanted = !is_stopped
            && (awaits_first
                || self.peers.values().any(Peer::keeps_fabric_alive)
                || descendants::find(&self.folder)
                    .is_some_and(|found| self.hold_for(found).is_ok()));
        if is_wanted
            && has_caller
            && self.accept().is_err_and(|error| error.raw_os_error() == Some(libc::EMFILE))
        {
            // The caller must wait for a descriptor to be freed, and the listener stays ready meanwhile.
            std::thread::sleep(Duration::from_millis(1));
        }
        is_wanted
    }
}
