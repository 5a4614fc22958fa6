//! Completion queues.

use ferrule_abi::uverbs::ioctl::create_cq;
use ferrule_abi::uverbs::{CreateCq, ExCreateCq, ReqNotifyCq, ResizeCq};
use ferrule_abi::verbs::{CompChannel, CqEx, CqFlags, WcFields};

use super::{New, Object, Pd, diagnosis};
use crate::kernel::{Call, DriverData, Handle, Kernel, Kind};
use crate::lock::Sharing;
use crate::log::diagnose;
use crate::{Errno, Provider, Result, bail, explain};

/// A completion queue of provider `P`.
pub type Cq<P> = Object<CqEx, <P as Provider>::Cq>;

/// The kernel's flags for a CQ with timestamps, and for one that ignores overruns.
const TIMESTAMPS: u32 = 1;
const IGNORE_OVERRUN: u32 = 2;

/// What the application asked of a CQ.
pub struct CqRequest<'a> {
    /// The least number of completions to hold. A negative `int` is a large number here.
    pub depth: u32,
    /// The interrupt vector.
    pub comp_vector: u32,
    /// The fields that the iterator must offer. `None` for `ibv_create_cq`.
    pub fields: Option<WcFields>,
    /// Flags of an extended CQ.
    pub flags: CqFlags,
    /// The parent domain of an extended CQ.
    pub domain: Option<&'a Pd>,
    /// The completion channel and its descriptor.
    pub channel: Option<(*mut CompChannel, i32)>,
}

impl CqRequest<'_> {
    /// Whether completion events are wanted.
    pub fn has_channel(&self) -> bool {
        self.channel.is_some()
    }

    /// Whether polling the CQ needs its lock.
    pub fn sharing(&self) -> Sharing {
        if self.flags.contains(CqFlags::SINGLE_THREADED) {
            return Sharing::Exclusive;
        }
        self.domain.map_or(Sharing::Shared, Pd::sharing)
    }

    /// Refuses whatever a ring of plain [`Wc`](ferrule_abi::verbs::Wc)s can't give.
    pub fn check_is_standard(&self) -> Result<()> {
        let fields = self.fields.unwrap_or_default().difference(WcFields::STANDARD);
        if !fields.is_empty() {
            bail!(EOPNOTSUPP, "completions have no {fields}; ask for the standard fields");
        }
        let flags = self.flags.difference(CqFlags::SINGLE_THREADED);
        if !flags.is_empty() {
            bail!(EOPNOTSUPP, "CQ flag {flags} is not supported; only SINGLE_THREADED is");
        }
        Ok(())
    }

    fn kernel_flags(&self) -> u32 {
        let clocks = WcFields::COMPLETION_TIMESTAMP | WcFields::COMPLETION_TIMESTAMP_WALLCLOCK;
        let timestamps = self.fields.is_some_and(|fields| fields.intersects(clocks));
        let overrun = self.flags.contains(CqFlags::IGNORE_OVERRUN);
        (u32::from(timestamps) * TIMESTAMPS) | (u32::from(overrun) * IGNORE_OVERRUN)
    }
}

/// Part of a dmabuf that is to hold a CQ's ring, in place of the kernel's own memory.
#[derive(Clone, Copy, Debug)]
pub struct CqBuffer {
    /// The dmabuf.
    pub fd: i32,
    /// Where the ring starts in it.
    pub offset: u64,
    /// How many bytes are offered.
    pub length: u64,
}

impl<T> New<CqEx, T> {
    /// Creates a CQ of `depth` entries, which the provider may have rounded up from the request's.
    pub fn create_cq(
        kernel: &'static Kernel,
        request: &CqRequest<'_>,
        depth: u32,
        buffer: Option<CqBuffer>,
        data: DriverData<'_>,
    ) -> Result<Self> {
        Self::with(|head, user_handle| {
            let command = ExCreateCq {
                user_handle,
                cqe: depth,
                comp_vector: request.comp_vector,
                comp_channel: request.channel.map_or(-1, |(_, fd)| fd),
                flags: request.kernel_flags(),
                ..Default::default()
            };
            let (handle, granted) = send_create(kernel, command, buffer, data)
                .map_err(|errno| explain_create(errno, kernel, command))?;
            head.cq.context = kernel.context();
            head.cq.channel = request.channel.map_or(core::ptr::null_mut(), |(channel, _)| channel);
            (head.cq.handle, head.cq.cqe) = (handle, granted as i32);
            Ok(Handle::new(kernel, Kind::Cq, handle))
        })
    }

