//! The same for the connection manager, on two channels whose ids connect to each other.

use ferrule_abi::rdma_cm::{self as wire, Cmd, CmdHeader, ConnParam, PortSpace, option};

use super::*;

const PORT: u16 = 5000;
const IDS: u64 = 6;

fn address<T: zerocopy::FromBytes + IntoBytes>(host: [u8; 4], port: u16) -> T {
    let (sin_family, sin_port) = (libc::AF_INET as u16, port.into());
    read_padded(
        wire::SockaddrIn { sin_family, sin_port, sin_addr: host, sin_zero: [0; 8] }.as_bytes(),
    )
}

/// A well-formed body.
fn body(fuzzer: &mut Fuzzer, cmd: Cmd, id: u32) -> Vec<u8> {
    let (response, uid, timeout_ms, pick) = (REPLY.into(), 1, 1, fuzzer.below(12) as usize);
    let (own, group) = ([127, pick as u8 % 2, 0, 1], [224, 0, 0, pick as u8 % 3]);
    let (reserved, ece, valid) = (0, Default::default(), (cmd == Cmd::CONNECT || pick < 6).into());
    let conn_param = ConnParam { qp_num: id, private_data_len: 40, valid, ..Default::default() };
    let options = [option::ID_TOS, option::ID_REUSEADDR, option::ID_AFONLY, option::IB_PATH];
    let ((level, optname), optlen) = (options[pick % 4], [1, 4, 4, 72][pick % 4]);
    let ps = [PortSpace::TCP, PortSpace::UDP, PortSpace::IB][pick % 3];
    macro_rules! of {
        ($name:ident { $($field:ident $(: $value:expr)?),* }) => {{
            #[allow(clippy::needless_update, reason = "some name every field")]
            wire::$name { $($field $(: $value)?,)* ..Default::default() }.as_bytes().to_vec()
        }};
    }
    match cmd {
        Cmd::CREATE_ID => of!(CreateId { uid, response, ps, qp_type: 2 }),
        Cmd::DESTROY_ID | Cmd::LEAVE_MCAST => of!(DestroyId { response, id }),
        Cmd::BIND_IP => of!(BindIp { addr: address(own, PORT), id }),
        Cmd::BIND => of!(Bind { id, addr_size: 16, addr: address([0; 4], PORT) }),
        Cmd::RESOLVE_IP => of!(ResolveIp { dst_addr: address(own, PORT), id }),
        Cmd::RESOLVE_ADDR => of!(ResolveAddr { id, dst_size: 16, dst_addr: address(own, PORT) }),
        Cmd::RESOLVE_ROUTE => of!(ResolveRoute { id, timeout_ms }),
        Cmd::QUERY_ROUTE | Cmd::QUERY => {
            of!(Query { response, id, option: wire::QueryOption(pick as u32 % 3) })
        }
        Cmd::CONNECT => of!(Connect { conn_param, id, reserved, ece }),
        Cmd::LISTEN => of!(Listen { id, backlog: pick as u32 }),
        Cmd::ACCEPT => of!(Accept { uid, conn_param, id }),
        Cmd::REJECT => of!(Reject { id }),
        Cmd::DISCONNECT => of!(Disconnect { id }),
        Cmd::INIT_QP_ATTR => of!(InitQpAttr { response, id, qp_state: pick as u32 % 4 }),
        Cmd::SET_OPTION => of!(SetOption { optval: INPUTS, id, level, optname, optlen }),
        Cmd::NOTIFY => of!(Notify { id, event: 4 }),
        Cmd::JOIN_IP_MCAST => of!(JoinIpMcast { response, uid, addr: address(group, 0), id }),
        Cmd::JOIN_MCAST => of!(JoinMcast { response, id, addr_size: 16, addr: address(group, 0) }),
        Cmd::MIGRATE_ID => of!(MigrateId { response, id, fd: 1 + pick as u32 % 2 }),
        _ => of!(GetEvent { response }),
    }
}

/// Keeps the host's routes out of the test.
fn keep_to_loopback(command: &mut [u8]) {
    let offset = match read_padded(command) {
        Cmd::RESOLVE_IP => std::mem::offset_of!(wire::ResolveIp, dst_addr),
        Cmd::RESOLVE_ADDR => std::mem::offset_of!(wire::ResolveAddr, dst_addr),
        _ => return,
    };
    let destination = &mut command[size_of::<CmdHeader>() + offset..];
    match read_padded::<u16>(destination).into() {
        libc::AF_INET => destination[4] = 127,
        libc::AF_INET6 => destination[8..24].copy_from_slice(&1u128.to_be_bytes()),
        _ => {}
    }
}

