//! A string in a record. As a suppression it stands for itself, and for whatever it matches as a regular expression.

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use crate::finding::Escaped;
use crate::names::Name;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Pattern {
    pub text: String,
    /// `None` for text that is no regular expression, as a C++ name may not be.
    regex: Option<Regex>,
}

impl Pattern {
    /// `text`, without the characters that XML cannot hold.
    pub fn literal(text: &str) -> Self {
        Self { text: Escaped(text).to_string().replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"), regex: None }
    }

    pub fn matches(&self, text: &str) -> bool {
        Self::literal(text).text.trim() == self.text || self.regex.as_ref().is_some_and(|regex| regex.is_match(text))
    }

    /// A file may be named with its folders or without.
    pub fn matches_path(&self, path: &str) -> bool {
        self.matches(path) || path.rsplit_once('/').is_some_and(|(_, name)| self.matches(name))
    }

    /// NVIDIA's demangler writes `f(const int *)` where ours writes `f(int const*)`.
    pub fn matches_name(&self, name: &Name) -> bool {
        let squeezed = |signature: &str| signature.replace("const", "").replace(' ', "");
        name.spellings().any(|spelling| self.matches(spelling)) || squeezed(&self.text) == squeezed(&name.signature)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let has_backreference = text.split('\\').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        match Regex::new(&format!("^(?:{text})$")) {
            Err(error) if text.contains("(?") || has_backreference => Err(format!("`{text}`: {error}")),
            regex => Ok(Self { text: text.into(), regex: regex.ok() }),
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}
