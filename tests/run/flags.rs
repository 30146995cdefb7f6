//! Order that is out of sight or hard to keep track of: flags that are polled, and very many streams.

use super::*;

const RACE: &str = "stream-order";

fn ran(options: &str, flags: &[&str], names: &str) -> Ran {
    run(ptxsan_run(options), pools::build_with_headers("flags.cu", flags), names.split_whitespace())
}

#[test]
fn a_flag_that_may_have_been_polled_is_named_and_is_no_race() {
    let each = "plain-memory same-kernel free-on-host next-kernel memset graph host-function allocation managed kernel";
    for name in each.split(' ') {
        assert_eq!(ran("", &[], name).assert_clean().listed("unchecked_calls", "call"), ["cuMemFreeAsync"]);
    }
    ran("--checks calls --recover", &["-G"], each).assert_clean();
}

#[test]
fn a_flag_that_nobody_can_have_seen_orders_nothing() {
    for name in ["same-kernel", "free-on-host"] {
        ran("", &[], &format!("forget {name}")).assert_found(RACE, "fill-and-set");
    }
    for name in ["next-kernel", "managed", "memset", "kernel", "allocation"] {
        ran("", &[], &format!("forget {name}")).assert_found(RACE, "fill");
    }
}

#[test]
fn a_flag_orders_nothing_that_comes_after_it() {
    ran("", &[], "earlier-flag").assert_found(RACE, "fill");
}

#[test]
fn a_race_that_a_loaded_pointer_may_hide_is_named() {
    assert_eq!(
        ran("", &[], "forget table-in-graph").assert_clean().listed("unchecked_calls", "call"),
        ["loaded pointers"]
    );
    assert_eq!(ran("", &[], "table-in-graph").assert_clean().listed("unchecked_calls", "call"), [""; 0]);
}

#[test]
fn a_race_is_found_among_many_streams_and_too_many_are_named() {
    ran("", &[], "many").assert_found(RACE, "fill");
    assert_eq!(ran("", &[], "too-many").listed("unchecked_calls", "call"), ["cuStreamCreate"]);
}

#[test]
fn an_unchecked_kernel_may_set_a_flag() {
    assert_eq!(ran("", &[], "unchecked").assert_passed().listed("unchecked_calls", "call"), ["cuMemFreeAsync"]);
}

#[test]
fn a_value_that_a_stream_writes_must_fit() {
    ran("", &[], "write-values").assert_clean();
    assert_eq!(ran("", &[], "write-past").assert_found("out-of-bounds", "write-value")["size"], 8);
}
