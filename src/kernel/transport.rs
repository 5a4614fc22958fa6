//! The command descriptor, and the system calls on it.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_int};
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::OnceLock;

use ferrule_abi::uverbs::ioctl::alloc_async_event;
use ferrule_abi::uverbs::ioctl::{self, CoreSupport, Method, invoke_write};
use ferrule_abi::uverbs::{Cmd, CmdHeader, Command, DriverId, ExCmdHeader, PostResp, PostSend};
use ferrule_abi::verbs::Context;
use ferrule_abi::verbs::driver::VerbsDevice;
use zerocopy::{FromZeros, IntoBytes};

use super::{Call, DriverData};
use crate::library::Library;
use crate::observer::Observer;
use crate::{Errno, Result, explain, log, refuse};

/// The most 8-byte words that [`Kernel::submit`] takes, headers included: what an ioctl carries.
pub const MAX_SUBMISSION_WORDS: usize = u16::MAX as usize / 8;

/// Room for the longest ordinary command or reply, with the driver's part.
const MESSAGE_BYTES: usize = 512;

/// One open device's line to the kernel.
pub struct Kernel {
    context: NonNull<Context>,
    fd: c_int,
    driver: DriverId,
    pub(crate) library: &'static Library,
    observer: Option<Observer>,
    /// The kernel has no uverbs ioctl at all.
    no_ioctl: AtomicBool,
    /// For each kind of object, the core methods that the kernel lacks.
    missing_methods: [AtomicU32; 20],
    /// `write()` is refused to this process.
    no_write: AtomicBool,
    /// Where the kernel's asynchronous events go, if the program has been given another descriptor.
    diverted_events: OnceLock<c_int>,
}

