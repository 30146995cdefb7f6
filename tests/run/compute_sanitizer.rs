//! compute-sanitizer's flags, in their own spelling.

use super::*;

#[test]
fn a_line_from_a_real_ci_job_runs_as_it_stands() {
    let line = "--tool memcheck --check-device-heap yes --leak-check full --padding 512 --track-stream-ordered-races all \
                --check-warpgroup-mma yes --require-cuda-init no --check-exit-code yes --error-exitcode 1 --nvtx true";
    scenarios(line, "clean").assert_clean().assert_says(0, "warning: --check-warpgroup-mma yes is ignored: wgmma");
    scenarios(line, "overflow").assert_found("out-of-bounds", "fill");
    scenarios(line, "clean fail").assert_says(7, "the program ended with exit status: 7");
}

#[test]
fn only_flags_that_ask_for_something_missing_get_a_warning() {
    let ran = scenarios("--nvtx false --demangle=full --launch-timeout 5 --kill -q --report-api-errors no", "clean");
    assert_eq!(
        ran.assert_clean().stderr,
        "ptxsan: no errors in 1 launch (memcheck, racecheck, initcheck, synccheck)\n"
    );
}

#[test]
fn a_switch_may_have_its_old_value_but_the_programs_arguments_are_its_own() {
    let command = ptxsan_run("--xml no -s 0 --check-cache-control yes --require-cuda-init no --kill yes");
    let ran = run(command, "echo", ["--xml", "yes"]);
    ran.assert_says(0, "--check-cache-control is ignored");
    assert_eq!((ran.stdout.as_str(), ran.stderr.contains("--xml")), ("--xml yes\n", false));
}

#[test]
fn what_would_be_pointless_or_is_wrong_is_refused() {
    for (options, text) in [
        ("--mode attach", "cannot attach"),
        ("--kernel-name fill", "`fill` is no kernel filter"),
        ("--target-processes-filter regex:(", "`(` is no regular expression"),
        ("--log-file a%z", "a % must start"),
        ("--log-file /dev/null/log", "cannot write /dev/null/log"),
    ] {
        assert_eq!(scenarios(options, "clean").assert_says(2, text).stdout, "");
    }
}

#[test]
fn kernels_are_chosen_by_name() {
    scenarios("--kernel-name kne=sum", "overflow overread").assert_found("out-of-bounds", "sum");
    scenarios("--kernel-name-exclude kns=su", "overread overflow").assert_found("out-of-bounds", "fill");
    let ran = scenarios("--kernel-name regex=^none$", "overflow overread");
    assert_eq!(ran.assert_passed().listed("unchecked", "kernel"), ["fill", "sum"]);
}

#[test]
fn launches_are_chosen_by_number_and_share_their_variables() {
    let ran = scenarios("--launch-skip 1 --launch-count 1", "overflow clean overflow calls");
    assert_eq!(ran.assert_passed().stdout, "3 calls\nok\n");
    scenarios("-s 1 -c 1", "overread overflow").assert_found("out-of-bounds", "fill");
    scenarios("-s 1 --kernel-name kne=sum", "overflow overread overflow overread").assert_found("out-of-bounds", "sum");
}

#[test]
fn processes_are_chosen() {
    scenarios("--target-processes application-only", "bad-child clean").assert_clean();
    scenarios("--target-processes-filter other,regex:^run", "overflow").assert_found("out-of-bounds", "fill");
    scenarios("--target-processes-filter run", "overflow").assert_says(2, "nothing was checked");
}

#[test]
fn a_blocking_launch_is_reported_before_the_program_goes_on() {
    for flag in ["--force-blocking-launches", "--force-blocking-launches yes"] {
        scenarios(flag, "unwaited kill").assert_found("out-of-bounds", "fill");
    }
}

#[test]
fn text_goes_to_the_log_file_up_to_the_print_limit() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = ptxsan_run("--recover --print-limit 1 --log-file %q{JOB}-100%%.log");
    command.current_dir(&folder).env("JOB", "nightly");
    let ran = run(command, runtime(), ["overflow", "overread"]);
    let log = fs::read_to_string(folder.path().join("nightly-100%.log")).unwrap();
    assert_eq!((ran.stderr.as_str(), ran.findings.len(), log.matches("error: ").count()), ("", 2, 1));
    assert!(log.ends_with("ptxsan: 2 errors in 2 launches (memcheck, racecheck, initcheck, synccheck)\n"), "{log}");
}

#[test]
fn under_nvidias_name_it_needs_no_command_and_ends_with_nvidias_summary() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("compute-sanitizer");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_ptxsan"), &link).unwrap();
    let output = with_ptxsan(Command::new(link)).arg(runtime()).arg("overflow").output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    let marked = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("========= ")));
    assert_eq!(marked, ["Invalid __global__ write of size 4 bytes", "ERROR SUMMARY: 1 error"]);
    scenarios("--prefix ##", "clean").assert_says(0, "\n## ERROR SUMMARY: 0 errors\n");
}
