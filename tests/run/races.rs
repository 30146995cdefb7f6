//! Data races and misused barriers. The corpus has more, in `kernels-tests/corpus/races/`.

use super::*;

const RACE: &str = "data-race";
const MISUSE: &str = "barrier-misuse";

/// A scenario, its kind, the marks of the two lines of one of its reports, and part of that report's note.
const CASES: [(&str, &str, [&str; 2], &str); 23] = [
    ("neighbours", RACE, ["neighbour", "overwrite"], "different warps, and last met at the barrier at"),
    ("bytes", RACE, ["byte", "byte"], "different blocks"),
    ("scatter", RACE, ["scatter", "scatter"], "different blocks"),
    ("offset", RACE, ["by-offset", "by-offset"], "different blocks"),
    ("winner", RACE, ["winner", "winner"], ""),
    ("tickets", RACE, ["ticket", "reset"], ""),
    ("total", RACE, ["append", "total"], "different warps"),
    ("bins", RACE, ["bin", "bin"], "different blocks"),
    ("seed", RACE, ["seed", "unseeded"], ""),
    ("grid", RACE, ["phase-one", "phase-two"], "different blocks"),
    ("long", RACE, ["long-read", "late-write"], ""),
    ("hand-over", RACE, ["after-arrival", "after-wait"], "different warps"),
    ("lane-copy", RACE, ["lane-copy", "lane-read"], ""),
    ("streams", RACE, ["produce", "consume"], "no stream, event"),
    ("graph", RACE, ["produce", "consume"], "edge of a graph"),
    ("fill", RACE, ["memset", "consume"], "no stream, event"),
    ("copies", RACE, ["first-copy", "second-copy"], "no stream, event"),
    ("signal", RACE, ["after-signal", "consume"], "no stream, event"),
    ("wrong-stream", RACE, ["download", "early-read"], "has not waited"),
    ("counts", MISUSE, ["count-96", "count-64"], "for 64 threads, and for 96"),
    ("elsewhere", MISUSE, ["shuffle", "elsewhere"], "deadlock"),
    ("before-init", MISUSE, ["init", "arrive"], "after its `init`"),
    ("overflow", MISUSE, ["arrive", "arrive"], "more arrivals"),
];

fn scenario(options: &str, flags: &[&str], names: &str) -> Ran {
    run(ptxsan_run(options), build("races.cu", flags), names.split_whitespace())
}

/// The marks of the innermost lines of the program's own on each side, sorted. A finding with one side has it twice.
fn marks(finding: &Value) -> [String; 2] {
    let other = if finding["other"].is_null() { finding } else { &finding["other"] };
    let mut both = [other, finding].map(|side| mark("races.cu", &side["frames"]));
    both.sort();
    both
}

#[test]
fn each_is_reported_at_both_its_lines() {
    for (options, flags) in [("", &[][..]), ("--checks calls", &["-G"])] {
        for (name, kind, mut expected, note) in CASES {
            let ran = scenario(options, flags, &format!("faulty {name}"));
            expected.sort();
            let found = ran.findings.iter().find(|finding| marks(finding) == expected);
            assert!(found.is_some_and(|it| it["note"].as_str().unwrap().contains(note)), "{name}");
            assert!(ran.kinds().iter().all(|&it| it == kind) && (name == "seed" || ran.kinds().len() == 1), "{name}");
            assert_eq!((ran.status.code(), ran.stdout.ends_with("ok\n")), (Some(1), name != "elsewhere"), "{name}");
        }
    }
}

#[test]
fn a_write_after_more_reads_than_are_kept_is_a_race_or_is_listed() {
    assert_eq!(marks(&scenario("", &[], "faulty table").findings[0]), ["table-read", "table-write"]);
    let ran = scenario("", &[], "fixed table");
    assert!(ran.assert_clean().listed("unchecked_calls", "call").iter().any(|call| call.contains("races")));
}

#[test]
fn their_mended_twins_are_clean() {
    let names = CASES.map(|(name, ..)| name).join(" ");
    for (options, flags) in [("", &[][..]), ("--checks calls --recover", &[]), ("", &["-G"])] {
        let ran = scenario(options, flags, &format!("fixed {names} heap polled-copy"));
        assert!(ran.assert_clean().listed("unchecked_calls", "call").iter().all(|call| !call.contains("races")));
        assert_eq!(ran.summary()["tools"], json!(["memcheck", "racecheck", "initcheck", "synccheck"]));
    }
}

#[test]
fn a_report_shows_both_threads_and_what_would_order_them() {
    let ran = scenario("", &[], "faulty neighbours");
    let text = ran.stderr.replace(source("races.cu").to_str().unwrap(), "races.cu").replace("tests/run/programs/", "");
    let expected = "\
error: data race on 4 bytes of shared memory
   --> races.cu:51, in neighbours
    |
 51 |   int other = tile[63 - threadIdx.x]; // @neighbour
    |   read by block (0,0,0), thread (32,0,0)
 53 |   tile[threadIdx.x] = other + 1; // @overwrite
    |   written earlier by block (0,0,0), thread (31,0,0)
    |
    = the address is 124 bytes into a 256-byte shared array (neighbours::tile)
    = the threads are in different warps, and last met at the barrier at races.cu:50
";
    assert!(text.contains(expected) && text.contains("help: a __syncthreads() between the two"), "{text}");
    let (status, sarif) = ran.merged("sarif");
    let result = &serde_json::from_str::<Value>(&sarif).unwrap()["runs"][0]["results"][0];
    assert_eq!((status, &result["ruleId"]), (1, &json!(RACE)));
    assert_eq!(result["relatedLocations"][0]["physicalLocation"]["region"]["startLine"], 53);
    assert!(["text", "junit"].iter().all(|format| ran.merged(format).1.contains("written earlier by block")));
}

#[test]
fn what_nvidias_libraries_order_in_their_own_ways_is_clean() {
    let ran = run(ptxsan_run(""), build("race_free_libraries.cu", &[]), ["pipeline", "tiles", "in-place"]);
    assert_eq!(ran.assert_clean().summary()["suppressions"].as_array().map(Vec::len), Some(3));
}

#[test]
fn each_tool_reports_only_its_own_kind() {
    for (tool, expected) in
        [("memcheck", &[][..]), ("racecheck", &[RACE]), ("synccheck", &[MISUSE]), ("all", &[RACE, MISUSE])]
    {
        assert_eq!(scenario(&format!("--tool {tool}"), &[], "faulty neighbours counts").kinds(), expected);
    }
    scenario("--device gpu --tool racecheck", &[], "").assert_says(2, "`racecheck` runs on the CPU device only");
}

#[test]
fn a_suppression_of_either_side_hides_a_race() {
    for kernel in ["produce", "consume"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("data-race:{kernel}\n")).unwrap();
        let ran = scenario(&format!("--suppressions {}", file.path().display()), &[], "faulty streams");
        assert_eq!(ran.assert_clean().summary()["suppressed"], 1);
    }
}

#[test]
fn one_core_finds_what_all_find() {
    let shown =
        |ran: Ran| Vec::from_iter(ran.findings.iter().map(|it| (marks(it), it["block"].clone(), it["other"].clone())));
    let (names, own) = (["faulty", "bytes", "scatter", "neighbours"], ptxsan_run(""));
    let mut alone = Command::new("taskset");
    alone.env("PTXSAN_CACHE_DIR", cache()).args(["--cpu-list", "0"]).arg(own.get_program()).args(own.get_args());
    assert_eq!(shown(run(alone, build("races.cu", &[]), names)), shown(run(own, build("races.cu", &[]), names)));
}
