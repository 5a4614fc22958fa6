//! Decodes a line of `trace_pipe`: `TASK-PID [CPU] FLAGS SECONDS: EVENT: [DEVICE] KEY VALUE ...`.

use ferrule_trace::{DeviceName, Event, Record};

/// What a line says.
#[derive(Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "nearly every line is an event")]
pub enum Line {
    /// An event.
    Event(Record),
    /// That this many events were overwritten.
    Lost(u64),
}

/// An event's `KEY VALUE` pairs. Whether a value is hexadecimal depends on the event.
struct Pairs<'a>(&'a str);

impl Pairs<'_> {
    /// The value, without the name that may follow it after a comma.
    fn text(&self, key: &str) -> Option<&str> {
        self.0.split(' ').skip_while(|&word| word != key).nth(1)?.split(',').next()
    }

    fn decimal<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    fn hex<T: TryFrom<u64>>(&self, key: &str) -> Option<T> {
        u64::from_str_radix(self.text(key)?.trim_start_matches("0x"), 16).ok()?.try_into().ok()
    }
}

fn event(name: &str, pairs: &Pairs) -> Option<Event> {
    Some(match name {
        "rvt_post_one_wr" => Event::Post {
            qpn: pairs.hex("qpn")?,
            qp_type: pairs.decimal("qpt")?,
            wr_id: pairs.hex("wr_id")?,
            opcode: pairs.hex("opcode")?,
            send_flags: pairs.hex("send_flags")?,
            length: pairs.decimal("length")?,
            num_sge: pairs.decimal("num_sge")?,
            psn: pairs.hex("psn")?,
            last_psn: pairs.hex("lpsn")?,
            ssn: pairs.hex("ssn")?,
            queue_size: pairs.decimal("size")?,
            free_slots: pairs.decimal("avail")?,
            head: pairs.decimal("head")?,
            last: pairs.decimal("last")?,
            owner: pairs.decimal("pid")?,
        },
        "rvt_qp_send_completion" => Event::SendCompletion {
            qpn: pairs.hex("qpn")?,
            qp_type: pairs.decimal("qpt")?,
            slot: pairs.decimal("idx")?,
            wr_id: pairs.hex("wr_id")?,
            length: pairs.decimal("length")?,
            ssn: pairs.decimal("ssn")?,
            opcode: pairs.hex("opcode")?,
            send_flags: pairs.hex("send_flags")?,
        },
        "rvt_cq_enter" | "rvt_cq_poll" => {
            let (qpn, slot, wr_id) =
                (pairs.hex("qpn")?, pairs.decimal("idx")?, pairs.hex("wr_id")?);
            let (status, opcode) = (pairs.decimal("status")?, pairs.decimal("opcode")?);
            let length = pairs.decimal("length")?;
            match name {
                "rvt_cq_enter" => Event::CqEnter { qpn, slot, wr_id, status, opcode, length },
                _ => Event::CqPoll { qpn, slot, wr_id, status, opcode, length },
            }
        }
        "rvt_rc_timeout" => Event::RcTimeout { qpn: pairs.hex("qpn")?, psn: pairs.hex("psn")? },
        "hfi1_usdma_defer" => Event::UsdmaDefer {
            queue: pairs.hex("pq")?,
            engine: pairs.decimal("engine")?,
            joined: pairs.decimal::<i32>("empty")? != 0,
        },
        "hfi1_usdma_activate" => {
            Event::UsdmaActivate { queue: pairs.hex("pq")?, reason: pairs.decimal("reason")? }
        }
        "hfi1_usdma_we" => Event::UsdmaWe {
            queue: pairs.hex("pq")?,
            state: pairs.decimal("state")?,
            result: pairs.decimal("we_ret")?,
        },
        "hfi1_fault_opcode" => {
            Event::Fault { qpn: pairs.hex("qpn")?, opcode: pairs.hex("opcode")?, transmit: true }
        }
        "hfi1_fault_packet" => {
            Event::FaultPacket { context: pairs.decimal("ctxt")?, length: pairs.decimal("tlen")? }
        }
        _ => return None,
    })
}

/// Decodes a line, unless it is of an unknown form.
pub fn line(line: &str) -> Option<Line> {
    if let Some(start) = line.strip_prefix("CPU:").and_then(|rest| rest.strip_suffix(" EVENTS]")) {
        // The kernel leaves the number out when it doesn't know it.
        return Some(Line::Lost(start.rsplit(' ').next()?.parse().unwrap_or(1)));
    }
    // From the right, because a task's name may hold anything.
    let (head, body) = line.rsplit_once(": [")?;
    let (head, name) = head.rsplit_once(": ")?;
    let (seconds, micros) = head.rsplit(' ').next()?.split_once('.')?;
    let time = u64::from(seconds.parse::<u32>().ok()?) * 1_000_000_000
        + u64::from(micros.parse::<u32>().ok()?) * 1000;
    let (device, pairs) = body.split_once("] ")?;
    let event = event(name, &Pairs(pairs))?;
    Some(Line::Event(Record { time, pid: 0, device: DeviceName::new(device), event }))
}

