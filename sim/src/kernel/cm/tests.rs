//! What takes too long on a real clock: messages that are never answered.

use std::time::Duration;

use ferrule_abi::rdma_cm::{CmEvent, ConnParam, Ece, PortSpace};
use ferrule_abi::verbs::QpType;

use super::address::{Address, service_id};
use super::id::{Handle, Id, State};
use super::manager::{Channel, Manager};
use super::subnet::{Port, Subnet};
use crate::base::fault::Faults;
use crate::base::ids::{FileId, NodeId};

const CLIENT: FileId = FileId(1);
const SERVER: FileId = FileId(2);
const TIMED_OUT: i32 = -libc::ETIMEDOUT;

/// A listener, and a client that has its route.
struct Rig {
    manager: Manager,
    faults: Faults,
    client: Handle,
}

impl Rig {
    fn new() -> Self {
        let faults = Faults::new(0);
        let hooks = faults.device("only");
        let port = Port {
            node_guid: 1,
            gids: vec![[1; 16]],
            is_ethernet: false,
            can_flush: false,
            lid: 1,
            mtu: 5,
            pkeys: vec![0xffff],
            hooks,
        };
        let mut manager = Manager::new(Subnet(vec![port]));
        manager.channels.extend([CLIENT, SERVER].map(|file| (file, Channel::default())));
        let (address, space) = (Address::Ip(([127, 0, 0, 1], 5000).into()), PortSpace::TCP);
        let path = Some(manager.subnet.path([(NodeId(0), [1; 16]); 2], 0xffff, 0, 0));
        let (local, node, qp_type) = (Some(address), Some(NodeId(0)), QpType::RC);
        let id =
            |file, state| Id { file, state, uid: 1, space, qp_type, local, node, ..Id::default() };
        let service = service_id(space, 5000);
        let listener = manager
            .create(Id { backlog: 1, service: Some(service), ..id(SERVER, State::Listening) })
            .unwrap();
        manager.services.insert(service, [listener].into());
        let client = manager.create(Id { remote: local, path, ..id(CLIENT, State::RouteResolved) });
        Self { manager, faults, client: client.unwrap() }
    }

    fn connect(&mut self) {
        self.manager
            .connect(self.client, &ConnParam { qp_num: 2, ..Default::default() }, Ece::default())
            .unwrap();
    }

    /// The next event of `file`, its status and id, and how many seconds it took.
    fn wait(&mut self, file: FileId) -> ((CmEvent, i32), Handle, u64) {
        for seconds in 0..2000 {
            let mut next = None;
            let _ = self.manager.read_event(file, |event| {
                next = Some(*event);
                Ok(())
            });
            if let Some(event) = next {
                return ((event.event, event.status), event.id, seconds);
            }
            for _ in 0..20 {
                self.manager.now += Duration::from_millis(50);
                self.manager.expire();
            }
        }
        panic!("no event comes");
    }

    fn accept(&mut self) -> Handle {
        let (event, server, _) = self.wait(SERVER);
        assert_eq!(event, (CmEvent::CONNECT_REQUEST, 0));
        self.manager.accept(server, Some(&ConnParam::default()), Ece::default()).unwrap();
        self.manager.ids[server].uid = 2;
        server
    }

    fn confirm(&mut self) {
        assert_eq!(self.wait(CLIENT).0, (CmEvent::CONNECT_RESPONSE, 0));
        self.manager.accept(self.client, None, Ece::default()).unwrap();
    }

    fn with_link_down(&mut self, act: impl FnOnce(&mut Self)) {
        self.faults.add("link down").unwrap();
        act(self);
        self.faults.update(|state| state.engine.clear());
    }
}

#[test]
fn a_request_that_is_lost_sixteen_times_ends_as_unreachable() {
    let mut rig = Rig::new();
    rig.faults.add("connect lose times=16").unwrap();
    rig.connect();
    // Each try waits for 4.096 s, and for a packet's lifetime of 1.024 s each way.
    assert_eq!(rig.wait(CLIENT), ((CmEvent::UNREACHABLE, TIMED_OUT), rig.client, 99));
}

