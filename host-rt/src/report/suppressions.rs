//! Suppression files: `KIND:GLOB` or `*:GLOB` a line, with `#` comments; or the XML of compute-sanitizer.
//!
//! A glob must match a whole name, so that `scale` does not also hide `scale_rows`. A file or library may be named by
//! any trailing part of its path.

use wildmatch::WildMatch;

use super::compute_sanitizer::Record;
use crate::error::{Error, Result};
use crate::finding::{Escaped, Frame, Kind, Report};
use crate::names::Name;

/// Whether `glob`, in which `*` is any text and `?` any character, matches all of `text`.
pub fn glob_matches(glob: &str, text: &str) -> bool {
    WildMatch::new(glob).matches(text)
}

#[derive(Clone, Debug)]
struct Rule {
    text: String,
    /// `None` is every kind.
    kind: Option<Kind>,
    glob: WildMatch,
}

impl Rule {
    fn parse(line: &str) -> Result<Self, String> {
        let (kind, glob) = line.split_once(':').ok_or("expected KIND:GLOB")?;
        let kind = match kind.trim() {
            "*" => None,
            word => Some(Kind::ALL.iter().copied().find(|kind| kind.word() == word).ok_or_else(|| {
                format!(
                    "the kind must be * or one of {}",
                    Vec::from_iter(Kind::ALL.iter().map(|kind| kind.word())).join(", ")
                )
            })?),
        };
        // ASan's `^` and `$` are accepted and ignored, since a glob always matches the whole name.
        let glob = glob.trim().trim_start_matches('^').trim_end_matches('$');
        if glob.is_empty() {
            return Err("expected a kernel, function, file or library after the colon".into());
        }
        Ok(Self { text: line.into(), kind, glob: WildMatch::new(glob) })
    }

    fn matches_path(&self, path: &str) -> bool {
        self.glob.matches(path) || path.match_indices('/').any(|(slash, _)| self.glob.matches(&path[slash + 1..]))
    }

    fn matches_name(&self, name: Option<&Name>) -> bool {
        name.is_some_and(|name| name.spellings().any(|spelling| self.glob.matches(spelling)))
    }

    fn matches_frame(&self, frame: &Frame) -> bool {
        self.matches_name(frame.name.as_ref())
            || [&frame.file, &frame.library].into_iter().flatten().any(|path| self.matches_path(path))
    }
}

/// The rules of a suppression file.
#[derive(Clone, Debug, Default)]
pub struct Suppressions {
    rules: Vec<Rule>,
    /// Each with its label. A file has these or rules, never both.
    records: Vec<(String, Record)>,
}

impl Suppressions {
    /// Parses the text of a suppression file. An error names the line.
    pub fn parse(text: &str) -> Result<Self> {
        if text.trim_start_matches('\u{feff}').trim_start().starts_with('<') {
            let records = Record::parse_all(&text.replace('\u{feff}', ""))?.into_iter().zip(1..);
            let records = records.map(|(record, number)| (record.label(number), record)).collect();
            return Ok(Self { records, ..Self::default() });
        }
        let mut rules = Vec::new();
        // Files that were joined have a byte-order mark each.
        let lines = text.lines().flat_map(|line| line.split('\r')).map(|line| line.trim_start_matches('\u{feff}'));
        for (line, number) in lines.zip(1..) {
            // A `#` within a name, as in `{lambda#1}`, starts no comment.
            let comment = line.match_indices('#').find(|&(at, _)| at == 0 || line[..at].ends_with([' ', '\t']));
            let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_matches([' ', '\t', '\0']);
            if !line.is_empty() {
                let broken = |why| Error::Invalid(format!("line {number}: `{}`: {why}", Escaped(line)));
                rules.push(Rule::parse(line).map_err(broken)?);
            }
        }
        Ok(Self { rules, ..Self::default() })
    }

    /// Whether there are no rules.
    pub fn is_empty(&self) -> bool {
        self.rules().next().is_none()
    }

