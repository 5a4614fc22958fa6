//! The USDT probes of the built providers, as tracers find them. The guests' tests fire them.

use std::collections::BTreeSet;

use ferrule_harness::{Device, elf, paths};

fn readelf(device: Device, option: &str) -> String {
    elf::read(option, &paths::built("lib").join(device.library()))
}

#[test]
fn each_provider_has_its_three_probes_with_the_documented_arguments() {
    for device in Device::ALL {
        let notes = readelf(device, "--notes");
        let probe = |note: &str| {
            let field =
                |name| note.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap();
            let provider = note.lines().next().unwrap();
            format!("{provider}:{}/{}", field("Name: "), field("Arguments: ").matches('@').count())
        };
        let found: BTreeSet<_> = notes.split("Provider: ").skip(1).map(probe).collect();
        let usual = ["post_recv/4", "post_send/5", "process_completion/6"];
        let (provider, probes) = match device {
            Device::Efa => {
                ("rdma_core_efa", ["post_recv/4", "post_send/7", "process_completion/8"])
            }
            Device::Hfi1 | Device::Qib => ("ferrule_rdmavt", usual),
            Device::Rxe => ("ferrule_rxe", usual),
        };
        let expected = probes.map(|it| format!("{provider}:{it}"));
        assert_eq!(found, expected.into());
    }
}

/// perf turns a probe's address into a file offset with the distance that `.stapsdt.base` has. If
/// the code has another, the breakpoint lands in some other instruction.
#[test]
fn perf_can_work_out_where_a_probe_is_in_the_file() {
    for device in Device::ALL {
        let sections = readelf(device, "--sections");
        let distance = |name| {
            let mut words = sections.split_whitespace().skip_while(|&word| word != name).skip(2);
            let mut next = || u64::from_str_radix(words.next().unwrap(), 16).unwrap();
            next() - next()
        };
        assert_eq!(distance(".text"), distance(".stapsdt.base"), "{device:?}");
    }
}
