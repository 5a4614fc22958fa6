//! RDMA netlink's client `NLDEV`, which lists devices and what has been made on them.
//!
//! A datagram is a run of messages, each a [`Header`] and a run of attributes. Both kinds of item
//! start with their length, and are padded to four bytes.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The type of the message that acknowledges or refuses a request. It starts with minus an errno.
pub const ERROR: u16 = 2;
/// The type of the message that ends a dump. It holds minus an errno.
pub const DONE: u16 = 3;
/// Types below this are netlink's own.
pub const MIN_TYPE: u16 = 0x10;

const NLDEV: u16 = 5;
const COMMAND_BITS: u32 = 10;
const ATTR_TYPE_MASK: u16 = 0x3fff;
const ALIGNMENT: usize = 4;

c_enum! {
    /// A command.
    Cmd: u16 {
        GET = 1, SET = 2, NEWLINK = 3, DELLINK = 4, PORT_GET = 5, SYS_GET = 6, SYS_SET = 7,
        RES_GET = 9, RES_QP_GET = 10, RES_CM_ID_GET = 11, RES_CQ_GET = 12, RES_MR_GET = 13,
        RES_PD_GET = 14, GET_CHARDEV = 15, STAT_SET = 16, STAT_GET = 17, STAT_DEL = 18,
        RES_QP_GET_RAW = 19, RES_CQ_GET_RAW = 20, RES_MR_GET_RAW = 21, RES_CTX_GET = 22,
        RES_SRQ_GET = 23, STAT_GET_STATUS = 24,
    }
}

impl Cmd {
    /// The type of the command's requests and replies.
    pub fn message_type(self) -> u16 {
        NLDEV << COMMAND_BITS | self.0
    }

    /// The command that a message's type names, unless that is another client's.
    pub fn of(message_type: u16) -> Option<Self> {
        let command = Self(message_type & ((1 << COMMAND_BITS) - 1));
        (command.message_type() == message_type).then_some(command)
    }
}

c_enum! {
    /// The type of an attribute.
    Attr: u16 {
        DEV_INDEX = 1, DEV_NAME = 2, PORT_INDEX = 3, CAP_FLAGS = 4, FW_VERSION = 5, NODE_GUID = 6,
        SYS_IMAGE_GUID = 7, SUBNET_PREFIX = 8, LID = 9, SM_LID = 10, LMC = 11, PORT_STATE = 12,
        PORT_PHYS_STATE = 13, DEV_NODE_TYPE = 14, RES_SUMMARY = 15, RES_SUMMARY_ENTRY = 16,
        RES_SUMMARY_ENTRY_NAME = 17, RES_SUMMARY_ENTRY_CURR = 18, RES_QP = 19, RES_QP_ENTRY = 20,
        RES_LQPN = 21, RES_RQPN = 22, RES_RQ_PSN = 23, RES_SQ_PSN = 24, RES_PATH_MIG_STATE = 25,
        RES_TYPE = 26, RES_STATE = 27, RES_PID = 28, RES_CM_ID = 30, RES_CM_ID_ENTRY = 31,
        RES_PS = 32, RES_SRC_ADDR = 33, RES_DST_ADDR = 34, RES_CQ = 35, RES_CQ_ENTRY = 36,
        RES_CQE = 37, RES_USECNT = 38, RES_MR = 40, RES_MR_ENTRY = 41, RES_MRLEN = 45, RES_PD = 46,
        RES_PD_ENTRY = 47, NDEV_INDEX = 50, NDEV_NAME = 51, RES_PDN = 60, RES_CQN = 61,
        RES_MRN = 62, RES_CM_IDN = 63, RES_CTXN = 64, SYS_NETNS_MODE = 66, DEV_PROTOCOL = 67,
        CHARDEV_TYPE = 69, CHARDEV_NAME = 70, CHARDEV_ABI = 71, CHARDEV = 72, UVERBS_DRIVER_ID = 73,
        STAT_MODE = 74, STAT_RES = 75, STAT_HWCOUNTERS = 80, STAT_HWCOUNTER_ENTRY = 81,
        STAT_HWCOUNTER_ENTRY_NAME = 82, STAT_HWCOUNTER_ENTRY_VALUE = 83, DEV_DIM = 84, RES_CTX = 86,
        RES_CTX_ENTRY = 87, RES_SRQ = 88, RES_SRQ_ENTRY = 89, RES_SRQN = 90, MIN_RANGE = 91,
        MAX_RANGE = 92, SYS_COPY_ON_FORK = 93, STAT_HWCOUNTER_INDEX = 94,
    }
}

