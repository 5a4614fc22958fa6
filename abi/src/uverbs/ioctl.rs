//! The uverbs ioctl: a method of an object, with a list of numbered attributes.
//!
//! An input of up to 8 bytes travels in [`Attr::data`] itself; a longer one, and every output, by
//! address. Handles and descriptors travel in `data` with a length of 0.

use super::DriverId;

/// The request number, `RDMA_VERBS_IOCTL`.
pub const REQUEST: u32 = 0xc018_1b01;

/// The first id of a driver's own methods and attributes.
pub const DRIVER_NAMESPACE: u16 = 0x1000;
/// The attribute that holds the driver's part of a command.
pub const UHW_IN: u16 = DRIVER_NAMESPACE;
/// The attribute that holds the driver's part of a reply.
pub const UHW_OUT: u16 = DRIVER_NAMESPACE + 1;

c_flags! {
    /// [`Attr::flags`]. The kernel refuses a `MANDATORY` attribute that it does not know, and
    /// marks each output that it wrote.
    AttrFlags: u16 { MANDATORY = 1, VALID_OUTPUT = 2 }

    /// What the kernel's core supports, from [`get_context`].
    CoreSupport: u64 { OPTIONAL_MR_ACCESS = 1, ROBUST_UDATA = 2 }
}

c_enum! {
    /// A kind of kernel object.
    Object: u16 {
        DEVICE = 0, PD = 1, COMP_CHANNEL = 2, CQ = 3, QP = 4, SRQ = 5, AH = 6, MR = 7, MW = 8,
        ASYNC_EVENT = 16, COMP_CNTR = 19,
    }

    /// What [`BufferDesc::addr`] is: an offset in a dmabuf, or a virtual address.
    BufferType: u32 { DMABUF = 0, VA = 1 }

    /// One of a completion counter's two values.
    CounterEntry: u8 { COMPLETIONS = 0, ERRORS = 1 }

    /// How [`modify_comp_cntr`] changes a value.
    CounterChange: u8 { SET = 0, INCREMENT = 1 }
}

/// The bit of [`create_qp::FLAGS`] that stands for `sq_sig_all`.
pub const QP_CREATE_SQ_SIG_ALL: u32 = 1 << 12;

wire_structs! {
    /// Starts an ioctl; `num_attrs` [`Attr`]s follow. `length` covers both.
    Header = "ib_uverbs_ioctl_hdr", 24 {
        length: u16, object_id: Object, method_id: u16, num_attrs: u16, reserved1: u64,
        driver_id: DriverId, reserved2: u32,
    }

    /// One argument or result.
    Attr = "ib_uverbs_attr", 16 {
        attr_id: u16, len: u16, flags: AttrFlags, attr_data: u16, data: u64,
    }

    /// Memory that user space gives the kernel for a queue or a counter.
    BufferDesc = "ib_uverbs_buffer_desc", 32 {
        r#type: BufferType, fd: i32, flags: u32, optional_flags: u32, addr: u64, length: u64,
    }
}

/// A method of a kind of object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Method {
    /// The kind of object.
    pub object: Object,
    /// The method's number within that kind.
    pub id: u16,
}

impl core::fmt::Display for Method {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(formatter, "method {} of {}", self.id, self.object)
    }
}

/// One module for each method, holding its `METHOD` and its attribute ids.
macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident = $object:ident[$id:literal] {
        $($attr:ident = $value:literal),* $(,)?
    })*) => {$(
        $(#[$doc])*
        #[allow(missing_docs, reason = "named as in C")]
        pub mod $name {
            use super::{Method, Object};
            pub const METHOD: Method = Method { object: Object::$object, id: $id };
            $(pub const $attr: u16 = $value;)*
        }
    )*};
}

