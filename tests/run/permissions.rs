//! NVTX's permissions, and its marks of initialized memory.

use super::pools::with_nvtx;
use super::*;

fn steps(options: &str, names: &str) -> Ran {
    run(ptxsan_run(&format!("--leak-check no {options}")), with_nvtx("permissions.cu", &[]), names.split_whitespace())
}

#[test]
fn what_is_permitted_gets_no_report() {
    for names in [
        "write read-only read memset all write count",
        "write-only write reset read",
        "read-only read reset-all write",
        "read-only device-writes add",
        "other-device-reads write",
        "peers-read own-peer-writes write",
        "peers-read all write",
        "create object-reads write",
        "create object-reads bind read write-on-stream unbind write",
        "create object-reads bind read destroy write",
        "read-only create-excluding object-writes bind write",
        "divide read-only read write-second take-again write",
    ] {
        assert_eq!(steps("", names).assert_clean().listed("unchecked_calls", "call"), [""; 0], "{names}");
    }
}

#[test]
fn what_is_not_is_reported_at_its_line() {
    for (names, marker, access) in [
        ("write read-only write", "fill", "write"),
        ("read-only add", "add", "write"),
        ("read-only follow", "follow", "write"),
        ("read-only replay", "fill", "write"),
        ("write-only read", "peek", "read"),
        ("read-only device-writes count", "count", "atomic"),
        ("peers-read write", "fill", "write"),
        ("create object-reads bind read write", "fill", "write"),
        ("create-excluding bind write", "fill", "write"),
        ("create bind-strictly write-on-stream", "fill", "write"),
        ("divide read-only write-second write", "fill", "write"),
    ] {
        for options in ["", "--checks calls --recover"] {
            let ran = steps(options, names);
            assert_eq!(
                ran.assert_says(1, "through NVTX forbid").assert_found("wild-pointer", marker)["access"],
                access
            );
        }
    }
}

#[test]
fn permissions_that_cannot_be_enforced_are_named() {
    assert_eq!(
        steps("", "interior write").assert_clean().listed("unchecked_calls", "call"),
        ["nvtxMemPermissionsAssign"]
    );
    steps("--nvtx no", "read-only write").assert_clean();
}

#[test]
fn bytes_that_are_marked_as_initialized_may_be_used() {
    for names in ["unwritten mark decide", "copy-unwritten mark decide"] {
        steps("", names).assert_clean();
    }
    for names in ["unwritten decide", "unwritten mark-half decide", "mark copy-unwritten decide"] {
        steps("", names).assert_found("uninitialized-read", "decide");
    }
}