c_enum! {
    /// The state of a connection manager's id, as [`Attr::RES_STATE`] gives it.
    CmState: u8 {
        IDLE = 0, ADDR_QUERY = 1, ADDR_RESOLVED = 2, ROUTE_QUERY = 3, ROUTE_RESOLVED = 4,
        CONNECT = 5, DISCONNECT = 6, ADDR_BOUND = 7, LISTEN = 8,
    }
}

c_flags! {
    /// A message's flags. `CAPPED` marks an [`ERROR`] that repeats only the request's header.
    Flags: u16 { REQUEST = 1, MULTI = 2, ACK = 4, CAPPED = 0x100, DUMP = 0x300 }
}

wire_structs! {
    /// The start of a message. Its length includes the header.
    Header = "nlmsghdr", 16 {
        nlmsg_len: u32, nlmsg_type: u16, nlmsg_flags: Flags, nlmsg_seq: u32, nlmsg_pid: u32,
    }

    /// The start of an attribute. Its length includes the header.
    AttrHeader = "nlattr", 4 { nla_len: u16, nla_type: u16 }
}

/// Every struct above, for comparing with C's headers.
pub const C_LAYOUTS: &[crate::CLayout] = LAYOUTS;

/// The header and body of each item, up to the first that is malformed.
fn items<H: FromBytes>(mut bytes: &[u8], len: fn(&H) -> usize) -> impl Iterator<Item = (H, &[u8])> {
    core::iter::from_fn(move || {
        let (header, _) = H::read_from_prefix(bytes).ok()?;
        let body = bytes.get(size_of::<H>()..len(&header))?;
        bytes = bytes.get(len(&header).next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        Some((header, body))
    })
}

/// The header and body of each message, up to the first that is malformed.
pub fn messages(datagram: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    items(datagram, |header: &Header| header.nlmsg_len as usize)
}

/// A message, with the length filled into its header. The body is padded already.
pub fn message(header: Header, body: &[u8]) -> Vec<u8> {
    let nlmsg_len = (size_of::<Header>() + body.len()) as u32;
    [Header { nlmsg_len, ..header }.as_bytes(), body].concat()
}

/// A run of attributes to read. Those from the first malformed one on count as absent.
#[derive(Clone, Copy, Debug)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// The contents of each attribute of one type.
    pub fn all(self, attr: Attr) -> impl Iterator<Item = Self> {
        items(self.0, |header: &AttrHeader| header.nla_len.into())
            .filter(move |(header, _)| header.nla_type & ATTR_TYPE_MASK == attr.0)
            .map(|(_, body)| Self(body))
    }

    /// The contents of an attribute. As in the kernel, the last of its type counts.
    pub fn find(self, attr: Attr) -> Option<Self> {
        self.all(attr).last()
    }

    /// An attribute's value, if it is long enough.
    pub fn get<T: FromBytes>(self, attr: Attr) -> Option<T> {
        Some(T::read_from_prefix(self.find(attr)?.0).ok()?.0)
    }

    /// An attribute's text, if it ends in a zero.
    pub fn text(self, attr: Attr) -> Option<&'a str> {
        core::ffi::CStr::from_bytes_until_nul(self.find(attr)?.0).ok()?.to_str().ok()
    }
}

/// A run of attributes being written.
#[derive(Clone, Debug, Default)]
pub struct Body(pub Vec<u8>);

impl Body {
    /// Adds an attribute. One of 64 KiB or more is unreadable, so check a message's length.
    pub fn with(self, attr: Attr, value: impl IntoBytes + Immutable) -> Self {
        self.with_bytes(attr, value.as_bytes())
    }

    /// Adds an attribute if it has a value.
    pub fn with_some(self, attr: Attr, value: Option<impl IntoBytes + Immutable>) -> Self {
        value.into_iter().fold(self, |body, value| body.with(attr, value))
    }

    /// Adds an attribute unless its text is empty.
    pub fn with_text(self, attr: Attr, text: &str) -> Self {
        if text.is_empty() {
            self
        } else {
            self.with_bytes(attr, &[text.as_bytes(), &[0]].concat())
        }
    }

    /// Adds an attribute of the type `table`, which holds one of the type `entry` for each of `rows`.
    pub fn with_table(
        self,
        (table, entry): (Attr, Attr),
        rows: impl IntoIterator<Item = Self>,
    ) -> Self {
        let rows = rows.into_iter().fold(Self::default(), |all, row| all.with_bytes(entry, &row.0));
        self.with_bytes(table, &rows.0)
    }

    fn with_bytes(mut self, attr: Attr, bytes: &[u8]) -> Self {
        let nla_len = u16::try_from(size_of::<AttrHeader>() + bytes.len()).unwrap_or(0);
        self.0.extend(AttrHeader { nla_len, nla_type: attr.0 }.as_bytes().iter().chain(bytes));
        self.0.resize(self.0.len().next_multiple_of(ALIGNMENT), 0);
        self
    }
}
