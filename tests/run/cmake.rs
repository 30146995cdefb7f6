//! The recipes for CMake and CTest, taken from the docs themselves.

use ptxsan_test_toolkit::{cmake_path, repository, tool};

use super::*;

#[test]
fn the_cmake_recipe_passes_a_correct_test_and_fails_a_faulty_one() {
    check_recipe(&block("ci", "cmake", "project("), &block("ci", "sh", "USE_PTXSAN"));
}

#[test]
fn the_launcher_does_so_for_a_project_that_knows_nothing_of_ptxsan() {
    let project = "cmake_minimum_required(VERSION 3.18)
        project(plain LANGUAGES CUDA)
        enable_testing()
        add_executable(test_kernels test_kernels.cu)
        add_test(NAME kernels COMMAND test_kernels)";
    check_recipe(project, &block("ci", "sh", "EMULATOR"));
}

fn check_recipe(lists: &str, script: &str) {
    let project = tempfile::tempdir().unwrap();
    fs::write(project.path().join("CMakeLists.txt"), lists).unwrap();
    let faulty = fs::read_to_string(repository().join("kernels-tests/corpus/bugs/missing_tail_guard.cu")).unwrap();
    let line = faulty.lines().position(|line| line.contains("// FAULT")).unwrap() + 1;
    let job = |program: &str| {
        fs::write(project.path().join("test_kernels.cu"), program).unwrap();
        shell(project.path(), script)
    };
    let (passed, log) = job(&format!("#define FIXED\n{faulty}"));
    assert!(passed && log.contains("100% tests passed"), "{log}");
    let (passed, log) = job(&faulty);
    assert!(!passed && log.contains(&format!("test_kernels.cu:{line}, in ")) && log.contains("allocated at"), "{log}");
}

/// Runs a script with the tests' own CMake, and gives whether it passed and what it printed.
fn shell(folder: &Path, script: &str) -> (bool, String) {
    let mut shell = with_ptxsan(Command::new("sh"));
    shell.args(["-ec", &format!("PATH=$1:$2:$PATH\n{script}"), "sh"]).args(cmake_path()).current_dir(folder);
    let output = shell.env("CUDACXX", tool("nvcc")).env("CMAKE_GENERATOR", "Ninja").output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

/// The defects that CTest's memcheck step counts in one test for each of these lists of scenarios, by its names for them.
fn defects(script: &str, tests: &[&str]) -> (bool, Vec<String>) {
    let (project, program) = (tempfile::tempdir().unwrap(), super::pools::build_with_headers("known_errors.cu", &[]));
    let add = |(index, names)| format!("add_test(NAME t{index} COMMAND \"{}\" {names})\n", program.display());
    let tests: String = tests.iter().enumerate().map(add).collect();
    let lists = format!("cmake_minimum_required(VERSION 3.19)\nproject(p LANGUAGES NONE)\ninclude(CTest)\n{tests}");
    fs::write(project.path().join("CMakeLists.txt"), lists).unwrap();
    let (passed, log) = shell(project.path(), script);
    println!("{log}");
    let results = log.split_once("Memory checking results:\n").unwrap().1.lines();
    let mut counted = Vec::from_iter(results.take_while(|line| line.contains(" - ")).map(String::from));
    counted.sort();
    (passed, counted)
}

#[test]
fn ctests_memcheck_step_counts_each_finding_once() {
    let script = block("compute-sanitizer", "sh", "MEMORYCHECK_TYPE");
    assert_eq!(defects(&script, &["clean"]), (true, vec![]));
    let (passed, counted) =
        defects(&script, &["clean", "overflow overread leak", "overflow double-free shared-race", "unwritten-branch"]);
    let expected = [
        "Double free - 1",
        "Invalid __global__ read - 1",
        "Invalid __global__ write - 2",
        "Memory leak - 2",
        "Race reported - 1",
        "Uninitialized __global__ memory read - 1",
    ];
    assert_eq!((passed, counted), (false, expected.map(String::from).into()));

    // CTest's own options.
    let plain = script.replace("MEMORYCHECK_COMMAND_OPTIONS", "UNUSED");
    assert_eq!(
        defects(&plain, &["shared-race leak", "overflow"]).1,
        ["Invalid __global__ write - 1", "Memory leak - 1"]
    );
}
