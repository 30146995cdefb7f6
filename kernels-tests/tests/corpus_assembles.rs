//! ptxas takes every program of the corpus, however it was compiled and instrumented.

use std::panic::catch_unwind;
use std::path::PathBuf;

use ptxsan::{Checks, Options};
use ptxsan_test_toolkit::{Build, assemble, corpus, is_complete};
use rayon::prelude::*;

fn instrument_and_assemble(ptx: &str, checks: Checks, recover: bool) {
    let checked = ptxsan::instrument(ptx, &Options::default().checks(checks).recover(recover)).unwrap();
    assert!(checked.contains("__ptxsan_link") || !ptx.contains(".entry"), "the module got no checks");
    assemble(&checked);
}

/// Goes on after a failure, and names them all at the end. Unless the run is complete, the programs take turns at the modes.
fn assembles(build: Build, modes: &[(Checks, bool)]) {
    let failures_of = |(index, source): (usize, &PathBuf)| {
        let modes = if is_complete() { modes } else { &modes[index % modes.len()..][..1] };
        let ptx = build.compile(source);
        let fails = |&&(checks, recover): &&_| catch_unwind(|| instrument_and_assemble(&ptx, checks, recover)).is_err();
        let name = |(checks, recover): &(_, _)| format!("{}, {checks:?}, recover: {recover}", source.display());
        modes.iter().filter(fails).map(name).collect::<Vec<_>>()
    };
    let failures: Vec<_> =
        ["bugs", "clean", "verdicts"].map(corpus).concat().par_iter().enumerate().flat_map(failures_of).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn with_line_information() {
    let modes = [(Checks::Inline, false), (Checks::Inline, true), (Checks::Calls, false), (Checks::Calls, true)];
    assembles(Build::LineInfo, &modes);
}

/// These modules are many times larger, so each kind of check gets one of the two modes.
#[test]
fn with_device_debug() {
    assembles(Build::DeviceDebug, &[(Checks::Inline, true), (Checks::Calls, false)]);
}
