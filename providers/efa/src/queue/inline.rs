//! Gathering inline data from the caller's pieces.
//!
//! It is put together in registers. In memory, the WQE's loads would wait for stores that are
//! narrower than they are, or whose addresses depend on a length.

use ferrule_core::boundary::InlineData;
use ferrule_core::rare;
use ferrule_core::vector::Vector;
use zerocopy::transmute;

use super::refusal::Refusal;

const WIDTH: usize = size_of::<Vector>();

/// Up to `limit` bytes of `pieces` and then zeros, and how many bytes there were.
#[inline(always)]
pub fn gather<const N: usize>(
    pieces: &[impl InlineData],
    limit: u32,
) -> Result<([Vector; N], u16), Refusal> {
    let (mut vectors, most, mut length) = ([Vector::ZERO; N], (N * WIDTH).min(limit as usize), 0);
    for piece in pieces {
        let Some(bytes) = piece.bytes(most - length) else {
            rare();
            return Err(match pieces.iter().map(InlineData::size).fold(0, usize::saturating_add) {
                length if length > most => Refusal::InlineLength { length, limit },
                _ => Refusal::NullPointer,
            });
        };
        // A loop this large is not unrolled, and would keep the vectors in memory.
        macro_rules! add_to {
            ($($index:literal)*) => {$(
                if let Some(vector) = vectors.get_mut($index) {
                    add(vector, $index * WIDTH, bytes, length);
                }
            )*};
        }
        const { assert!(N <= 5) };
        add_to!(0 1 2 3 4);
        length += bytes.len();
    }
    Ok((vectors, length as u16))
}

/// Gives the `vector` at byte `start` of the data its part of the `piece` at byte `offset`.
#[inline(always)]
fn add(vector: &mut Vector, start: usize, piece: &[u8], offset: usize) {
    if let Some(skipped) = start.checked_sub(offset) {
        if let Some(rest @ [_, ..]) = piece.get(skipped..) {
            *vector = front(rest);
        }
    } else if offset - start < WIDTH {
        *vector = *vector | front(piece).later(offset - start);
    }
}

/// The first 16 bytes, with zeros for any that are missing.
#[inline(always)]
fn front(bytes: &[u8]) -> Vector {
    let word = |word: [u8; 8]| Vector::of(u64::from_le_bytes(word), 0);
    let join = |first: u64, last: u64, size: usize| {
        Vector::of(first | last << (8 * (bytes.len() - size)), 0)
    };
    if let Some(whole) = bytes.first_chunk::<WIDTH>() {
        transmute!(*whole)
    } else if let Some((first, last)) = ends(bytes) {
        word(first) | word(last).later(bytes.len() - last.len())
    } else if let Some((first, last)) = ends(bytes) {
        join(u32::from_le_bytes(first).into(), u32::from_le_bytes(last).into(), last.len())
    } else if let Some((first, last)) = ends(bytes) {
        join(u16::from_le_bytes(first).into(), u16::from_le_bytes(last).into(), last.len())
    } else {
        Vector::of(bytes.first().map_or(0, |&byte| byte.into()), 0)
    }
}

/// The first and the last `N` bytes, which may overlap.
#[inline(always)]
fn ends<const N: usize>(bytes: &[u8]) -> Option<([u8; N], [u8; N])> {
    Some((*bytes.first_chunk()?, *bytes.last_chunk()?))
}
