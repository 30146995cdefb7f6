//! What the observer finds around `wgmma`, tensor copies and their mbarriers.

use super::*;

/// A scenario, its kind, the marks of the two lines of one of its reports, and part of that report's note.
const CASES: [(&str, &str, [&str; 2], &str); 8] = [
    ("tile", "data-race", ["load-a", "multiply"], "may still be in flight"),
    ("sum", "data-race", ["scale", "multiply"], "the registers belong to a wgmma"),
    ("proxy", "data-race", ["store", "result"], "async proxy"),
    ("phase", "data-race", ["load-a", "multiply"], "may still be in flight"),
    ("many", "barrier-misuse", ["expect", "load-b"], "16 more bytes than its copies bring"),
    ("few", "barrier-misuse", ["expect", "load-b"], "16 fewer bytes than its copies bring"),
    ("store", "data-race", ["reuse", "store"], "may still be in flight"),
    ("unwritten", "uninitialized-read", ["fetch", "load-a"], "copied to the host"),
];

fn scenario(flags: &[&str], name: &str) -> Ran {
    let target = ["-gencode=arch=compute_90a,code=compute_90a", "-lineinfo", "-g"];
    let mut command = ptxsan_run("");
    command.env("PTXSAN_CPU_CAPABILITY", "9.0");
    run(command, nvcc(&source("hopper.cu"), &[&target, flags].concat()), [name])
}

#[test]
fn a_correct_product_is_right_and_clean() {
    scenario(&[], "correct").assert_clean();
    scenario(&["-G"], "correct").assert_clean();
}

#[test]
fn each_bug_is_reported_at_both_its_lines() {
    for (name, kind, marks, note) in CASES {
        let ran = scenario(&[], name);
        let is_it = |it: &&Value| [&it["frames"], &it["other"]["frames"]].map(|it| mark("hopper.cu", it)) == marks;
        let found = ran.findings.iter().find(is_it).unwrap_or_else(|| panic!("{name}"));
        assert!(found["kind"] == kind && found["note"].as_str().unwrap().contains(note), "{name}");
    }
}
