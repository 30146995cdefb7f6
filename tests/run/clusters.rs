//! Many processes, one report: MPI, and patterns in file names.

mod mpi;

use super::*;

#[test]
fn both_files_can_be_named_for_the_process() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = ptxsan_run("--report %p.jsonl --log-file %p.log");
    let mut child = command.current_dir(&folder).arg(runtime()).arg("overflow").spawn().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    for extension in ["jsonl", "log"] {
        let text = fs::read_to_string(folder.path().join(format!("{}.{extension}", child.id()))).unwrap();
        assert!(text.contains("out-of-bounds"), "{text}");
    }
}
