//! The simulator's counters are exact, as `ferrule stat` shows them.

use ferrule_harness::steps::{STAT, run_steps};
use ferrule_harness::{Device, Provider, Sim};

use super::EINVAL;

#[test]
fn n_sends_of_s_bytes_count_as_n_and_n_times_s_on_the_right_devices() {
    for provider in Provider::BOTH {
        let sim = Sim::new(Device::Efa).provider(provider).option("--devices", 2);
        let script =
            format!("srd+ex; {STAT}; recv 13 1000; send 13 700; sent 13; received 13; {STAT}");
        let output = run_steps(&sim, &script);
        let count = |device, name| output.counter(&format!("/{device}/ports/0/hw_counters/{name}"));
        for (device, name, total) in [
            (0, "send_wrs", 13),
            (0, "send_bytes", 13 * 700),
            (0, "tx_pkts", 13),
            (0, "tx_bytes", 13 * 700),
            (0, "recv_wrs", 0),
            (1, "recv_wrs", 13),
            (1, "recv_bytes", 13 * 700),
            (1, "rx_pkts", 13),
            (1, "rx_bytes", 13 * 700),
            (1, "rx_drops", 0),
            (1, "send_wrs", 0),
        ] {
            assert_eq!(count(device, name), [0, total], "{name} of device {device}, {provider:?}");
        }
    }
}

#[test]
fn rdma_reads_count_at_the_reader_and_at_the_responder() {
    let sim = Sim::new(Device::Efa).option("--devices", 2);
    let script = format!("srd+ex; read 5 100000; sent 5; spoil-rkey; read 1 8; sent 1; {STAT}");
    let output = run_steps(&sim, &script);
    assert_eq!(output.counter("/0/ports/0/hw_counters/rdma_read_bytes"), [500_000]);
    assert_eq!(output.counter("/0/ports/0/hw_counters/rdma_read_wr_err"), [1]);
    assert_eq!(output.counter("/1/ports/0/hw_counters/rdma_read_resp_bytes"), [500_000]);
}

#[test]
fn a_wrong_cookie_raises_mmap_err_by_one() {
    let output = run_steps(&Sim::new(Device::Efa), &format!("ud; {STAT}; map 0x70000000; {STAT}"));
    assert_eq!(output.numbers("map", "map"), [EINVAL]);
    assert_eq!(output.counter("/0/hw_counters/mmap_err"), [0, 1]);
}

#[test]
fn a_create_that_the_driver_refuses_raises_its_own_counter_alone() {
    let script = format!("ud; {STAT}; create-cq 0x1000000; {STAT}");
    let output = run_steps(&Sim::new(Device::Efa).provider(Provider::System), &script);
    assert_eq!(output.numbers("create-cq", "create-cq"), [EINVAL]);
    assert_eq!(output.counter("/0/hw_counters/create_cq_err"), [0, 1]);
    assert_eq!(output.counter("/0/hw_counters/create_qp_err"), [0, 0]);
}