// SAFETY: through `context` we only read fields that are fixed once the device is open.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// # Safety
    /// libibverbs has initialised `context`, and it outlives the result.
    pub(crate) unsafe fn new(
        context: NonNull<Context>,
        driver: DriverId,
        library: &'static Library,
    ) -> Self {
        // SAFETY: by the caller's promise.
        let observer = unsafe { Observer::of(context) };
        log::prepare();
        Self {
            context,
            observer,
            // SAFETY: by the caller's promise.
            fd: unsafe { (*context.as_ptr()).cmd_fd },
            driver,
            library,
            no_ioctl: AtomicBool::new(false),
            missing_methods: Default::default(),
            no_write: AtomicBool::new(false),
            diverted_events: OnceLock::new(),
        }
    }

    pub(crate) fn fd(&self) -> c_int {
        self.fd
    }

    /// The public struct.
    pub fn context(&self) -> *mut Context {
        self.context.as_ptr()
    }

    pub(crate) fn async_fd(&self) -> c_int {
        // SAFETY: the context outlives us.
        self.diverted_events.get().copied().unwrap_or(unsafe { (*self.context()).async_fd })
    }

    /// Has the program read its asynchronous events from `fd`, and returns the descriptor on which
    /// the kernel's come. The context takes `fd`, and must not have reached the program yet.
    pub fn divert_events(&self, fd: OwnedFd) -> Result<OwnedFd> {
        let mut kernels = self.async_fd();
        if kernels < 0 {
            let mut call = Call::new(alloc_async_event::METHOD);
            self.call(call.new_handle(alloc_async_event::FD_HANDLE))?;
            kernels = call.created() as c_int;
        }
        self.diverted_events.get_or_init(|| kernels);
        // SAFETY: libibverbs closes whichever descriptor the context has, so the other is free.
        unsafe {
            (*self.context()).async_fd = fd.into_raw_fd();
            Ok(OwnedFd::from_raw_fd(kernels))
        }
    }

    /// The device's name, such as `efa_0`.
    pub fn device_name(&self) -> &CStr {
        // SAFETY: a context holds its device, whose name never changes.
        let name = unsafe { &(*(*self.context()).device).name };
        CStr::from_bytes_until_nul(name).unwrap_or_default()
    }

    /// Logs that `call` is about to return `errno`.
    pub(crate) fn report(&self, call: &str, errno: Errno) {
        log::report(self.device_name().to_str().unwrap_or("?"), self.observer, call, errno);
    }

    /// Logs something that fails no call, but may leave the program waiting for ever.
    pub fn warn(&self, warning: fmt::Arguments<'_>) {
        log::warn(self.device_name().to_str().unwrap_or("?"), self.observer, warning);
    }

    pub(crate) fn comp_vectors(&self) -> u32 {
        // SAFETY: the context outlives us.
        unsafe { (*self.context()).num_comp_vectors as u32 }
    }

    /// Records the reply to `GET_CONTEXT` where libibverbs looks for it.
    pub(super) fn opened(&self, comp_vectors: u32, async_fd: c_int, support: Option<CoreSupport>) {
        let context = self.context();
        // SAFETY: the application has not seen the context yet. Its device is one that we
        // allocated, and every open stores the same `core_support` there.
        unsafe {
            (*context).num_comp_vectors = comp_vectors as c_int;
            (*context).async_fd = async_fd;
            if let Some(support) = support {
                (*(*context).device.cast::<VerbsDevice>()).core_support = support;
            }
        }
    }

    /// Makes an ioctl. `EOPNOTSUPP` if the kernel is too old for it.
    pub fn call(&self, call: &mut Call<'_>) -> Result<()> {
        let method = call.method();
        let lacking = || Err(refuse!(EOPNOTSUPP, "the kernel lacks {method}; use a newer one"));
        self.try_call(call).unwrap_or_else(lacking)
    }

    /// Makes an ioctl. `None` if the kernel lacks the method or one of its mandatory attributes.
    pub(crate) fn try_call(&self, call: &mut Call<'_>) -> Option<Result<()>> {
        if self.no_ioctl.load(Relaxed) {
            return None;
        }
        let method = call.method();
        let argument = match call.seal(self.driver) {
            Ok(argument) => argument,
            Err(errno) => return Some(Err(errno)),
        };
        // SAFETY: the call borrows, suitably, every buffer that its attributes point to.
        if unsafe { libc::ioctl(self.fd, ioctl::REQUEST.into(), argument) } == 0 {
            return Some(Ok(()));
        }
        match Errno::last() {
            Errno::ENOTTY => self.no_ioctl.store(true, Relaxed),
            Errno::EPROTONOSUPPORT => {}
            errno => return Some(Err(explain!(errno, "the kernel refused {method}"))),
        }
        None
    }

    /// As [`try_call`](Self::try_call), for a call that has an older equivalent to fall back on,
    /// and so need not be tried twice.
    pub(crate) fn prefer(&self, call: &mut Call<'_>) -> Option<Result<()>> {
        let Method { object, id } = call.method();
        let (missing, bit) = (self.missing_methods.get(usize::from(object.0))?, 1 << (id % 32));
        if missing.load(Relaxed) & bit != 0 {
            return None;
        }
        self.try_call(call).or_else(|| {
            missing.fetch_or(bit, Relaxed);
            None
        })
    }

    /// Runs a `write()` command by whichever way the kernel has.
    pub fn execute<C: Command>(&self, command: C, mut data: DriverData<'_>) -> Result<C::Reply> {
        let mut reply = C::Reply::new_zeroed();
        let (body, out) = (command.as_bytes(), reply.as_mut_bytes());
        self.invoke(C::CMD, body, out, data.lend())
            .unwrap_or_else(|| self.write_command(C::CMD, body, out, data))
            .map_err(|errno| explain!(errno, "the kernel refused {}", C::CMD))?;
        Ok(reply)
    }

    fn invoke(
        &self,
        cmd: Cmd,
        body: &[u8],
        reply: &mut [u8],
        data: DriverData<'_>,
    ) -> Option<Result<()>> {
        let mut call = Call::new(invoke_write::METHOD);
        call.constant(invoke_write::WRITE_CMD, cmd.0).input(invoke_write::CORE_IN, body);
        if !reply.is_empty() {
            call.output(invoke_write::CORE_OUT, reply);
        }
        self.prefer(call.driver(data))
    }

    /// `write()` wants the command and the driver's part in one buffer, and likewise the reply.
    fn write_command(
        &self,
        cmd: Cmd,
        body: &[u8],
        reply: &mut [u8],
        data: DriverData<'_>,
    ) -> Result<()> {
        let mut replies = [0u64; MESSAGE_BYTES / 8];
        let response = replies.as_mut_ptr().expose_provenance() as u64;
        let reply_bytes = reply.len() + data.output.len();
        if reply_bytes > MESSAGE_BYTES {
            return Err(Errno::ENOSPC);
        }

        let mut message = [0u64; MESSAGE_BYTES / 8];
        let mut room = message.as_mut_bytes();
        let mut append = |parts: &[&[u8]]| {
            let fits = parts.iter().all(|part| std::io::Write::write_all(&mut room, part).is_ok());
            if fits { Ok(MESSAGE_BYTES - room.len()) } else { Err(Errno::ENOSPC) }
        };
        let len = if cmd.is_extended() {
            let words = |bytes: &[u8]| (bytes.len() / 8) as u16;
            let header = CmdHeader { command: cmd, in_words: words(body), out_words: words(reply) };
            let extension = ExCmdHeader {
                response,
                provider_in_words: words(data.input),
                provider_out_words: words(data.output),
                cmd_hdr_reserved: 0,
            };
            append(&[header.as_bytes(), extension.as_bytes(), body, data.input])?
        } else {
            let header = legacy_header(cmd, body.len() + data.input.len(), reply_bytes);
            // The body of a command with a reply starts with that reply's address.
            let address = if reply.is_empty() { &[] } else { response.as_bytes() };
            let rest = body.get(address.len()..).unwrap_or_default();
            append(&[header.as_bytes(), address, rest, data.input])?
        };
        // SAFETY: `message` has `len` bytes, and tells the kernel to fill no more than `replies`.
        unsafe { self.write(message.as_ptr().cast(), len) }?;

        let places = reply.iter_mut().chain(data.output);
        places.zip(replies.as_bytes()).for_each(|(to, from)| *to = *from);
        Ok(())
    }

    /// # Safety
    /// `message` is a whole command of `len` bytes, whose reply buffer may be written.
    #[inline(always)]
    unsafe fn write(&self, message: *const u8, len: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        let written = unsafe { libc::write(self.fd, message.cast(), len) };
        if written < 0 { Err(Errno::last()) } else { Ok(()) }
    }

    /// Posts work requests by `write()`, which is cheaper than the ioctl, or by the ioctl where
    /// `write()` is refused. `cmd` is `POST_SEND` or `POST_RECV`, whose bodies are alike.
    ///
    /// On failure also returns how many requests the kernel counts before the one at fault.
    ///
    /// # Safety
    /// `words` is at most [`MAX_SUBMISSION_WORDS`] long. The first four are room for the header
    /// and `body`; the rest are initialised, with the requests and SGEs that `body` announces.
    #[inline(always)]
    pub unsafe fn submit(
        &self,
        cmd: Cmd,
        body: PostSend,
        words: &mut [MaybeUninit<u64>],
    ) -> Result<(), (Errno, Option<usize>)> {
        let mut reply = PostResp::default();
        let response = (&raw mut reply).expose_provenance() as u64;
        let len = size_of_val(words);
        let message = words.as_mut_ptr();
        // SAFETY: by the caller's promise. The command's reply buffer is `reply`.
        let written = unsafe {
            let header = legacy_header(cmd, len - size_of::<CmdHeader>(), size_of::<PostResp>());
            message.cast::<CmdHeader>().write(header);
            message.add(1).cast::<PostSend>().write(PostSend { response, ..body });
            if self.no_write.load(Relaxed) {
                Err(Errno::EACCES)
            } else {
                self.write(message.cast(), len)
            }
        };
        match written {
            Ok(()) => Ok(()),
            // SAFETY: every word is initialised now.
            Err(errno) => self.resubmit(errno, cmd, &mut reply, unsafe {
                core::slice::from_raw_parts(message.add(1).cast(), len - size_of::<CmdHeader>())
            }),
        }
    }

    #[cold]
    #[inline(never)]
    fn resubmit(
        &self,
        errno: Errno,
        cmd: Cmd,
        reply: &mut PostResp,
        body: &[u8],
    ) -> Result<(), (Errno, Option<usize>)> {
        let mut outcome = Err(errno);
        // The kernel checks credentials before it looks at the command, so nothing was posted.
        if errno == Errno::EACCES && reply.bad_wr == 0 {
            if let Some(second) = self.invoke(cmd, body, reply.as_mut_bytes(), DriverData::none()) {
                self.no_write.store(true, Relaxed);
                outcome = second;
            }
        }
        outcome.map_err(|errno| (errno, (reply.bad_wr as usize).checked_sub(1)))
    }
}

#[inline(always)]
fn legacy_header(command: Cmd, body_bytes: usize, reply_bytes: usize) -> CmdHeader {
    let in_words = ((size_of::<CmdHeader>() + body_bytes) / 4) as u16;
    CmdHeader { command, in_words, out_words: (reply_bytes / 4) as u16 }
}
