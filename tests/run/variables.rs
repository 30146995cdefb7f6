//! Kernels that are compiled one by one share their module's variables.

use super::loading::{entries, handed_over_by};
use super::*;

fn program() -> PathBuf {
    build("variables.cu", &[])
}

#[test]
fn a_wholly_proved_launch_needs_no_code_for_its_variables() {
    assert_eq!(entries(&handed_over_by(program(), "proved")), [""; 0]);
}

#[test]
fn entries_and_the_programs_own_code_and_the_host_see_one_copy() {
    let modules = handed_over_by(program(), "shared");
    let kernels = Vec::from_iter(entries(&modules).iter().map(|it| it.split('$').next().unwrap().to_owned()));
    assert_eq!(kernels, ["corner", "follow_cursor", "tally", "weigh", "weigh_by_call"]);
    modules.iter().for_each(|ptx| ptxsan_test_toolkit::assemble(ptx));
    for options in ["--recover", "--checks calls", "--checks none"] {
        run(ptxsan_run(options), program(), ["shared"]).assert_passed();
    }
}

#[test]
fn each_context_has_its_own_variables() {
    run(ptxsan_run(""), program(), ["after-reset"]).assert_clean();
    let mut command = ptxsan_run("");
    command.env("PTXSAN_CPU_DEVICES", "2");
    run(command, program(), ["on-two-devices"]).assert_clean();
}

#[test]
fn an_address_that_one_kernel_hands_out_is_valid_in_another() {
    for scenario in ["published-text", "published-variable"] {
        run(ptxsan_run(""), program(), [scenario]).assert_clean();
    }
}

#[test]
fn kernels_that_share_a_functions_address_or_a_distance_stay_together() {
    let entries = entries(&handed_over_by(program(), "together"));
    let own = Vec::from_iter(entries.iter().flat_map(|it| it.split(' ')).filter(|it| !it.contains(['$'])));
    assert_eq!((entries.len(), &own[..4]), (1, &["measure", "cross", "operate", "set_multiplier"][..]));
}

#[test]
fn reports_are_those_of_the_whole_module() {
    let faults = [
        ("past-constant", "weigh"),
        ("before-constant", "weigh"),
        ("past-constant-in-call", "element"),
        ("past-global", "tally"),
        ("past-constant-from-host", "overwrite"),
    ];
    for (scenario, marker) in faults {
        let [one, other] = ["LAZY", "EAGER"].map(|mode| {
            let mut command = ptxsan_run("");
            command.env("CUDA_MODULE_LOADING", mode);
            let mut finding = run(command, program(), [scenario]).assert_found("out-of-bounds", marker).clone();
            finding["process"] = Value::Null;
            // An address in constant memory is an offset in its bank, and so the same in every run.
            if finding["space"] != "const" {
                finding["address"] = Value::Null;
            }
            finding
        });
        assert_eq!(one, other, "{scenario}");
    }
}

#[test]
fn a_constant_that_is_loaded_only_on_speculation_is_in_no_race() {
    assert_eq!(entries(&handed_over_by(program(), "copy-beside-launch")), ["pick$proved$specialized"]);
}

#[test]
fn an_unwritten_index_of_a_constant_is_found() {
    assert!(run(ptxsan_run(""), program(), ["unwritten-index"]).kinds().contains(&"uninitialized-read"));
}