    /// How many completions the kernel says that the CQ holds.
    pub fn depth(&self) -> u32 {
        self.head.cq.cqe as u32
    }
}

/// Returns the handle and the depth.
fn send_create(
    kernel: &Kernel,
    command: ExCreateCq,
    buffer: Option<CqBuffer>,
    mut data: DriverData<'_>,
) -> Result<(u32, u32)> {
    let ExCreateCq { user_handle, cqe, comp_vector, comp_channel, flags, .. } = command;
    let mut granted = 0;
    let mut call = Call::new(create_cq::METHOD);
    call.new_handle(create_cq::HANDLE)
        .output(create_cq::RESP_CQE, &mut granted)
        .value(create_cq::CQE, cqe)
        .value(create_cq::USER_HANDLE, user_handle)
        .value(create_cq::COMP_VECTOR, comp_vector)
        .fd(create_cq::EVENT_FD, kernel.async_fd())
        .optional()
        .driver(data.lend());
    if comp_channel >= 0 {
        call.fd(create_cq::COMP_CHANNEL, comp_channel);
    }
    if flags != 0 {
        call.value(create_cq::FLAGS, flags);
    }
    let outcome = match buffer {
        Some(CqBuffer { fd, offset, length }) => Some(
            kernel.call(
                call.fd(create_cq::BUFFER_FD, fd)
                    .value(create_cq::BUFFER_OFFSET, offset)
                    .value(create_cq::BUFFER_LENGTH, length),
            ),
        ),
        None => kernel.prefer(&mut call),
    };
    let handle = call.created();
    let reply = match outcome {
        Some(outcome) => return outcome.map(|()| (handle, granted)),
        None if flags != 0 => kernel.execute(command, data)?.base,
        None => {
            let plain =
                CreateCq { user_handle, cqe, comp_vector, comp_channel, ..Default::default() };
            kernel.execute(plain, data)?
        }
    };
    Ok((reply.cq_handle, reply.cqe))
}

fn explain_create(errno: Errno, kernel: &Kernel, command: ExCreateCq) -> Errno {
    let (depth, vector) = (command.cqe, command.comp_vector);
    match errno {
        Errno::EOPNOTSUPP if command.flags != 0 => {
            explain!(errno, "the device has no timestamps and no IGNORE_OVERRUN; leave them out")
        }
        Errno::EINVAL => diagnose(errno, |out| diagnosis::create_cq(out, kernel, depth, vector)),
        Errno::ENOMEM => explain!(errno, "no room for a CQ of {depth} entries; destroy some CQs"),
        _ => errno,
    }
}

impl<T> Object<CqEx, T> {
    /// Has the kernel send an event at the next completion.
    pub fn request_notification(&self, solicited_only: bool) -> Result<()> {
        let command =
            ReqNotifyCq { cq_handle: self.handle(), solicited_only: solicited_only.into() };
        self.kernel().execute(command, DriverData::none())
    }

    /// Has the kernel resize the CQ. Returns the new depth.
    pub fn resize(&self, depth: u32, data: DriverData<'_>) -> Result<u32> {
        let (kernel, cq_handle) = (self.kernel(), self.handle());
        let reply = kernel.execute(ResizeCq { response: 0, cq_handle, cqe: depth }, data);
        let granted = reply.map_err(|errno| {
            explain!(
                errno,
                "the kernel refused {} entries; use 1 to max_cqe ({}), and no fewer than are \
                 waiting to be polled",
                depth as i32,
                kernel.limits().max_cqe
            )
        })?;
        Ok(granted.cqe)
    }
}
