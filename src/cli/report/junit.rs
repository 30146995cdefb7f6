//! JUnit XML: a failed test for each finding, an error for each failure of the check, a skipped test for each gap.
//! A warning is a test that passed, with its text as the test's output.

use std::io;

use ptxsan_host_rt::{Escaped, Folded, Merged};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

const OUTPUT: &str = "system-out";

struct Case {
    class: String,
    name: String,
    /// `failure`, `error`, `skipped` or [`OUTPUT`]; none for a test that passed in silence.
    element: Option<&'static str>,
    message: String,
    /// Text whose control characters are escaped already, but for its own line breaks.
    details: String,
}

fn case(class: &str, name: &str, element: Option<&'static str>, message: &str) -> Case {
    let [class, name, message] = [class, name, message].map(|text| Escaped(text).to_string());
    Case { class: format!("ptxsan.{class}"), name, element, message, details: String::new() }
}

/// Readers take tests of one name for one test, so each has a number.
fn reported(Folded { report, .. }: &Folded, number: usize) -> Case {
    let (label, element) = if report.is_warning() { ("warning ", OUTPUT) } else { ("", "failure") };
    let (headline, place) = (report.headline(), report.place().map(|place| format!(" at {place}")));
    let name = format!("{label}{number}: {headline}{}", place.unwrap_or_default());
    Case { details: report.to_string(), ..case(&report.kind.to_string(), &name, Some(element), &headline) }
}

fn cases(Merged { findings, warnings, summary, .. }: &Merged) -> Vec<Case> {
    let mut cases: Vec<Case> = findings.iter().zip(1..).map(|(finding, number)| reported(finding, number)).collect();
    if summary.dropped > 0 {
        let message = format!("{} more reports were dropped; raise --max-reports", summary.dropped);
        cases.push(case("dropped", "dropped reports", Some("failure"), &message));
    }
    cases.extend(summary.failures.iter().map(|failure| case("incomplete", failure, Some("error"), failure)));
    if cases.is_empty() {
        cases.push(case("memory", "no errors", None, ""));
    }
    cases.extend(warnings.iter().zip(1..).map(|(warning, number)| reported(warning, number)));
    cases.extend(summary.gaps().map(|(name, reason)| case("unchecked", name, Some("skipped"), reason)));
    let stopped = |time| format!("the program was stopped after {time:?}");
    cases.extend(
        summary.stopped_after.map(|time| case("unchecked", "the rest of the program", Some("skipped"), &stopped(time))),
    );
    cases
}

pub fn document(merged: &Merged) -> io::Result<String> {
    let cases = cases(merged);
    let count = |element| cases.iter().filter(|case| case.element == Some(element)).count().to_string();
    let totals = [("tests", cases.len().to_string()), ("failures", count("failure")), ("errors", count("error"))];
    let totals = || totals.iter().map(|(name, total)| (*name, total.as_str())).chain([("name", "ptxsan")]);

    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals()).write_inner_content(|xml| {
        let suite =
            xml.create_element("testsuite").with_attributes(totals()).with_attribute(("skipped", &*count("skipped")));
        suite.write_inner_content(|xml| cases.iter().try_for_each(|case| write(xml, case))).map(drop)
    })?;
    // XML has no way to hold these two, though they are no control characters.
    Ok(String::from_utf8_lossy(&xml.into_inner()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") + "\n")
}

fn write(xml: &mut Writer<Vec<u8>>, case: &Case) -> io::Result<()> {
    let test = xml.create_element("testcase").with_attributes([("classname", &*case.class), ("name", &*case.name)]);
    let Some(element) = case.element else { return test.write_empty().map(drop) };
    let outcome = |xml: &mut Writer<_>| {
        let outcome =
            xml.create_element(element).with_attributes((element != OUTPUT).then_some(("message", &*case.message)));
        outcome.write_text_content(BytesText::new(&case.details)).map(drop)
    };
    test.write_inner_content(outcome).map(drop)
}
