//! The numbers of devices, open files and verbs objects.

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub $inner);

        impl From<$inner> for $name {
            fn from(number: $inner) -> Self {
                Self(number)
            }
        }
    )*};
}

numbers! {
    /// A device's index in its fabric.
    NodeId(u16);
    /// An open file, such as a uverbs context. Never reused.
    FileId(u64);
    /// A protection domain's number.
    Pdn(u32);
    /// A completion queue's number.
    Cqn(u32);
    /// A queue pair's number, which is also its `qp_num`.
    Qpn(u32);
    /// A shared receive queue's number.
    Srqn(u32);
    /// An address handle's number. A model that shares them may give one out many times.
    Ahn(u32);
    /// A completion counter's number.
    CounterNumber(u32);
}
