//! What a launch that finds nothing costs on the host.

use super::*;

#[test]
fn a_launch_waits_for_nothing_and_allocates_nothing() {
    let program = build("launches.cu", &["-Xlinker", "-export-dynamic"]);
    for (options, memory) in [("--stats", "plain"), ("--stats", "async"), ("--stats --recover", "plain")] {
        let ran = run(ptxsan_run(options), &program, [memory]);
        assert_eq!(ran.assert_clean().stdout, "0 allocations, 0 bytes of the device\nok\n");
        assert_eq!(ran.summary()["stats"]["proved_launches"], 600);
    }
}
