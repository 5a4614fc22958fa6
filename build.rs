//! Turns the list of op slots into `enum Op` and one table of slots for each layout.

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const SOURCE: &str = "src/library/op-slots.txt";

struct Slot {
    variant: String,
    since: u32,
    visible: Option<isize>,
}

fn parse(line: &str) -> Result<Slot, Box<dyn Error>> {
    let [name, since, visible] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(format!("{SOURCE}: expected three columns in {line:?}").into());
    };
    Ok(Slot {
        variant: name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect(),
        since: since.parse()?,
        visible: if visible == "-" { None } else { Some(visible.parse()?) },
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let text = fs::read_to_string(SOURCE)?;
    let rows = text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let slots = rows.map(parse).collect::<Result<Vec<_>, _>>()?;

    let mut code = String::from("/// A slot of the op table, in any release.\n");
    code += "#[derive(Clone, Copy, Debug, PartialEq, Eq)]\n#[allow(missing_docs)]\npub enum Op {\n";
    for slot in &slots {
        writeln!(code, "    {},", slot.variant)?;
    }
    code += "}\n\n/// Every known table, oldest first.\npub(crate) const TABLES: &[Table] = &[\n";
    for release in slots.iter().map(|slot| slot.since).collect::<BTreeSet<_>>() {
        writeln!(code, "    Table {{ since: {release}, slots: &[")?;
        for Slot { variant, visible, .. } in slots.iter().filter(|slot| slot.since <= release) {
            writeln!(code, "        Slot {{ op: Op::{variant}, visible: {visible:?} }},")?;
        }
        code += "    ] },\n";
    }
    code += "];\n";
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("op_slots.rs"), code)?)
}
