//! The little of libibverbs that the checks use, found at run time as a program's would be.
//!
//! Nothing is closed or destroyed: the process that uses this ends soon after.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io, mem, ptr};

use ferrule_abi::verbs::driver::VerbsDevice;
use ferrule_abi::verbs::{
    self as c, Access, Gid, QpAttrMask, QpState, QpType, SendFlags, WrOpcode,
};
use serde::{Deserialize, Serialize};

/// A datagram's payload.
pub type Payload = [u8; 32];

/// Any value will do whose top bit, which needs a privilege, is clear.
const QKEY: u32 = 0x0d0c_0d0c;
/// How many datagrams a QP can send, and receive, in its life.
pub const DEPTH: usize = 8;
const GRH_BYTES: usize = 40;

/// Calls a function of libibverbs, given its C type. The caller vouches for that and the arguments.
macro_rules! call {
    ($name:literal($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let function = symbol($name).ok_or_else(|| format!("there is no function {:?}", $name))?;
        mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(function)($($argument),*)
    }};
}

fn created<T>(call: &str, object: *mut T) -> Result<*mut T, String> {
    if object.is_null() {
        Err(format!("{call}: {}", io::Error::last_os_error()))
    } else {
        Ok(object)
    }
}

fn succeeded(call: &str, errno: c_int) -> Result<(), String> {
    if errno == 0 {
        Ok(())
    } else {
        Err(format!("{call}: {}", io::Error::from_raw_os_error(errno)))
    }
}

/// Loads a library, or gives the loader's message.
pub fn load(name: &CStr) -> Result<(), String> {
    // SAFETY: the name is a C string, and running the library's constructors is the purpose.
    // After a failure, `dlerror` gives a C string; this process has one thread.
    unsafe {
        match libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL).is_null() {
            true => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()),
            false => Ok(()),
        }
    }
}

/// A symbol as a linked program would get it, preload libraries included.
fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|it| !it.is_null())
}

fn file_holding(address: *const c_void) -> PathBuf {
    // SAFETY: `Dl_info` is plain data. On success `dli_fname` is a C string of the loader's.
    let name = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 { c"" } else { CStr::from_ptr(info.dli_fname) }
    };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// The file that defines a function, with links resolved.
pub fn file_of(function: &CStr) -> Option<PathBuf> {
    symbol(function).map(|address| file_holding(address))
}

/// A device that some provider took.
pub struct Device {
    pub name: String,
    /// The provider's file, with links resolved.
    pub provider: PathBuf,
    /// Its context, or why it did not open.
    pub context: Result<Context, String>,
}

/// Lists the devices, and opens each.
pub fn devices() -> Result<Vec<Device>, String> {
    let mut devices = Vec::new();
    // SAFETY: the types are those of verbs.h. The list ends with a null pointer, and each device
    // is the head of a `verbs_device`.
    unsafe {
        let mut next =
            call!(c"ibv_get_device_list"(ptr::null_mut() => *mut c_int) -> *const *mut VerbsDevice);
        while let Some(&device) = next.as_ref().filter(|device| !device.is_null()) {
            let context = call!(c"ibv_open_device"(device => *mut VerbsDevice) -> *mut c::Context);
            let context = created("ibv_open_device", context).map(Context);
            let name = CStr::from_ptr((&raw const (*device).device.name).cast()).to_string_lossy();
            let provider = file_holding((*device).ops.cast());
            devices.push(Device { name: name.into_owned(), provider, context });
            next = next.add(1);
        }
    }
    Ok(devices)
}

/// An open device.
pub struct Context(*mut c::Context);

/// Where a UD QP can be reached.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Address {
    /// Zero on EFA and RoCE, which go by the GID.
    lid: u16,
    gid: [u8; 16],
    qp_num: u32,
}

impl Context {
    /// The `device_caps` of an EFA. libefa must be loaded.
    pub fn efa_capabilities(&self) -> Result<u32, String> {
        // The shortest `efadv_device_attr` that has them, as its seventh word.
        #[repr(align(8))]
        struct Attributes([u32; 8]);
        let mut attr = Attributes([0; 8]);
        // SAFETY: the type is that of efadv.h, and the call writes no more than the size given.
        let errno = unsafe {
            call!(c"efadv_query_device"(self.0 => *mut c::Context, &raw mut attr => *mut Attributes,
                size_of::<Attributes>() as u32 => u32) -> c_int)
        };
        succeeded("efadv_query_device", errno).map(|()| attr.0[6])
    }

