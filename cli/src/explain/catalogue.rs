//! The things of one kind that can be explained, and how one is looked up and shown.

use std::io::{self, Write};

use crate::table::Table;

/// Why an error happens, and how to stop it.
#[derive(Clone, Copy)]
pub struct Advice {
    pub causes: &'static [&'static str],
    pub cure: &'static str,
}

/// One error code, event, counter or message.
pub struct Entry {
    pub code: Option<u32>,
    pub name: &'static str,
    /// What libraries and programs print for it, and any other name that it has.
    pub aliases: Vec<String>,
    pub meaning: &'static str,
    /// `None` for what is no sign of trouble, such as a count of bytes.
    pub advice: Option<Advice>,
    /// The same error in another numbering.
    pub related: Option<String>,
}

/// A row of a table that [`facts!`] makes.
pub struct Facts<Code> {
    pub code: Code,
    pub name: &'static str,
    /// What libraries and programs print for it.
    pub texts: &'static [&'static str],
    pub meaning: &'static str,
    pub advice: &'static [Advice],
}

/// A table of the constants in one scope: `NAME ["text", ...] "meaning" cause "..." cure "...";`.
macro_rules! facts {
    (in $scope:ident: $($name:ident $([$($text:literal),+])? $($meaning:literal)?
        $($(cause $cause:literal)+ cure $cure:literal)?;)+) => {
        &[$($crate::explain::catalogue::Facts {
            code: $scope::$name,
            name: stringify!($name),
            texts: &[$($($text),+)?],
            meaning: concat!($($meaning)?),
            advice: &[$($crate::explain::catalogue::Advice { causes: &[$($cause),+], cure: $cure })?],
        }),+]
    };
}
pub(super) use facts;

impl<Code> Facts<Code> {
    pub fn entry(&self, code: u32) -> Entry {
        let aliases = self.texts.iter().map(|&text| text.into()).collect();
        Entry {
            code: Some(code),
            aliases,
            ..Entry::new(self.name, self.meaning, self.advice.first().copied())
        }
    }
}

/// The entries of one kind.
pub struct Catalogue {
    /// The word after `ferrule explain`.
    pub topic: &'static str,
    pub title: &'static str,
    /// What C puts before each name.
    pub prefix: &'static str,
    pub entries: Vec<Entry>,
}

/// Makes `Remote access error` and `remote-access-error` comparable.
pub fn words(text: &str) -> Vec<String> {
    let words = text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_uppercase).collect()
}

/// The value of one of the [`words`], in decimal or hexadecimal.
pub fn number(word: &str) -> Option<u32> {
    word.strip_prefix("0X").map_or(word.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
}

impl Entry {
    pub fn new(name: &'static str, meaning: &'static str, advice: Option<Advice>) -> Self {
        Self { code: None, name, aliases: Vec::new(), meaning, advice, related: None }
    }

    /// The [`words`] of its name and of each alias.
    pub fn spellings(&self) -> impl Iterator<Item = Vec<String>> {
        self.aliases.iter().map(String::as_str).chain([self.name]).map(words)
    }
}

impl Catalogue {
    /// The entry with this number or name.
    pub fn find(&self, query: &[String]) -> Option<&Entry> {
        let query = query.strip_prefix(&words(self.prefix)[..]).unwrap_or(query);
        let code = if let [word] = query { number(word) } else { None };
        self.entries.iter().find(|entry| {
            (code.is_some() && entry.code == code) || entry.spellings().any(|it| it == query)
        })
    }

    /// Every entry whose name contains `query`.
    pub fn search(&self, query: &[String]) -> Vec<&Entry> {
        let query = query.join("_");
        let query = query.strip_prefix(self.prefix).unwrap_or(&query);
        self.entries.iter().filter(|entry| words(entry.name).join("_").contains(query)).collect()
    }

    pub fn list(&self) -> Table {
        let skipped = usize::from(self.entries.iter().all(|entry| entry.code.is_none()));
        let mut table = Table::new(["CODE", "NAME", "MEANING"].into_iter().skip(skipped));
        for entry in &self.entries {
            let code = entry.code.map(|code| code.to_string());
            table.row(code.into_iter().chain([entry.name.into(), entry.meaning.into()]));
        }
        table
    }

    pub fn describe(&self, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
        let code = entry.code.map(|code| format!(" {code} ({code:#x})")).unwrap_or_default();
        writeln!(out, "{}{code}: {}\n{}", self.title, entry.name, entry.meaning)?;
        if let Some(related) = &entry.related {
            writeln!(out, "{related}")?;
        }
        let Some(Advice { causes, cure }) = entry.advice else { return Ok(()) };
        writeln!(out, "\nLikely causes:")?;
        for cause in causes {
            writeln!(out, "  - {cause}")?;
        }
        writeln!(out, "\nCure: {cure}")
    }
}
