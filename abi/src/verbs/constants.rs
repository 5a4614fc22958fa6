//! Enums and flag words. The kernel's uverbs interface uses the same values.

c_enum! {
    /// The transport of a QP. EFA's SRD is a `DRIVER` type.
    QpType: u32 { RC = 2, UC = 3, UD = 4, RAW_PACKET = 8, XRC_SEND = 9, XRC_RECV = 10, DRIVER = 0xff }

    /// The state of a QP.
    QpState: u32 { RESET = 0, INIT = 1, RTR = 2, RTS = 3, SQD = 4, SQE = 5, ERR = 6, UNKNOWN = 7 }

    /// The logical state of a port.
    PortState: u32 { NOP = 0, DOWN = 1, INIT = 2, ARMED = 3, ACTIVE = 4, ACTIVE_DEFER = 5 }

    /// What a port is cabled to.
    LinkLayer: u8 { UNSPECIFIED = 0, INFINIBAND = 1, ETHERNET = 2 }

    /// What a send request asks for.
    WrOpcode: u32 {
        RDMA_WRITE = 0, RDMA_WRITE_WITH_IMM = 1, SEND = 2, SEND_WITH_IMM = 3, RDMA_READ = 4,
        ATOMIC_CMP_AND_SWP = 5, ATOMIC_FETCH_AND_ADD = 6, LOCAL_INV = 7, BIND_MW = 8,
        SEND_WITH_INV = 9, TSO = 10, DRIVER1 = 11, FLUSH = 14, ATOMIC_WRITE = 15,
    }

    /// What a completion completes.
    WcOpcode: u32 {
        SEND = 0, RDMA_WRITE = 1, RDMA_READ = 2, COMP_SWAP = 3, FETCH_ADD = 4, BIND_MW = 5,
        LOCAL_INV = 6, TSO = 7, FLUSH = 8, ATOMIC_WRITE = 9, RECV = 128, RECV_RDMA_WITH_IMM = 129,
    }

    /// How a request ended.
    WcStatus: u32 {
        SUCCESS = 0, LOC_LEN_ERR = 1, LOC_QP_OP_ERR = 2, LOC_EEC_OP_ERR = 3, LOC_PROT_ERR = 4,
        WR_FLUSH_ERR = 5, MW_BIND_ERR = 6, BAD_RESP_ERR = 7, LOC_ACCESS_ERR = 8,
        REM_INV_REQ_ERR = 9, REM_ACCESS_ERR = 10, REM_OP_ERR = 11, RETRY_EXC_ERR = 12,
        RNR_RETRY_EXC_ERR = 13, LOC_RDD_VIOL_ERR = 14, REM_INV_RD_REQ_ERR = 15, REM_ABORT_ERR = 16,
        INV_EECN_ERR = 17, INV_EEC_STATE_ERR = 18, FATAL_ERR = 19, RESP_TIMEOUT_ERR = 20,
        GENERAL_ERR = 21, TM_ERR = 22, TM_RNDV_INCOMPLETE = 23,
    }

    /// An asynchronous event.
    EventType: u32 {
        CQ_ERR = 0, QP_FATAL = 1, QP_REQ_ERR = 2, QP_ACCESS_ERR = 3, COMM_EST = 4, SQ_DRAINED = 5,
        PATH_MIG = 6, PATH_MIG_ERR = 7, DEVICE_FATAL = 8, PORT_ACTIVE = 9, PORT_ERR = 10,
        LID_CHANGE = 11, PKEY_CHANGE = 12, SM_CHANGE = 13, SRQ_ERR = 14, SRQ_LIMIT_REACHED = 15,
        QP_LAST_WQE_REACHED = 16, CLIENT_REREGISTER = 17, GID_CHANGE = 18, WQ_FATAL = 19,
        DEVICE_SPEED_CHANGE = 20,
    }

    /// How a memory window is bound: by `ibv_bind_mw`, or by a send request.
    MwType: u8 { TYPE_1 = 1, TYPE_2 = 2 }

    /// What `ibv_advise_mr` asks for.
    Advice: u32 { PREFETCH = 0, PREFETCH_WRITE = 1, PREFETCH_NO_FAULT = 2 }

    /// What a completion counter counts.
    CompCntrType: u32 { WRS = 0, BYTES = 1 }
}

