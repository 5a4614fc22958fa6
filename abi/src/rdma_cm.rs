//! The kernel's connection manager: commands written to `/dev/infiniband/rdma_cm`.
//!
//! A command is a [`CmdHeader`] and its body. A reply is stored at the body's `response`.

use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::uverbs::AhAttr;
use crate::verbs::{Access, QpAttrMask};

/// The value of `/sys/class/misc/rdma_cm/abi_version`.
pub const ABI_VERSION: u32 = 4;
/// The family of a [`SockaddrIb`].
pub const AF_IB: u16 = 27;
/// The Q_Key of datagram ids, outside the IPoIB port space.
pub const UDP_QKEY: u32 = 0x0123_4567;
/// The flags of the one [`PathData`] that a connection uses: primary, and good for all traffic.
pub const PRIMARY_PATH: u32 = 0x2b;

c_enum! {
    /// The number of a command.
    Cmd: u32 {
        CREATE_ID = 0, DESTROY_ID = 1, BIND_IP = 2, RESOLVE_IP = 3, RESOLVE_ROUTE = 4,
        QUERY_ROUTE = 5, CONNECT = 6, LISTEN = 7, ACCEPT = 8, REJECT = 9, DISCONNECT = 10,
        INIT_QP_ATTR = 11, GET_EVENT = 12, GET_OPTION = 13, SET_OPTION = 14, NOTIFY = 15,
        JOIN_IP_MCAST = 16, LEAVE_MCAST = 17, MIGRATE_ID = 18, QUERY = 19, BIND = 20,
        RESOLVE_ADDR = 21, JOIN_MCAST = 22,
    }
}

c_enum! {
    /// A set of port numbers. It is also the part of a service id above the port.
    PortSpace: u16 { IPOIB = 0x0002, TCP = 0x0106, UDP = 0x0111, IB = 0x013f }
}

c_enum! {
    /// What an event reports.
    CmEvent: u32 {
        ADDR_RESOLVED = 0, ADDR_ERROR = 1, ROUTE_RESOLVED = 2, ROUTE_ERROR = 3,
        CONNECT_REQUEST = 4, CONNECT_RESPONSE = 5, CONNECT_ERROR = 6, UNREACHABLE = 7,
        REJECTED = 8, ESTABLISHED = 9, DISCONNECTED = 10, DEVICE_REMOVAL = 11,
        MULTICAST_JOIN = 12, MULTICAST_ERROR = 13, ADDR_CHANGE = 14, TIMEWAIT_EXIT = 15,
    }
}

c_enum! {
    /// What a [`Query`] asks for.
    QueryOption: u32 { ADDR = 0, PATH = 1, GID = 2 }
}

c_enum! {
    /// How a [`JoinMcast`] joins.
    JoinFlag: u16 { FULLMEMBER = 0, SENDONLY_FULLMEMBER = 1 }
}

c_enum! {
    /// Why a connection is rejected, in InfiniBand's numbers.
    RejectReason: u8 {
        TIMEOUT = 4, INVALID_SERVICE_ID = 8, STALE_CONN = 10, CONSUMER_DEFINED = 28,
        VENDOR_OPTION_NOT_SUPPORTED = 35,
    }
}

/// The `level` and `optname` of each [`SetOption`].
#[allow(missing_docs, reason = "named as in C")]
pub mod option {
    pub const ID_TOS: (u32, u32) = (0, 0);
    pub const ID_REUSEADDR: (u32, u32) = (0, 1);
    pub const ID_AFONLY: (u32, u32) = (0, 2);
    pub const ID_ACK_TIMEOUT: (u32, u32) = (0, 3);
    pub const IB_PATH: (u32, u32) = (1, 1);
}

/// An array that is too long to have a default of its own.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Bytes<const N: usize>(pub [u8; N]);

impl<const N: usize> Default for Bytes<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

/// The 36 bytes that carry IP addresses at the start of a request's private data.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct IpHeader {
    /// Always 0.
    pub version: u8,
    /// 4 or 6, in the upper half.
    pub ip_version: u8,
    /// The sender's port.
    pub port: U16,
    /// The sender's address. An IPv4 address is in the last four bytes.
    pub source: [u8; 16],
    /// The receiver's.
    pub destination: [u8; 16],
}
crate::assert_layout!(IpHeader, 36);

/// The layout of every struct in this module that has one in C.
pub const C_LAYOUTS: &[crate::CLayout] = LAYOUTS;

