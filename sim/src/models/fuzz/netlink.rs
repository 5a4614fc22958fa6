//! The same for netlink, about a device that has objects of every kind.

use ferrule_abi::netlink::{self, Attr, Body, Cmd, Flags, Header};

use super::*;

/// A well-formed request.
fn request(fuzzer: &mut Fuzzer) -> Vec<u8> {
    let (command, _) = Cmd::NAMED[fuzzer.below(Cmd::NAMED.len() as u64) as usize];
    let flags = [Flags::ACK, Flags::DUMP, Flags::empty()][fuzzer.below(3) as usize];
    let key = fuzzer.core.host.regions.iter().map(|(key, _)| key.0).min().unwrap_or(0);
    let mut body = Body::default().with(Attr::DEV_INDEX, 0u32).with(Attr::RES_MRN, key);
    let numbers = [Attr::RES_PDN, Attr::RES_CQN, Attr::RES_LQPN, Attr::RES_CTXN, Attr::RES_SRQN];
    for attr in numbers.into_iter().chain([Attr::STAT_MODE]) {
        body = body.with(attr, fuzzer.below(4) as u32);
    }
    let counted = [Attr::RES_QP, Attr::RES_MR].get(fuzzer.below(3) as usize).copied();
    let body = body
        .with_some(Attr::STAT_RES, counted.map(|table| u32::from(table.0)))
        .with_some(Attr::PORT_INDEX, (fuzzer.below(2) == 0).then_some(1u32))
        .with_text(Attr::CHARDEV_TYPE, ["uverbs", "rdma_cm"][fuzzer.below(2) as usize]);
    let (nlmsg_type, nlmsg_flags) = (command.message_type(), Flags::REQUEST | flags);
    netlink::message(Header { nlmsg_type, nlmsg_flags, ..Default::default() }, &body.0)
}

fn session(kind: &str, seed: u64, succeeded: &mut BTreeSet<String>) {
    const PORT: u32 = 77;
    let mut fuzzer = Fuzzer::with_objects(kind, seed);
    fuzzer.rarity = 4 << fuzzer.below(6);
    for _ in 0..100 {
        let mut datagram: Vec<_> =
            (0..=fuzzer.below(3)).flat_map(|_| request(&mut fuzzer)).collect();
        fuzzer.mutate(&mut datagram);
        datagram.truncate(fuzzer.below(8 * datagram.len() as u64) as usize);
        for reply in fuzzer.core.answer_netlink(PORT, &datagram) {
            let mut len = 0;
            for (header, _) in netlink::messages(&reply) {
                assert_eq!(header.nlmsg_pid, PORT);
                succeeded.extend(Cmd::of(header.nlmsg_type).map(|command| command.to_string()));
                len += header.nlmsg_len as usize;
            }
            assert!(len == reply.len() && (1..4096).contains(&len), "a reply is malformed");
        }
    }
}

#[test]
fn mutated_netlink_requests_get_well_formed_answers() {
    // No ids are made here, and an empty list is no success.
    fuzz("efa", session, 12);
    fuzz("hfi1", session, 11);
}
