//! Sixteen bytes that are loaded, changed and stored as one.
//!
//! A load that spans several recent stores has to wait until they have reached the cache, whereas
//! one that a single store covers gets its value at once. So a descriptor that is built by one call
//! and copied by the next is best changed in whole vectors.

#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
use core::arch::aarch64::{uint16x8_t as Register, *};
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::{__m128i as Register, *};
use core::ops::{BitAnd, BitOr, BitXor};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute, transmute_ref};

use crate::mmio::load;

/// See the module's description.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(transparent)]
pub struct Vector(Register);

/// Evaluates this architecture's expression.
macro_rules! simd {
    (x86_64: $x86_64:expr, aarch64: $aarch64:expr) => {
        // SAFETY: SSE2 and NEON are part of their architectures, and these touch no memory.
        Vector(unsafe {
            #[cfg(target_arch = "x86_64")]
            let register = $x86_64;
            #[cfg(target_arch = "aarch64")]
            let register = $aarch64;
            register
        })
    };
}

/// The lane of the 16-bit field at this offset, for [`Vector::with`].
pub const fn lane(offset: usize) -> i32 {
    assert!(offset % 2 == 0 && offset < size_of::<Vector>());
    offset as i32 / 2
}

impl Vector {
    /// All zeros.
    pub const ZERO: Self = transmute!([0u64; 2]);

    /// Two words, in the order of memory.
    #[inline]
    pub fn of(low: u64, high: u64) -> Self {
        simd!(
            x86_64: _mm_set_epi64x(high as i64, low as i64),
            aarch64: vreinterpretq_u16_u64(vcombine_u64(vcreate_u64(low), vcreate_u64(high)))
        )
    }

    /// Three fields in a row, each loaded alone, as it may just have been stored.
    #[inline]
    pub fn gather(first: &u32, second: &u32, third: &u64) -> Self {
        // As floating-point numbers, they go straight to vector registers.
        let [first, second]: [f32; 2] = [first, second].map(|half| load(transmute_ref!(half)));
        let third: f64 = load(transmute_ref!(third));
        simd!(
            x86_64: _mm_castpd_si128(_mm_unpacklo_pd(
                _mm_castps_pd(_mm_unpacklo_ps(_mm_set_ss(first), _mm_set_ss(second))),
                _mm_set_sd(third),
            )),
            aarch64: vreinterpretq_u16_f32(vcombine_f32(
                vset_lane_f32::<1>(second, vdup_n_f32(first)),
                vreinterpret_f32_f64(vdup_n_f64(third)),
            ))
        )
    }

    /// The same, but for the 16 bits of one [`lane`].
    #[inline]
    pub fn with<const LANE: i32>(self, value: u16) -> Self {
        simd!(
            x86_64: _mm_insert_epi16::<LANE>(self.0, value.into()),
            aarch64: vsetq_lane_u16::<LANE>(value, self.0)
        )
    }

    /// Its bytes `count` places later in memory, after zeros. The count is at most 16.
    #[inline]
    pub fn later(self, count: usize) -> Self {
        simd!(
            // Each word is shifted alone, and a count of 64 or more, or a negative one, gives zero.
            x86_64: {
                let (bits, low) = (8 * count as i64, _mm_slli_si128::<8>(self.0));
                let within = _mm_sll_epi64(self.0, _mm_cvtsi64_si128(bits));
                let carried = _mm_srl_epi64(low, _mm_cvtsi64_si128(64 - bits));
                let beyond = _mm_sll_epi64(low, _mm_cvtsi64_si128(bits - 64));
                _mm_or_si128(within, _mm_or_si128(carried, beyond))
            },
            // An index that has wrapped gives zero.
            aarch64: {
                let places: [u8; 16] = core::array::from_fn(|place| place as u8);
                let indexes = vsubq_u8(transmute!(places), vdupq_n_u8(count as u8));
                vreinterpretq_u16_u8(vqtbl1q_u8(vreinterpretq_u8_u16(self.0), indexes))
            }
        )
    }
}

impl Default for Vector {
    fn default() -> Self {
        Self::ZERO
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident: $x86_64:ident, $aarch64:ident;)*) => {$(
        impl $trait for Vector {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                simd!(x86_64: $x86_64(self.0, other.0), aarch64: $aarch64(self.0, other.0))
            }
        }
    )*};
}

operators! {
    BitAnd bitand: _mm_and_si128, vandq_u16;
    BitOr bitor: _mm_or_si128, vorrq_u16;
    BitXor bitxor: _mm_xor_si128, veorq_u16;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_move_by_every_count() {
        let bytes: [u8; 16] = core::array::from_fn(|index| 0xf0 + index as u8);
        let (vector, after_zeros): (Vector, _) = (transmute!(bytes), [[0; 16], bytes].concat());
        for count in 0..=16 {
            assert_eq!(vector.later(count).as_bytes(), &after_zeros[16 - count..][..16]);
        }
    }
}