#[test]
fn the_sixteenth_request_is_as_good_as_the_first() {
    let mut rig = Rig::new();
    rig.faults.add("connect lose times=15").unwrap();
    rig.connect();
    rig.accept();
    rig.confirm();
    assert_eq!(rig.wait(SERVER).0, (CmEvent::ESTABLISHED, 0));
}

#[test]
fn a_server_has_a_quarter_of_an_hour_to_answer() {
    let mut rig = Rig::new();
    rig.connect();
    let (event, _, seconds) = rig.wait(CLIENT);
    assert_eq!((event, seconds / 60), ((CmEvent::UNREACHABLE, TIMED_OUT), 16));
}

#[test]
fn each_message_that_a_link_loses_is_made_up_for() {
    let mut rig = Rig::new();
    rig.with_link_down(Rig::connect);
    let (_, server, _) = rig.wait(SERVER);
    rig.with_link_down(|rig| {
        rig.manager.accept(server, Some(&ConnParam::default()), Ece::default()).unwrap();
        rig.manager.ids[server].uid = 2;
    });
    assert_eq!(rig.wait(CLIENT).0, (CmEvent::CONNECT_RESPONSE, 0));
    rig.with_link_down(|rig| rig.manager.accept(rig.client, None, Ece::default()).unwrap());
    assert_eq!(rig.wait(SERVER).0, (CmEvent::ESTABLISHED, 0));
    rig.with_link_down(|rig| rig.manager.disconnect(server).unwrap());
    assert_eq!(rig.wait(CLIENT).0, (CmEvent::DISCONNECTED, 0));
    rig.with_link_down(|rig| rig.manager.disconnect(rig.client).unwrap());
    assert_eq!(rig.wait(SERVER).0, (CmEvent::DISCONNECTED, 0));
}

#[test]
fn a_disconnection_that_the_peer_ignores_times_out() {
    let mut rig = Rig::new();
    rig.connect();
    rig.accept();
    rig.confirm();
    rig.manager.disconnect(rig.client).unwrap();
    assert_eq!(rig.wait(CLIENT).0, (CmEvent::DISCONNECTED, TIMED_OUT));
    assert_eq!(rig.wait(CLIENT).0, (CmEvent::TIMEWAIT_EXIT, 0));
}

#[test]
fn a_server_that_has_a_connection_gets_a_second_to_listen_again() {
    const LISTENER: Handle = 0;
    for (is_connected, listens_again, seconds) in
        [(false, false, 0), (true, false, 1), (true, true, 1)]
    {
        let mut rig = Rig::new();
        let Id { space, qp_type, local, node, remote, path, .. } = rig.manager.ids[rig.client];
        if is_connected {
            rig.connect();
            rig.accept();
            rig.confirm();
            assert_eq!(rig.wait(SERVER).0, (CmEvent::ESTABLISHED, 0));
        }
        let (file, state) = (CLIENT, State::RouteResolved);
        let second =
            Id { file, state, uid: 1, space, qp_type, local, node, remote, path, ..Id::default() };
        let second = rig.manager.create(second).unwrap();
        rig.manager.ids[LISTENER].state = State::Bound;
        let param = ConnParam { qp_num: 3, ..Default::default() };
        rig.manager.connect(second, &param, Ece::default()).unwrap();
        let (file, expected) = if listens_again {
            rig.manager.ids[LISTENER].state = State::Listening;
            (SERVER, (CmEvent::CONNECT_REQUEST, 0))
        } else {
            (CLIENT, (CmEvent::REJECTED, 8))
        };
        let (event, _, waited) = rig.wait(file);
        assert_eq!((event, waited), (expected, seconds));
    }
}
