//! Queries and debugging calls, and the objects beyond streams and linear memory.

use crate::run;

#[test]
fn queries_hints_and_debugging_calls_answer_and_do_not_fail_the_run() {
    let folder = tempfile::tempdir().unwrap();
    run("queries.cu", &[], &[folder.path().join("written").to_str().unwrap()]);
}

#[test]
fn a_user_object_is_destroyed_once_nothing_has_it() {
    run("user_objects.cu", &[], &[]);
}
