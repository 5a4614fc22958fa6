//! A reading as tables for people: one for each device, with rates if there was an earlier reading.

use std::collections::HashMap;

use super::{Device, Reading};
use crate::table::Table;

/// Each counter of a device: what it belongs to, its name and its value.
fn rows(device: &Device) -> impl Iterator<Item = ((String, &str), u64)> {
    let ports = device.ports.iter().flat_map(|port| {
        [&port.counters, &port.hw_counters].map(|set| (format!("port {}", port.port), set))
    });
    let regions = device.regions.iter().map(|region| {
        let pid = region.pid.map(|pid| format!(", pid {pid}")).unwrap_or_default();
        let length = region.length.map(|length| format!(", {length} bytes")).unwrap_or_default();
        (format!("mr {}{pid}{length}", region.mrn), &region.counters)
    });
    let sets = [("device".to_owned(), &device.hw_counters)].into_iter().chain(ports).chain(regions);
    sets.flat_map(|(scope, set)| {
        set.iter().map(move |(name, &value)| ((scope.clone(), name.as_str()), value))
    })
}

fn heading(device: &Device) -> String {
    let driver = device.driver.as_ref().map(|driver| format!(" ({driver})")).unwrap_or_default();
    let ports = device.ports.iter().map(|port| format!(", port {} {}", port.port, port.state));
    format!("{}{driver}{}", device.name, ports.collect::<String>())
}

/// `earlier` is the same device some seconds ago.
fn table(device: &Device, earlier: Option<(&Device, f64)>, nonzero: bool) -> Table {
    let earlier =
        earlier.map(|(device, seconds)| (rows(device).collect::<HashMap<_, _>>(), seconds));
    let rate_title = earlier.is_some().then_some("PER_SECOND");
    let mut table = Table::new(["OF", "COUNTER", "VALUE"].into_iter().chain(rate_title));
    for (key, value) in rows(device).filter(|&(_, value)| value != 0 || !nonzero) {
        // A counter that is new, or was reset, has no rate.
        let rate = earlier.as_ref().map(|(values, seconds)| {
            let rise = values.get(&key).and_then(|&before| value.checked_sub(before));
            rise.map_or("-".into(), |rise| format!("{:.1}", rise as f64 / seconds))
        });
        table.row([key.0, key.1.into(), value.to_string()].into_iter().chain(rate));
    }
    table
}

/// The text for `reading`. If `nonzero`, counters that are zero are left out.
pub fn render(reading: &Reading, previous: Option<&Reading>, nonzero: bool) -> String {
    let section = |device: &Device| {
        let earlier = previous.and_then(|previous| {
            let same = previous.devices.iter().find(|it| it.name == device.name)?;
            Some((same, reading.elapsed - previous.elapsed))
        });
        format!("{}\n{}", heading(device), table(device, earlier, nonzero))
    };
    reading.devices.iter().map(section).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(elapsed: f64, counters: &[(&str, u64)]) -> Reading {
        let hw_counters = counters.iter().map(|&(name, value)| (name.into(), value)).collect();
        let (name, ports, regions) = ("efa_0".into(), Vec::new(), Vec::new());
        let devices = vec![Device { name, driver: None, hw_counters, ports, regions }];
        Reading { version: 1, elapsed, devices }
    }

    #[test]
    fn a_rate_is_the_rise_over_the_time_and_a_reset_counter_has_none() {
        let before = reading(1.0, &[("grown", 100), ("idle", 0), ("reset", 9)]);
        let after = reading(3.0, &[("grown", 151), ("idle", 0), ("new", 4), ("reset", 2)]);
        let expected = "\
efa_0
OF      COUNTER  VALUE  PER_SECOND
device  grown      151        25.5
device  new          4           -
device  reset        2           -
";
        assert_eq!(render(&after, Some(&before), true), expected);
    }
}
