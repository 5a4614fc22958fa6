//! What a check has found.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub remedy: Option<String>,
}

/// The name of a check, from which its findings are made.
#[derive(Clone, Copy)]
pub struct Check(pub &'static str);

impl Check {
    pub fn ok(self, message: impl Into<String>) -> Finding {
        Finding { check: self.0, level: Level::Ok, message: message.into(), remedy: None }
    }

    pub fn warning(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { level: Level::Warning, remedy: Some(remedy.into()), ..self.ok(message) }
    }

    pub fn error(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { level: Level::Error, ..self.warning(message, remedy) }
    }
}
