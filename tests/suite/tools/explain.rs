//! `ferrule explain` knows every code, however it is typed.

use std::process::Command;

use ferrule_harness::{Output, Run, ferrule};

fn explain(line: &str) -> Output {
    ferrule("explain").args(line.split(' ')).finishes()
}

fn codes(topic: &str) -> Vec<u32> {
    let list = explain(topic).success().stdout;
    list.lines()
        .skip(1)
        .map(|line| line.split_whitespace().next().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn every_code_has_causes_and_a_cure() {
    assert_eq!(codes("efa"), Vec::from_iter((0..=15).chain([18])));
    assert_eq!(codes("wc"), Vec::from_iter(0..=23));
    assert!([1, 2, 5, 12, 13, 14, 16, 22, 95].iter().all(|errno| codes("errno").contains(errno)));
    for topic in ["efa", "wc", "errno"] {
        for code in codes(topic) {
            let output =
                explain(&format!("{topic} {code}")).success().says("causes:\n  - ").says("Cure: ");
            assert!(!output.stdout.contains("No cause is recorded"), "{output}");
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