    /// The port's LID, and the index and value of the GID to send from. On RoCE that is the last
    /// IPv4 one, as version 2 is listed after version 1.
    fn port_address(&self, port: u8) -> Result<(u16, u8, Gid), String> {
        let mut attr = c::PortAttr::default();
        // SAFETY: the type is that of verbs.h, and the call fills a prefix of the struct.
        let errno = unsafe {
            call!(c"ibv_query_port"(self.0 => *mut c::Context, port => u8, &raw mut attr => *mut c::PortAttr) -> c_int)
        };
        succeeded("ibv_query_port", errno)?;
        let mut chosen = (0, Gid::default());
        for index in 0..attr.gid_tbl_len.min(u8::MAX.into()) as u8 {
            let mut gid = Gid::default();
            // SAFETY: the type is that of verbs.h. An empty entry leaves `gid` zero.
            unsafe {
                call!(c"ibv_query_gid"(self.0 => *mut c::Context, port => u8, index.into() => c_int,
                    &raw mut gid => *mut Gid) -> c_int);
            }
            if index == 0 || std::net::Ipv6Addr::from(gid.0).to_ipv4_mapped().is_some() {
                chosen = (index, gid);
            }
        }
        Ok((attr.lid, chosen.0, chosen.1))
    }

    /// Creates a UD QP on `port`, ready to send and with all its receives posted.
    pub fn datagram_qp(&self, port: u8) -> Result<DatagramQp, String> {
        let (lid, gid_index, gid) = self.port_address(port)?;
        let buffers: *mut Buffers =
            Box::into_raw(Box::new([[0; GRH_BYTES + size_of::<Payload>()]; DEPTH + 1]));
        let (depth, null) = (DEPTH as u32, ptr::null_mut::<c_void>());
        // SAFETY: the types are those of verbs.h, and each object is checked before it is used. The
        // buffers are never freed. All zeros is a valid `QpInitAttr`.
        let mut created = unsafe {
            let pd = created(
                "ibv_alloc_pd",
                call!(c"ibv_alloc_pd"(self.0 => *mut c::Context) -> *mut c::Pd),
            )?;
            let mr = call!(c"ibv_reg_mr"(pd => *mut c::Pd, buffers => *mut Buffers, size_of::<Buffers>() => usize,
                Access::LOCAL_WRITE => Access) -> *mut c::Mr);
            let lkey = (*created("ibv_reg_mr", mr)?).lkey;
            let cq = call!(c"ibv_create_cq"(self.0 => *mut c::Context, 2 * depth => u32, null => *mut c_void,
                null => *mut c_void, 0 => c_int) -> *mut c::Cq);
            let cq = created("ibv_create_cq", cq)?;
            let cap = c::QpCap {
                max_send_wr: depth,
                max_recv_wr: depth,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            };
            let mut attr = c::QpInitAttr {
                send_cq: cq,
                recv_cq: cq,
                cap,
                qp_type: QpType::UD,
                ..mem::zeroed()
            };
            let qp = call!(c"ibv_create_qp"(pd => *mut c::Pd, &raw mut attr => *mut c::QpInitAttr) -> *mut c::Qp);
            let qp = created("ibv_create_qp", qp)?;
            let address = Address { lid, gid: gid.0, qp_num: (*qp).qp_num };
            DatagramQp { address, port, gid_index, qp, buffers, lkey }
        };
        created
            .modify(QpState::INIT, QpAttrMask::PKEY_INDEX | QpAttrMask::PORT | QpAttrMask::QKEY)?;
        (0..DEPTH).try_for_each(|slot| created.post_receive(slot))?;
        created.modify(QpState::RTR, QpAttrMask::empty())?;
        created.modify(QpState::RTS, QpAttrMask::SQ_PSN)?;
        Ok(created)
    }
}

/// One for each receive, and the last for every send.
type Buffers = [[u8; GRH_BYTES + size_of::<Payload>()]; DEPTH + 1];

/// A UD QP with a CQ and a region of its own.
pub struct DatagramQp {
    pub address: Address,
    port: u8,
    gid_index: u8,
    qp: *mut c::Qp,
    buffers: *mut Buffers,
    lkey: u32,
}

