//! Macros that declare C types: open enums, flag words, and structs with their layouts asserted.

/// C enums. C may pass any value, so each is an integer with names and not a Rust `enum`.
macro_rules! c_enum {
    ($($(#[$doc:meta])* $name:ident: $int:ty { $($variant:ident = $value:expr),* $(,)? })*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        pub struct $name(pub $int);

        #[allow(missing_docs, reason = "named as in C")]
        impl $name {
            $(pub const $variant: Self = Self($value);)*

            /// Every value that has a name.
            pub const NAMED: &[(Self, &str)] = &[$((Self::$variant, stringify!($variant))),*];

            /// The C name without its prefix, if the value has one.
            pub fn name(self) -> Option<&'static str> {
                Self::NAMED.iter().find(|(value, _)| *value == self).map(|(_, name)| *name)
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => core::fmt::Display::fmt(&self.0, f),
                }
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    )*};
}

/// C flag words. Unknown bits are kept, so that they can be refused or passed on.
macro_rules! c_flags {
    ($($(#[$doc:meta])* $name:ident: $int:ty { $($flag:ident = $value:expr),* $(,)? })*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        pub struct $name(pub $int);

        bitflags::bitflags! {
            impl $name: $int {
                $(#[allow(missing_docs, reason = "named as in C")] const $flag = $value;)*
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                if self.is_empty() { f.write_str("0") } else { bitflags::parser::to_writer(self, f) }
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    )*};
}

/// `repr(C)` structs with public fields, which all derive the traits named first. A struct's size
/// follows its name and a field's offset follows `@`. Both are asserted at compile time.
macro_rules! c_structs {
    (derive $traits:tt; $($(#[$meta:meta])* struct $name:ident, $size:tt {
        $($(#[$field_doc:meta])* $field:ident $(@ $offset:tt)?: $type:ty,)*
    } $(impl $constants:tt)?)*) => {$(
        $(#[$meta])*
        #[repr(C)]
        #[derive $traits]
        pub struct $name { $($(#[$field_doc])* pub $field: $type),* }
        $crate::assert_layout!($name, $size $($(, $field: $offset)?)*);
        $(impl $name $constants)?
    )*};
}

/// A struct's layout in C's terms, so that a test can put it to a C compiler.
#[derive(Clone, Copy, Debug)]
pub struct CLayout {
    /// The tag of the C struct.
    pub name: &'static str,
    /// Its size in bytes.
    pub size: usize,
    /// Each field's name and offset.
    pub fields: &'static [(&'static str, usize)],
}

/// The kernel's structs, each given with its C tag and size. They have no padding, so the size
/// and the order fix every offset. Also defines `LAYOUTS`, which lists them.
macro_rules! wire_structs {
    ($($(#[$doc:meta])* $name:ident = $tag:literal, $size:literal {
        $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)?
    })*) => {
        $(
            $(#[$doc])*
            #[doc = concat!("\n\nIn C, `struct ", $tag, "`.")]
            #[repr(C)]
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
            #[allow(missing_docs, reason = "named as in C")]
            pub struct $name { $($(#[$field_doc])* pub $field: $type),* }
            $crate::assert_layout!($name, $size);
        )*

        pub(super) const LAYOUTS: &[$crate::CLayout] = &[$($crate::CLayout {
            name: $tag,
            size: $size,
            fields: &[$((stringify!($field), core::mem::offset_of!($name, $field))),*],
        }),*];
    };
}
