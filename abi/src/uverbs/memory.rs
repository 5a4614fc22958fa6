//! Commands on protection domains, memory regions and address handles.

use crate::verbs::{Access, MwType};

wire_structs! {
    /// Makes a protection domain.
    AllocPd = "ib_uverbs_alloc_pd", 8 { response: u64 }

    /// The reply to [`AllocPd`].
    AllocPdResp = "ib_uverbs_alloc_pd_resp", 4 { pd_handle: u32 }

    /// Frees a protection domain.
    DeallocPd = "ib_uverbs_dealloc_pd", 4 { pd_handle: u32 }

    /// Registers `length` bytes at `start`, which the device then knows as `hca_va`.
    RegMr = "ib_uverbs_reg_mr", 40 {
        response: u64, start: u64, length: u64, hca_va: u64, pd_handle: u32, access_flags: Access,
    }

    /// The reply to [`RegMr`].
    RegMrResp = "ib_uverbs_reg_mr_resp", 12 { mr_handle: u32, lkey: u32, rkey: u32 }

    /// Deregisters a region.
    DeregMr = "ib_uverbs_dereg_mr", 4 { mr_handle: u32 }

    /// Makes a memory window.
    AllocMw = "ib_uverbs_alloc_mw", 16 {
        response: u64, pd_handle: u32, mw_type: MwType, reserved: [u8; 3],
    }

    /// The reply to [`AllocMw`].
    AllocMwResp = "ib_uverbs_alloc_mw_resp", 8 { mw_handle: u32, rkey: u32 }

    /// Frees a memory window.
    DeallocMw = "ib_uverbs_dealloc_mw", 4 { mw_handle: u32 }

    /// The routing header of an address.
    GlobalRoute = "ib_uverbs_global_route", 24 {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
        reserved: u8,
    }

    /// The address of a peer.
    AhAttr = "ib_uverbs_ah_attr", 32 {
        grh: GlobalRoute, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8,
        port_num: u8, reserved: u8,
    }

    /// Makes an address handle.
    CreateAh = "ib_uverbs_create_ah", 56 {
        response: u64, user_handle: u64, pd_handle: u32, reserved: u32, attr: AhAttr,
    }

    /// The reply to [`CreateAh`].
    CreateAhResp = "ib_uverbs_create_ah_resp", 4 { ah_handle: u32 }

    /// Frees an address handle.
    DestroyAh = "ib_uverbs_destroy_ah", 4 { ah_handle: u32 }
}
