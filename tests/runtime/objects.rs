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

#[test]
fn arrays_are_copied_by_every_call() {
    let stderr = run("arrays.cu", FLAGS, &[]);
    assert!(!stderr.contains("not fully checked"), "{stderr}");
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
