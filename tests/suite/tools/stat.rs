//! The forms of `ferrule stat`, on simulated devices and on a sysfs tree laid out as the kernel's.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::process::Command;

use ferrule_harness::steps::{Lines, assert_promtool_accepts, with_steps};
use ferrule_harness::{Device, Port, Run, Sim, debian, ferrule};
use tempfile::TempDir;

/// Another vendor's device, with a name and a counter that need quoting.
fn foreign_tree() -> TempDir {
    let root = TempDir::new().unwrap();
    for (file, text) in [
        ("board_id", "1\n"),
        ("fw_ver", "1.0\n"),
        ("hca_type", "1\n"),
        ("ports/1/phys_state", "5: LinkUp\n"),
        ("ports/1/rate", "100 Gb/sec (4X EDR)\n"),
        ("ports/2/phys_state", "3: Disabled\n"),
        ("ports/2/rate", "10 Gb/sec (4X SDR)\n"),
        ("ports/2/counters/port_xmit_data", "0\n"),
        ("ports/1/state", "4: ACTIVE\n"),
        ("ports/1/counters/port_xmit_data", "250\n"),
        ("ports/1/counters/port_xmit_wait", "N/A (no PMA)\n"),
        ("ports/1/hw_counters/lifespan", "12\n"),
        ("ports/1/hw_counters/Tx-Wait \"VL0\"", "18446744073709551615\n"),
        ("ports/2/state", "1: DOWN\n"),
    ] {
        let path = root.path().join(r#"class/infiniband/odd"name\0"#).join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

fn stat_of(tree: &TempDir, options: &[&str]) -> Command {
    let mut command = ferrule("stat");
    command.env("SYSFS_PATH", tree.path()).args(options);
    command
}

fn stat_after(sim: &Sim, script: &str, options: &str) -> String {
    let script = format!("{script}; sh $FERRULE stat {options} >&2");
    with_steps(sim, sim.launcher("run"), &script).succeeds().stderr
}

#[test]
fn prometheus_output_has_node_exporters_names_and_passes_the_newest_promtool() {
    let efa = Sim::new(Device::Efa).option("--devices", 2).set("odp", "on");
    let metrics =
        stat_after(&efa, "srd; recv 3 64; send 3 50; sent 3; on-demand 1", "--prometheus");
    assert_promtool_accepts(&metrics);
    for sample in [
        "node_amazonefa_send_bytes{device=\"efa_0\",port=\"1\"} 150\n",
        "node_amazonefa_recv_wrs{device=\"efa_1\",port=\"1\"} 3\n",
        "node_amazonefa_mmap_err{device=\"efa_0\"} 0\n",
        "name=\"page_faults\"} 0\n",
    ] {
        assert!(metrics.contains(sample), "{sample} is not in\n{metrics}");
    }
    for (device, counter) in [(Device::Hfi1, "RcTimeOut"), (Device::Qib, "rc_timeouts")] {
        let metrics = stat_after(&Sim::new(device), "rc", "--prometheus");
        assert_promtool_accepts(&metrics);
        assert!(metrics.contains(&format!("name=\"{counter}\"}} 0\n")), "{metrics}");
    }
}

#[test]
fn any_drivers_names_stay_text_to_the_newest_promtool_and_what_is_no_counter_is_left_out() {
    let tree = foreign_tree();
    let output = stat_of(&tree, &["--prometheus"]).succeeds();
    assert_promtool_accepts(&output.stdout);
    output.says(
        r#"ferrule_infiniband_port_data_transmitted_bytes_total{device="odd\"name\\0",port="1"} 1000"#,
    );

    let reading = &Lines::parse(&stat_of(&tree, &["--json"]).succeeds().stdout).0[0];
    let port = &reading["devices"][0]["ports"][0];
    assert_eq!(port["counters"], serde_json::json!({ "port_xmit_data": 250 }));
    assert_eq!(port["hw_counters"], serde_json::json!({ "Tx-Wait \"VL0\"": u64::MAX }));
    stat_of(&tree, &[]).succeeds().says("port 1 ACTIVE, port 2 DOWN");
}

#[test]
fn watching_shows_the_rate_of_a_counter_that_rises() {
    let tree = foreign_tree();
    let mut watch = stat_of(&tree, &["--watch", "--interval", "0.02"]).start();
    watch.wait_for_output("PER_SECOND");
    let rate_at = |text: &str, value: &str| {
        let mut rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.find_map(|row| match row[..] {
            ["port", "1", "port_xmit_data", found, rate] if found == value => {
                rate.parse::<f64>().ok()
            }
            _ => None,
        })
    };
    let (new, counter) =
        (tree.path().join("new"), r#"class/infiniband/odd"name\0/ports/1/counters/port_xmit_data"#);
    fs::write(&new, "999\n").unwrap();
    fs::rename(new, tree.path().join(counter)).unwrap();
    watch.wait_until("the counter rises", |it| rate_at(&it.stdout(), "999").is_some());
    let text = watch.stop().stdout;
    assert_eq!(rate_at(&text, "250"), Some(0.0));
    assert!((1.0..=749.0 / 0.02).contains(&rate_at(&text, "999").unwrap()), "{text}");

    let options = ["--json", "--watch", "--interval", "0.01", "--count", "3"];
    assert_eq!(stat_of(&tree, &options).succeeds().stdout.lines().count(), 3);
}

#[test]
fn the_table_can_be_cut_to_one_device_and_to_what_has_happened() {
    let sim = Sim::new(Device::Efa).option("--devices", 2);
    let table = stat_after(&sim, "srd; recv 3 64; send 3 50; sent 3", "--nonzero EFA_1");
    assert!(table.starts_with("efa_1 (efa), port 1 ACTIVE\n"), "{table}");
    assert!(table.contains("recv_bytes") && !table.contains("send_bytes"), "{table}");
}

#[test]
fn a_missing_device_is_named_and_a_host_with_none_has_empty_metrics() {
    stat_of(&foreign_tree(), &["efa_9"]).fails().says("\"efa_9\"");
    let empty = TempDir::new().unwrap();
    stat_of(&empty, &[]).fails().says("no RDMA device");
    assert_eq!(stat_of(&empty, &["--prometheus"]).succeeds().stdout, "");
}

#[test]
fn the_newest_node_exporter_scrapes_our_file_cleanly_beside_its_own_collector() {
    let (tree, textfiles, port) = (foreign_tree(), TempDir::new().unwrap(), Port::reserve());
    let ours = stat_of(&tree, &["--prometheus"]).succeeds().stdout;
    fs::write(textfiles.path().join("rdma.prom"), &ours).unwrap();
    let address = format!("127.0.0.1:{}", port.number());
    let mut exporter = Command::new(debian::program("prometheus-node-exporter"));
    exporter.words("--collector.disable-defaults --collector.infiniband --collector.textfile");
    exporter.arg("--collector.textfile.directory").arg(textfiles.path());
    exporter.arg("--path.sysfs").arg(tree.path()).args(["--web.listen-address", &address]);
    let mut exporter = exporter.start();
    exporter.wait_until("node_exporter listens", |_| port.is_listening());

    let mut stream = TcpStream::connect(&address).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let scrape = io::read_to_string(stream).unwrap();
    let log = exporter.stop().stderr;
    assert!(!log.to_lowercase().contains("level=error"), "{log}");
    let series =
        ours.lines().filter(|it| !it.starts_with('#')).map(|it| it.split('{').next().unwrap());
    for text in series.chain(["node_infiniband_state_id{", "node_textfile_scrape_error 0"]) {
        assert!(scrape.contains(&format!("\n{text}")), "{text} is not in\n{scrape}");
    }
}
