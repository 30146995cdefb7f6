//! The MPI recipe of `docs/ci.md`, under Debian's Open MPI.

use super::*;

/// Runs a shell's script in `folder`, beside the MPI example as `./app`.
fn job(folder: &Path, script: &str) -> (Option<i32>, String) {
    let flags = Command::new("mpicxx").arg("--showme:compile").output().expect("Open MPI is installed").stdout;
    let flags = String::from_utf8(flags).unwrap();
    let flags = flags.split_whitespace().filter(|flag| flag.starts_with("-I")).chain(["-DOMPI_SKIP_MPICXX", "-lmpi"]);
    let program = nvcc(&example("mpi/ranks.cu"), &Vec::from_iter(flags.chain(CHECKABLE)));
    std::os::unix::fs::symlink(program, folder.join("app")).unwrap();
    let mut shell = with_ptxsan(Command::new("sh"));
    // Four ranks on however few cores, as whichever user, and through shared memory alone.
    shell.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    shell.envs([
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ]);
    shell.envs([("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self,vader"), ("OMPI_MCA_plm_rsh_agent", "false")]);
    let output = shell.args(["-ec", script]).current_dir(folder).output().unwrap();
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[track_caller]
fn assert_names_the_ranks((status, text): (Option<i32>, String)) {
    let reports: Vec<&str> = text.split_once("error: ").map_or(vec![], |(_, rest)| rest.split("warning: ").collect());
    assert!(status == Some(1) && reports.len() == 2 && text.starts_with("sum 6\n"), "{text}");
    assert!(
        ["leak of 32 bytes", "// @share", "= hit by rank 2\n"].iter().all(|part| reports[1].contains(part)),
        "{text}"
    );
    let parts = ["out-of-bounds write", "// @fill", "in fill(int*, int, int)", "= hit by ranks 1, 3\n", "1 more hit"];
    assert!(parts.iter().all(|part| reports[0].contains(part)), "{text}");
    assert!(
        text.ends_with("1 error in 4 launches (memcheck, racecheck, initcheck, synccheck); 1 warning\nptxsan: 4 processes checked, 2 with errors\n"),
        "{text}"
    );
}

#[test]
fn four_ranks_give_one_report_that_says_which_hit_what() {
    assert_names_the_ranks(job(tempfile::tempdir().unwrap().path(), &block("ci", "sh", "mpirun")));
}

#[test]
fn with_mpirun_inside_the_run_each_rank_still_has_its_own_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("0.jsonl"), "an earlier run\n").unwrap();
    let script = "ptxsan run -q --recover --error-exitcode 0 --report '%q{OMPI_COMM_WORLD_RANK}.jsonl' \
                  --log-file 'rank%q{OMPI_COMM_WORLD_RANK}.log' -- mpirun -n 4 ./app
                  ptxsan report 0.jsonl 1.jsonl 2.jsonl 3.jsonl";
    assert_names_the_ranks(job(folder.path(), script));
    let log = |rank: u32| fs::read_to_string(folder.path().join(format!("rank{rank}.log"))).unwrap();
    assert!(
        log(0) == "ptxsan: no errors in 1 launch (memcheck, racecheck, initcheck, synccheck)\n"
            && log(2).contains("leak of")
    );
}
