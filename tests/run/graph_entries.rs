//! A graph's kernels are checked however they got into it, and only the entries that it runs are compiled.

use super::loading::{dumped, entries};
use super::*;

const CHOSEN: [&str; 5] = ["built", "captured", "cloned", "updated", "node-set"];
const OTHERS: [&str; 11] = [
    "packed",
    "node-set-packed",
    "beside-host-node",
    "node-set-beside-host-node",
    "for-device-launch",
    "updated-for-device-launch",
    "child",
    "read-back",
    "child-set",
    "added-to-child",
    "replay-captured",
];

fn replayed(scenario: &str, first: &str) -> (Ran, Vec<String>) {
    let mut command = ptxsan_run("");
    command.env("FIRST", first);
    dumped(command, build("graph_entries.cu", &[]), scenario)
}

#[test]
fn a_graph_whose_launches_are_proved_needs_no_checked_code() {
    for scenario in CHOSEN {
        let (ran, modules) = replayed(scenario, "0");
        ran.assert_clean();
        assert_eq!(entries(&modules), [""; 0], "{scenario}");
    }
}

#[test]
fn no_way_into_a_graph_leaves_a_kernel_unchecked() {
    OTHERS.into_iter().for_each(|scenario| _ = replayed(scenario, "0").0.assert_clean());
    CHOSEN.into_iter().chain(OTHERS).for_each(|it| _ = replayed(it, "1").0.assert_found("out-of-bounds", "fill"));
}
