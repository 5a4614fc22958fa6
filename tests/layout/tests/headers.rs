//! The uverbs structs and every named constant, put to the C compiler as static assertions.

use std::io::Write;
use std::process::{Command, Stdio};

use ferrule_abi::uverbs::{self, Cmd, DriverId};
use ferrule_abi::verbs::*;
use ferrule_abi::{netlink, rdma_cm, rxe};

/// Newer than the headers of the oldest supported distribution. The comparisons with the C
/// provider 65 use each of them.
const NEWER: &[&str] = &[
    "ib_uverbs_buffer_desc",
    "ib_uverbs_query_port_resp_ex, active_speed_ex",
    "_FLUSH)",
    "_ATOMIC_WRITE",
    "ACCESS_FLUSH_",
    "SPEED_CHANGE",
    "OBJECT_COMP_CNTR",
];

/// Compiles one assertion for each claim, and returns the compiler's complaints.
fn complaints(claims: impl Iterator<Item = (String, u64)>) -> String {
    let mut source = String::from(
        "#include <stddef.h>\n#include <infiniband/verbs.h>\n\
         #include <rdma/ib_user_ioctl_cmds.h>\n#include <rdma/rdma_user_ioctl_cmds.h>\n\
         #include <netinet/in.h>\n#include <infiniband/ib.h>\n#include <infiniband/sa.h>\n\
         #include <rdma/rdma_user_cm.h>\n#include <rdma/rdma_user_rxe.h>\n\
         #include <linux/netlink.h>\n#include <rdma/rdma_netlink.h>\n",
    );
    for (claim, value) in claims.filter(|(claim, _)| !NEWER.iter().any(|new| claim.contains(new))) {
        source += &format!("_Static_assert({claim} == {value}ull, \"{claim}\");\n");
    }
    let mut cc = Command::new("cc")
        .args(["-fsyntax-only", "-w", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    cc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    String::from_utf8(cc.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn a_wrong_claim_is_noticed() {
    assert!(complaints([("sizeof(struct ibv_sge)".into(), 12)].into_iter()).contains("ibv_sge"));
}

#[test]
fn command_structs_are_the_kernels() {
    let layouts =
        uverbs::LAYOUTS.iter().copied().flatten().chain(rdma_cm::C_LAYOUTS).chain(rxe::C_LAYOUTS);
    let claims = layouts.chain(netlink::C_LAYOUTS).flat_map(|layout| {
        let offsets = layout.fields.iter().map(|(field, offset)| {
            (
                format!("offsetof(struct {}, {})", layout.name, field.trim_start_matches("r#")),
                *offset as u64,
            )
        });
        offsets.chain([(format!("sizeof(struct {})", layout.name), layout.size as u64)])
    });
    assert_eq!(complaints(claims), "");
}

#[test]
fn constants_have_cs_values() {
    let mut claims = Vec::new();
    let mut claim = |name: String, value: u64| claims.push((format!("({name})"), value));
    macro_rules! enums {
        ($($type:ty = $prefix:literal),*) => {$(
            <$type>::NAMED.iter().for_each(|(value, name)| claim(format!("{}{name}", $prefix), value.0.into()));
        )*};
    }
    macro_rules! flags {
        ($($type:ty = $prefix:literal),*) => {$(
            <$type>::all().iter_names().for_each(|(name, flag)| claim(format!("{}{}", $prefix, name.replace("OPTIONAL", "OPTIONAL_RANGE")), flag.0.into()));
        )*};
    }
    enums!(
        QpType = "IBV_QPT_",
        QpState = "IBV_QPS_",
        PortState = "IBV_PORT_",
        WrOpcode = "IBV_WR_"
    );
    enums!(WcOpcode = "IBV_WC_", WcStatus = "IBV_WC_", EventType = "IBV_EVENT_");
    enums!(Advice = "IBV_ADVISE_MR_ADVICE_", DriverId = "RDMA_DRIVER_");
    enums!(rdma_cm::Cmd = "RDMA_USER_CM_CMD_", rdma_cm::PortSpace = "RDMA_PS_");
    enums!(rdma_cm::QueryOption = "RDMA_USER_CM_QUERY_", rdma_cm::JoinFlag = "RDMA_MC_JOIN_FLAG_");
    enums!(netlink::Cmd = "RDMA_NLDEV_CMD_");
    flags!(netlink::Flags = "NLM_F_");
    enums!(uverbs::ioctl::Object = "UVERBS_OBJECT_", MwType = "IBV_MW_");
    flags!(SendFlags = "IBV_SEND_", WcFlags = "IBV_WC_", WcFields = "IBV_WC_EX_WITH_");
    flags!(CqInitMask = "IBV_CQ_INIT_ATTR_MASK_", CqFlags = "IBV_CREATE_CQ_ATTR_");
    flags!(QpInitMask = "IBV_QP_INIT_ATTR_", SendOps = "IBV_QP_EX_WITH_", QpAttrMask = "IBV_QP_");
    flags!(SrqAttrMask = "IBV_SRQ_", SrqInitMask = "IBV_SRQ_INIT_ATTR_", Access = "IBV_ACCESS_");
    for (cmd, name) in Cmd::NAMED {
        let name = match name.strip_prefix("EX_") {
            Some(name) => format!("IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_{name}"),
            None => format!("IB_USER_VERBS_CMD_{name}"),
        };
        claim(name, cmd.0.into());
    }
    for (attr, name) in netlink::Attr::NAMED {
        let name = format!("RDMA_NLDEV_ATTR_{name}").replace("ATTR_SYS_", "SYS_ATTR_");
        claim(name.replace("SYS_ATTR_IMAGE", "ATTR_SYS_IMAGE"), attr.0.into());
    }
    claim("RDMA_VERBS_IOCTL".into(), uverbs::ioctl::REQUEST.into());
    assert_eq!(complaints(claims.into_iter()), "");
}
