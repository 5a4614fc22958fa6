//! Other people's programs, as an ordinary user.

use ferrule_harness::cm::{Programs, RPING, RSTREAM, UCMATOSE, WRITE_BW};
use ferrule_harness::{Device, Provider, Run, Sim};

const fn pair(server: &'static str, client: &'static str, says: &'static str) -> Programs {
    Programs { server, client, says }
}

const ALL: &[Programs] = &[
    RPING,
    UCMATOSE,
    RSTREAM,
    WRITE_BW,
    pair("rping -s -a ::1 -C 2 -V", "rping -c -a ::1 -C 2 -V -v", "rdma-ping-1:"),
    pair("udaddy -b @", "udaddy -s @", "return status 0"),
    pair("mckey -m 239.1.2.3 -b @", "mckey -m 239.1.2.3 -b @ -s", "return status 0"),
    pair("rdma_server", "rdma_client -s @", "rdma_client: end 0"),
    pair(
        "riostream -b @ -T v -S 9000 -I 2 -C 5",
        "riostream -s @ -T v -S 9000 -I 2 -C 5",
        "\ncustom",
    ),
    pair("ib_write_lat -R -F -n 10", "ib_write_lat -R -F -n 10 @", " 2       10 "),
    pair("ib_read_bw -R -F -n 10", "ib_read_bw -R -F -n 10 @", " 65536      10 "),
    pair("ib_send_lat -z -F -n 100", "ib_send_lat -z -F -n 100 @", " 2       100 "),
    pair(
        "fio --name=in --thread --ioengine=rdma --port=7000 --size=1m --rw=read",
        "fio --name=out --thread --ioengine=rdma --port=7000 --size=1m --rw=write --hostname=@",
        "io=1024KiB",
    ),
];

const BY_GID: Programs =
    pair("ucmatose -f gid -P ib -b @", "ucmatose -f gid -P ib -s @", "return status 0");

/// Newer releases invent the same QP numbers at both ends, which must therefore be two devices.
const CMTIME: Programs = pair("cmtime -b @", "cmtime -s @ -b 127.1.0.1 -c 100", "\ndestroy ");

fn run_all(device: Device, provider: Provider) {
    let fabric = || Sim::new(device).provider(provider).witnessed().unprivileged();
    let run = |sim: &Sim, programs: &Programs, address| {
        let arguments = programs.arguments(address, |file| sim.readable(&file));
        let output = sim.command("sh").args(arguments).succeeds().says(programs.says);
        sim.assert_served(&output);
    };
    let sim = fabric();
    ALL.iter().for_each(|programs| run(&sim, programs, "127.0.0.1"));
    let gid = if device == Device::Rxe { "fe80::ff:fe00:1" } else { "fe80::11:7501:102:304" };
    run(&sim, &BY_GID, gid);
    run(&fabric().option("--devices", 2), &CMTIME, "127.0.0.1");
}

#[test]
fn connect_on_hfi1_with_the_c_provider() {
    run_all(Device::Hfi1, Provider::System);
}

#[test]
fn connect_on_hfi1_with_ours() {
    run_all(Device::Hfi1, Provider::Ferrule);
}

#[test]
fn connect_on_qib_with_the_c_provider() {
    run_all(Device::Qib, Provider::System);
}

#[test]
fn connect_on_qib_with_ours() {
    run_all(Device::Qib, Provider::Ferrule);
}

#[test]
fn connect_on_rxe_with_the_c_provider() {
    run_all(Device::Rxe, Provider::System);
}

#[test]
fn connect_on_rxe_with_ours() {
    run_all(Device::Rxe, Provider::Ferrule);
}