fn send(fuzzer: &mut Fuzzer, cmd: Cmd, body: &[u8]) -> bool {
    let header = CmdHeader { cmd, r#in: body.len() as u16, out: 512 };
    let mut bytes = [header.as_bytes(), body].concat();
    fuzzer.mutate(&mut bytes);
    let len = bytes.len();
    bytes.resize(512, 0);
    keep_to_loopback(&mut bytes);
    fuzzer.execute(Request::Write { address: COMMAND, len, start: &bytes })
}

fn issue(fuzzer: &mut Fuzzer, cmd: Cmd, id: u32) -> bool {
    let body = body(fuzzer, cmd, id);
    send(fuzzer, cmd, &body)
}

/// Takes id 1 some way towards a connection with id 2, which the listener 0 makes.
fn prepare(fuzzer: &mut Fuzzer, ps: PortSpace, steps: usize) {
    let create = wire::CreateId { uid: 1, response: REPLY.into(), ps, ..Default::default() };
    assert!((0..2).all(|_| send(fuzzer, Cmd::CREATE_ID, create.as_bytes())));
    let listening = [(Cmd::BIND, 0), (Cmd::LISTEN, 0)];
    let connecting = [Cmd::RESOLVE_ADDR, Cmd::RESOLVE_ROUTE, Cmd::CONNECT].map(|cmd| (cmd, 1));
    let script = listening.into_iter().chain(connecting).chain([(Cmd::GET_EVENT, 0); 3]);
    script.take(steps).for_each(|(cmd, id)| assert!(issue(fuzzer, cmd, id), "{cmd} failed"));
    for (id, valid, step) in [(2, 1, 12), (1, 0, 18)] {
        let conn_param = ConnParam { qp_num: id, valid, ..Default::default() };
        let accept = wire::Accept { uid: 1, conn_param, id, ..Default::default() };
        if steps >= step && ps == PortSpace::TCP {
            assert!(send(fuzzer, Cmd::ACCEPT, accept.as_bytes()));
        }
    }
}

fn session(kind: &str, seed: u64, succeeded: &mut BTreeSet<String>) {
    let (settings, faults) =
        (crate::models::settings(kind, Some(2), &[""; 0]).unwrap(), Faults::new(seed));
    let mut core = Core::new(crate::models::build(&settings, &faults).unwrap(), &settings, &faults);
    let process = FakeProcess(Rc::new(SharedMemory::new(MEMORY_LEN).unwrap()));
    let files = [(); 2].map(|()| core.open(FileKind::Cm, &process).unwrap());
    let mut fuzzer = Fuzzer { core, context: files[0], process, random: seed, rarity: 0 };
    let space = if seed % 4 == 0 { PortSpace::UDP } else { PortSpace::TCP };
    prepare(&mut fuzzer, space, seed as usize % 23);
    for rule in
        ["connect lose probability=20%", "link down device=qib1"].iter().take(seed as usize % 3)
    {
        faults.add(rule).unwrap();
    }
    fuzzer.rarity = 8 << fuzzer.below(8);
    for _ in 0..200 {
        let mut path = wire::PathData { flags: wire::PRIMARY_PATH, ..Default::default() };
        fuzzer.mutate(path.as_mut_bytes());
        fuzzer.process.0.write_bytes(INPUTS as usize, path.as_bytes());
        fuzzer.context = files[usize::from(fuzzer.below(8) == 0)];
        let (cmd, id) = (Cmd(fuzzer.below(Cmd::NAMED.len() as u64) as u32), fuzzer.below(IDS));
        succeeded.extend(issue(&mut fuzzer, cmd, id as u32).then(|| cmd.to_string()));
        let pause = Duration::from_millis(1 << fuzzer.below(16));
        fuzzer.core.host.now += pause;
        fuzzer.core.tend_event_files();
    }
    files.iter().for_each(|&file| fuzzer.core.close(file, &fuzzer.process));
    assert!(!fuzzer.core.has_listeners(), "seed {seed} leaks");
}

#[test]
fn mutated_connection_commands_neither_crash_nor_leak() {
    // The kernel has no GET_OPTION.
    fuzz("qib", session, Cmd::NAMED.len() - 1);
}
