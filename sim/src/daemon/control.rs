//! Answers the requests of the `ferrule` command.
//!
//! A request that is refused changes nothing. Rules that came with a run last as long as that run.

use std::error::Error;

use ferrule_protocol::control::{FaultReport, RecentError, Request, Symptom};
use ferrule_trace::{Event, Record};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};
use serde::Serialize;

use crate::base::fault::{Action, Faults, Rule};
use crate::base::host::Host;
use crate::base::ids::NodeId;
use crate::base::settings::Settings;
use crate::kernel::driver::Driver;

/// What a request may act on.
pub struct Fabric<'a> {
    /// The fabric's description.
    pub settings: &'a Settings,
    /// Its devices.
    pub driver: &'a mut dyn Driver,
    /// Its clock and regions.
    pub host: &'a mut Host,
    /// Its faults and trace sink.
    pub faults: &'a Faults,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Answers a request. The daemon brings sysfs up to date before it sends the reply.
pub fn handle(fabric: &mut Fabric, request: &[u8]) -> Vec<u8> {
    fn encode(outcome: Outcome<impl Serialize>) -> Vec<u8> {
        serde_json::to_vec(&outcome.map_err(|error| error.to_string())).unwrap_or_default()
    }
    drop_orphaned_rules(fabric);
    let links = fabric.links();
    let reply = match serde_json::from_slice(request) {
        Ok(Request::AddRules { rules, owner }) => encode(fabric.add_rules(&rules, owner)),
        Ok(Request::ListFaults) => encode(Ok(fabric.faults.update(|state| FaultReport {
            rules: state.engine.rules(),
            drops: state.engine.hits(),
        }))),
        Ok(Request::ClearRules(ids)) => encode(fabric.clear_rules(&ids)),
        Ok(Request::SetLink { device, up }) => encode(fabric.set_link(device, up)),
        Ok(Request::Trace(path)) => {
            encode(fabric.faults.update(|state| Ok(state.sink.attach(path)?)))
        }
        Ok(Request::RecentErrors) => encode(Ok(fabric.recent_errors())),
        Ok(Request::Refresh) => encode(Ok(())),
        Err(error) => encode(Outcome::<()>::Err(
            format!("the fabric belongs to another version of ferrule ({error})").into(),
        )),
    };
    fabric.announce_links(&links);
    reply
}

/// Removes the rules of runs that have ended.
pub fn drop_orphaned_rules(fabric: &mut Fabric) {
    let links = fabric.links();
    fabric.faults.update(|state| state.engine.remove(|_, _, owner| owner.is_some_and(has_ended)));
    fabric.announce_links(&links);
}

/// A process that has ended still takes signals until it is reaped, but its pidfd is ready.
fn has_ended(pid: u32) -> bool {
    let Some(pid) = Pid::from_raw(pid.try_into().unwrap_or(0)) else { return true };
    let is_ready = |process| {
        poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    };
    pidfd_open(pid, PidfdFlags::empty()).is_ok_and(is_ready)
        || test_kill_process(pid) == Err(Errno::SRCH)
}

impl Fabric<'_> {
    fn check_device(&self, device: Option<&String>) -> Outcome<()> {
        let names = self.settings.device_names();
        match device.filter(|name| !names.iter().any(|own| own.eq_ignore_ascii_case(name))) {
            Some(name) => {
                Err(format!("{name:?} is not on this fabric, which has {}", names.join(", "))
                    .into())
            }
            None => Ok(()),
        }
    }

    fn check_rule(&self, text: &str) -> Outcome<Rule> {
        let rule = crate::models::parse_rule(text)?;
        self.check_device(rule.device.as_ref())?;
        let (kind, identity) = (&self.settings.kind, self.driver.identity(NodeId(0)));
        let word = match rule.action {
            Action::Status { .. } if !identity.forces_statuses => "status",
            Action::Connect(_) if !identity.has_connection_manager() => "connect",
            _ => return Ok(rule),
        };
        Err(format!("this fabric has {kind} devices, which take no {word:?} rule").into())
    }

    fn add_rules(&self, texts: &[String], owner: Option<u32>) -> Outcome<Vec<u32>> {
        let rules = texts.iter().map(|text| self.check_rule(text)).collect::<Outcome<_>>()?;
        Ok(self.faults.update(|state| state.engine.add(rules, owner))?)
    }

    fn clear_rules(&self, ids: &[u32]) -> Outcome<()> {
        self.faults.update(|state| {
            let rules = state.engine.rules();
            if let Some(id) = ids.iter().find(|&&id| rules.iter().all(|rule| rule.id != id)) {
                return Err(
                    format!("there is no rule {id}; `ferrule fault list` has the ids").into()
                );
            }
            match ids {
                [] => state.engine.clear(),
                _ => state.engine.remove(|id, _, _| ids.contains(&id)),
            }
            Ok(())
        })
    }

    /// Rewrites the link rules as one for each device that is to be down.
    fn set_link(&self, device: Option<String>, up: bool) -> Outcome<()> {
        self.check_device(device.as_ref())?;
        let mut down = self.settings.device_names();
        down.retain(|name| {
            let is_chosen = device.as_ref().is_none_or(|chosen| chosen.eq_ignore_ascii_case(name));
            if is_chosen { !up } else { !self.faults.device(name).link_is_up() }
        });
        let rule = |name| Rule { device: Some(name), ..Action::LinkDown.into() };
        let rules = down.into_iter().map(rule).collect();
        Ok(self.faults.update(|state| state.engine.replace(Action::LinkDown, rules))?)
    }

    fn links(&self) -> Vec<bool> {
        self.settings
            .device_names()
            .iter()
            .map(|name| self.faults.device(name).link_is_up())
            .collect()
    }

    fn announce_links(&mut self, before: &[bool]) {
        for ((node, &was_up), up) in (0..).map(NodeId).zip(before).zip(self.links()) {
            if up != was_up {
                self.driver.set_link(self.host, node, up);
            }
        }
    }

    fn recent_errors(&self) -> Vec<RecentError> {
        let describe = |record: &Record| {
            let (symptom, reason) = match record.event {
                Event::Cause { qpn, wr_id, status, vendor_err, reason } => {
                    (Symptom::Completion { qp_num: qpn, wr_id, status, vendor_err }, reason)
                }
                Event::Undelivered { qpn, wr_id, reason } => {
                    (Symptom::Undelivered { qp_num: qpn, wr_id }, reason)
                }
                Event::Refusal { errno, reason } => (Symptom::Errno(errno), reason),
                Event::CallRefused { reason, .. } | Event::Warning { reason } => {
                    (Symptom::Described, reason)
                }
                _ => return None,
            };
            let (device, reason) = (record.device.to_string(), reason.to_string());
            Some(RecentError { time: record.time, device, symptom, reason })
        };
        self.faults.update(|state| state.sink.recent_errors().filter_map(describe).collect())
    }
}