/// The lines follow the `TP_printk` formats of Linux 6.12.
#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = " odd: [task-42    [001] d..1.   12.000345: ";

    fn decoded(text: &str) -> Record {
        match line(&format!("{HEAD}{text}")) {
            Some(Line::Event(record)) => record,
            other => panic!("{text:?} gave {other:?}"),
        }
    }

    #[test]
    fn hfi1_events_decode_with_their_time_and_pci_address() {
        let queue = 0xffff_9a01_c2d3_e400;
        for (text, event) in [
            (
                "hfi1_usdma_defer: [0000:81:00.0] pq ffff9a01c2d3e400 sde ffff9a01c0000000 wait ffff9a01c2d3e440 engine 11 empty 1",
                Event::UsdmaDefer { queue, engine: 11, joined: true },
            ),
            (
                "hfi1_usdma_activate: [0000:81:00.0] pq ffff9a01c2d3e400 wait ffff9a01c2d3e440 reason 0",
                Event::UsdmaActivate { queue, reason: 0 },
            ),
            (
                "hfi1_usdma_we: [0000:81:00.0] pq ffff9a01c2d3e400 state 1 we_ret -512",
                Event::UsdmaWe { queue, state: 1, result: -512 },
            ),
            (
                "hfi1_fault_opcode: [0000:81:00.0] qpn 0x1a opcode 0x11",
                Event::Fault { qpn: 26, opcode: 17, transmit: true },
            ),
            (
                "hfi1_fault_packet: [0000:81:00.0] ctxt 12 eflags 0x0 hlen 20 tlen 4120 updegr 0 etail 3",
                Event::FaultPacket { context: 12, length: 4120 },
            ),
        ] {
            let device = DeviceName::new("0000:81:00.0");
            assert_eq!(decoded(text), Record { time: 12_000_345_000, pid: 0, device, event });
        }
    }

    #[test]
    fn each_rdmavt_field_is_read_in_the_base_that_its_event_prints() {
        let post = "rvt_post_one_wr: [hfi1_0] wqe 00000000deadbeef wr_id 10 send_flags 2 qpn 10 qpt 2 \
            psn 10 lpsn 11 ssn 10 length 10 opcode 0x04,RDMA_READ size 10 avail 8 head 1 last 0 pid 10 num_sge 1 wr_num_sge 3";
        let expected = Event::Post {
            qpn: 16,
            qp_type: 2,
            wr_id: 16,
            opcode: 4,
            send_flags: 2,
            length: 10,
            num_sge: 1,
            psn: 16,
            last_psn: 17,
            ssn: 16,
            queue_size: 10,
            free_slots: 8,
            head: 1,
            last: 0,
            owner: 10,
        };
        assert_eq!(decoded(post).event, expected);
        let done = "rvt_qp_send_completion: [qib0] qpn 0x10 qpt 2 wqe 00000000deadbeef idx 10 wr_id 10 length 10 ssn 10 opcode f0 send_flags 10";
        let expected = Event::SendCompletion {
            qpn: 16,
            qp_type: 2,
            slot: 10,
            wr_id: 16,
            length: 10,
            ssn: 10,
            opcode: 0xf0,
            send_flags: 16,
        };
        assert_eq!(decoded(done).event, expected);
        let poll = "rvt_cq_poll: [qib0] idx 10 wr_id 10 status 12 opcode 128,RECV length 10 qpn 10 flags 0 imm 0";
        let expected =
            Event::CqPoll { qpn: 16, slot: 10, wr_id: 16, status: 12, opcode: 128, length: 10 };
        assert_eq!(decoded(poll).event, expected);
        let timeout = "rvt_rc_timeout: [qib0] qpn 0x10 s_flags 0x0 psn 0x20 s_psn 0x21 s_next_psn 0x22 s_sending_psn 0x0 sending_hpsn 0x0 r_psn 0x0";
        assert_eq!(decoded(timeout).event, Event::RcTimeout { qpn: 16, psn: 32 });
    }

    #[test]
    fn overruns_are_counted_and_a_line_that_lacks_a_field_is_no_event() {
        assert_eq!(line("CPU:3 [LOST 1234 EVENTS]"), Some(Line::Lost(1234)));
        assert_eq!(line("CPU:3 [LOST EVENTS]"), Some(Line::Lost(1)));
        assert_eq!(line(&format!("{HEAD}rvt_rc_timeout: [qib0] qpn 0x10")), None);
    }
}
