//! Troubles that programs meet on any device.

use ferrule_harness::steps::{number, run_steps, trace_steps};
use ferrule_harness::{CProgram, Device, Provider, Run, Sim};

use super::{ENOMEM, SUCCESS};

#[test]
fn a_list_that_overfills_the_queue_is_sent_up_to_bad_wr_and_posting_resumes_after_polling() {
    for device in Device::ALL {
        // The stall keeps the device from making room while the list is being posted.
        let sim = Sim::new(device).option("--fault", "stall");
        let script = "ud; send 1000 8; sh $FERRULE fault clear; sent-all; send 1 8; sent 1";
        let (output, trace) = trace_steps(&sim, script);
        let [refusal] = output.with("refused")[..] else { panic!("{device:?}: {output:?}") };
        let depth = number(&refusal["depth"]);
        assert_eq!([&refusal["refused"], &refusal["taken"]], [ENOMEM, depth], "{device:?}");
        assert_eq!(output.numbers("sent", "sent"), Vec::from_iter(0..=depth));
        assert!(output.numbers("sent", "status").iter().all(|&status| status == SUCCESS));

        assert_eq!(trace.row("SEND")["requests"], depth + 1);
        let [refused] = trace.events("post_refused")[..] else { panic!("{trace:?}") };
        assert_eq!([&refused["wr_id"], &refused["errno"]], [&format!("{depth:#x}"), "ENOMEM"]);
    }
}

#[test]
fn empty_messages_and_an_empty_region_end_as_with_the_c_provider() {
    for (device, kind) in [(Device::Efa, "srd"), (Device::Hfi1, "rc"), (Device::Qib, "uc")] {
        let script =
            format!("{kind}; register 0; recv 2 64; send 1 0; send-inline 1 0; sent 2; received 2");
        let [theirs, ours] =
            Provider::BOTH.map(|it| run_steps(&Sim::new(device).provider(it), &script));
        assert_eq!(ours.0, theirs.0, "{device:?}");
        assert_eq!(ours.numbers("received", "status"), [SUCCESS; 2]);
    }
}

#[test]
fn nothing_is_written_past_the_struct_of_an_older_efadv_header() {
    let program = CProgram::new("tests/suite/tools/c/short_structs.c").kit().build();
    Sim::new(Device::Efa).command(program).succeeds();
}
