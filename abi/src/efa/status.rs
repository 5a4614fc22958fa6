//! The device's completion statuses, which verbs programs see as `vendor_err`.

use crate::verbs::WcStatus;

/// One completion status.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Status {
    /// The value in a completion's status byte.
    pub code: u8,
    /// Its name in the driver's headers, without the `EFA_IO_COMP_STATUS_` prefix.
    pub name: &'static str,
    /// What happened.
    pub meaning: &'static str,
    /// The `ibv_wc_status` that a provider reports for it.
    pub verbs: WcStatus,
}

/// Declares a constant for each status, and the table of them all.
macro_rules! statuses {
    ($($code:literal $name:ident $verbs:ident $meaning:literal,)*) => {
        $(#[doc = $meaning] pub const $name: u8 = $code;)*

        /// Every known status, in ascending order.
        pub const ALL: &[Status] = &[
            $(Status { code: $code, name: stringify!($name), meaning: $meaning, verbs: WcStatus::$verbs },)*
        ];
    };
}

statuses! {
    0 OK SUCCESS "The request succeeded.",
    1 FLUSHED WR_FLUSH_ERR "The request was discarded because its QP failed or was being destroyed.",
    2 LOCAL_ERROR_QP_INTERNAL_ERROR LOC_QP_OP_ERR "The device met an internal error on this QP.",
    3 LOCAL_ERROR_UNSUPPORTED_OP LOC_QP_OP_ERR "This QP or device can't perform the operation.",
    4 LOCAL_ERROR_INVALID_AH LOC_QP_OP_ERR "The request names an address handle that is not valid here.",
    5 LOCAL_ERROR_INVALID_LKEY LOC_PROT_ERR "The local key is not registered, or its region doesn't cover the buffer.",
    6 LOCAL_ERROR_BAD_LENGTH LOC_LEN_ERR "The message is too long.",
    7 REMOTE_ERROR_BAD_ADDRESS REM_ACCESS_ERR "The peer has no region with this remote key that covers the address range.",
    8 REMOTE_ERROR_ABORT REM_ABORT_ERR "The peer reset the connection.",
    9 REMOTE_ERROR_BAD_DEST_QPN REM_INV_RD_REQ_ERR "The destination QP doesn't exist or is in the error state.",
    10 REMOTE_ERROR_RNR RNR_RETRY_EXC_ERR "The destination QP had no receive posted.",
    11 REMOTE_ERROR_BAD_LENGTH REM_INV_REQ_ERR "The peer's receive buffer is too short for the message.",
    12 REMOTE_ERROR_BAD_STATUS BAD_RESP_ERR "The peer gave an unexpected reply.",
    13 LOCAL_ERROR_UNRESP_REMOTE RESP_TIMEOUT_ERR "The peer used to answer and has stopped.",
    14 REMOTE_ERROR_UNKNOWN_PEER REM_OP_ERR "The peer has no address handle for the sender, which RDMA needs.",
    15 LOCAL_ERROR_UNREACH_REMOTE RESP_TIMEOUT_ERR "The peer has never answered.",
    18 REMOTE_ERROR_FEATURE_MISMATCH REM_INV_REQ_ERR "The peer lacks a feature that the request needs.",
}

/// The `ibv_wc_status` of every status byte, so that a poller needs no branch.
static VERBS: [u8; 256] = {
    let mut table = [WcStatus::GENERAL_ERR.0 as u8; 256];
    let mut index = 0;
    while index < ALL.len() {
        table[ALL[index].code as usize] = ALL[index].verbs.0 as u8;
        index += 1;
    }
    table
};

/// Looks a status up by its code.
pub fn find(code: u8) -> Option<&'static Status> {
    ALL.iter().find(|status| status.code == code)
}

/// The `ibv_wc_status` for a status byte; `IBV_WC_GENERAL_ERR` if it is unknown.
#[inline]
pub fn to_verbs(code: u8) -> u32 {
    VERBS[usize::from(code)].into()
}
