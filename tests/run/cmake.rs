//! The recipe in `docs/ci.md`, taken from the page itself.

use ptxsan_test_toolkit::{repository, tool};

use super::*;

/// The page's first block of code in this language that holds `text`.
fn block(language: &str, text: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/ci.md")).unwrap();
    let fence = format!("```{language}\n");
    let blocks = page.split(&fence).skip(1).filter_map(|rest| Some(rest.split_once("```")?.0.to_owned()));
    blocks.into_iter().find(|block| block.contains(text)).unwrap()
}

#[test]
fn the_cmake_recipe_passes_a_correct_test_and_fails_a_faulty_one() {
    let project = tempfile::tempdir().unwrap();
    fs::write(project.path().join("CMakeLists.txt"), block("cmake", "project(")).unwrap();
    let ptxsan = Path::new(env!("CARGO_BIN_EXE_ptxsan")).parent().unwrap();
    let path = format!("{}:{}", ptxsan.display(), std::env::var("PATH").unwrap());
    let faulty = fs::read_to_string(repository().join("kernels-tests/corpus/bugs/missing_tail_guard.cu")).unwrap();
    let line = faulty.lines().position(|line| line.contains("// FAULT")).unwrap() + 1;
    let job = |program: &str| {
        fs::write(project.path().join("test_kernels.cu"), program).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-ec", &block("sh", "ctest")]).current_dir(&project).env("PATH", &path);
        let output = shell.env("CUDACXX", tool("nvcc")).env("PTXSAN_CACHE_DIR", cache()).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    };
    let (passed, log) = job(&format!("#define FIXED\n{faulty}"));
    assert!(passed && log.contains("100% tests passed"), "{log}");
    let (passed, log) = job(&faulty);
    assert!(!passed && log.contains(&format!("test_kernels.cu:{line}, in ")) && log.contains("allocated at"), "{log}");
}
