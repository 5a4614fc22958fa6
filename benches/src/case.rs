//! What is measured: every case, as the C program in `benches/c` understands it.

use ferrule_harness::Device;

/// A simulated device with its settings pinned, so that a new default cannot move the figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adapter {
    Efa,
    /// An EFA whose send completions carry the caller's whole `wr_id`.
    EfaWideIds,
    /// [`Self::Efa`] under `ferrule trace`.
    EfaTraced,
    Hfi1,
    Rxe,
}

impl Adapter {
    pub const ALL: [Self; 5] =
        [Self::Efa, Self::EfaWideIds, Self::EfaTraced, Self::Hfi1, Self::Rxe];

    pub fn device(self) -> Device {
        match self {
            Self::Hfi1 => Device::Hfi1,
            Self::Rxe => Device::Rxe,
            _ => Device::Efa,
        }
    }

    pub fn settings(self) -> &'static [&'static str] {
        match self {
            Self::Efa | Self::EfaTraced => &[
                "generation=efa2",
                "sub_cqs=1",
                "max_tx_batch=16",
                "wide_wqes=on",
                "rdma_write=on",
                "long_request_ids=off",
            ],
            Self::EfaWideIds => {
                &["generation=efa2", "sub_cqs=1", "max_tx_batch=16", "long_request_ids=on"]
            }
            Self::Hfi1 | Self::Rxe => &[],
        }
    }
}

/// A set of cases that is judged as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Group {
    /// EFA's 17 headline cases
    Efa,
    /// hfi1's 8 headline cases
    Hfi1,
    /// Soft-RoCE's 13 headline cases
    Rxe,
    /// The calls that libfabric and UCX make on EFA, with their flags
    Stacks,
    /// EFA with many QPs, two SGEs, long WQEs, RDMA writes, UD and 64-bit ids
    Harder,
    /// Polls that leave completions waiting behind those that they take
    Backlog,
    /// Queues that another thread used first
    Moved,
    /// Objects under a thread domain
    ThreadDomain,
    /// Pairs of cases, the second with ten times the QPs or the depth
    Scaling,
    /// One thread posts while another polls
    Threads,
    /// The system calls and memory of a new object
    Create,
    /// The cost of a call while `ferrule trace` records it
    Traced,
    /// A message through libfabric, beside libfabric's own direct data path
    Libfabric,
    /// RC on EFA beside native SRD
    Rc,
    /// The simulator beside TCP on loopback
    Simulator,
}

/// Whose flags the queues have, and whose calls are made.
#[derive(Clone, Copy, Debug)]
enum Stack {
    Verbs,
    Libfabric,
    Ucx,
}

/// The queues of a case.
#[derive(Clone, Copy, Debug)]
struct Shape {
    qps: u32,
    /// Requests in flight on each QP. The ring is the next power of two.
    depth: u32,
    sges: u32,
    max_inline: u32,
    ud: bool,
    thread_domain: bool,
    /// Whether another thread uses the queues before the measured one does.
    moved: bool,
    stack: Stack,
}

const PLAIN: Shape = Shape {
    qps: 1,
    depth: 400,
    sges: 1,
    max_inline: 32,
    ud: false,
    thread_domain: false,
    moved: false,
    stack: Stack::Verbs,
};

/// Which C providers can run a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rivals {
    Both,
    Newest,
    None,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub group: Group,
    pub name: String,
    pub adapter: Adapter,
    pub rivals: Rivals,
    call: Call,
    shape: Shape,
}

impl Case {
    /// The line that asks the C program for this case.
    pub fn request(&self, rounds: u32) -> String {
        let Call { operation, batch, arriving, inline, .. } = self.call;
        let Shape { qps, depth, sges, max_inline, ud, thread_domain, moved, stack } = self.shape;
        let [ud, thread_domain, moved] = [ud, thread_domain, moved].map(u8::from);
        let stack = stack as u8;
        format!(
            "{operation} {batch} {arriving} {inline} {qps} {depth} {sges} {max_inline} {ud} \
             {thread_domain} {moved} {stack} {rounds}\n"
        )
    }

