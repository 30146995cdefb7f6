//! The recipes in `docs/ci.md`, taken from the page itself.

use ptxsan_test_toolkit::{repository, tool};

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
        let mut shell = with_ptxsan(Command::new("sh"));
        shell.args(["-ec", script]).current_dir(&project);
        let output = shell.env("CUDACXX", tool("nvcc")).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    };
    let (passed, log) = job(&format!("#define FIXED\n{faulty}"));
    assert!(passed && log.contains("100% tests passed"), "{log}");
    let (passed, log) = job(&faulty);
    assert!(!passed && log.contains(&format!("test_kernels.cu:{line}, in ")) && log.contains("allocated at"), "{log}");
}
