//! `ferrule explain` knows every code, however it is typed.

use std::process::Command;

use ferrule_harness::steps::Lines;
use ferrule_harness::{Device, Output, Run, Sim, ferrule, paths};

fn explain(line: &str) -> Output {
    ferrule("explain").args(line.split(' ')).finishes()
}

fn codes(topic: &str) -> Vec<u32> {
    let list = explain(topic).success().stdout;
    let code = |line: &str| line.split_whitespace().next().unwrap().parse().unwrap();
    list.lines().skip(1).map(code).collect()
}

#[test]
fn every_code_has_causes_and_a_cure() {
    assert_eq!(codes("efa"), Vec::from_iter((0..=15).chain([18])));
    assert_eq!(codes("wc"), Vec::from_iter(0..=23));
    assert!([1, 2, 5, 12, 13, 14, 16, 22, 95].iter().all(|errno| codes("errno").contains(errno)));
    for topic in ["efa", "wc", "errno"] {
        for code in codes(topic) {
            explain(&format!("{topic} {code}")).success().says("causes:\n  - ").says("Cure: ");
        }
    }
}

#[test]
fn what_libibverbs_prints_for_a_status_finds_that_status() {
    let script = "import ctypes\n\
        text = ctypes.CDLL('libibverbs.so.1').ibv_wc_status_str\n\
        text.restype = ctypes.c_char_p\n\
        for status in range(24): print(text(status).decode())";
    let texts = Command::new("python3").args(["-c", script]).succeeds().stdout;
    for (status, text) in texts.lines().enumerate() {
        explain(&format!("wc {text}")).success().says(&format!("completion status {status} ("));
    }
}

#[test]
fn numbers_and_names_work_as_people_type_them() {
    for (plain, spellings) in [
        (
            "efa 15",
            &[
                "efa 0xF",
                "efa 015",
                "efa unreach",
                "efa EFA_IO_COMP_STATUS_LOCAL_ERROR_UNREACH_REMOTE",
            ][..],
        ),
        ("wc 12", &["wc IBV_WC_RETRY_EXC_ERR", "wc retry-exc-err", "wc 12\r"]),
        (
            "errno 95",
            &["errno -95", "errno eopnotsupp", "errno ENOTSUP", "errno Operation not supported"],
        ),
    ] {
        for spelling in spellings {
            assert_eq!(explain(spelling).success().stdout, explain(plain).stdout, "{spelling}");
        }
    }
}

#[test]
fn the_efa_statuses_from_the_field_get_their_own_causes() {
    explain("efa 14").says("address handle for the sender");
    explain("efa 15").says("never answered").says("security group").says("status 13");
    explain("efa 13").says("used to answer").says("status 15");
    explain("wc 20").says("vendor_err is 13 or 15");
}

#[test]
fn an_unknown_or_ambiguous_value_is_refused_with_the_way_on() {
    explain("efa 16").failure().says("`ferrule explain efa` lists them");
    explain("wc 99999999999").failure().says("no known completion status");
    explain("efa bad_length")
        .failure()
        .says("LOCAL_ERROR_BAD_LENGTH (6) or REMOTE_ERROR_BAD_LENGTH (11)");
}