methods! {
    /// Runs a `write()` command. With no body, `QUERY_DEVICE` gives ENOSPC: the test for support.
    invoke_write = DEVICE[0] { CORE_IN = 0, CORE_OUT = 1, WRITE_CMD = 2 }

    /// Asks for a port's state.
    query_port = DEVICE[2] { PORT_NUM = 0, RESP = 1 }

    /// Makes the descriptor a verbs context, with no `async_fd` yet.
    get_context = DEVICE[3] { NUM_COMP_VECTORS = 0, CORE_SUPPORT = 1, FD_ARR = 2 }

    /// Describes an existing context.
    query_context = DEVICE[4] { NUM_COMP_VECTORS = 0, CORE_SUPPORT = 1 }

    /// Lists every GID.
    query_gid_table = DEVICE[5] {
        ENTRY_SIZE = 0, FLAGS = 1, RESP_ENTRIES = 2, RESP_NUM_ENTRIES = 3,
    }

    /// Asks for one GID.
    query_gid_entry = DEVICE[6] { PORT = 0, GID_INDEX = 1, FLAGS = 2, RESP_ENTRY = 3 }

    /// Asks for a port's speed, in units of 100 Mb/s.
    query_port_speed = DEVICE[7] { PORT_NUM = 0, RESP = 1 }

    /// Asks for the limits of completion counters.
    query_comp_cntr_caps = DEVICE[8] {
        MAX_COUNTERS = 0, MAX_VALUE = 1, SUPPORTED_QP_ATTACH_OPS = 2,
    }

    /// Frees a protection domain.
    destroy_pd = PD[0] { HANDLE = 0 }

    /// Makes a CQ.
    create_cq = CQ[0] {
        HANDLE = 0, CQE = 1, USER_HANDLE = 2, COMP_CHANNEL = 3, COMP_VECTOR = 4, FLAGS = 5,
        RESP_CQE = 6, EVENT_FD = 7, BUFFER_VA = 8, BUFFER_LENGTH = 9, BUFFER_FD = 10,
        BUFFER_OFFSET = 11, BUF_UMEM = 12,
    }

    /// Frees a CQ.
    destroy_cq = CQ[1] { HANDLE = 0, RESP = 1 }

    /// Makes a QP.
    create_qp = QP[0] {
        HANDLE = 0, XRCD_HANDLE = 1, PD_HANDLE = 2, SRQ_HANDLE = 3, SEND_CQ_HANDLE = 4,
        RECV_CQ_HANDLE = 5, IND_TABLE_HANDLE = 6, USER_HANDLE = 7, CAP = 8, TYPE = 9, FLAGS = 10,
        SOURCE_QPN = 11, EVENT_FD = 12, RESP_CAP = 13, RESP_QP_NUM = 14, BUF_UMEM = 15,
        RQ_BUF_UMEM = 16, SQ_BUF_UMEM = 17,
    }

    /// Frees a QP.
    destroy_qp = QP[1] { HANDLE = 0, RESP = 1 }

    /// Has a counter count some of a QP's operations.
    attach_comp_cntr = QP[2] { HANDLE = 0, CNTR_HANDLE = 1, OP_MASK = 2 }

    /// Makes an SRQ.
    create_srq = SRQ[0] {
        HANDLE = 0, PD_HANDLE = 1, XRCD_HANDLE = 2, CQ_HANDLE = 3, USER_HANDLE = 4, MAX_WR = 5,
        MAX_SGE = 6, LIMIT = 7, MAX_NUM_TAGS = 8, TYPE = 9, EVENT_FD = 10, RESP_MAX_WR = 11,
        RESP_MAX_SGE = 12, RESP_SRQ_NUM = 13,
    }

    /// Frees an SRQ.
    destroy_srq = SRQ[1] { HANDLE = 0, RESP = 1 }

    /// Frees an address handle.
    destroy_ah = AH[0] { HANDLE = 0 }

    /// Deregisters a region.
    destroy_mr = MR[1] { HANDLE = 0 }

    /// Frees a memory window.
    destroy_mw = MW[0] { HANDLE = 0 }

    /// Prefetches pages of on-demand regions.
    advise_mr = MR[2] { PD_HANDLE = 0, ADVICE = 1, FLAGS = 2, SGE_LIST = 3 }

    /// Describes a region.
    query_mr = MR[3] { HANDLE = 0, RESP_LKEY = 1, RESP_RKEY = 2, RESP_LENGTH = 3, RESP_IOVA = 4 }

    /// Registers part of a dmabuf.
    reg_dmabuf_mr = MR[4] {
        HANDLE = 0, PD_HANDLE = 1, OFFSET = 2, LENGTH = 3, IOVA = 4, FD = 5, ACCESS_FLAGS = 6,
        RESP_LKEY = 7, RESP_RKEY = 8,
    }

    /// Registers memory or part of a dmabuf.
    reg_mr = MR[5] {
        HANDLE = 0, PD_HANDLE = 1, DMA_HANDLE = 2, IOVA = 3, ADDR = 4, LENGTH = 5, ACCESS_FLAGS = 6,
        FD = 7, FD_OFFSET = 8, RESP_LKEY = 9, RESP_RKEY = 10,
    }

    /// Opens a descriptor for asynchronous events.
    alloc_async_event = ASYNC_EVENT[0] { FD_HANDLE = 0 }

    /// Makes a completion counter.
    create_comp_cntr = COMP_CNTR[0] { HANDLE = 0 }

    /// Frees a completion counter.
    destroy_comp_cntr = COMP_CNTR[1] { HANDLE = 0 }

    /// Sets or raises a counter's value.
    modify_comp_cntr = COMP_CNTR[2] { HANDLE = 0, ENTRY = 1, OP = 2, VALUE = 3 }

    /// Reads a counter's value.
    read_comp_cntr = COMP_CNTR[3] { HANDLE = 0, ENTRY = 1, RESP_VALUE = 2 }
}
