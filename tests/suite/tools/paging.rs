//! On-demand regions count their pages, and `ferrule stat` shows the counts.

use ferrule_harness::steps::{Lines, STAT, run_steps};
use ferrule_harness::{Device, Sim};
use rustix::param::page_size;

const KINDS: [(Device, &str); 2] = [(Device::Efa, "srd+ex"), (Device::Hfi1, "rc")];

fn pages(output: &Lines, name: &str) -> Vec<u64> {
    output.counter(&format!("/0/regions/0/counters/page_{name}"))
}

#[test]
fn prefetched_pages_are_used_without_a_fault_and_the_others_fault_once() {
    for (device, kind) in KINDS {
        let [five, eight] = [5, 8].map(|count| count * page_size());
        let script = format!(
            "{kind}; on-demand {eight}; prefetch {five}; read 1 {five}; sent 1; {STAT}; \
             read 2 {eight}; sent 2; {STAT}"
        );
        let output = run_steps(&Sim::new(device).set("odp", "on"), &script);
        assert_eq!(output.numbers("sent", "status"), [0; 3]);
        assert_eq!(pages(&output, "prefetch"), [5, 5]);
        assert_eq!(pages(&output, "faults"), [0, 3]);
        assert_eq!(output.counter("/0/regions/0/length"), [eight as u64; 2]);
    }
}

#[test]
fn munmap_and_madvise_invalidate_exactly_their_pages() {
    for (device, kind) in KINDS {
        let [two, three, five, eight] = [2, 3, 5, 8].map(|count| count * page_size());
        let script = format!(
            "{kind}; on-demand {eight}; prefetch {eight}; munmap {five} {three}; {STAT}; \
             madvise 0 {two}; {STAT}; read 1 {five}; sent 1; {STAT}"
        );
        let output = run_steps(&Sim::new(device).set("odp", "on"), &script);
        assert_eq!(pages(&output, "invalidations"), [3, 5, 5]);
        assert_eq!(pages(&output, "faults"), [0, 0, 2]);
    }
}
