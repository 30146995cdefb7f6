//! The route of `docs/llvm.md`, with the installed clang and LLVM.

use ptxsan_test_toolkit::assemble;

use super::*;

/// Reverses four elements with this many threads, compiled with these flags for the pass.
fn reverse(threads: &str, flags: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let [ptx, linked] = ["reverse.ptx", "linked.ptx"].map(|name| folder.path().join(name));
    let compiled = Command::new(example("llvm/compile")).arg(example("llvm/reverse.cu")).arg(&ptx).args(flags).status();
    assert!(compiled.unwrap().success(), "this test needs Debian's clang-22 and llvm-22, or LLVM_SUFFIX");
    let callback = if flags.is_empty() { "__asan_store4\n" } else { "__asan_store4_noabort\n" };
    assert!(fs::read_to_string(&ptx).unwrap().contains(callback));

    // With no checks of ptxsan's own, whatever is found is found by the pass's calls.
    let ptxsan = || with_ptxsan(Command::new("ptxsan"));
    assert!(
        ptxsan().args(["instrument", "--checks", "none"]).arg(&ptx).arg("-o").arg(&linked).status().unwrap().success()
    );
    assemble(&fs::read_to_string(&linked).unwrap());
    let mut launch = ptxsan();
    launch.args(["launch", "--device", "cpu", "--grid", "1", "--block", threads]);
    run(launch, &linked, ["--arg", "i32[4]", "--arg", "i32[]=1,2,3,4", "--arg", "i32:4"])
}

#[test]
fn the_pass_aborts_at_the_first_fault() {
    reverse("4", &[]).assert_says(0, "no errors in 1 launch");
    reverse("5", &[]).assert_found("out-of-bounds", "read");
}

#[test]
fn with_asan_recover_it_reports_every_fault() {
    let ran = reverse("5", &["-asan-recover"]);
    assert_eq!((ran.status.code(), ran.kinds()), (Some(1), vec!["out-of-bounds"; 2]));
    for (finding, (marker, offset)) in ran.findings.iter().zip([("read", 16), ("write", -4)]) {
        let frame = &finding["frames"][0];
        assert_marked(frame["file"].as_str().unwrap(), frame["line"].as_u64().unwrap(), marker);
        assert_eq!((&finding["access"], &finding["object"]["offset"]), (&marker.into(), &offset.into()));
    }
}
