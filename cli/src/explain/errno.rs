//! Advice on the errno values that verbs calls return.

use std::io;

use super::catalogue::{Catalogue, Facts, facts};

const ERRNOS: &[Facts<i32>] = facts! {
    in libc:
    EPERM "The caller may not do this."
        cause "ibv_advise_mr named another PD's region, or asked to write to a read-only one."
        cause "A privileged Q_Key or a raw QP needs CAP_NET_RAW."
        cause "A container's device rules forbid opening the device."
        cure "Check the region's PD and access flags, or give the container the device.";
    ENOENT "What was asked for isn't there."
        cause "From ibv_start_poll or ibv_next_poll: the CQ is empty, which is no error."
        cause "ibv_advise_mr was given an unknown key."
        cause "The device's node is missing from /dev/infiniband."
        cure "Poll again, or check the key. For a device that won't open, run `ferrule doctor`.";
    EINTR "A signal ended the wait for an event."
        cause "A handler was installed without SA_RESTART."
        cure "Call again.";
    EIO "The device is gone."
        cause "It was unplugged or reset, or its driver was unloaded."
        cause "The simulator's daemon was killed."
        cure "Read dmesg. Destroy every object and open the device again; RDMAV_ALLOW_DISASSOC_DESTROY=1 lets destroying succeed.";
    EBADF "A descriptor is closed or of the wrong kind."
        cause "The program closed the device's or a channel's descriptor."
        cause "A dmabuf descriptor is wrong."
        cure "Leave cmd_fd, async_fd and channel descriptors open until their objects are destroyed.";
    EAGAIN "Nothing is ready, or a quota is used up."
        cause "A non-blocking channel has no event."
        cause "The RDMA cgroup's limit on objects is reached."
        cure "Wait with poll(2) before reading. If a create failed, raise rdma.max in the cgroup.";
    ENOMEM "A queue is full, or a limit is reached."
        cause "From a post: the queue holds as many requests as it was created for."
        cause "From ibv_reg_mr: the region would pass the locked-memory limit."
        cause "From a create: the device has no more QPs, CQs or address handles."
        cure "Poll completions, then post again from bad_wr. Raise `ulimit -l`. Destroy objects that are no longer used.";
    EACCES "The device refused this process."
        cause "The user can't read and write /dev/infiniband/uverbsN."
        cause "A command was sent by write() after fork or setuid."
        cure "Run `ferrule doctor`. Open the device in the process that uses it, after changing user.";
    EFAULT "An address is not usable memory."
        cause "ibv_reg_mr was given unmapped memory, or write access to read-only memory."
        cause "The memory is a GPU's, and was not registered as a dmabuf."
        cause "ibv_advise_mr was given a range outside the region."
        cure "Check the address, the length and the mapping's protection.";
    EBUSY "The object is still in use."
        cause "A PD still has regions, QPs or address handles."
        cause "A CQ, SRQ or counter still has a QP."
        cure "Destroy in the reverse order of creation, and detach QPs from multicast groups first.";
    ENODEV "The device has stopped working."
        cause "It was removed."
        cause "On EFA: an earlier command timed out, which closed the admin queue."
        cure "Read dmesg, and reload the driver or restart the host.";
    EINVAL "An argument is out of range, or wrong for the object's state."
        cause "A depth, SGE count or inline size is above the device's limit."
        cause "ibv_modify_qp lacks an attribute that the transition needs, or skips a state."
        cause "A request was posted before the QP was ready, or with a bad lkey."
        cause "On EFA: a send is not signalled, RDMA went through ibv_post_send, or the GID index is not 0."
        cure "Run the program with VERBS_LOG_LEVEL=1: ferrule's providers name the value and the limit.";
    EMFILE "The process has no free descriptor."
        cause "Each open device takes two descriptors, and each completion channel one."
        cure "Share contexts and channels, or raise `ulimit -n`.";
    ENOSPC "A command or its reply doesn't fit its buffer."
        cause "The provider is older than the kernel's driver expects."
        cause "Under strace: libibverbs provokes one on purpose as it opens a device."
        cure "Update the provider if a call really fails.";
    ENOSYS "The kernel has no verbs interface."
        cause "The ib_uverbs module is not loaded, or a container hides /sys/class/infiniband_verbs."
        cure "Run `modprobe ib_uverbs`, or use `ferrule run --sim` on a host with no adapter.";
    ENODATA "The GID table has no entry at this index."
        cause "The index is one from another kind of device. EFA has only index 0."
        cure "Pick an index that `ibv_devinfo -v` lists.";
    ETIME "The device did not answer a command."
        cause "On EFA: the firmware has hung. no_completion_cmds rises in `ferrule stat`."
        cure "Read dmesg, and restart the host.";
    EPROTONOSUPPORT "The kernel doesn't know this ioctl method or attribute."
        cause "The feature is newer than the kernel."
        cure "Do without the feature, or update the kernel.";
    EOPNOTSUPP ["ENOTSUP"] "The device, its driver or libibverbs lacks the feature."
        cause "An RC or UC QP, an SRQ or atomics on EFA, which offers UD and SRD."
        cause "On-demand paging or memory windows on EFA, hfi1 or qib."
        cause "A flag is newer than the device, the kernel or libibverbs."
        cure "Query capabilities first. VERBS_LOG_LEVEL=1 makes ferrule's providers name what is missing.";
    ETIMEDOUT "An address could not be resolved in time."
        cause "On RoCE: the destination GID's host doesn't answer."
        cure "Check the GID index, and that the peer answers ping on that network.";
};

/// Every errno that verbs calls return.
pub fn catalogue() -> Catalogue {
    let entry = |facts: &Facts<i32>| {
        let mut entry = facts.entry(facts.code.unsigned_abs());
        let message = io::Error::from_raw_os_error(facts.code).to_string();
        entry.aliases.extend(message.split(" (os error").take(1).map(String::from));
        entry
    };
    let entries = ERRNOS.iter().map(entry).collect();
    Catalogue { topic: "errno", title: "verbs errno", prefix: "", entries }
}

/// The name of an errno that verbs calls return.
pub fn name(errno: i32) -> Option<&'static str> {
    ERRNOS.iter().find(|facts| facts.code == errno).map(|facts| facts.name)
}
