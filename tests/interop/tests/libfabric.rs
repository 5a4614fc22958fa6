//! `fi_pingpong` over libfabric's EFA provider, with its data check on.

use std::path::Path;

use ferrule_harness::{Device, Output, Pair, Port, Provider, Sim};
use ferrule_test_interop::{EFA_ONLY, on_loopback_only, stack};

/// Runs a server and a client on two devices, and returns the client's output.
///
/// `libraries` holds another libfabric than the system's, with its libibverbs.
fn pingpong(
    provider: Provider,
    options: &str,
    libraries: Option<&Path>,
    variables: &[(&str, &str)],
) -> Output {
    let sim = Sim::new(Device::Efa).option("--devices", 2).provider(provider).witnessed();
    let side = |device: &str| {
        let mut command = sim.line(&format!("fi_pingpong -p efa -c -I 20 {options}"));
        command.envs(EFA_ONLY).envs(variables.iter().copied()).env("FI_EFA_IFACE", device);
        command.envs(libraries.map(|folder| ("LD_LIBRARY_PATH", folder)));
        command
    };
    let port = Port::reserve();
    let number = port.number().to_string();
    let pair = Pair::run(
        &port,
        side("efa_0").args(["-B", &number]),
        side("efa_1").args(["-P", &number, "127.0.0.1"]),
    );
    pair.sides().into_iter().for_each(|side| sim.assert_served(side));
    pair.client
}

#[test]
fn the_systems_libfabric_exchanges_datagrams() {
    on_loopback_only(|| {
        for provider in Provider::BOTH {
            pingpong(provider, "-e dgram", None, &[]).says("\n4k ");
        }
    });
}

#[test]
fn the_systems_libfabric_exchanges_reliable_messages_of_every_size() {
    on_loopback_only(|| {
        for provider in Provider::BOTH {
            pingpong(provider, "-e rdm", None, &[]).says("\n1m ");
        }
    });
}

#[test]
fn libfabric_2_works_with_its_direct_data_path_on_and_off() {
    let libraries = stack().join("lib");
    on_loopback_only(|| {
        for provider in Provider::BOTH {
            for direct in ["0", "1"] {
                let variables = [("FI_EFA_USE_DATA_PATH_DIRECT", direct)];
                for (options, largest) in [("-e dgram", "\n4k "), ("-e rdm", "\n1m ")] {
                    pingpong(provider, options, Some(&libraries), &variables).says(largest);
                }
            }
        }
    });
}