    /// Requests or completions in one call.
    pub fn batch(&self) -> u32 {
        self.call.batch
    }

    /// Requests in one round.
    pub fn requests(&self) -> u32 {
        self.shape.qps * self.shape.depth
    }

    pub fn is(&self, operation: &str) -> bool {
        self.call.operation == operation
    }
}

#[derive(Clone, Copy, Debug)]
struct Call {
    name: &'static str,
    operation: &'static str,
    batch: u32,
    /// Completions that arrive just before each poll, or 0 if all arrive before the first.
    arriving: u32,
    /// Bytes sent inline from each buffer.
    inline: u32,
}

const fn call(name: &'static str, operation: &'static str, batch: u32) -> Call {
    Call { name, operation, batch, arriving: 0, inline: 0 }
}

/// A poll with room for `batch` completions, which finds that many and no more.
const fn poll(name: &'static str, operation: &'static str, batch: u32) -> Call {
    Call { arriving: batch, ..call(name, operation, batch) }
}

const POST_SEND_1: Call = call("post_send, 1", "post_send", 1);
const POST_SEND_16: Call = call("post_send, 16", "post_send", 16);
const WR_1: Call = call("wr_*, 1", "wr_send", 1);
const WR_16: Call = call("wr_*, 16", "wr_send", 16);
const POST_RECV_1: Call = call("post_recv, 1", "post_recv", 1);
const POST_RECV_16: Call = call("post_recv, 16", "post_recv", 16);
const POLL_EMPTY: Call = poll("poll_cq, empty", "poll_send", 0);
const POLL_SEND_1: Call = poll("poll_cq, 1 send", "poll_send", 1);
const POLL_SEND_16: Call = poll("poll_cq, 16 sends", "poll_send", 16);
const POLL_RECV_1: Call = poll("poll_cq, 1 receive", "poll_recv", 1);
const POLL_RECV_16: Call = poll("poll_cq, 16 receives", "poll_recv", 16);
const ITERATE_SEND_1: Call = poll("iterator, 1 send", "iterate_send", 1);
const ITERATE_SEND_16: Call = poll("iterator, 16 sends", "iterate_send", 16);
const ITERATE_RECV_1: Call = poll("iterator, 1 receive", "iterate_recv", 1);
const ITERATE_RECV_16: Call = poll("iterator, 16 receives", "iterate_recv", 16);
const RVT_POLL_16: Call = poll("poll_cq, 16", "poll", 16);
const RVT_POLL_1: Call = poll("poll_cq, 1", "poll", 1);

const EFA: [Call; 17] = [
    POST_SEND_1,
    Call { name: "post_send, 32 B inline", inline: 32, ..POST_SEND_1 },
    POST_SEND_16,
    WR_1,
    WR_16,
    POST_RECV_1,
    POST_RECV_16,
    POLL_EMPTY,
    POLL_SEND_1,
    POLL_SEND_16,
    POLL_RECV_1,
    POLL_RECV_16,
    poll("iterator, empty", "iterate_send", 0),
    ITERATE_SEND_1,
    ITERATE_SEND_16,
    ITERATE_RECV_1,
    ITERATE_RECV_16,
];

const HFI1: [Call; 8] = [
    POLL_EMPTY,
    RVT_POLL_1,
    RVT_POLL_16,
    POST_RECV_1,
    POST_RECV_16,
    POST_SEND_1,
    POST_SEND_16,
    call("post_send, 64", "post_send", 64),
];

const RXE: [Call; 13] = [
    POST_SEND_1,
    Call { name: "post_send, 32 B inline", inline: 32, ..POST_SEND_1 },
    POST_SEND_16,
    Call { operation: "wr_write", ..WR_1 },
    Call { operation: "wr_write", ..WR_16 },
    POST_RECV_1,
    POST_RECV_16,
    POLL_EMPTY,
    RVT_POLL_1,
    RVT_POLL_16,
    poll("iterator, empty", "iterate", 0),
    poll("iterator, 1", "iterate", 1),
    poll("iterator, 16", "iterate", 16),
];

