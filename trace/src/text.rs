//! Strings that travel in a record, and so need no allocation.

/// A string of at most `N` bytes, stored in place. Longer text is cut between characters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text<const N: usize>([u8; N]);

/// The name of an RDMA device.
pub type DeviceName = Text<24>;

/// Why a request failed, in words.
pub type Reason = Text<224>;

impl<const N: usize> Text<N> {
    /// Stores as much of `text` as fits.
    pub fn new(text: impl core::fmt::Display) -> Self {
        struct Cursor<'a>(&'a mut [u8]);
        impl core::fmt::Write for Cursor<'_> {
            fn write_str(&mut self, text: &str) -> core::fmt::Result {
                for character in text.chars() {
                    let room = core::mem::take(&mut self.0);
                    let (used, rest) =
                        room.split_at_mut_checked(character.len_utf8()).ok_or(core::fmt::Error)?;
                    character.encode_utf8(used);
                    self.0 = rest;
                }
                Ok(())
            }
        }
        let mut bytes = [0; N];
        // The only error is running out of room, which cuts the text as documented.
        let _ = core::fmt::write(&mut Cursor(&mut bytes), format_args!("{text}"));
        Self(bytes)
    }

    /// The text, up to the first byte that is zero or not UTF-8.
    pub fn as_str(&self) -> &str {
        let bytes = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }

    pub(crate) fn write(&self, put: &mut impl FnMut(u64)) {
        for chunk in self.0.chunks_exact(8) {
            put(u64::from_ne_bytes(core::array::from_fn(|index| chunk[index])));
        }
    }

    pub(crate) fn read(take: &mut impl FnMut() -> u64) -> Self {
        let mut bytes = [0; N];
        for chunk in bytes.chunks_exact_mut(8) {
            chunk.copy_from_slice(&take().to_ne_bytes());
        }
        Self(bytes)
    }
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> core::fmt::Display for Text<N> {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl<const N: usize> core::fmt::Debug for Text<N> {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.as_str().fmt(formatter)
    }
}
