//! Instruction counts, from callgrind.
//!
//! The program switches collection on for each measured region and dumps once for each case. Its
//! own instructions are left out here, so what remains is the provider with everything it calls.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

/// What ran outside the benchmark's executable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub instructions: u64,
    /// Atomic read-modify-write instructions.
    pub atomics: u64,
    /// Those of the instructions that only ask whether a tracer is attached.
    pub probes: u64,
}

/// The command line that leaves dumps named `OUTPUT.1`, `OUTPUT.2` and so on.
pub fn tool(output: &Path) -> Vec<OsString> {
    let mut file = OsString::from("--callgrind-out-file=");
    file.push(output);
    let options = "valgrind --quiet --tool=callgrind --collect-atstart=no --collect-bus=yes \
                   --compress-strings=no --compress-pos=no --dump-instr=yes --dump-line=no --vgdb=no";
    options.split_whitespace().map(OsString::from).chain([file]).collect()
}

/// Reads the dump of the case that ran as number `index`, from 0. `probes` are ours, as
/// [`crate::probes::tests`] finds them.
pub fn read(output: &Path, index: usize, program: &Path, probes: &HashMap<u64, u64>) -> Counts {
    let path = output.with_extension((index + 1).to_string());
    let dump = fs::read_to_string(&path)
        .unwrap_or_else(|error| panic!("callgrind left no {}: {error}", path.display()));
    let program = program.canonicalize().expect("find the benchmark's program");
    parse(&dump, &program.to_string_lossy(), probes)
}

fn parse(dump: &str, program: &str, probes: &HashMap<u64, u64>) -> Counts {
    let mut counts = Counts::default();
    let (mut counted, mut in_provider) = (false, false);
    let mut lines = dump.lines();
    while let Some(line) = lines.next() {
        if let Some(object) = line.strip_prefix("ob=") {
            counted = object != program;
            in_provider =
                Path::new(object).parent().is_some_and(|folder| folder.ends_with("build/lib"));
        } else if line.starts_with("calls=") {
            // The next line is the callee's inclusive cost, which is listed again as its own.
            lines.next();
        } else if counted && line.starts_with("0x") {
            let mut costs = line.split(' ').skip(1).map(|cost| cost.parse().expect("a count"));
            let executions = costs.next().unwrap_or(0);
            let address =
                line[2..].split(' ').next().and_then(|hex| u64::from_str_radix(hex, 16).ok());
            let probe = address.filter(|_| in_provider).and_then(|address| probes.get(&address));
            counts.instructions += executions;
            counts.probes += executions * probe.unwrap_or(&0);
            counts.atomics += costs.next().unwrap_or(0);
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callees_count_once_and_the_program_not_at_all() {
        let dump = "events: Ir Ge\nob=/bench\nfn=loop\n0x10 50\ncfn=post\ncalls=1 0x20\n0x11 30 1\n\
                    ob=/build/lib/libefa.so\nfn=post\n0x20 20\ncob=/libc.so\ncfn=lock\ncalls=1 0x30\n\
                    0x21 10 1\nob=/libc.so\nfn=lock\n0x30 10 1\n";
        let probes = HashMap::from([(0x20, 3), (0x30, 3)]);
        assert_eq!(
            parse(dump, "/bench", &probes),
            Counts { instructions: 30, atomics: 1, probes: 60 }
        );
    }
}