/// libfabric posts through `ibv_wr_*` alone, and walks a CQ until it is empty.
const LIBFABRIC: [Call; 6] = [
    Call { name: "send", ..WR_1 },
    Call { name: "32 B inline send", inline: 32, ..WR_1 },
    call("RDMA write", "wr_write", 1),
    Call { name: "1 send completion", arriving: 1, ..ITERATE_SEND_16 },
    Call { name: "1 receive completion", arriving: 1, ..ITERATE_RECV_16 },
    Call { name: "16 receive completions", ..ITERATE_RECV_16 },
];

/// UCX sends through `ibv_post_send`, and always polls with room for 16.
const UCX: [Call; 4] = [
    Call { name: "send", ..POST_SEND_1 },
    call("RDMA write", "wr_write", 1),
    Call { name: "1 send completion", arriving: 1, ..POLL_SEND_16 },
    Call { name: "1 receive completion", arriving: 1, ..POLL_RECV_16 },
];
const UCX_SHORT: Call = Call { name: "inline header and payload", inline: 16, ..POST_SEND_1 };

const CREATE: [Call; 5] = [
    call("open the device", "new_context", 1),
    call("create a QP", "new_qp", 1),
    call("create a CQ", "new_cq", 1),
    call("register a region", "new_mr", 1),
    call("create an address handle", "new_ah", 1),
];

