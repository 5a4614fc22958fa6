//! `ferrule explain recent`: the simulator's own reasons for its latest errors.

use std::io::Write;

use ferrule_abi::verbs::WcStatus;
use ferrule_protocol::control::{RecentError, Request, Symptom};

use super::errno_name;
use crate::Result;
use crate::fabric::{FabricArg, ask};

/// Prints them, oldest first.
pub fn print(fabric: &FabricArg, out: &mut impl Write) -> Result<()> {
    let errors: Vec<RecentError> = ask(&mut fabric.connect()?, &Request::RecentErrors)?;
    if errors.is_empty() {
        writeln!(out, "No call or request has failed on this fabric.")?;
    }
    let now = ferrule_trace::now();
    for RecentError { time, device, symptom, reason } in errors {
        let seen = match symptom {
            Symptom::Described => String::new(),
            Symptom::Completion { qp_num, wr_id, status, vendor_err } => {
                let vendor =
                    if vendor_err == 0 { "" } else { &format!(" (vendor_err {vendor_err})") };
                format!(
                    "QP {qp_num} completed request {wr_id:#x} with {}{vendor}: ",
                    WcStatus(status)
                )
            }
            Symptom::Undelivered { qp_num, wr_id } => {
                format!("request {wr_id:#x} of QP {qp_num} was not delivered: ")
            }
            Symptom::Errno(errno) => match errno_name(errno) {
                Some(name) => format!("a call failed with {name}: "),
                None => format!("a call failed with errno {errno}: "),
            },
        };
        writeln!(
            out,
            "{:.1} s ago, {device}: {seen}{reason}",
            now.saturating_sub(time) as f64 / 1e9
        )?;
    }
    Ok(())
}
