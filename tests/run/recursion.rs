//! Checks make frames larger, and a recursion must still go as deep as it does without them.

use super::*;

fn recur(options: &str, depth: &str) -> Ran {
    run(ptxsan_run(options), build("recursion.cu", &[]), [depth])
}

#[test]
fn a_recursion_that_fills_the_stack_has_room_for_its_checks() {
    for options in ["--checks none", "", "--recover --checks calls"] {
        assert_eq!(recur(options, "127").assert_passed().stdout, "128 frames, limit 2048\nok\n", "{options}");
    }
    recur("--checks none", "140").assert_says(2, "stack");
}