wire_structs! {
    /// An IPv4 address.
    SockaddrIn = "sockaddr_in", 16 {
        sin_family: u16, sin_port: U16, sin_addr: [u8; 4], sin_zero: [u8; 8],
    }

    /// An IPv6 address.
    SockaddrIn6 = "sockaddr_in6", 28 {
        sin6_family: u16, sin6_port: U16, sin6_flowinfo: U32, sin6_addr: [u8; 16],
        sin6_scope_id: u32,
    }

    /// A GID and a service id.
    SockaddrIb = "sockaddr_ib", 48 {
        sib_family: u16, sib_pkey: U16, sib_flowinfo: U32, sib_addr: [u8; 16], sib_sid: U64,
        sib_sid_mask: U64, sib_scope_id: u64,
    }

    /// Starts each command. `in` is the length of the body, and `out` the room for the reply.
    CmdHeader = "rdma_ucm_cmd_hdr", 8 { cmd: Cmd, r#in: u16, out: u16 }

    /// Makes an id, and is answered with its number. `uid` comes back in its events.
    CreateId = "rdma_ucm_create_id", 24 {
        uid: u64, response: u64, ps: PortSpace, qp_type: u8, reserved: [u8; 5],
    }

    /// Frees an id or leaves a group, and is answered with how many of its events have been read.
    DestroyId = "rdma_ucm_destroy_id", 16 { response: u64, id: u32, reserved: u32 }

    /// The older form of [`Bind`].
    BindIp = "rdma_ucm_bind_ip", 40 { response: u64, addr: [u8; 28], id: u32 }

    /// Gives an id its own address.
    Bind = "rdma_ucm_bind", 136 { id: u32, addr_size: u16, reserved: u16, addr: Bytes<128> }

    /// The older form of [`ResolveAddr`].
    ResolveIp = "rdma_ucm_resolve_ip", 64 {
        src_addr: [u8; 28], dst_addr: [u8; 28], id: u32, timeout_ms: u32,
    }

    /// Finds the device that reaches an address.
    ResolveAddr = "rdma_ucm_resolve_addr", 272 {
        id: u32, timeout_ms: u32, src_size: u16, dst_size: u16, reserved: u32,
        src_addr: Bytes<128>, dst_addr: Bytes<128>,
    }

    /// Finds the path to a resolved address.
    ResolveRoute = "rdma_ucm_resolve_route", 8 { id: u32, timeout_ms: u32 }

    /// Asks about an id. `QUERY_ROUTE` ignores the option.
    Query = "rdma_ucm_query", 16 { response: u64, id: u32, option: QueryOption }

    /// A path, as [`QueryRouteResp`] has it.
    UserPathRec = "ib_user_path_rec", 64 {
        dgid: [u8; 16], sgid: [u8; 16], dlid: U16, slid: U16, raw_traffic: u32, flow_label: U32,
        reversible: u32, mtu: u32, pkey: U16, hop_limit: u8, traffic_class: u8, numb_path: u8,
        sl: u8, mtu_selector: u8, rate_selector: u8, rate: u8, packet_life_time_selector: u8,
        packet_life_time: u8, preference: u8,
    }

    /// The reply to `QUERY_ROUTE`.
    QueryRouteResp = "rdma_ucm_query_route_resp", 208 {
        node_guid: u64, ib_route: [UserPathRec; 2], src_addr: [u8; 28], dst_addr: [u8; 28],
        num_paths: u32, port_num: u8, reserved: [u8; 3], ibdev_index: u32, reserved1: u32,
    }

    /// The reply to a [`Query`] for addresses or GIDs.
    QueryAddrResp = "rdma_ucm_query_addr_resp", 280 {
        node_guid: u64, port_num: u8, reserved: u8, pkey: U16, src_size: u16, dst_size: u16,
        src_addr: Bytes<128>, dst_addr: Bytes<128>, ibdev_index: u32, reserved1: u32,
    }

    /// Starts the reply to a [`Query`] for paths. Each [`PathData`] follows.
    QueryPathResp = "rdma_ucm_query_path_resp", 8 { num_paths: u32, reserved: u32 }

    /// A path as the subnet administrator gives it. The upper two bits of `mtu`, `rate` and
    /// `packetlifetime` say how the rest compares.
    PathRecord = "ibv_path_record", 64 {
        service_id: U64, dgid: [u8; 16], sgid: [u8; 16], dlid: U16, slid: U16,
        flowlabel_hoplimit: U32, tclass: u8, reversible_numpath: u8, pkey: U16, qosclass_sl: U16,
        mtu: u8, rate: u8, packetlifetime: u8, preference: u8, reserved: [u8; 6],
    }

    /// A path, and what it is for.
    PathData = "ib_path_rec_data", 72 { flags: u32, reserved: u32, path_rec: PathRecord }

    /// What one end of a connection tells the other.
    ConnParam = "rdma_ucm_conn_param", 272 {
        qp_num: u32, qkey: u32, private_data: Bytes<256>, private_data_len: u8, srq: u8,
        responder_resources: u8, initiator_depth: u8, flow_control: u8, retry_count: u8,
        rnr_retry_count: u8, valid: u8,
    }

    /// Where to send datagrams.
    UdParam = "rdma_ucm_ud_param", 304 {
        qp_num: u32, qkey: u32, ah_attr: AhAttr, private_data: Bytes<256>, private_data_len: u8,
        reserved: [u8; 7],
    }

    /// A vendor's own options for a connection.
    Ece = "rdma_ucm_ece", 8 { vendor_id: u32, attr_mod: u32 }

    /// Sends a request. Older libraries leave out `ece`.
    Connect = "rdma_ucm_connect", 288 { conn_param: ConnParam, id: u32, reserved: u32, ece: Ece }

    /// Starts taking requests.
    Listen = "rdma_ucm_listen", 8 { id: u32, backlog: u32 }

    /// Answers a request or, without valid parameters, a reply. Older libraries leave out `ece`.
    Accept = "rdma_ucm_accept", 296 {
        uid: u64, conn_param: ConnParam, id: u32, reserved: u32, ece: Ece,
    }

    /// Refuses a request or a reply.
    Reject = "rdma_ucm_reject", 264 {
        id: u32, private_data_len: u8, reason: RejectReason, reserved: [u8; 2],
        private_data: Bytes<256>,
    }

    /// Ends a connection, or agrees to its end.
    Disconnect = "rdma_ucm_disconnect", 4 { id: u32 }

    /// Asks for the attributes that take an id's QP to a state.
    InitQpAttr = "rdma_ucm_init_qp_attr", 16 { response: u64, id: u32, qp_state: u32 }

    /// The reply to [`InitQpAttr`].
    QpAttr = "ib_uverbs_qp_attr", 144 {
        qp_attr_mask: QpAttrMask, qp_state: u32, cur_qp_state: u32, path_mtu: u32,
        path_mig_state: u32, qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32,
        qp_access_flags: Access, ah_attr: AhAttr, alt_ah_attr: AhAttr, max_send_wr: u32,
        max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32,
        pkey_index: u16, alt_pkey_index: u16, en_sqd_async_notify: u8, sq_draining: u8,
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8,
        retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, reserved: [u8; 5],
    }

    /// Passes on an asynchronous event of the id's QP.
    Notify = "rdma_ucm_notify", 8 { id: u32, event: u32 }

    /// The older form of [`JoinMcast`].
    JoinIpMcast = "rdma_ucm_join_ip_mcast", 48 { response: u64, uid: u64, addr: [u8; 28], id: u32 }

    /// Joins a group, and is answered with the membership's number.
    JoinMcast = "rdma_ucm_join_mcast", 152 {
        response: u64, uid: u64, id: u32, addr_size: u16, join_flags: JoinFlag, addr: Bytes<128>,
    }

    /// Takes the oldest event, and waits for one unless the descriptor is non-blocking.
    GetEvent = "rdma_ucm_get_event", 8 { response: u64 }

    /// An event. `param` holds a [`UdParam`] for a datagram id, and otherwise a [`ConnParam`].
    EventResp = "rdma_ucm_event_resp", 336 {
        uid: u64, id: u32, event: CmEvent, status: i32, param: Bytes<304>, reserved: u32, ece: Ece,
    }

    /// Sets one of [`option`].
    SetOption = "rdma_ucm_set_option", 24 {
        optval: u64, id: u32, level: u32, optname: u32, optlen: u32,
    }

    /// Takes an id over from the descriptor `fd`, and is answered as [`DestroyId`] is.
    MigrateId = "rdma_ucm_migrate_id", 16 { response: u64, id: u32, fd: u32 }
}
