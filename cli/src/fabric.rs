//! Choosing a running fabric, and making requests of it.

use std::env;

use ferrule_protocol::client::{Connection, FABRIC_VARIABLE};
use ferrule_protocol::control::Request;
use ferrule_sim::models::KINDS;
use serde::de::DeserializeOwned;

use crate::Result;

/// The option that names a fabric.
#[derive(clap::Args)]
pub struct FabricArg {
    /// The simulated fabric to act on; inside `ferrule run --sim`, that run's
    #[arg(long, global = true, value_name = "NAME")]
    fabric: Option<String>,
}

/// The fabric of the `ferrule run` that this command is inside.
pub fn enclosing() -> Option<String> {
    env::var(FABRIC_VARIABLE).ok()
}

impl FabricArg {
    /// The fabric that is named or that encloses this command, if there is one.
    pub fn connect_if_chosen(&self) -> Result<Option<Connection>> {
        let name = self.fabric.clone().or_else(enclosing);
        Ok(name.map(|name| Connection::existing(&name)).transpose()?)
    }

    /// The chosen fabric, or else the only one running of those that runs share by default.
    pub fn connect(&self) -> Result<Connection> {
        if let Some(fabric) = self.connect_if_chosen()? {
            return Ok(fabric);
        }
        let shared = KINDS.iter().filter_map(|kind| Connection::existing(kind.name).ok());
        let mut running: Vec<_> = shared.collect();
        if running.len() > 1 {
            let names: Vec<_> = running.iter().map(|fabric| fabric.name().to_string()).collect();
            bail!("fabrics {} are running; pick one with --fabric", names.join(" and "));
        }
        running.pop().ok_or_else(|| {
            "no shared fabric is running; start one with `ferrule run --sim`, or name another with --fabric".into()
        })
    }
}

/// Makes a request whose answer is a `T`.
pub fn ask<T: DeserializeOwned>(fabric: &mut Connection, request: &Request) -> Result<T> {
    let reply = fabric.request(&serde_json::to_vec(request)?)?;
    Ok(serde_json::from_slice::<Result<T, String>>(&reply)??)
}
