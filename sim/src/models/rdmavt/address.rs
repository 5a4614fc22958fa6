//! Checks on an address vector, for address handles and connected QPs alike.

use ferrule_abi::rdmavt::Driver;

use super::adapter;
use crate::base::refusal::Result;
use crate::kernel::driver::AhAttr;
use crate::require;

const FIRST_MULTICAST_LID: u16 = 0xc000;

/// Checks the attributes of an address handle.
pub fn check(driver: Driver, address: &AhAttr) -> Result<()> {
    let &AhAttr { sl, static_rate, .. } = address;
    let levels = adapter::service_levels(driver);
    require!(sl < levels, EINVAL, "sl {sl} is not one of the port's {levels} service levels");
    require!(
        matches!(static_rate, 0 | 2..=23),
        EINVAL,
        "static_rate {static_rate} is not an ibv_rate; 0 means the port's own rate"
    );
    Ok(())
}

/// Checks the path of a connected QP, which has a single peer.
pub fn check_path(driver: Driver, path: &AhAttr) -> Result<()> {
    require!(
        path.dlid < FIRST_MULTICAST_LID,
        EINVAL,
        "dlid {:#x} is a multicast LID; a connection needs one below {FIRST_MULTICAST_LID:#x}",
        path.dlid
    );
    check(driver, path)
}
