//! ptxas takes every program of the corpus, however it was compiled and instrumented.

use ptxsan::{Checks, Options};
use ptxsan_test_toolkit::{Build, assemble, corpus};
use rayon::prelude::*;

fn assembles(build: Build, modes: &[(Checks, bool)]) {
    [corpus("bugs"), corpus("clean")].concat().par_iter().for_each(|source| {
        let ptx = build.compile(source);
        for &(checks, recover) in modes {
            let checked = ptxsan::instrument(&ptx, &Options::default().checks(checks).recover(recover));
            let checked = checked.unwrap_or_else(|error| panic!("{}: {error}", source.display()));
            let has_checks = checked.contains("__ptxsan_link");
            assert!(has_checks || !ptx.contains(".entry"), "{} got no checks", source.display());
            assemble(&checked);
        }
    });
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
