//! SARIF 2.1.0. A path under the current folder is relative, which is how code scanning finds it in a repository.

use std::collections::BTreeSet;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ptxsan::Frame;
use ptxsan_host_rt::{Escaped, Folded, Merged, shortened};
use serde_json::{Value, json};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn log(Merged { findings, warnings, summary, .. }: &Merged) -> Value {
    let reported = || findings.iter().chain(warnings);
    let kinds: BTreeSet<String> = reported().map(|finding| finding.report.kind.to_string()).collect();
    let rules: Vec<Value> = kinds.iter().map(|kind| json!({"id": kind, "shortDescription": {"text": kind}})).collect();
    let notice = |level: &str, text: String| json!({"level": level, "message": message([text])});
    let dropped = format!("{} more reports were dropped; raise --max-reports", summary.dropped);
    let notices: Vec<Value> = (summary.failures.iter().cloned().chain((summary.dropped > 0).then_some(dropped)))
        .map(|failure| notice("error", failure))
        .chain(summary.gaps().map(|(name, reason)| notice("warning", format!("not fully checked: {name}: {reason}"))))
        .chain(summary.stopped_after.map(|time| notice("note", format!("the program was stopped after {time:?}"))))
        .collect();
    json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [{
        "tool": {"driver": {"name": "ptxsan", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
        "invocations": [{"executionSuccessful": summary.failures.is_empty(), "toolExecutionNotifications": notices}],
        "results": reported().map(result).collect::<Vec<_>>(),
        "properties": {"tools": summary.tools},
    }]})
}

/// In a message, braces would be placeholders and `[…](…)` a link, as `operator[](int)` shows.
fn message(lines: impl IntoIterator<Item = String>) -> Value {
    let text = lines.into_iter().map(|line| Escaped(&line).to_string()).collect::<Vec<_>>().join("\n");
    let text = text.replace('{', "{{").replace('}', "}}");
    let text =
        if text.contains("](") { text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]") } else { text };
    json!({"text": text})
}

fn location(frame: &Frame) -> Value {
    let mut location = json!({});
    if let Some(path) = frame.file.as_deref().map(shortened).filter(|path| !path.is_empty()) {
        let scheme = if Path::new(&path).is_absolute() { "file://" } else { "" };
        let uri = format!("{scheme}{}", utf8_percent_encode(&path, NOT_IN_A_PATH));
        location["physicalLocation"] = json!({"artifactLocation": {"uri": uri}});
        if let Some(line) = frame.line.filter(|&line| line > 0) {
            location["physicalLocation"]["region"] = json!({"startLine": line});
        }
    }
    if let Some(function) = &frame.function {
        location["logicalLocations"] =
            json!([{"fullyQualifiedName": Escaped(function).to_string(), "kind": "function"}]);
    }
    location
}

fn result(finding: &Folded) -> Value {
    let report = &finding.report;
    let (allocated, freed) = report.object.as_ref().map(|object| (&object.allocated, &object.freed)).unzip();
    let stacks = [
        ("at", Some(&report.frames)),
        ("allocated", allocated),
        ("freed", freed),
        ("launched", Some(&report.launched)),
        ("the other, at", report.other.as_ref().map(|other| &other.frames)),
        ("the other, launched", report.other.as_ref().map(|other| &other.launched)),
    ];
    let stack = |(event, frames): (&str, Option<&Vec<Frame>>)| {
        let frames: Vec<Value> = frames?.iter().map(|frame| json!({"location": location(frame)})).collect();
        (!frames.is_empty()).then(|| json!({"message": {"text": event}, "frames": frames}))
    };
    json!({
        "ruleId": report.kind.to_string(),
        "level": if report.is_warning() { "warning" } else { "error" },
        "message": message([report.headline()].into_iter().chain(report.notes().into_iter().flatten())),
        "locations": Vec::from_iter(report.location().map(location)),
        "relatedLocations": Vec::from_iter(report.other.as_ref().and_then(|other| other.location()).map(location)),
        "stacks": stacks.into_iter().filter_map(stack).collect::<Vec<_>>(),
        "properties": {"hits": report.count, "ranks": finding.ranks()},
    })
}
