//! A reading in Prometheus' text format.
//!
//! EFA's counters have the names that the EFA build of node_exporter gives them. InfiniBand's
//! standard ones have those of its infiniband collector, but with our prefix: that collector is on
//! by default, and a scrape refuses a metric from two sources. Any other counter's name goes in a
//! label, since a driver may call it anything.

use std::collections::BTreeMap;

use super::{Device, Port};

/// The sysfs name, node_exporter's name, and how many of its unit one count is.
const STANDARD: &[(&str, &str, u64)] = &[
    ("VL15_dropped", "vl15_dropped", 1),
    ("excessive_buffer_overrun_errors", "excessive_buffer_overrun_errors", 1),
    ("link_downed", "link_downed", 1),
    ("link_error_recovery", "link_error_recovery", 1),
    ("local_link_integrity_errors", "local_link_integrity_errors", 1),
    ("multicast_rcv_packets", "multicast_packets_received", 1),
    ("multicast_xmit_packets", "multicast_packets_transmitted", 1),
    ("port_rcv_constraint_errors", "port_constraint_errors_received", 1),
    ("port_rcv_data", "port_data_received_bytes", 4),
    ("port_rcv_errors", "port_errors_received", 1),
    ("port_rcv_packets", "port_packets_received", 1),
    ("port_rcv_remote_physical_errors", "port_receive_remote_physical_errors", 1),
    ("port_rcv_switch_relay_errors", "port_receive_switch_relay_errors", 1),
    ("port_xmit_constraint_errors", "port_constraint_errors_transmitted", 1),
    ("port_xmit_data", "port_data_transmitted_bytes", 4),
    ("port_xmit_discards", "port_discards_transmitted", 1),
    ("port_xmit_packets", "port_packets_transmitted", 1),
    ("port_xmit_wait", "port_transmit_wait", 1),
    ("symbol_error", "symbol_error", 1),
    ("unicast_rcv_packets", "unicast_packets_received", 1),
    ("unicast_xmit_packets", "unicast_packets_transmitted", 1),
];

fn label(name: &str, value: impl ToString) -> String {
    let value = value.to_string().replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}

/// The text of each metric, by name, because its samples must stand together.
#[derive(Default)]
struct Metrics(BTreeMap<String, String>);

impl Metrics {
    fn add(&mut self, name: &str, kind: &str, help: &str, labels: &str, value: u64) {
        let header = || format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        *self.0.entry(name.into()).or_insert_with(header) +=
            &format!("{name}{{{labels}}} {value}\n");
    }

    fn add_driver_counter(&mut self, is_efa: bool, labels: &str, name: &str, value: u64) {
        if is_efa && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            // These names lack the `_total` that the counter type calls for. `rate` works anyway.
            let help = format!("The EFA driver's {name} count.");
            self.add(&format!("node_amazonefa_{name}"), "untyped", &help, labels, value);
        } else {
            let (labels, help) =
                (format!("{labels},{}", label("name", name)), "A driver's own count.");
            self.add("ferrule_driver_events_total", "counter", help, &labels, value);
        }
    }

    fn add_port(&mut self, is_efa: bool, device: &str, port: &Port) {
        let labels = format!("{device},{}", label("port", port.port));
        let state = if is_efa { "node_amazonefa_state_id" } else { "ferrule_infiniband_state_id" };
        let help = "The port's state: 1 down, 2 init, 3 armed, 4 active.";
        self.add(state, "gauge", help, &labels, port.state_id.into());
        for (name, &value) in &port.hw_counters {
            self.add_driver_counter(is_efa, &labels, name, value);
        }
        for (name, &value) in &port.counters {
            match STANDARD.iter().find(|known| known.0 == name) {
                Some((_, metric, unit)) => self.add(
                    &format!("ferrule_infiniband_{metric}_total"),
                    "counter",
                    &format!("From the port's {name} count."),
                    &labels,
                    value.saturating_mul(*unit),
                ),
                None => self.add_driver_counter(false, &labels, name, value),
            }
        }
    }

    fn add_device(&mut self, device: &Device) {
        let is_efa = device.driver.as_deref() == Some("efa");
        let labels = label("device", &device.name);
        let info = if is_efa { "node_amazonefa_info" } else { "ferrule_device_info" };
        self.add(info, "gauge", "Always 1, for each device.", &labels, 1);
        for (name, &value) in &device.hw_counters {
            self.add_driver_counter(is_efa, &labels, name, value);
        }
        for port in &device.ports {
            self.add_port(is_efa, &labels, port);
        }
        for region in &device.regions {
            for (name, &value) in &region.counters {
                let labels =
                    format!("{labels},{},{}", label("mrn", region.mrn), label("name", name));
                let help =
                    "Pages of an on-demand region that were faulted, invalidated or prefetched.";
                self.add("ferrule_region_pages_total", "counter", help, &labels, value);
            }
        }
    }
}

/// The metrics of `devices`.
pub fn render(devices: &[Device]) -> String {
    let mut metrics = Metrics::default();
    devices.iter().for_each(|device| metrics.add_device(device));
    metrics.0.into_values().collect()
}