    /// Each rule as it was written, or the label of each record.
    pub fn rules(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.text.as_str()).chain(self.records.iter().map(|(label, _)| label.as_str()))
    }

    /// The index of the first rule that hides `report`, by either of its sides.
    pub(super) fn hiding(&self, report: &Report) -> Option<usize> {
        let by_other =
            || report.other.as_ref().and_then(|it| self.find(report.kind, it.kernel_name.as_ref(), &it.frames));
        let by_record = || self.records.iter().position(|(_, record)| record.hides(report));
        self.find(report.kind, report.kernel_name.as_ref(), &report.frames).or_else(by_other).or_else(by_record)
    }

    /// Whether the rule with this index was written for a finding, and so also stands for that one's repeats.
    pub(super) fn covers_repeats(&self, rule: usize) -> bool {
        self.records.get(rule).is_some_and(|(_, record)| record.is_ptxsans())
    }

    /// Whether a kernel must go on after a fault of this kind at this frame, since its report may be hidden.
    pub(crate) fn may_hide(&self, kind: Kind, frame: Frame) -> bool {
        let frames = [frame];
        self.find(kind, None, &frames).is_some() || self.records.iter().any(|(_, it)| it.may_hide(kind, &frames))
    }

    /// The index of the first `KIND:GLOB` that hides a fault of this kind at this place.
    pub(super) fn find(&self, kind: Kind, kernel: Option<&Name>, frames: &[Frame]) -> Option<usize> {
        self.rules.iter().position(|rule| {
            rule.kind.is_none_or(|only| only == kind)
                && (rule.matches_name(kernel)
                    || frames.iter().any(|frame| rule.matches_frame(frame))
                    || rule.glob.matches(""))
        })
    }
}

/// A line of a suppression file that hides `report`.
pub fn suppression_for(report: &Report) -> String {
    let frame = report.location();
    let place = frame.and_then(|frame| frame.function.as_ref().or(frame.file.as_ref()).or(frame.library.as_ref()));
    format!("{}:{}", report.kind, Escaped(place.or(report.kernel.as_ref()).map_or("*", String::as_str)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::{Access, Space};

    fn hides(rules: &str, kind: Kind) -> bool {
        let frame = Frame {
            file: Some("/src/lib/math.cuh".into()),
            library: Some("/opt/libfoo.so.1".into()),
            ..Frame::in_function(Some("_ZN2ns4pickEPfi"))
        };
        Suppressions::parse(rules).unwrap().find(kind, Some(&Name::new("_Z10scale_rowsPf")), &[frame]).is_some()
    }

    #[test]
    fn a_rule_matches_the_kernel_a_function_a_file_or_a_library() {
        for glob in [
            "scale_rows",
            "scale*",
            "_Z10scale_rowsPf",
            "ns::pick",
            "_ZN2ns4pickEPfi",
            "^pick$",
            "lib/math.cuh",
            "libfoo.so*",
        ] {
            assert!(hides(&format!("leak:{glob}"), Kind::Leak), "{glob}");
            assert!(hides(&format!("*:{glob}"), Kind::Misaligned), "{glob}");
            assert!(!hides(&format!("leak:{glob}"), Kind::Misaligned), "{glob}");
        }
        for glob in ["scale", "ath.cuh", "ns"] {
            assert!(!hides(&format!("*:{glob}"), Kind::Leak), "{glob}");
        }
    }

    #[test]
    fn comments_and_windows_line_ends_are_ignored() {
        let rules = Suppressions::parse("\u{feff}# why\r\n\r\nleak:a # known\r\n*:{lambda#1}\r\n").unwrap();
        assert_eq!(rules.rules().collect::<Vec<_>>(), ["leak:a", "*:{lambda#1}"]);
        let joined = Suppressions::parse("# one\rleak:a\r\u{feff}# two\n\u{feff}leak:b").unwrap();
        assert_eq!(joined.rules().collect::<Vec<_>>(), ["leak:a", "leak:b"]);
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = Suppressions::parse("leak:a\nleek:b").unwrap_err().to_string();
        assert!(error.starts_with("line 2: `leek:b`: the kind must be * or one of out-of-bounds"), "{error}");
        assert!(Suppressions::parse("leak:").is_err() && Suppressions::parse("saxpy").is_err());
    }

    #[test]
    fn a_generated_rule_hides_its_report() {
        let mut report = Report::new(Kind::Leak, Space::Global, Access::None, 0, 0);
        report.frames.push(Frame::in_function(Some("_ZN2ns4pickEPfi")));
        assert_eq!(suppression_for(&report), "leak:ns::pick");
        assert!(hides(&suppression_for(&report), Kind::Leak));
    }
}
