//! From what an application asks of a QP to the size of its rings, or to a refusal.

use std::num::NonZeroU32;

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::doorbell::TX_BATCH_UNIT;
use ferrule_abi::efa::io::{self, RxDescriptor};
use ferrule_abi::verbs::{QpCap, QpType, SendOps};
use ferrule_core::{Result, refuse};

use crate::device::Device;
use crate::queue::ids::MAX_CAPACITY;

/// The sizes of a QP's rings.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Shape {
    /// The bytes in a WQE.
    pub wqe_size: u32,
    /// The WQEs in the send ring, a power of two.
    pub send_depth: u32,
    /// The most WQEs between doorbells.
    pub max_batch: NonZeroU32,
    /// The descriptors in the receive ring, a power of two.
    pub descriptors: u32,
    /// How many receives of the most buffers those hold.
    pub receive_depth: u32,
}

/// Refuses `value` if it is over `limit`.
pub fn at_most(name: &'static str, value: u32, limit: u32) -> Result<()> {
    if value <= limit {
        return Ok(());
    }
    Err(refuse!(EINVAL, "{name} is {value}, and the limit is {limit}; ask for no more than that"))
}

fn wqe_size(inline_bytes: u32, inline_write: bool) -> u32 {
    let wide = inline_write || inline_bytes as usize > io::MAX_INLINE;
    (if wide { io::WIDE_WQE_SIZE } else { io::WQE_SIZE }) as u32
}

impl Device {
    /// The deepest send queue that fits the device's memory.
    pub fn max_send_depth(&self, inline_bytes: u32, inline_write: bool) -> u32 {
        let fits = self.max_llq_size / wqe_size(inline_bytes, inline_write);
        fits.checked_ilog2().map_or(0, |log| 1 << log).min(MAX_CAPACITY)
    }

    /// The deepest receive queue. A receive takes a descriptor even if it has no buffer.
    pub fn max_receive_depth(&self, buffers: u32) -> u32 {
        self.max_rq_descriptors.min(MAX_CAPACITY) / buffers.max(1)
    }

    /// Checks a QP's `max_inline_data`.
    pub fn check_inline(&self, bytes: u32) -> Result<()> {
        at_most(
            "max_inline_data",
            bytes,
            u32::from(self.max_inline).min(io::WIDE_MAX_INLINE as u32),
        )
    }

    /// Checks the `ibv_wr_*` operations that a QP asks for.
    pub fn check_operations(&self, qp_type: QpType, wanted: SendOps) -> Result<()> {
        let has = |cap| qp_type == QpType::DRIVER && self.caps.contains(cap);
        let mut offered = SendOps::SEND | SendOps::SEND_WITH_IMM;
        offered.set(SendOps::RDMA_READ, has(DeviceCaps::RDMA_READ));
        offered
            .set(SendOps::RDMA_WRITE | SendOps::RDMA_WRITE_WITH_IMM, has(DeviceCaps::RDMA_WRITE));
        if offered.contains(wanted) {
            return Ok(());
        }
        let (kind, extra) =
            (if qp_type == QpType::UD { "a UD" } else { "an SRD" }, wanted.difference(offered));
        Err(refuse!(
            EOPNOTSUPP,
            "send_ops_flags has {extra}, and {kind} QP here offers only {offered}; clear the rest"
        ))
    }

    /// Sizes a QP.
    pub fn shape(&self, cap: QpCap, inline_write: bool) -> Result<Shape> {
        at_most("max_send_sge", cap.max_send_sge, self.max_send_sge.into())?;
        at_most("max_recv_sge", cap.max_recv_sge, self.max_recv_sge.into())?;
        self.check_inline(cap.max_inline_data)?;
        at_most(
            "max_send_wr",
            cap.max_send_wr,
            self.max_send_depth(cap.max_inline_data, inline_write),
        )?;
        at_most(
            "max_recv_wr, at this max_recv_sge,",
            cap.max_recv_wr,
            self.max_receive_depth(cap.max_recv_sge),
        )?;

        let wqe_size = wqe_size(cap.max_inline_data, inline_write);
        let send_depth =
            cap.max_send_wr.max(u32::from(self.min_sq_depth).min(MAX_CAPACITY)).next_power_of_two();
        let mut max_batch = match self.max_tx_batch {
            0 => u16::MAX.into(),
            units => u32::from(units) * TX_BATCH_UNIT as u32 / wqe_size,
        };
        if self.min_sq_depth != 0 {
            // Such a device can't take its whole ring with one doorbell.
            max_batch = max_batch.min(send_depth - 1);
        }
        let buffers = cap.max_recv_sge.max(1);
        let descriptors = (buffers * cap.max_recv_wr).next_power_of_two();
        Ok(Shape {
            wqe_size,
            send_depth,
            max_batch: NonZeroU32::new(max_batch).unwrap_or(NonZeroU32::MIN),
            descriptors,
            receive_depth: descriptors / buffers,
        })
    }
}

impl Shape {
    /// Whether WQEs are 128 bytes.
    pub fn is_wide(&self) -> bool {
        self.wqe_size == io::WIDE_WQE_SIZE as u32
    }

    /// The send ring's size in bytes.
    pub fn send_ring_size(&self) -> u32 {
        self.send_depth * self.wqe_size
    }

    /// The receive ring's size in bytes.
    pub fn receive_ring_size(&self) -> u32 {
        self.descriptors * size_of::<RxDescriptor>() as u32
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Small numbers, where the limits are, as often as any at all.
    fn number() -> impl Strategy<Value = u32> {
        prop_oneof![4 => 0..4u32, 4 => 0..100u32, 2 => 0..100_000u32, 1 => any::<u32>()]
    }

    proptest! {
        #![proptest_config(crate::queue::tests::config())]

        #[test]
        fn any_limits_and_any_request_give_a_sound_shape_or_a_refusal(
            limits in prop::array::uniform7(prop_oneof![number(), Just(u32::MAX)]),
            asked in prop::array::uniform5(number()),
            inline_write: bool,
        ) {
            let [max_llq_size, max_rq_descriptors, batch, depth, inline, send_sge, recv_sge] = limits;
            let device = Device {
                max_llq_size,
                max_rq_descriptors,
                max_tx_batch: batch as u16,
                min_sq_depth: depth as u16,
                max_inline: inline as u16,
                max_send_sge: send_sge as u16,
                max_recv_sge: recv_sge as u16,
                ..Device::default()
            };
            let [max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data] = asked;
            let cap = QpCap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data };
            if let Ok(shape) = device.shape(cap, inline_write) {
                prop_assert!((max_send_wr..=MAX_CAPACITY).contains(&shape.send_depth));
                prop_assert!((max_recv_wr..=MAX_CAPACITY).contains(&shape.receive_depth));
                prop_assert!(shape.receive_depth * max_recv_sge.max(1) <= shape.descriptors);
                let offset = if inline_write { io::RDMA_PAYLOAD_OFFSET } else { io::PAYLOAD_OFFSET };
                prop_assert!(offset as u32 + max_inline_data <= shape.wqe_size);
                prop_assert!(shape.send_ring_size() > 0);
            }
        }
    }
}
