//! Which entries the driver is given, and when.

use super::*;

fn program() -> PathBuf {
    build("loading.cu", &[])
}

/// The modules that a clean run hands to the driver.
fn handed_over(scenario: &str) -> Vec<String> {
    handed_over_by(program(), scenario)
}

pub(super) fn handed_over_by(program: PathBuf, scenario: &str) -> Vec<String> {
    let (ran, modules) = with_dumps(program, scenario);
    ran.assert_clean();
    modules
}

/// A run, and the modules that it hands to the driver.
pub(super) fn with_dumps(program: PathBuf, scenario: &str) -> (Ran, Vec<String>) {
    dumped(ptxsan_run(""), program, scenario)
}

pub(super) fn dumped(mut command: Command, program: PathBuf, scenario: &str) -> (Ran, Vec<String>) {
    let dumps = tempfile::tempdir().unwrap();
    command.arg("--dump-ptx").arg(dumps.path());
    let ran = run(command, program, [scenario]);
    (ran, dumps.path().read_dir().unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect())
}

/// The entries of each module, in order.
pub(super) fn entries(modules: &[String]) -> Vec<String> {
    let of_one = |ptx: &String| {
        let names = ptx.split(".entry ").skip(1).filter_map(|rest| rest.split('(').next());
        names.collect::<Vec<_>>().join(" ")
    };
    let mut entries: Vec<_> = modules.iter().map(of_one).collect();
    entries.sort();
    entries
}

#[test]
fn a_wholly_proved_launch_runs_the_programs_own_code() {
    assert_eq!(entries(&handed_over("one-launch")), [""; 0]);
}

#[test]
fn machine_code_that_may_come_from_other_ptx_does_not_stand_in_for_the_proved_entry() {
    let handed = |codes: [(u32, &str); 2]| {
        let flags = codes.map(|(arch, code)| format!("-gencode=arch=compute_{arch},code={code}"));
        handed_over_by(nvcc(&source("loading.cu"), &[&flags[0], &flags[1]]), "one-launch")
    };
    for codes in [[(80, "sm_80"), (75, "compute_75")], [(75, "sm_80"), (80, "compute_80")]] {
        let modules = handed(codes);
        assert_eq!(entries(&modules), ["fill$proved"]);
        assert!(!modules[0].contains(".func"));
    }
    assert_eq!(entries(&handed([(80, "sm_80"), (80, "compute_80")])), [""; 0]);
}

#[test]
fn a_query_loads_the_own_entry_only_where_the_plain_answer_may_not_hold() {
    let loaded = |(flag, scenario)| entries(&handed_over_by(build("loading.cu", &[flag]), scenario)).join(" ");
    let queries = [
        ("-DWAITS=0", "only-query"),
        ("-DWAITS=0", "query-cooperative"),
        ("-DWAITS=0", "query-attributes"),
        ("-DWAITS=0", "query-occupancy"),
        ("-DWAITS=1", "query-attributes"),
    ];
    assert_eq!(queries.map(loaded), ["", "", "", "bounded", "bounded"]);
}

#[test]
fn a_grid_barrier_or_an_atomic_in_a_counted_loop_has_nothing_loaded_ahead() {
    assert!(matches!(&entries(&handed_over("after-ticket"))[..], [only] if only.starts_with("take_ticket$")));
}

#[test]
fn an_unchecked_kernel_has_entries_loaded_ahead_unless_its_library_is_known() {
    let built = build("closed_kernels.cu", &["-shared", "-Xcompiler=-fPIC"]);
    let loaded = |(name, scenario)| {
        let folder = tempfile::tempdir().unwrap();
        let (library, mut command) = (folder.path().join::<&str>(name), ptxsan_run(""));
        fs::copy(&built, &library).unwrap();
        command.env("LIBRARY", library);
        let (ran, modules) = dumped(command, program(), scenario);
        assert_eq!(ran.assert_passed().listed("unchecked", "kernel").len(), 1);
        entries(&modules).join(" ")
    };
    let cases =
        [("libcufft.so.12", "after-unknown"), ("libcufftMp.so", "after-torch"), ("libcufftMp.so", "after-unknown")];
    assert_eq!(cases.map(loaded), ["", "", "fill fill$direct"]);
}

#[test]
fn thrust_is_known_to_wait_for_no_later_kernel() {
    let entries = entries(&handed_over_by(build("padded_thrust.cu", &[]), "algorithms"));
    // CUB asks for the attributes of this kernel, which has no access.
    assert!(!entries.iter().any(|entry| entry.contains("EmptyKernel")), "{entries:?}");
    let scans = Vec::from_iter(entries.iter().filter(|entry| entry.contains("DeviceScanKernel")));
    assert!(matches!(scans[..], [only] if only.ends_with("$proved$specialized")), "{scans:?}");
}

#[test]
fn a_load_takes_every_general_entry_with_as_few_registers_as_in_the_whole() {
    let modules = handed_over("only-load");
    assert_eq!(entries(&modules), ["mark", "mark$direct"]);
    let direct = modules.iter().find(|ptx| ptx.contains("mark$direct")).unwrap();
    // That is what the runtime takes in the standard calling convention.
    assert_eq!(ptxsan_test_toolkit::registers(direct, "sm_90")["mark$direct"], 26);
}

#[test]
fn the_parts_of_a_module_share_its_handle_and_its_variables() {
    let entries = entries(&handed_over("handles"));
    assert!(
        entries.len() == 1 && entries[0].starts_with("count ") && !entries[0].contains("take_ticket"),
        "{entries:?}"
    );
}

#[test]
fn a_pointer_to_constant_memory_is_valid_in_every_kernel_of_its_module() {
    run(ptxsan_run(""), build("loading.cu", &["-DCONSTANT"]), ["constant"]).assert_clean();
}

#[test]
fn entries_follow_the_attributes_of_their_kernel() {
    let ran = run(ptxsan_run("--stats"), program(), ["attributes"]);
    assert_eq!(ran.assert_passed().summary()["stats"]["proved_launches"], 2);
}

#[test]
fn nothing_is_loaded_behind_a_kernel_that_waits_for_a_preloaded_one() {
    let lazy = ["not-preloaded", "queried", "looked-up", "loaded", "launched", "uncached-poll", "fenced-poll"]
        .map(|scenario| ("LAZY", scenario));
    std::thread::scope(|scope| {
        for (mode, scenario) in lazy.into_iter().chain([("EAGER", "eager")]) {
            scope.spawn(move || {
                let mut command = ptxsan_run("--tool memcheck");
                command.env("CUDA_MODULE_LOADING", mode);
                run(command, program(), [scenario]).assert_clean();
            });
        }
    });
}

#[test]
fn a_graph_is_proved_anew_for_each_replay() {
    let ran = run(ptxsan_run("--stats"), program(), ["built-graph", "captured-graph"]);
    assert_eq!(ran.assert_clean().summary()["stats"]["proved_launches"], 6);
    run(ptxsan_run(""), program(), ["replay-after-lower-limit"]).assert_passed();
    run(ptxsan_run(""), program(), ["replay-after-free"]).assert_found("use-after-free", "fill");
    run(ptxsan_run(""), program(), ["replay-past-the-end"]).assert_found("out-of-bounds", "fill");
}
