//! The two types of QP.

/// How a QP carries messages.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Transport {
    /// Unreliable datagrams.
    #[error("UD")]
    Ud,
    /// Reliable datagrams, in no particular order.
    #[error("SRD")]
    Srd,
}
