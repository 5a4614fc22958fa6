//! A library's code, as objdump shows it, reduced to control flow, barriers and device accesses.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use ferrule_harness::Run;

/// The section in which the provider lists its device accesses, as pairs of address and kind.
const MARKS: &str = ".ferrule.access";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    WqeStore,
    Doorbell,
    DescriptorStore,
    PhaseLoad,
    BodyLoad,
    ReadyStore,
    ReadyUse,
}

impl Access {
    /// In the order of their numbers in the marks, from 1.
    pub const ALL: [Self; 7] = [
        Self::WqeStore,
        Self::Doorbell,
        Self::DescriptorStore,
        Self::PhaseLoad,
        Self::BodyLoad,
        Self::ReadyStore,
        Self::ReadyUse,
    ];
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: u64,
    /// With single spaces, no name after an address, and x86's implied `lock` spelled out.
    pub text: String,
    /// An index in [`Listing::functions`].
    pub function: usize,
    /// The device accesses that come just before it.
    pub marks: Vec<Access>,
    /// Where control can go from it: a call is both entered and stepped over.
    pub next: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub architecture: Architecture,
    pub instructions: Vec<Instruction>,
    /// Each function's name and first instruction.
    pub functions: Vec<(String, usize)>,
    index_of: HashMap<u64, usize>,
}

impl Listing {
    /// `objdump` is GNU's or LLVM's, and must know the library's architecture.
    pub fn read(objdump: &str, library: &Path) -> Self {
        let dump =
            |options: &[&str]| Command::new(objdump).args(options).arg(library).succeeds().stdout;
        let mut listing = Self::parse(&dump(&["-d", "-C", "--no-show-raw-insn", "-j", ".text"]));
        for pair in words(&dump(&["-s", "-j", MARKS])).chunks_exact(2) {
            // The linker leaves marks of discarded code with no address.
            if let Some(&index) = listing.index_of.get(&pair[0]) {
                listing.instructions[index].marks.push(Access::ALL[pair[1] as usize - 1]);
            }
        }
        listing
    }

    fn parse(disassembly: &str) -> Self {
        let format =
            disassembly.lines().find(|line| line.contains("file format")).unwrap_or_default();
        let architecture = match format {
            _ if format.ends_with("x86-64") => Architecture::X86_64,
            _ if format.ends_with("aarch64") => Architecture::Aarch64,
            _ => panic!("no rules for {format:?}"),
        };
        let (mut instructions, mut functions) = (Vec::new(), Vec::new());
        for line in disassembly.lines() {
            if let Some((_, name)) = line.strip_suffix(">:").and_then(|line| line.split_once(" <"))
            {
                functions.push((name.to_owned(), instructions.len()));
            } else if let Some((address, text)) = line.split_once(':') {
                let Ok(address) = u64::from_str_radix(address.trim(), 16) else { continue };
                let words = text.split_whitespace().take_while(|word| !word.starts_with('<'));
                let mut text = words.collect::<Vec<_>>().join(" ");
                if text.starts_with("xchg") && text.contains('(') {
                    text.insert_str(0, "lock ");
                }
                let function = functions.len() - 1;
                instructions.push(Instruction {
                    address,
                    text,
                    function,
                    marks: Vec::new(),
                    next: Vec::new(),
                });
            }
        }
        let index_of =
            instructions.iter().enumerate().map(|(index, i)| (i.address, index)).collect();
        let mut listing = Self { architecture, instructions, functions, index_of };
        for index in 0..listing.instructions.len() {
            let next = listing.successors(index).into_iter().chain(listing.callee(index)).collect();
            listing.instructions[index].next = next;
        }
        listing
    }

    fn successors(&self, index: usize) -> Vec<usize> {
        let Instruction { text, function, .. } = &self.instructions[index];
        let mnemonic = text.split(' ').next().unwrap_or_default();
        let in_function =
            |&next: &usize| self.instructions.get(next).is_some_and(|i| i.function == *function);
        let next = Some(index + 1).filter(in_function);
        let conditional = ["j", "b.", "cb", "tb"].iter().any(|start| mnemonic.starts_with(start));
        match mnemonic {
            "ret" | "retq" | "ud2" | "int3" | "brk" | "udf" => Vec::new(),
            // A jump table may lead to any block that no other instruction falls into.
            "br" | "jmp" | "jmpq" if self.target(index).is_none() && !text.contains("(%rip)") => {
                let blocks = (self.functions[*function].1 + 1..).take_while(in_function);
                blocks.filter(|&block| self.never_falls_through(block - 1)).collect()
            }
            "b" | "jmp" | "jmpq" => self.target(index).into_iter().collect(),
            _ if conditional => self.target(index).into_iter().chain(next).collect(),
            _ => next.into_iter().collect(),
        }
    }

    /// The function that a direct call enters, as the index of its first instruction.
    fn callee(&self, index: usize) -> Option<usize> {
        let mnemonic = self.instructions[index].text.split(' ').next()?;
        matches!(mnemonic, "call" | "callq" | "bl").then(|| self.target(index))?
    }

    fn never_falls_through(&self, index: usize) -> bool {
        let mnemonic = self.instructions[index].text.split(' ').next();
        matches!(mnemonic, Some("ret" | "retq" | "jmp" | "jmpq" | "b" | "br"))
    }

    fn target(&self, index: usize) -> Option<usize> {
        let text = &self.instructions[index].text;
        let operand = text.rsplit(' ').next().filter(|_| !text.contains('*'))?;
        let address = u64::from_str_radix(operand.trim_start_matches("0x"), 16).ok()?;
        self.index_of.get(&address).copied()
    }

    pub fn describe(&self, index: usize) -> String {
        let Instruction { address, function, .. } = &self.instructions[index];
        format!("{address:#x} in {}", self.functions[*function].0)
    }
}

/// The little-endian 64-bit words in a hex dump of a section.
fn words(dump: &str) -> Vec<u64> {
    let rows = dump.lines().skip_while(|line| !line.starts_with("Contents")).skip(1);
    let digits: String = rows.flat_map(|row| row.split_whitespace().skip(1).take(4)).collect();
    let word = |start| u64::from_str_radix(&digits[start..start + 16], 16).expect("a hex dump");
    (0..digits.len()).step_by(16).map(|start| word(start).swap_bytes()).collect()
}
