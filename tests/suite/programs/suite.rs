//! rdma-core's own test suite on the simulator.

use ferrule_harness::pyverbs::{self, Suite};
use ferrule_harness::{Device, Provider, tests};

fn compare_providers(device: Device) {
    let [reference, ours] =
        Provider::BOTH.map(|provider| pyverbs::on_simulator(Suite::System, device, provider));
    pyverbs::compare(device, &reference, &ours);
    if device != Device::Efa {
        reference.assert_passes(&["test_rdmacm."]);
    }
}

tests! {
    ours_passes_all_that_the_c_provider_passes_on_efa: compare_providers(Device::Efa);
    ours_passes_more_than_the_c_provider_on_hfi1: compare_providers(Device::Hfi1);
    ours_passes_more_than_the_c_provider_on_qib: compare_providers(Device::Qib);
    ours_passes_all_that_the_c_provider_passes_on_rxe: compare_providers(Device::Rxe);
}