/// Every case, in the order of the table.
pub fn all() -> Vec<Case> {
    use Adapter::{Efa, EfaWideIds, Hfi1, Rxe};
    use Group::{Backlog, Create, Harder, Moved, Scaling, Stacks, ThreadDomain, Threads};
    use Rivals::{Both, Newest};

    let mut cases = Vec::new();
    let mut add = |group, prefix: &str, adapter, rivals, shape, calls: &[Call]| {
        cases.extend(calls.iter().map(|&call| {
            let name = format!("{prefix}: {}", call.name);
            Case { group, name, adapter, rivals, call, shape }
        }));
    };
    let rvt = Shape { depth: 384, ..PLAIN };
    let many = |qps| Shape { qps, depth: 16, ..PLAIN };
    let long =
        [POST_SEND_1, Call { name: "post_send, 80 B inline", inline: 80, ..POST_SEND_1 }, WR_16];
    let writes = [Call { operation: "wr_write", ..WR_1 }, Call { operation: "wr_write", ..WR_16 }];
    let unlocked = [POST_SEND_1, WR_1, POST_RECV_1, POLL_SEND_1, ITERATE_SEND_1, ITERATE_SEND_16];

    add(Group::Efa, "EFA", Efa, Both, PLAIN, &EFA);
    add(Group::Hfi1, "hfi1", Hfi1, Both, rvt, &HFI1);
    add(Group::Rxe, "rxe", Rxe, Both, rvt, &RXE);

    let [libfabric, ucx] = [Stack::Libfabric, Stack::Ucx].map(|stack| Shape { stack, ..PLAIN });
    add(Stacks, "as libfabric", Efa, Newest, libfabric, &LIBFABRIC);
    add(Stacks, "as UCX", Efa, Newest, ucx, &UCX);
    add(Stacks, "as UCX", Efa, Newest, Shape { sges: 2, ..ucx }, &[UCX_SHORT]);

    let mixed = [POST_SEND_1, POLL_SEND_16, POLL_RECV_16, ITERATE_SEND_16];
    add(Harder, "1,000 QPs", Efa, Both, many(1000), &mixed);
    add(
        Harder,
        "two SGEs",
        Efa,
        Both,
        Shape { sges: 2, ..PLAIN },
        &[POST_SEND_1, WR_16, POST_RECV_1],
    );
    add(Harder, "128-byte WQEs", Efa, Newest, Shape { max_inline: 80, ..PLAIN }, &long);
    add(Harder, "RDMA writes", Efa, Newest, PLAIN, &writes);
    add(Harder, "UD", Efa, Both, Shape { ud: true, ..PLAIN }, &[POST_SEND_1, POLL_RECV_16]);
    add(Harder, "64-bit ids", EfaWideIds, Both, PLAIN, &[POST_SEND_1, WR_16, POLL_SEND_16]);

    let behind = |call| Call { arriving: 0, ..call };
    let polls = [POLL_SEND_1, POLL_RECV_16, ITERATE_SEND_1, ITERATE_RECV_16];
    add(Backlog, "EFA with a backlog", Efa, Both, PLAIN, &polls.map(behind));
    add(Backlog, "hfi1 with a backlog", Hfi1, Both, rvt, &[RVT_POLL_1, RVT_POLL_16].map(behind));

    let lone = [POST_SEND_1, WR_1, POST_RECV_1, POLL_RECV_1, ITERATE_RECV_1];
    add(Moved, "EFA after another thread", Efa, Both, Shape { moved: true, ..PLAIN }, &lone);

    add(
        ThreadDomain,
        "EFA thread domain",
        Efa,
        Newest,
        Shape { thread_domain: true, ..PLAIN },
        &unlocked,
    );
    let (shape, calls) =
        (Shape { thread_domain: true, ..rvt }, [POST_SEND_1, POST_RECV_1, RVT_POLL_1]);
    add(ThreadDomain, "hfi1 thread domain", Hfi1, Rivals::None, shape, &calls);

    let (efa_calls, rvt_calls) =
        ([POST_SEND_1, POST_RECV_1, POLL_SEND_16], [POST_RECV_1, RVT_POLL_1]);
    let deep = |depth| Shape { depth, ..PLAIN };
    for (prefix, adapter, shape, calls) in [
        ("EFA, 100 QPs", Efa, many(100), &efa_calls[..]),
        ("EFA, 1,000 QPs", Efa, many(1000), &efa_calls),
        ("EFA, depth 400", Efa, deep(400), &efa_calls),
        ("EFA, depth 4,000", Efa, deep(4000), &efa_calls),
        ("hfi1, depth 400", Hfi1, deep(400), &rvt_calls),
        ("hfi1, depth 4,000", Hfi1, deep(4000), &rvt_calls),
    ] {
        add(Scaling, prefix, adapter, Rivals::None, shape, calls);
    }

    add(Threads, "EFA", Efa, Both, PLAIN, &[call("a poster and a poller thread", "threads", 1)]);
    let traced = [POST_SEND_1, WR_1, POST_RECV_1, POLL_EMPTY, POLL_SEND_1, ITERATE_SEND_1];
    add(Group::Traced, "EFA under ferrule trace", Adapter::EfaTraced, Rivals::None, PLAIN, &traced);
    add(Create, "EFA", Efa, Both, deep(512), &CREATE);
    add(
        Create,
        "EFA",
        Efa,
        Both,
        deep(512),
        &[call("create a CQ with source GIDs", "new_gid_cq", 1)],
    );
    add(Create, "hfi1", Hfi1, Both, deep(512), &CREATE);
    add(Create, "rxe", Rxe, Both, deep(512), &CREATE);
    cases
}

/// Not a measurement: it has the program keep `qps` idle QPs until it ends.
pub fn idle_qps(adapter: Adapter, qps: u32) -> Case {
    let (call, shape) = (call("idle QPs", "hold", 1), Shape { qps, depth: 16, ..PLAIN });
    Case {
        group: Group::Simulator,
        name: call.name.to_owned(),
        adapter,
        rivals: Rivals::None,
        call,
        shape,
    }
}

/// The name of a scaling case's smaller twin, if it is the larger of a pair.
pub fn smaller_twin(case: &Case) -> Option<String> {
    let name = case.name.replace("1,000", "100").replace("4,000", "400");
    (name != case.name).then_some(name)
}