c_flags! {
    /// Flags of `ibv_advise_mr`.
    AdviseFlags: u32 { FLUSH = 1 }

    /// Rights to a region or through a QP. A driver may ignore bits in the `OPTIONAL` range.
    Access: u32 {
        LOCAL_WRITE = 1, REMOTE_WRITE = 1 << 1, REMOTE_READ = 1 << 2, REMOTE_ATOMIC = 1 << 3,
        MW_BIND = 1 << 4, ZERO_BASED = 1 << 5, ON_DEMAND = 1 << 6, HUGETLB = 1 << 7,
        FLUSH_GLOBAL = 1 << 8, FLUSH_PERSISTENT = 1 << 9, RELAXED_ORDERING = 1 << 20,
        OPTIONAL = 0x3ff << 20,
    }

    /// Flags of a send request.
    SendFlags: u32 { FENCE = 1, SIGNALED = 1 << 1, SOLICITED = 1 << 2, INLINE = 1 << 3, IP_CSUM = 1 << 4 }

    /// Flags of a completion.
    WcFlags: u32 { GRH = 1, WITH_IMM = 1 << 1, IP_CSUM_OK = 1 << 2, WITH_INV = 1 << 3 }

    /// The fields that an extended CQ's reader will ask for.
    WcFields: u64 {
        BYTE_LEN = 1, IMM = 1 << 1, QP_NUM = 1 << 2, SRC_QP = 1 << 3, SLID = 1 << 4, SL = 1 << 5,
        DLID_PATH_BITS = 1 << 6, COMPLETION_TIMESTAMP = 1 << 7, CVLAN = 1 << 8, FLOW_TAG = 1 << 9,
        TM_INFO = 1 << 10, COMPLETION_TIMESTAMP_WALLCLOCK = 1 << 11,
    }
}

impl WcFields {
    /// The fields that a plain [`Wc`](super::Wc) has.
    pub const STANDARD: Self = Self(0x7f);
}

c_flags! {
    /// The optional fields of a [`CqInitAttrEx`](super::CqInitAttrEx) that are set.
    CqInitMask: u32 { FLAGS = 1, PD = 1 << 1 }

    /// Flags of an extended CQ.
    CqFlags: u32 { SINGLE_THREADED = 1, IGNORE_OVERRUN = 1 << 1 }

    /// The optional fields of a [`QpInitAttrEx`](super::QpInitAttrEx) that are set.
    QpInitMask: u32 {
        PD = 1, XRCD = 1 << 1, CREATE_FLAGS = 1 << 2, MAX_TSO_HEADER = 1 << 3, IND_TABLE = 1 << 4,
        RX_HASH = 1 << 5, SEND_OPS_FLAGS = 1 << 6,
    }

    /// The `ibv_wr_*` calls that a QP will be given.
    SendOps: u64 {
        RDMA_WRITE = 1, RDMA_WRITE_WITH_IMM = 1 << 1, SEND = 1 << 2, SEND_WITH_IMM = 1 << 3,
        RDMA_READ = 1 << 4, ATOMIC_CMP_AND_SWP = 1 << 5, ATOMIC_FETCH_AND_ADD = 1 << 6,
        LOCAL_INV = 1 << 7, BIND_MW = 1 << 8, SEND_WITH_INV = 1 << 9, TSO = 1 << 10,
        FLUSH = 1 << 11, ATOMIC_WRITE = 1 << 12,
    }

    /// The fields of a [`QpAttr`](super::QpAttr) that a call reads or fills.
    QpAttrMask: u32 {
        STATE = 1, CUR_STATE = 1 << 1, EN_SQD_ASYNC_NOTIFY = 1 << 2, ACCESS_FLAGS = 1 << 3,
        PKEY_INDEX = 1 << 4, PORT = 1 << 5, QKEY = 1 << 6, AV = 1 << 7, PATH_MTU = 1 << 8,
        TIMEOUT = 1 << 9, RETRY_CNT = 1 << 10, RNR_RETRY = 1 << 11, RQ_PSN = 1 << 12,
        MAX_QP_RD_ATOMIC = 1 << 13, ALT_PATH = 1 << 14, MIN_RNR_TIMER = 1 << 15, SQ_PSN = 1 << 16,
        MAX_DEST_RD_ATOMIC = 1 << 17, PATH_MIG_STATE = 1 << 18, CAP = 1 << 19, DEST_QPN = 1 << 20,
        RATE_LIMIT = 1 << 25,
    }

    /// The optional fields of an [`SrqInitAttrEx`](super::SrqInitAttrEx) that are set.
    SrqInitMask: u32 { TYPE = 1, PD = 1 << 1, XRCD = 1 << 2, CQ = 1 << 3, TM = 1 << 4 }

    /// The fields of an [`SrqAttr`](super::SrqAttr) that `ibv_modify_srq` reads.
    SrqAttrMask: u32 { MAX_WR = 1, LIMIT = 1 << 1 }

    /// How much of a message is written to memory in order.
    DataInOrder: u32 { WHOLE_MSG = 1, ALIGNED_128_BYTES = 1 << 1 }

    /// The operations that a completion counter counts.
    CountedOps: u32 {
        SEND = 1, RECV = 1 << 1, RDMA_READ = 1 << 2, REMOTE_RDMA_READ = 1 << 3,
        RDMA_WRITE = 1 << 4, REMOTE_RDMA_WRITE = 1 << 5,
    }
}
