//! Queries and debugging calls, and the objects beyond streams and linear memory.

use crate::{outcome, run};

const FLAGS: &[&str] = &["--extended-lambda", "-Wno-deprecated-declarations"];

#[test]
fn queries_hints_and_debugging_calls_answer_and_do_not_fail_the_run() {
    let folder = tempfile::tempdir().unwrap();
    run("queries.cu", &[], &[folder.path().join("written").to_str().unwrap()]);
}

#[test]
fn a_user_object_is_destroyed_once_nothing_has_it() {
    run("user_objects.cu", &[], &[]);
}

/// The scenario must give this report and no other.
fn assert_reports(name: &str, scenario: &str, report: &str) {
    let (status, stderr) = outcome(name, FLAGS, &[scenario], true);
    let reports: Vec<_> = stderr.lines().filter(|line| line.starts_with("error: ")).collect();
    assert!(status == Some(1) && matches!(reports[..], [only] if only.starts_with(report)), "{scenario}: {stderr}");
}

#[test]
fn event_nodes_order_streams_however_they_were_made() {
    run("event_nodes.cu", FLAGS, &[]);
}

#[test]
fn arrays_are_copied_by_every_call() {
    let stderr = run("arrays.cu", FLAGS, &[]);
    assert!(!stderr.contains("not fully checked"), "{stderr}");
}

#[test]
fn the_linear_side_of_an_array_copy_and_each_copy_of_a_batch_are_checked() {
    assert_reports("arrays.cu", "rows", "error: out-of-bounds read of 40 bytes");
    assert_reports("arrays.cu", "driver", "error: out-of-bounds write of 20 bytes");
    assert_reports("arrays.cu", "batch", "error: out-of-bounds write of 20 bytes");
    assert_reports("arrays.cu", "graph", "error: use-after-free write of 20 bytes");
}

#[test]
fn textures_and_surfaces_read_arrays_of_every_shape() {
    run("textures.cu", FLAGS, &[]);
}

#[test]
fn an_access_outside_a_surface_fails_the_run() {
    let (status, stderr) = outcome("textures.cu", FLAGS, &["outside"], false);
    assert!(status != Some(0) && stderr.contains("illegal address"), "{status:?}: {stderr}");
}
