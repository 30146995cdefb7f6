//! compute-sanitizer's ways to choose kernels and processes.

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

/// Which launches are checked. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchFilter {
    /// The values of `--kernel-name`.
    pub include: Vec<String>,
    /// The values of `--kernel-name-exclude`.
    pub exclude: Vec<String>,
    /// How many launches with a matching name go unchecked first.
    pub skip: u64,
    /// How many are checked then; 0 for all.
    pub count: u64,
}

/// The names of a [`LaunchFilter`], compiled.
pub struct NameFilter {
    include: Vec<Regex>,
    exclude: Vec<Regex>,
}

fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|error| format!("`{pattern}` is no regular expression: {error}"))
}

/// A value is `key=value` pairs between commas. A regular expression takes all the rest, commas included.
fn kernel_patterns(values: &[String]) -> Result<Vec<Regex>, String> {
    let mut patterns = Vec::new();
    for value in values {
        let mut rest = Some(value.as_str());
        while let Some(text) = rest {
            let (pair, after) = text.split_once(',').filter(|_| !text.starts_with("regex=")).unzip();
            patterns.push(compile(&match pair.unwrap_or(text).split_once('=') {
                Some(("kernel_name" | "kne", name)) => format!("^{}$", regex_lite::escape(name)),
                Some(("kernel_substring" | "kns", part)) => regex_lite::escape(part),
                Some(("regex", pattern)) => pattern.into(),
                _ => {
                    return Err(format!("`{value}` is no kernel filter: expected kne=NAME, kns=PART or regex=PATTERN"));
                }
            })?);
            rest = after;
        }
    }
    Ok(patterns)
}

impl LaunchFilter {
    /// Compiles the names, or says which is wrong.
    pub fn names(&self) -> Result<NameFilter, String> {
        Ok(NameFilter { include: kernel_patterns(&self.include)?, exclude: kernel_patterns(&self.exclude)? })
    }
}

impl NameFilter {
    /// Whether the kernel with this mangled name is chosen.
    pub fn includes(&self, symbol: &str) -> bool {
        let any = |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(symbol));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }
}

/// Which processes are checked. The default is all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessFilter {
    /// Only the child of this process.
    pub parent: Option<u32>,
    /// Only programs with one of these file names, or that match one that starts with `regex:`.
    pub names: Vec<String>,
}

impl ProcessFilter {
    /// Checks no process, since none has this parent.
    pub fn nobody() -> Self {
        Self { parent: Some(u32::MAX), names: Vec::new() }
    }

    /// Compiles the names, or says which is wrong.
    pub fn names(&self) -> Result<NameFilter, String> {
        let exact = |name| format!("^{}$", regex_lite::escape(name));
        let include =
            self.names.iter().map(|name| compile(&name.strip_prefix("regex:").map_or(exact(name), Into::into)));
        Ok(NameFilter { include: include.collect::<Result<_, _>>()?, exclude: Vec::new() })
    }

    /// Whether the calling process is chosen.
    pub fn includes_this_one(&self) -> bool {
        let program = std::env::current_exe().unwrap_or_default();
        self.parent.is_none_or(|parent| parent == std::os::unix::process::parent_id())
            && self
                .names()
                .is_ok_and(|names| names.includes(&program.file_name().unwrap_or_default().to_string_lossy()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(include: &[&str], exclude: &[&str]) -> Result<Vec<&'static str>, String> {
        let owned = |values: &[&str]| values.iter().map(ToString::to_string).collect();
        let names = LaunchFilter { include: owned(include), exclude: owned(exclude), ..Default::default() }.names()?;
        Ok(["_Z3addPi", "_Z6add_twoPi", "scale"].into_iter().filter(|name| names.includes(name)).collect())
    }

    #[test]
    fn filters_add_up_and_exclusions_win() {
        assert_eq!(chosen(&["kne=add"], &[]).unwrap(), [""; 0]);
        assert_eq!(chosen(&["kns=add"], &["kernel_substring=two"]).unwrap(), ["_Z3addPi"]);
        assert_eq!(chosen(&["kne=scale,regex=d{2,3}P"], &[]).unwrap(), ["_Z3addPi", "scale"]);
        assert_eq!(chosen(&[], &["kns=add"]).unwrap(), ["scale"]);
    }

    #[test]
    fn a_bad_filter_is_named() {
        assert!(chosen(&["add"], &[]).unwrap_err().starts_with("`add` is no kernel filter"));
        assert!(chosen(&["regex=("], &[]).unwrap_err().starts_with("`(` is no regular expression"));
    }
}
