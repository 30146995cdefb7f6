//! An allocation that a program divides without declaring its pieces.

use super::*;

fn ran(flags: &[&str], names: &str) -> Ran {
    run(ptxsan_run("--require-checked"), pools::build_with_headers("arena.cu", flags), names.split_whitespace())
}

#[test]
fn the_summary_names_an_arena_once_and_points_to_the_header() {
    let ran = ran(&[], "make pieces pieces make pieces free");
    let [name] = ran.assert_clean().listed("unchecked_calls", "call")[..] else { panic!("not one arena") };
    let place = name.strip_prefix("the allocation of 4,096 bytes at ").and_then(|rest| rest.strip_suffix(", in make"));
    let (file, line) = place.unwrap().rsplit_once(':').unwrap();
    assert_marked(file, line.parse().unwrap(), "arena");
    ran.assert_says(0, "copy was passed several pointers into it").assert_says(0, "ptxsan.h");
}

#[test]
fn one_array_and_declared_pieces_are_no_arena() {
    for flags in [&[][..], &["-G"]] {
        let ran = ran(flags, "make in-place neighbours range declare pieces free");
        assert_eq!(ran.assert_clean().listed("unchecked_calls", "call"), [""; 0]);
    }
}
