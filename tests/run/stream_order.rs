//! Stream-ordered memory and graphs. Each fault has a fixed twin, and is found whichever stream runs first.

use super::*;

const RACE: &str = "stream-order";
const FREED: &str = "use-after-free";

/// A scenario of `order.cu`, its finding, and the marker of its line.
type Case = (&'static str, &'static str, &'static str);

const IN_STREAMS: [Case; 32] = [
    ("early-kernel", RACE, "store"),
    ("early-table", RACE, "through"),
    ("early-fill", RACE, "early-fill"),
    ("early-free", RACE, "early-free"),
    ("early-cooperative", RACE, "store"),
    ("stale-event", RACE, "store"),
    ("own-pool", RACE, "store"),
    ("legacy", RACE, "store"),
    ("legacy-between", RACE, "store"),
    ("per-thread", RACE, "store"),
    ("event", RACE, "store"),
    ("stream-wait", RACE, "store"),
    ("event-wait", RACE, "store"),
    ("stream-query", RACE, "store"),
    ("event-query", RACE, "store"),
    ("waiting-free", RACE, "store"),
    ("waiting-thread", RACE, "store"),
    ("waiting-copy", RACE, "store"),
    ("callback", RACE, "store"),
    ("gate", RACE, "store"),
    ("destroyed-stream", RACE, "store"),
    ("plain-memory", RACE, "pair"),
    ("racing-table", RACE, "through"),
    ("racing-copy", RACE, "racing-copy"),
    ("unused-field", RACE, "pair"),
    ("skipped-access", RACE, "below"),
    ("large-launch", RACE, "store"),
    ("callee", RACE, "put"),
    ("beside-free", RACE, "pair"),
    ("copy-beside-free", RACE, "copy-beside-free"),
    ("after-free", FREED, "pair"),
    ("fill-after-free", FREED, "fill-after-free"),
];

const IN_GRAPHS: [Case; 15] = [
    ("graph-kernel", FREED, "store"),
    ("graph-copy", FREED, "replay"),
    ("graph-child", FREED, "replay"),
    ("graph-set", FREED, "replay"),
    ("graph-set-captured", FREED, "store"),
    ("graph-update", FREED, "replay"),
    ("graph-reordered", FREED, "replay"),
    ("graph-disabled", FREED, "replay"),
    ("graph-beside-free", RACE, "store"),
    ("free-in-capture", FREED, "store"),
    ("node-overflow", "out-of-bounds", "store"),
    ("node-after-free", FREED, "pair"),
    ("node-beside-free", RACE, "store"),
    ("node-outlives", FREED, "store"),
    ("node-leak", "leak", "node-leak"),
];

/// Options, flags for nvcc, and the stream that runs first.
const SETUPS: [(&str, &[&str], &str); 4] =
    [("", &[], "a"), ("--recover", &[], "b"), ("--checks calls --recover", &[], "a"), ("--checks calls", &["-G"], "b")];

/// Their launches log nothing, and with `--checks calls` they have no proof that could show an access.
const NEED_A_PROOF: [&str; 2] = ["graph-beside-free", "node-beside-free"];

fn each_is_found(cases: &[Case]) {
    for (options, flags, first) in SETUPS {
        let program = build("order.cu", flags);
        for (scenario, kind, marker) in cases {
            let ran = run(ptxsan_run(&format!("{options} --leak-check full")), &program, ["faulty", first, scenario]);
            if options.contains("calls") && NEED_A_PROOF.contains(scenario) {
                assert!(matches!(ran.listed("unchecked", "reason")[..], [reason] if reason.contains("out of order")));
            } else {
                ran.assert_found(kind, marker);
            }
        }
    }
}

#[test]
fn faults_in_streams_are_found() {
    each_is_found(&IN_STREAMS);
}

#[test]
fn faults_in_graphs_are_found() {
    each_is_found(&IN_GRAPHS);
}

#[test]
fn their_fixed_twins_are_clean_and_wholly_checked() {
    for (options, flags, first) in SETUPS {
        let names = IN_STREAMS.iter().chain(&IN_GRAPHS).map(|(scenario, ..)| *scenario);
        let ran = run(ptxsan_run(options), build("order.cu", flags), ["fixed", first].into_iter().chain(names));
        assert_eq!(ran.assert_clean().listed("unchecked_calls", "call"), [""; 0]);
    }
}

/// Launches that keep their bounds, and leave no trace of what they use.
const UNSEEN: [(&str, &str); 6] = [
    ("skipped-by-many", "below"),
    ("skipped-at-the-ends", "inside"),
    ("skipped-in-loop", "late"),
    ("skipped-in-graph", "below"),
    ("skipped-by-flag", "if"),
    ("moved-pointer", "late"),
];

#[test]
fn a_launch_that_leaves_no_trace_races_only_if_it_makes_the_access() {
    for (scenario, marker) in UNSEEN {
        run(ptxsan_run(""), build("order.cu", &[]), ["faulty", "a", scenario]).assert_found(RACE, marker);
    }
    for (options, flags, first) in SETUPS {
        let names = UNSEEN.map(|(scenario, _)| scenario);
        run(ptxsan_run(options), build("order.cu", flags), ["fixed", first].into_iter().chain(names)).assert_passed();
    }
}

#[test]
fn a_race_that_can_be_neither_shown_nor_ruled_out_counts_as_unchecked() {
    let ran = run(ptxsan_run("--require-checked"), build("order.cu", &[]), ["fixed", "a", "skipped-at-the-ends"]);
    assert_eq!((ran.status.code(), ran.kinds()), (Some(2), vec![]));
}

#[test]
fn a_race_has_its_access_its_launch_and_its_free() {
    for flags in [&[][..], &["-G"]] {
        for (scenario, marker) in [("event", "store"), ("large-launch", "store"), ("racing-table", "through")] {
            let ran = run(ptxsan_run(""), build("order.cu", flags), ["faulty", "b", scenario]);
            let race = ran.assert_says(1, "no event or wait puts this before the free").assert_found(RACE, marker);
            assert_eq!(
                (&race["access"], &race["size"], &race["space"]),
                (&"write".into(), &4.into(), &"global".into())
            );
            let stacks = [&race["launched"], &race["object"]["allocated"], &race["object"]["freed"]];
            assert!(stacks.iter().all(|stack| stack[0]["line"].is_u64()), "{race}");
        }
    }
}

#[test]
fn memory_that_a_kernel_is_in_order_with_keeps_its_inline_checks() {
    let executed = |scenario| {
        let ran = run(ptxsan_run("--stats"), build("order.cu", &[]), ["fixed", "a", scenario]);
        ran.assert_clean().summary()["stats"]["executed_instructions"].as_u64().unwrap()
    };
    // The same launch, on `cudaMalloc`'s memory and on `cudaMallocAsync`'s.
    assert_eq!(executed("large-plain-launch"), executed("large-launch"));
}
