//! The simulator gives each provider what the real rdmavt gives it.

use std::fs;

use ferrule_harness::rdmavt::{Transcript, program};
use ferrule_harness::{Device, Provider, Run, Sim, paths, tests};

fn matches_the_kernel(device: Device) {
    for provider in Provider::BOTH {
        let sim = Sim::new(device).provider(provider);
        let output = sim.command(program()).arg("--transcript").finishes();
        Transcript::parse(&output.stdout).assert_is_expected(device, provider);
        output.success();
    }
}

tests! {
    hfi1_matches_the_kernel: matches_the_kernel(Device::Hfi1);
    qib_matches_the_kernel: matches_the_kernel(Device::Qib);
}

#[test]
fn ours_differs_from_the_c_provider_only_as_the_manual_says() {
    let read = |page| fs::read_to_string(paths::repository().join(page)).unwrap();
    let pages = ["docs/compatibility.md", "docs/rdmavt.md"].map(read).concat();
    let manual = Vec::from_iter(pages.split_whitespace()).join(" ");
    for device in Device::RDMAVT {
        let [theirs, ours] = Provider::BOTH.map(|provider| Transcript::expected(device, provider));
        for (name, quotations) in Transcript::quotations(device).scenarios() {
            let differs = ours.scenarios()[name] != theirs.scenarios()[name];
            assert_eq!(differs, !quotations.is_empty(), "{name} on {device:?}: {quotations:?}");
            for words in quotations.lines().map(|line| &line["# ".len()..]) {
                assert!(manual.contains(words), "{name} quotes {words:?}, which the manual lacks");
            }
        }
    }
}
