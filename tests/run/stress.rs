//! Programs that work hard or end badly. No finding is lost, none is made up, and each process has one summary.

use super::*;

fn stress(command: Command, names: &str) -> Ran {
    run(command, build("stress.cu", &[]), names.split_whitespace())
}

#[test]
fn sixteen_threads_allocate_launch_and_free_at_once() {
    for options in ["", "--recover"] {
        assert_eq!(stress(ptxsan_run(options), "crowd").assert_clean().summary()["launches"], 16 * 20);
    }
}

#[test]
fn each_of_sixteen_threads_gets_its_own_report() {
    let ran = stress(ptxsan_run("--recover"), "faulty-crowd");
    assert_eq!((ran.kinds(), ran.stdout.as_str()), (vec!["out-of-bounds"; 16], "ok\n"));
    assert!(ran.findings.iter().all(|finding| finding["count"] == 1));
    assert_eq!([&ran.summary()["launches"], &ran.summary()["dropped"]], [16 * 21, 0]);

    let ran = stress(ptxsan_run(""), "faulty-crowd");
    assert_eq!((ran.status.code(), ran.kinds()), (Some(1), vec!["out-of-bounds"]));
    assert_eq!(ran.summary()["findings"], 1);
}

#[test]
fn memory_stays_flat_over_a_hundred_thousand_launches() {
    assert_eq!(stress(ptxsan_run("--recover"), "many-launches").assert_clean().summary()["launches"], 100_000);
}

#[test]
fn children_that_are_started_beside_busy_threads_are_checked() {
    let ran = stress(ptxsan_run("--leak-check no"), "bustle spawn");
    ran.assert_found("out-of-bounds", "fill");
    assert_eq!(ran.summaries.len(), 4);
}

#[test]
fn a_program_that_replaces_itself_is_summed_up_twice() {
    let ran = stress(ptxsan_run("--recover"), "overflow exec");
    ran.assert_found("out-of-bounds", "fill");
    assert_eq!(ran.summaries.iter().map(|summary| &summary["launches"]).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn an_exit_or_a_kill_amid_busy_threads_loses_nothing() {
    for end in ["exit-elsewhere", "kill"] {
        let ran = stress(ptxsan_run("--recover --leak-check no"), &format!("bustle overflow {end}"));
        ran.assert_found("out-of-bounds", "fill");
        assert_eq!(ran.summary()["findings"], 1);
        assert!(ran.summary()["launches"].as_u64() > Some(20));
    }
    let ran = stress(ptxsan_run("--leak-check no"), "bustle exit-elsewhere");
    assert_eq!((ran.status.code(), ran.kinds(), &ran.summary()["findings"]), (Some(5), vec![], &0.into()));
}

#[test]
fn an_exit_while_a_kernel_spins_ends_and_says_so() {
    let ran = stress(ptxsan_run("--stats"), "spin");
    assert_eq!(ran.assert_clean().listed("unchecked_calls", "call"), ["exit"]);
}

#[test]
fn the_quarantine_gives_way_when_device_memory_runs_out() {
    let mut command = ptxsan_run("--recover");
    command.env("PTXSAN_CPU_MEMORY_MIB", "64");
    let ran = stress(command, "exhaust");
    ran.assert_found("out-of-bounds", "fill");
    assert_eq!(ran.stdout, "ok\n");
}

#[test]
fn a_program_that_closes_every_descriptor_keeps_its_files_and_its_report() {
    let own = tempfile::NamedTempFile::new().unwrap();
    let mut command = ptxsan_run("--recover");
    command.env("OWN_FILE", own.path());
    let ran = stress(command, "clean close-all overflow");
    ran.assert_found("out-of-bounds", "fill");
    assert_eq!((&ran.summary()["launches"], fs::read(&own).unwrap()), (&2.into(), vec![]));
}

#[test]
fn a_report_that_cannot_be_written_fails_the_run_and_is_still_told() {
    let stderr_of = |options: &str, names: &str| {
        let output = ptxsan_run(options).arg(build("stress.cu", &[])).args(names.split(' ')).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(2), "{options} {names}: {stderr}");
        stderr
    };
    for names in ["clean", "overflow", "overflow kill"] {
        let stderr = stderr_of("--recover --report /dev/full", names);
        assert!(stderr.contains("No space left") && stderr.contains("in 1 launch"), "{stderr}");
        assert_eq!(stderr.contains("out-of-bounds write"), names != "clean");
    }
    assert!(stderr_of("--report /dev/null/report", "clean").contains("cannot write /dev/null/report"));

    let output = ptxsan_run("--log-file /dev/full").arg(build("stress.cu", &[])).arg("overflow").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("out-of-bounds write"));
}
