//! The part of a stack that a report's text shows, and how it names those functions. JSON Lines has every frame.

use super::Frame;
use super::text::{counted, place};

/// Callers shown under a frame of the host's.
const CALLERS_SHOWN: usize = 4;
/// A name of more characters than this loses its generic arguments.
const NAME_WIDTH: usize = 48;
/// How the functions of test frameworks start: Rust's, GoogleTest's, Catch2's, doctest's and Boost's.
const HARNESSES: [&str; 6] =
    ["test::run_test", "testing::", "Catch::", "doctest::", "boost::unit_test::", "RUN_ALL_TESTS"];

/// For a closure or a lambda, the function that it is written in; empty if the name does not say.
fn around_closure(name: &str) -> Option<&str> {
    let start = ["{{closure}}", "{closure#", "{lambda("].iter().filter_map(|mark| name.find(mark)).min()?;
    Some(name[..start].trim_end_matches("::")).filter(|outer| outer.matches('<').count() == outer.matches('>').count())
}

/// `ns::Table<…>::insert<…>`. The brackets around Rust's `<Type as Trait>` stay, and so do operators.
fn without_arguments(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0);
    for (at, c) in name.char_indices() {
        let before = &name[..at];
        match c {
            '<' if depth > 0 => depth += 1,
            '>' if depth > 0 && !before.ends_with('-') => depth -= 1,
            _ if depth > 0 => {}
            '<' if at > 0 && !before.trim_end_matches('<').ends_with("operator") => {
                short.push_str("<…>");
                depth = 1;
            }
            _ => short.push(c),
        }
    }
    if depth == 0 { short } else { name.into() }
}

pub(super) fn short_name(frame: &Frame) -> Option<String> {
    let name = frame.function.as_deref()?;
    let name = around_closure(name).unwrap_or(name);
    (!name.is_empty()).then(|| if name.len() > NAME_WIDTH { without_arguments(name) } else { name.into() })
}

/// "a.cu:3, in main".
pub(super) fn brief_place(frame: &Frame) -> String {
    place(frame, short_name(frame).as_deref())
}

/// A line for each of the user's own callers of `frames[0]`. With `are_all_shown` false, only for the first few.
pub(super) fn callers(frames: &[Frame], are_all_shown: bool) -> Vec<String> {
    let is_harness = |name: &str| HARNESSES.iter().any(|start| name.starts_with(start));
    // Rust's harness calls a test from a closure that bears the test's name, and C++ may call a lambda from a thunk.
    let adds_nothing = |callee: &Frame, caller: &Frame| {
        let name = caller.function.as_deref().unwrap_or_default();
        around_closure(name).is_some_and(|outer| {
            outer.is_empty() || name.ends_with("::_FUN") || callee.function.as_deref() == Some(outer)
        })
    };
    let calls = frames.windows(2).take_while(|call| !call[1].function.as_deref().is_some_and(is_harness));
    let mut own = calls.filter(|call| !call[1].is_toolchain() && !adds_nothing(&call[0], &call[1]));
    let shown = own.by_ref().take(if are_all_shown { usize::MAX } else { CALLERS_SHOWN });
    let mut lines: Vec<_> = shown.map(|call| format!("called from {}", brief_place(&call[1]))).collect();
    let more = own.count() as u64;
    lines.extend((more > 0).then(|| format!("and {}", counted(more, "more caller"))));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(functions: &[&str]) -> Vec<String> {
        let frame = |name: &&str| Frame {
            function: Some(name.to_string()),
            file: Some("a".into()),
            line: Some(1),
            ..Frame::default()
        };
        let lines = callers(&Vec::from_iter(functions.iter().map(frame)), false);
        lines.iter().map(|line| line.trim_start_matches("called from a:1, in ").into()).collect()
    }

    #[test]
    fn a_harness_and_its_closure_are_left_out() {
        assert_eq!(shown(&["make", "t::sums", "t::sums::{{closure}}", "{closure#0}"]), ["t::sums"]);
        assert_eq!(shown(&["make", "Sum::TestBody", "testing::Test::Run", "main"]), ["Sum::TestBody"]);
        assert_eq!(shown(&["make", "app::main::{{closure}}::{{closure}}"]), ["app::main"]);
        assert_eq!(shown(&["make", "main::{lambda()#1}::operator() const", "main::{lambda()#1}::_FUN"]), ["main"]);
    }

    #[test]
    fn a_long_stack_ends_with_a_count() {
        assert_eq!(shown(&["a", "b", "c", "d", "e", "f", "g"]), ["b", "c", "d", "e", "and 2 more callers"]);
    }

    #[test]
    fn only_a_long_name_loses_its_arguments() {
        for (name, short) in [
            ("scale<float>", "scale<float>"),
            ("ns::Table<std::pair<int, float>, std::less<int> >::operator<<", "ns::Table<…>::operator<<"),
            (
                "<app::Layer<f32> as app::Forward>::run<fn(u8) -> alloc::string::String>",
                "<app::Layer<…> as app::Forward>::run<…>",
            ),
            ("retry<app::tests::sums::{closure#0}, alloc::vec::Vec<f32>>", "retry<…>"),
        ] {
            assert_eq!(shown(&["make", name]), [short]);
        }
    }
}
