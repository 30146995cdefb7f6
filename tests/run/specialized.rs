//! A specialized entry gives the verdicts of the general one, and is taken only where it can.

use super::loading::{entries, handed_over_by, with_dumps};
use super::*;

fn program() -> PathBuf {
    build("specialized.cu", &[])
}

fn loaded_by(scenario: &str) -> Vec<String> {
    handed_over_by(program(), scenario)
}

#[test]
fn pointers_to_the_starts_of_allocations_need_no_exact_check() {
    let modules = loaded_by("inside");
    let expected = ["gather", "gather_async", "gather_either"].map(|kernel| format!("{kernel}$proved$specialized"));
    assert_eq!(entries(&modules), expected);
    assert!(modules.iter().all(|ptx| !ptx.contains("__asan_check")));
}

#[test]
fn a_launch_that_may_leave_an_allocation_takes_the_general_entry() {
    assert_eq!(entries(&loaded_by("from-interior")), ["gather$proved", "gather$proved$specialized"]);
    let both = ["gather_batch$proved", "gather_batch$proved$specialized"];
    assert_eq!(entries(&loaded_by("in-graph")), both);
    let others = ["gather_from$proved", "gather_from$proved$specialized", "gather_rebased$proved"];
    assert_eq!(entries(&loaded_by("by-terms")), [&both[..], &others].concat());
    assert!(entries(&loaded_by("into-later-page")).contains(&both[1].into()));
    assert!(entries(&loaded_by("into-heap")).iter().all(|entry| !entry.ends_with("$specialized")));
}

#[test]
fn its_reports_are_those_of_the_exact_check() {
    let faults = [
        ("past-the-end", "out-of-bounds", "gather"),
        ("before-the-start", "out-of-bounds", "gather"),
        ("far-away", "out-of-bounds", "gather"),
        ("into-neighbour", "out-of-bounds", "gather"),
        ("misaligned", "misaligned", "gather"),
        ("past-the-chosen", "out-of-bounds", "either"),
        ("past-the-copied", "out-of-bounds", "async"),
        ("to-null", "null-pointer", "batch"),
    ];
    for (scenario, kind, marker) in faults {
        let (specialized, modules) = with_dumps(program(), scenario);
        assert!(matches!(&entries(&modules)[..], [only] if only.ends_with("$specialized")), "{scenario}");
        let mut whole = ptxsan_run("");
        whole.env("CUDA_MODULE_LOADING", "EAGER");
        let [one, other] = [specialized, run(whole, program(), [scenario])].map(|ran| {
            let mut finding = ran.assert_found(kind, marker).clone();
            (finding["address"], finding["process"]) = (Value::Null, Value::Null);
            finding
        });
        assert_eq!(one, other, "{scenario}");
    }
}

/// The kernel races with the free, so either verdict is right.
#[test]
fn an_argument_that_is_freed_during_the_launch_stops_no_kernel_without_a_report() {
    let mut command = ptxsan_run("--tool memcheck");
    command.env("CUDA_MODULE_LOADING", "LAZY");
    let ran = run(command, program(), ["freed-while-loading"]);
    assert!(matches!((ran.status.code(), &ran.kinds()[..]), (Some(0), []) | (Some(1), ["use-after-free"])));
}
