//! What the USDT probes cost while nobody traces: the tests of their semaphores.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use ferrule_harness::Run;

/// The address of each test in a library of ours, with its length in instructions, branch
/// included. Only x86-64's disassembly names the semaphores, so elsewhere there are none.
pub fn tests(library: &Path) -> HashMap<u64, u64> {
    let options = ["-d", "-C", "--no-show-raw-insn"];
    let listing = Command::new("objdump").args(options).arg(library).succeeds().stdout;
    listing.lines().filter_map(test).collect()
}

fn test(line: &str) -> Option<(u64, u64)> {
    let (instruction, _) = line.split_once('#').filter(|(_, name)| name.contains("::probes::"))?;
    let (address, instruction) = instruction.split_once(':')?;
    let length = match instruction.split_whitespace().next()? {
        // It joins a test and a branch that would be there without it.
        "or" => 1,
        "cmp" | "cmpw" => 2,
        _ => 3,
    };
    Some((u64::from_str_radix(address.trim(), 16).ok()?, length))
}

#[cfg(test)]
mod tests {
    use super::test;

    #[test]
    fn load_of_a_semaphore_is_a_test_and_a_call_of_a_probe_is_not() {
        let load = "  1eb79:\tmovzwl 0x57330(%rip),%eax  # 75eb0 <efa::probes::COMPLETION>";
        assert_eq!(test(load), Some((0x1eb79, 3)));
        let merge = "  38131:\tor     0x7d41c(%rip),%ax  # b5554 <efa::probes::POST_SEND>";
        assert_eq!(test(merge), Some((0x38131, 1)));
        assert_eq!(test("  1eb90:\tcall   2000 <efa::probes::post_send>"), None);
    }
}
