//! Advice on the errno values that verbs calls return.

use std::io;

use super::catalogue::{Advice, Catalogue, Entry};

/// The number, the name, the meaning, the likely causes and the cure.
type Facts = (i32, &'static str, &'static str, &'static [&'static str], &'static str);

const ERRNOS: &[Facts] = &[
    (
        libc::EPERM,
        "EPERM",
        "The caller may not do this.",
        &[
            "ibv_advise_mr named another PD's region, or asked to write to a read-only one.",
            "A privileged Q_Key or a raw QP needs CAP_NET_RAW.",
            "A container's device rules forbid opening the device.",
        ],
        "Check the region's PD and access flags, or give the container the device.",
    ),
    (
        libc::ENOENT,
        "ENOENT",
        "What was asked for isn't there.",
        &[
            "From ibv_start_poll or ibv_next_poll: the CQ is empty, which is no error.",
            "ibv_advise_mr was given an unknown key.",
            "The device's node is missing from /dev/infiniband.",
        ],
        "Poll again, or check the key. For a device that won't open, run `ferrule doctor`.",
    ),
    (
        libc::EINTR,
        "EINTR",
        "A signal ended the wait for an event.",
        &["A handler was installed without SA_RESTART."],
        "Call again.",
    ),
    (
        libc::EIO,
        "EIO",
        "The device is gone.",
        &[
            "It was unplugged or reset, or its driver was unloaded.",
            "The simulator's daemon was killed.",
        ],
        "Read dmesg. Destroy every object and open the device again; RDMAV_ALLOW_DISASSOC_DESTROY=1 lets destroying succeed.",
    ),
    (
        libc::EBADF,
        "EBADF",
        "A descriptor is closed or of the wrong kind.",
        &[
            "The program closed the device's or a channel's descriptor.",
            "A dmabuf descriptor is wrong.",
        ],
        "Leave cmd_fd, async_fd and channel descriptors open until their objects are destroyed.",
    ),
    (
        libc::EAGAIN,
        "EAGAIN",
        "Nothing is ready, or a quota is used up.",
        &["A non-blocking channel has no event.", "The RDMA cgroup's limit on objects is reached."],
        "Wait with poll(2) before reading. If a create failed, raise rdma.max in the cgroup.",
    ),
    (
        libc::ENOMEM,
        "ENOMEM",
        "A queue is full, or a limit is reached.",
        &[
            "From a post: the queue holds as many requests as it was created for.",
            "From ibv_reg_mr: the region would pass the locked-memory limit.",
            "From a create: the device has no more QPs, CQs or address handles.",
        ],
        "Poll completions, then post again from bad_wr. Raise `ulimit -l`. Destroy objects that are no longer used.",
    ),
    (
        libc::EACCES,
        "EACCES",
        "The device refused this process.",
        &[
            "The user can't read and write /dev/infiniband/uverbsN.",
            "A command was sent by write() after fork or setuid.",
        ],
        "Run `ferrule doctor`. Open the device in the process that uses it, after changing user.",
    ),
    (
        libc::EFAULT,
        "EFAULT",
        "An address is not usable memory.",
        &[
            "ibv_reg_mr was given unmapped memory, or write access to read-only memory.",
            "The memory is a GPU's, and was not registered as a dmabuf.",
            "ibv_advise_mr was given a range outside the region.",
        ],
        "Check the address, the length and the mapping's protection.",
    ),
    (
        libc::EBUSY,
        "EBUSY",
        "The object is still in use.",
        &[
            "A PD still has regions, QPs or address handles.",
            "A CQ, SRQ or counter still has a QP.",
        ],
        "Destroy in the reverse order of creation, and detach QPs from multicast groups first.",
    ),
    (
        libc::ENODEV,
        "ENODEV",
        "The device has stopped working.",
        &["It was removed.", "On EFA: an earlier command timed out, which closed the admin queue."],
        "Read dmesg, and reload the driver or restart the host.",
    ),
    (
        libc::EINVAL,
        "EINVAL",
        "An argument is out of range, or wrong for the object's state.",
        &[
            "A depth, SGE count or inline size is above the device's limit.",
            "ibv_modify_qp lacks an attribute that the transition needs, or skips a state.",
            "A request was posted before the QP was ready, or with a bad lkey.",
            "On EFA: a send is not signalled, RDMA went through ibv_post_send, or the GID index is not 0.",
        ],
        "Run the program with VERBS_LOG_LEVEL=1: ferrule's providers name the value and the limit.",
    ),
    (
        libc::EMFILE,
        "EMFILE",
        "The process has no free descriptor.",
        &["Each open device takes two descriptors, and each completion channel one."],
        "Share contexts and channels, or raise `ulimit -n`.",
    ),
    (
        libc::ENOSPC,
        "ENOSPC",
        "A command or its reply doesn't fit its buffer.",
        &[
            "The provider is older than the kernel's driver expects.",
            "Under strace: libibverbs provokes one on purpose as it opens a device.",
        ],
        "Update the provider if a call really fails.",
    ),
    (
        libc::ENOSYS,
        "ENOSYS",
        "The kernel has no verbs interface.",
        &["The ib_uverbs module is not loaded, or a container hides /sys/class/infiniband_verbs."],
        "Run `modprobe ib_uverbs`, or use `ferrule run --sim` on a host with no adapter.",
    ),
    (
        libc::ENODATA,
        "ENODATA",
        "The GID table has no entry at this index.",
        &["The index is one from another kind of device. EFA has only index 0."],
        "Pick an index that `ibv_devinfo -v` lists.",
    ),
    (
        libc::ETIME,
        "ETIME",
        "The device did not answer a command.",
        &["On EFA: the firmware has hung. no_completion_cmds rises in `ferrule stat`."],
        "Read dmesg, and restart the host.",
    ),
    (
        libc::EPROTONOSUPPORT,
        "EPROTONOSUPPORT",
        "The kernel doesn't know this ioctl method or attribute.",
        &["The feature is newer than the kernel."],
        "Do without the feature, or update the kernel.",
    ),
    (
        libc::EOPNOTSUPP,
        "EOPNOTSUPP",
        "The device, its driver or libibverbs lacks the feature.",
        &[
            "An RC or UC QP, an SRQ or atomics on EFA, which offers UD and SRD.",
            "On-demand paging or memory windows on EFA, hfi1 or qib.",
            "A flag is newer than the device, the kernel or libibverbs.",
        ],
        "Query capabilities first. VERBS_LOG_LEVEL=1 makes ferrule's providers name what is missing.",
    ),
    (
        libc::ETIMEDOUT,
        "ETIMEDOUT",
        "An address could not be resolved in time.",
        &["On RoCE: the destination GID's host doesn't answer."],
        "Check the GID index, and that the peer answers ping on that network.",
    ),
];

/// Every errno that verbs calls return.
pub fn catalogue() -> Catalogue {
    let entry = |&(errno, name, meaning, causes, cure): &Facts| {
        let message = io::Error::from_raw_os_error(errno).to_string();
        let mut aliases: Vec<_> = message.split(" (os error").take(1).map(String::from).collect();
        aliases.extend((errno == libc::ENOTSUP).then(|| "ENOTSUP".into()));
        let advice = Some(Advice { causes, cure });
        Entry { code: Some(errno.unsigned_abs()), name, aliases, meaning, advice, related: None }
    };
    let entries = ERRNOS.iter().map(entry).collect();
    Catalogue { topic: "errno", title: "verbs errno", prefix: "", entries }
}

/// The name of an errno that verbs calls return.
pub fn name(errno: i32) -> Option<&'static str> {
    ERRNOS.iter().find(|facts| facts.0 == errno).map(|facts| facts.1)
}
