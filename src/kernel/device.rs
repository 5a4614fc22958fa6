//! Commands that open and describe a device.

use ferrule_abi::uverbs::ioctl::{
    CoreSupport, get_context, query_comp_cntr_caps, query_port, query_port_speed,
};
use ferrule_abi::uverbs::{
    ExQueryDevice, ExQueryDeviceResp, GetContext, QueryDevice, QueryDeviceResp, QueryPort,
    QueryPortRespEx,
};
use ferrule_abi::verbs::{CompCntrCaps, DeviceAttr, DeviceAttrEx, PortAttr, PortState};
use zerocopy::FromZeros;

use super::{Call, DriverData, Kernel};
use crate::{Errno, Result, copy_fields, explain};

impl Kernel {
    /// Makes the descriptor a verbs context. Must be the first command.
    pub fn get_context(&self, mut data: DriverData<'_>) -> Result<()> {
        let (mut vectors, mut support) = (0u32, CoreSupport::empty());
        let mut call = Call::new(get_context::METHOD);
        call.output(get_context::NUM_COMP_VECTORS, &mut vectors)
            .output(get_context::CORE_SUPPORT, &mut support)
            .driver(data.lend());
        if let Some(outcome) = self.prefer(&mut call) {
            // With no `async_fd`, libibverbs goes on to make one.
            return outcome.map(|()| self.opened(vectors, -1, Some(support)));
        }
        let reply = self.execute(GetContext::default(), data)?;
        self.opened(reply.num_comp_vectors, reply.async_fd as i32, None);
        Ok(())
    }

    /// The device's limits. Whatever the kernel is too old to report is zero.
    pub fn query_device(&self, data: DriverData<'_>) -> Result<ExQueryDeviceResp> {
        match self.execute(ExQueryDevice::default(), data) {
            Err(Errno::EOPNOTSUPP | Errno::ENOSYS) => self.query_device_basics(),
            outcome => outcome,
        }
    }

    pub(crate) fn query_device_basics(&self) -> Result<ExQueryDeviceResp> {
        let base = self.execute(QueryDevice::default(), DriverData::none())?;
        Ok(ExQueryDeviceResp { base, ..Default::default() })
    }

    /// The device's limits, for a log line. All zero if the kernel won't say.
    pub(crate) fn limits(&self) -> QueryDeviceResp {
        self.query_device_basics().map(|reply| reply.base).unwrap_or_default()
    }

    /// A port's state.
    pub fn query_port(&self, port_num: u8) -> Result<PortAttr> {
        let mut reply = QueryPortRespEx::default();
        let mut call = Call::new(query_port::METHOD);
        call.constant(query_port::PORT_NUM, port_num).output(query_port::RESP, &mut reply);
        let outcome = self.prefer(&mut call).unwrap_or_else(|| {
            let command = QueryPort { port_num, ..Default::default() };
            self.execute(command, DriverData::none()).map(|legacy| reply.legacy_resp = legacy)
        });
        outcome.map_err(|errno| explain!(errno, "port {port_num} (ports count from 1)"))?;

        let legacy = reply.legacy_resp;
        let mut attr = PortAttr { state: PortState(legacy.state.into()), ..Default::default() };
        copy_fields!(attr, reply: port_cap_flags2 active_speed_ex);
        copy_fields!(attr, legacy: max_mtu active_mtu gid_tbl_len port_cap_flags max_msg_sz
            bad_pkey_cntr qkey_viol_cntr pkey_tbl_len lid sm_lid lmc max_vl_num sm_sl
            subnet_timeout init_type_reply active_width active_speed phys_state link_layer flags);
        Ok(attr)
    }

    /// A port's speed, in units of 100 Mb/s.
    pub fn port_speed(&self, port: u32) -> Result<u64> {
        let mut speed = 0;
        self.call(
            Call::new(query_port_speed::METHOD)
                .constant(query_port_speed::PORT_NUM, port)
                .output(query_port_speed::RESP, &mut speed),
        )?;
        Ok(speed)
    }

    pub(crate) fn counter_caps(&self) -> Result<CompCntrCaps> {
        use query_comp_cntr_caps::{MAX_COUNTERS, MAX_VALUE, METHOD, SUPPORTED_QP_ATTACH_OPS};
        let mut caps = CompCntrCaps::default();
        self.call(
            Call::new(METHOD)
                .output(MAX_COUNTERS, &mut caps.max_counters)
                .output(MAX_VALUE, &mut caps.max_value)
                .output(SUPPORTED_QP_ATTACH_OPS, &mut caps.supported_qp_attach_ops),
        )?;
        Ok(caps)
    }
}

/// The kernel's reply as libibverbs presents it, but for the firmware version.
pub(crate) fn device_attr(reply: &ExQueryDeviceResp) -> DeviceAttrEx {
    let mut attr = DeviceAttrEx::new_zeroed();
    attr.orig_attr = basic_attr(&reply.base);
    attr.phys_port_cnt_ex = reply.base.phys_port_cnt.into();
    attr.completion_timestamp_mask = reply.timestamp_mask;
    copy_fields!(attr, reply: odp_caps hca_core_clock device_cap_flags_ex max_dm_size xrc_odp_caps);
    attr
}

fn basic_attr(reply: &QueryDeviceResp) -> DeviceAttr {
    let mut attr = DeviceAttr::new_zeroed();
    copy_fields!(attr, reply: node_guid sys_image_guid max_mr_size page_size_cap vendor_id
        vendor_part_id hw_ver max_qp max_qp_wr device_cap_flags max_sge max_sge_rd max_cq max_cqe
        max_mr max_pd max_qp_rd_atom max_ee_rd_atom max_res_rd_atom max_qp_init_rd_atom
        max_ee_init_rd_atom atomic_cap max_ee max_rdd max_mw max_raw_ipv6_qp max_raw_ethy_qp
        max_mcast_grp max_mcast_qp_attach max_total_mcast_qp_attach max_ah max_fmr
        max_map_per_fmr max_srq max_srq_wr max_srq_sge max_pkeys local_ca_ack_delay phys_port_cnt);
    attr
}
