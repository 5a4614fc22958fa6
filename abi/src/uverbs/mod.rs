//! The kernel's uverbs interface: commands sent by `write()`, and the ioctl that supersedes them.
//!
//! A command is a [`CmdHeader`], its body, then the driver's own bytes. Its reply, likewise
//! followed by the driver's bytes, is stored at the address in the body's `response` field.
//! Extended commands carry that address, and the driver's lengths, in an [`ExCmdHeader`].

mod device;
pub mod ioctl;
mod memory;
mod queue;
mod work;

pub use device::*;
pub use memory::*;
pub use queue::*;
pub use work::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The value of `/sys/class/infiniband_verbs/abi_version`.
pub const ABI_VERSION: u32 = 6;

/// The layout of every struct in this module.
pub const LAYOUTS: &[&[crate::CLayout]] =
    &[device::LAYOUTS, ioctl::LAYOUTS, memory::LAYOUTS, queue::LAYOUTS, work::LAYOUTS];

const EXTENDED: u32 = 0x8000_0000;

c_enum! {
    /// The number of a `write()` command.
    Cmd: u32 {
        GET_CONTEXT = 0, QUERY_DEVICE = 1, QUERY_PORT = 2, ALLOC_PD = 3, DEALLOC_PD = 4,
        CREATE_AH = 5, DESTROY_AH = 8, REG_MR = 9, REREG_MR = 11, DEREG_MR = 13, ALLOC_MW = 14,
        DEALLOC_MW = 16, CREATE_COMP_CHANNEL = 17, CREATE_CQ = 18, RESIZE_CQ = 19, DESTROY_CQ = 20,
        POLL_CQ = 21, REQ_NOTIFY_CQ = 23, CREATE_QP = 24, QUERY_QP = 25, MODIFY_QP = 26,
        DESTROY_QP = 27, POST_SEND = 28, POST_RECV = 29, ATTACH_MCAST = 30, DETACH_MCAST = 31,
        CREATE_SRQ = 32, MODIFY_SRQ = 33, QUERY_SRQ = 34, DESTROY_SRQ = 35, POST_SRQ_RECV = 36,
        EX_QUERY_DEVICE = EXTENDED | 1, EX_CREATE_CQ = EXTENDED | 18, EX_CREATE_QP = EXTENDED | 24,
        EX_MODIFY_QP = EXTENDED | 26,
    }
}

impl Cmd {
    /// Whether an [`ExCmdHeader`] follows the [`CmdHeader`].
    pub const fn is_extended(self) -> bool {
        self.0 & EXTENDED != 0
    }
}

c_enum! {
    /// A kernel driver, as in `enum rdma_driver_id`.
    DriverId: u32 { UNKNOWN = 0, RXE = 14, HFI1 = 15, QIB = 16, EFA = 17 }
}

/// The body of a `write()` command.
pub trait Command: FromBytes + IntoBytes + Immutable {
    /// The command's number.
    const CMD: Cmd;
    /// What the kernel answers. `()` if nothing, and then the body has no `response` field.
    type Reply: FromBytes + IntoBytes + Immutable;
}

macro_rules! commands {
    ($($cmd:ident: $body:ty => $reply:ty,)*) => {$(
        impl Command for $body {
            const CMD: Cmd = Cmd::$cmd;
            type Reply = $reply;
        }
    )*};
}

commands! {
    GET_CONTEXT: GetContext => GetContextResp,
    QUERY_DEVICE: QueryDevice => QueryDeviceResp,
    QUERY_PORT: QueryPort => QueryPortResp,
    ALLOC_PD: AllocPd => AllocPdResp,
    DEALLOC_PD: DeallocPd => (),
    CREATE_AH: CreateAh => CreateAhResp,
    DESTROY_AH: DestroyAh => (),
    REG_MR: RegMr => RegMrResp,
    DEREG_MR: DeregMr => (),
    ALLOC_MW: AllocMw => AllocMwResp,
    DEALLOC_MW: DeallocMw => (),
    CREATE_COMP_CHANNEL: CreateCompChannel => CreateCompChannelResp,
    CREATE_CQ: CreateCq => CreateCqResp,
    RESIZE_CQ: ResizeCq => ResizeCqResp,
    DESTROY_CQ: DestroyCq => DestroyCqResp,
    POLL_CQ: PollCq => PollCqResp,
    REQ_NOTIFY_CQ: ReqNotifyCq => (),
    CREATE_QP: CreateQp => CreateQpResp,
    QUERY_QP: QueryQp => QueryQpResp,
    MODIFY_QP: ModifyQp => (),
    DESTROY_QP: DestroyQp => DestroyQpResp,
    POST_SEND: PostSend => PostResp,
    POST_RECV: PostRecv => PostResp,
    ATTACH_MCAST: AttachMcast => (),
    DETACH_MCAST: DetachMcast => (),
    CREATE_SRQ: CreateSrq => CreateSrqResp,
    MODIFY_SRQ: ModifySrq => (),
    QUERY_SRQ: QuerySrq => QuerySrqResp,
    DESTROY_SRQ: DestroySrq => DestroySrqResp,
    POST_SRQ_RECV: PostSrqRecv => PostResp,
    EX_QUERY_DEVICE: ExQueryDevice => ExQueryDeviceResp,
    EX_CREATE_CQ: ExCreateCq => ExCreateCqResp,
    EX_CREATE_QP: ExCreateQp => ExCreateQpResp,
    EX_MODIFY_QP: ExModifyQp => ExModifyQpResp,
}
