//! A load that the compiler has moved out of its condition races only where the source reads.

use super::*;

#[test]
fn a_speculative_load_races_only_in_a_thread_that_uses_its_value() {
    // The program's own code, an entry that imports the variables, and a whole module.
    for (options, loading) in [("", "LAZY"), ("--checks calls", "LAZY"), ("--recover", "EAGER")] {
        for kernel in [
            "selected",
            "computed",
            "in-rounds",
            "hoisted",
            "kept",
            "short-circuit",
            "behind-branch",
            "overwritten",
            "before-copy",
        ] {
            let [alone, shared] = ["1", "2"].map(|readers| {
                let mut command = ptxsan_run(options);
                command.env("CUDA_MODULE_LOADING", loading);
                run(command, build("speculation.cu", &[]), [kernel, readers])
            });
            alone.assert_clean();
            let mut kinds = shared.kinds();
            kinds.dedup();
            assert_eq!(kinds, ["data-race"], "{kernel}");
        }
    }
}