/// Lines in the formats of the programs' own sources, and the names of what each speaks of.
const PASTED: &[(&str, &[&str])] = &[
    // libfabric, fabtests and NCCL's plugin for it.
    ("Error: 15 (Unreachable remote - never received a response)", &["LOCAL_ERROR_UNREACH_REMOTE"]),
    (
        "NET/OFI Request 0x7f3c2c0 completed with error. RC: 103. Flags: 2058. Error: 13 \
         (Unresponsive remote (was previously responsive)). Completed length: 0",
        &["LOCAL_ERROR_UNRESP_REMOTE"],
    ),
    (
        "libfabric:4121:1735::efa:cq:efa_rdm_txe_handle_error():738<warn> err: 22, message: Remote \
         memory registration is invalid, has insufficient access flags or does not match IOVA (7)",
        &["REMOTE_ERROR_BAD_ADDRESS"],
    ),
    (
        "cq_readerr 5 (Input/output error), provider errno: 9 (Bad queue pair (QP) number (QP does \
         not exist or is in error state))",
        &["REMOTE_ERROR_BAD_DEST_QPN", "EIO"],
    ),
    // NCCL. Another vendor's code is not taken for EFA's.
    (
        "NET/IB: Got completion from peer 192.0.2.7<40124> with status=IBV_WC_RETRY_EXC_ERR(12) \
         opcode=IBV_WC_SEND(0) vendor_err=129 hca mlx5_0",
        &["RETRY_EXC_ERR"],
    ),
    (
        "NET/IB/GIN: Got completion from peer 192.0.2.7<40124> with status=4 opcode=129 len=0 \
         vendor err 15 (Recv) hca mlx5_0",
        &["LOC_PROT_ERR"],
    ),
    ("Call to ibv_create_cq failed with error Cannot allocate memory", &["ENOMEM"]),
    (
        "NET/IB : mlx5_0:1 async fatal event: local access violation work queue error",
        &["QP_ACCESS_ERR"],
    ),
    // UCX.
    (
        "send completion with error: RNR retry counter exceeded [qpn 0x1a wrid 0x1 vendor_err 0x87]",
        &["RNR_RETRY_EXC_ERR"],
    ),
    (
        "send completion[0] with error on efa_0/0x5581: remote invalid RD request, vendor_err 0x9 \
         wr_id 0x55",
        &["REMOTE_ERROR_BAD_DEST_QPN", "REM_INV_RD_REQ_ERR"],
    ),
    (
        "Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)",
        &["RETRY_EXC_ERR"],
    ),
    // perftest.
    (" Failed status 12: wr_id 0 syndrom 0x81\r\n", &["RETRY_EXC_ERR"]),
    (
        " Failed status-response timeout error (20): wr_id 0 syndrom 0xf",
        &["LOCAL_ERROR_UNREACH_REMOTE", "RESP_TIMEOUT_ERR"],
    ),
    ("Couldn't allocate MR", &["region_not_registered"]),
    // Open MPI.
    (
        "error polling LP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 2a1 opcode 0",
        &["RETRY_EXC_ERR"],
    ),
    // Counters.
    ("RX_DROPS", &["rx_drops"]),
    (r#"node_amazonefa_retrans_pkts{device="efa_0",port="1"} 12"#, &["retrans_pkts"]),
];

#[test]
fn a_pasted_line_is_explained_whether_or_not_it_is_quoted() {
    for (line, expected) in PASTED {
        let quoted = ferrule("explain").arg(line).succeeds();
        let titles = [
            "EFA status",
            "completion status",
            "asynchronous",
            "message",
            "verbs errno",
            "counter",
        ];
        let headings =
            quoted.stdout.lines().filter(|it| titles.iter().any(|title| it.starts_with(title)));
        let names: Vec<_> = headings.filter_map(|heading| heading.rsplit(' ').next()).collect();
        assert_eq!(names, *expected, "{quoted}");
        assert_eq!(explain(line).success().stdout, quoted.stdout);
    }
}

#[test]
fn a_text_with_several_meanings_lists_them_and_one_with_none_is_refused() {
    for text in ["13", "-13", "0xD", "Error: 13"] {
        let output = explain(text).success().says("several meanings");
        for topic in ["efa", "wc", "errno"] {
            output.clone().says(&format!("ferrule explain {topic} 13"));
        }
    }
    explain("bad_length").says("LOCAL_ERROR_BAD_LENGTH").says("REMOTE_ERROR_BAD_LENGTH");
    explain("status=0 vendor_err=0 all is well").failure().says("ferrule trace");
}

#[test]
fn every_counter_of_every_device_is_explained() {
    let known = explain("counter").success().stdout.to_lowercase();
    for device in Device::ALL {
        let output = Sim::new(device).command(paths::ferrule()).args(["stat", "--json"]).succeeds();
        let device = &Lines::parse(&output.stdout).0[0]["devices"][0];
        let port = &device["ports"][0];
        let groups = [&device["hw_counters"], &port["hw_counters"], &port["counters"]];
        let names: Vec<_> =
            groups.iter().flat_map(|group| group.as_object().unwrap().keys()).collect();
        assert!(!names.is_empty(), "{output}");
        for name in names {
            assert!(known.contains(&format!("\n{} ", name.to_lowercase())), "{name} is unknown");
        }
    }
}