impl DatagramQp {
    fn modify(&mut self, qp_state: QpState, mask: QpAttrMask) -> Result<(), String> {
        let mut attr =
            c::QpAttr { qp_state, port_num: self.port, qkey: QKEY, ..Default::default() };
        // SAFETY: the type is that of verbs.h, and the QP lives.
        let errno = unsafe {
            call!(c"ibv_modify_qp"(self.qp => *mut c::Qp, &raw mut attr => *mut c::QpAttr,
                mask | QpAttrMask::STATE => QpAttrMask) -> c_int)
        };
        succeeded("ibv_modify_qp", errno)
    }

    fn operations(&self) -> c::ContextOps {
        // SAFETY: the QP and its context live.
        unsafe { (*(*self.qp).context).ops }
    }

    /// The payload's place in a buffer.
    fn payload(&self, slot: usize) -> *mut Payload {
        // SAFETY: the buffers live, and the index is checked.
        unsafe { (&raw mut (*self.buffers)[slot][GRH_BYTES]).cast() }
    }

    fn post_receive(&mut self, slot: usize) -> Result<(), String> {
        let addr = (self.payload(slot) as usize - GRH_BYTES) as u64;
        let mut sge =
            c::Sge { addr, length: (GRH_BYTES + size_of::<Payload>()) as u32, lkey: self.lkey };
        let mut wr = c::RecvWr {
            wr_id: slot as u64,
            next: ptr::null_mut(),
            sg_list: &raw mut sge,
            num_sge: 1,
        };
        let post = self.operations().post_recv.ok_or("the provider has no post_recv")?;
        // SAFETY: the request is whole, and its buffer is never freed.
        succeeded("ibv_post_recv", unsafe { post(self.qp, &raw mut wr, &mut ptr::null_mut()) })
    }

    /// Sends a datagram. All of a QP's sends share one buffer, and so must carry the same payload.
    pub fn send(&mut self, to: Address, payload: Payload) -> Result<(), String> {
        let grh = c::GlobalRoute {
            dgid: Gid(to.gid),
            sgid_index: self.gid_index,
            hop_limit: 64,
            ..Default::default()
        };
        let is_global = u8::from(to.lid == 0);
        let mut route =
            c::AhAttr { grh, dlid: to.lid, is_global, port_num: self.port, ..Default::default() };
        let post = self.operations().post_send.ok_or("the provider has no post_send")?;
        let buffer = self.payload(DEPTH);
        let mut sge =
            c::Sge { addr: buffer as u64, length: size_of::<Payload>() as u32, lkey: self.lkey };
        // SAFETY: the type is that of verbs.h. All zeros is a valid `SendWr`, and the buffer is
        // never freed.
        unsafe {
            let ah = call!(c"ibv_create_ah"((*self.qp).pd => *mut c::Pd, &raw mut route => *mut c::AhAttr) -> *mut c::Ah);
            let ud = c::UdTarget {
                ah: created("ibv_create_ah", ah)?,
                remote_qpn: to.qp_num,
                remote_qkey: QKEY,
            };
            let mut wr = c::SendWr {
                wr_id: DEPTH as u64,
                sg_list: &raw mut sge,
                num_sge: 1,
                opcode: WrOpcode::SEND,
                send_flags: SendFlags::SIGNALED,
                wr: c::WrTarget { ud },
                ..mem::zeroed()
            };
            buffer.write(payload);
            succeeded("ibv_post_send", post(self.qp, &raw mut wr, &mut ptr::null_mut()))
        }
    }

    /// Takes one completion, if there is one, and gives its datagram if it is a receive's.
    pub fn poll(&mut self) -> Result<Option<Payload>, String> {
        let mut wc = c::Wc::default();
        let poll = self.operations().poll_cq.ok_or("the provider has no poll_cq")?;
        // SAFETY: the CQ lives, and there is room for one completion.
        let polled = unsafe { poll((*self.qp).recv_cq, 1, &raw mut wc) };
        succeeded("ibv_poll_cq", -polled.min(0))?;
        if wc.status != c::WcStatus::SUCCESS {
            return Err(format!(
                "a request completed with {} (vendor_err {})",
                wc.status, wc.vendor_err
            ));
        }
        let is_receive = polled == 1 && wc.wr_id < DEPTH as u64;
        // SAFETY: the device has finished with this buffer.
        Ok(is_receive.then(|| unsafe { self.payload(wc.wr_id as usize).read() }))
    }
}
