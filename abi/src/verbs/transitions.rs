//! The specification's table of a QP's state transitions.

use super::{QpAttrMask, QpState, QpType};

/// The attributes that a transition needs, and those that it also accepts, if it is allowed.
pub fn transition_attributes(
    kind: QpType,
    from: QpState,
    to: QpState,
) -> Option<(QpAttrMask, QpAttrMask)> {
    use QpAttrMask as M;
    use QpState as S;

    let pick = |datagram: M, connected: M, reliable_too: M| match kind {
        QpType::UD => datagram,
        QpType::UC => connected,
        QpType::RC => connected | reliable_too,
        _ => M::empty(),
    };
    let none = M::empty();
    let binding =
        pick(M::PKEY_INDEX | M::PORT | M::QKEY, M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS, none);
    let migration = M::ALT_PATH | M::ACCESS_FLAGS | M::PATH_MIG_STATE;
    let sending = pick(M::CUR_STATE | M::QKEY, M::CUR_STATE | migration, M::MIN_RNR_TIMER);
    let retries = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let responder = M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;

    Some(match (from, to) {
        (S::RESET, S::ERR) => return None,
        (_, S::RESET | S::ERR) => (none, none),
        (S::RESET, S::INIT) => (binding, none),
        (S::INIT, S::INIT) => (none, binding),
        (S::INIT, S::RTR) => (
            pick(none, M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN, responder),
            pick(M::PKEY_INDEX | M::QKEY, M::ALT_PATH | M::ACCESS_FLAGS | M::PKEY_INDEX, none),
        ),
        (S::RTR, S::RTS) => (pick(M::SQ_PSN, M::SQ_PSN, retries), sending),
        (S::RTS | S::SQD, S::RTS) => (none, sending),
        (S::RTS, S::SQD) => (none, pick(M::EN_SQD_ASYNC_NOTIFY, M::EN_SQD_ASYNC_NOTIFY, none)),
        (S::SQD, S::SQD) => (
            none,
            pick(
                M::PKEY_INDEX | M::QKEY,
                M::AV | M::PKEY_INDEX | migration,
                M::PORT | retries | responder,
            ),
        ),
        (S::SQE, S::RTS) if kind == QpType::RC => (none, none),
        (S::SQE, S::RTS) => {
            (none, pick(M::CUR_STATE | M::QKEY, M::CUR_STATE | M::ACCESS_FLAGS, none))
        }
        _ => return None,
    })
}
