//! `ptxsan report`, and the commands that only print. Real ranks are in the tests of `ptxsan run`.

mod readers;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

const STORED: &str = include_str!("../stored/schema-1.jsonl");
/// What a name or a path must not be able to do in any format.
const HOSTILE: &str = "a<b>&\"]]>\u{1b}[2J\n\u{9b}\u{ffff} é#?%:[x](y){0}";

/// The status, standard output and standard error of `ptxsan ARGS` beside files named `0`, `1` and so on.
fn ptxsan(args: &str, files: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().zip(0..).for_each(|(text, name)| fs::write(folder.path().join(name.to_string()), text).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_ptxsan"));
    let output =
        command.args(args.split_whitespace()).env_remove("PTXSAN_OPTIONS").current_dir(&folder).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

/// The stored file, with each row changed.
fn changed(change: impl Fn(&mut Value)) -> String {
    let row = |line| {
        let mut row = serde_json::from_str(line).unwrap();
        change(&mut row);
        format!("{row}\n")
    };
    STORED.lines().map(row).collect()
}

fn of_rank(rank: u32) -> String {
    changed(|row| {
        row["process"] = json!({"rank": rank, "host": "node", "pid": 100 + rank});
        row["address"] = format!("{rank:#x}").into();
        row["a_later_field"] = true.into();
    })
}

fn hostile() -> String {
    changed(|row| {
        row["frames"] = json!([{"function": HOSTILE, "file": format!("/{HOSTILE}"), "line": 3}]);
        row["process"] = json!({"host": HOSTILE, "pid": 1});
        row["unchecked"] = json!([{"kernel": HOSTILE, "reason": HOSTILE}]);
        row["unchecked_calls"] = json!([{"call": HOSTILE, "reason": HOSTILE}]);
        row["failures"] = json!([HOSTILE]);
    })
}

const CLEAN: &str = r#"{"type":"summary","schema":1,"device":"cpu","launches":3}"#;

#[test]
fn equal_findings_are_folded_and_name_their_ranks() {
    let shared = [5, 1, 0].map(of_rank).concat();
    let (status, text, _) = ptxsan("report 0 1 2 ./1", &[&shared, &of_rank(2), CLEAN]);
    assert_eq!((status, text.matches("error: ").count(), text.matches("= hit by ranks 0-2, 5\n").count()), (1, 2, 2));
    assert!(text.contains("--> fill.cu:7, in fill\n") && text.contains("and 7 more hits"), "{text}");
    assert!(
        text.ends_with("ptxsan: 2 errors in 7 launches (memcheck)\nptxsan: 5 processes checked, 4 with errors\n"),
        "{text}"
    );
}

#[test]
fn files_of_version_1_are_told_apart_by_their_names() {
    let (_, text, _) = ptxsan("report 0 1", &[&STORED.repeat(2), STORED]);
    assert_eq!(text.matches("= hit by 0, process 2 of 0, 1\n").count(), 2, "{text}");
}

#[test]
fn a_file_as_users_save_it_reads_like_a_clean_one() {
    let saved = format!("\u{feff}{}\r\n\0", STORED.replace('\n', "\r\n"));
    assert_eq!(ptxsan("report 0", &[&saved]), ptxsan("report 0", &[STORED]));
}

#[test]
fn a_killed_process_keeps_its_findings_and_cannot_pass() {
    let second = STORED.find('\n').unwrap() + 1;
    for end in (second + 1..STORED.rfind("\n{").unwrap()).step_by(7) {
        let (status, text, _) = ptxsan("report 0", &[&STORED[..end]]);
        assert!(
            status == 1 && text.contains("line 2 is cut short") && text.contains("0 left no summary"),
            "{end}: {text}"
        );
    }
    assert_eq!(ptxsan("report --error-exitcode 0 0", &[&STORED[..second]]).0, 2);
    assert_eq!(ptxsan("report 0 1", &[CLEAN, ""]).0, 2);
    assert_eq!(ptxsan("report 0", &[CLEAN]).0, 0);
    assert_eq!(ptxsan("report --error-exitcode 9 0", &[STORED]).0, 9);
}

#[test]
fn bad_input_is_named_with_its_line() {
    for (args, file, complaint) in [
        ("report 0", format!("{CLEAN}\nerror: text\n{CLEAN}"), "0: line 2, column 1: this is not JSON Lines"),
        ("report 0", "[1]".into(), "0: line 1: it has no `type`"),
        ("report 0", "[".repeat(100_000), "0: line 1"),
        ("report 0", CLEAN.replace(":1", ":2"), "0: line 1: its schema is 2"),
        ("report 0", STORED.replace("out-of-bounds", "new"), "0: line 1: unknown variant `new`"),
        ("report 0 1", CLEAN.into(), "cannot read 1"),
        ("report .", CLEAN.into(), ".: Is a directory"),
        ("report 0 -o ./0", CLEAN.into(), "would be overwritten"),
        ("report 0 -o /dev/full", CLEAN.into(), "cannot write /dev/full"),
    ] {
        let (status, text, error) = ptxsan(args, &[&file]);
        assert!(status == 2 && text.is_empty() && error.contains(complaint), "{error}");
    }
}

#[test]
fn no_format_lets_a_control_character_through() {
    for format in ["text", "sarif", "junit"] {
        let (_, text, _) = ptxsan(&format!("report --format {format} 0 1"), &[&hostile(), CLEAN]);
        assert!(text.contains(r"\u{1b}") && !text.contains(|c: char| c.is_control() && c != '\n'), "{text}");
        assert!(!text.contains(r"\u001b"), "{text}");
        let turned = changed(|row| row["note"] = json!("\u{202e}"));
        let (_, text, _) = ptxsan(&format!("report --format {format} 0"), &[&turned]);
        assert!(text.contains("u{") && text.contains("202e}") && !text.contains('\u{202e}'), "{text}");
    }
}

#[test]
fn sarif_is_valid_against_its_schema() {
    let logs = [of_rank(3), hostile(), CLEAN.into()].map(|file| ptxsan("report --format sarif 0", &[&file]).1);
    logs.iter().for_each(|log| readers::validate_sarif(log).unwrap());
    assert!(readers::validate_sarif(&logs[0].replace("\"error\"", "\"fatal\"")).unwrap_err().contains("fatal"));

    let results = logs.map(|log| serde_json::from_str::<Value>(&log).unwrap()["runs"][0]["results"].clone());
    let place = |results: &Value| results[0]["locations"][0]["physicalLocation"].clone();
    assert_eq!(place(&results[0]), json!({"artifactLocation": {"uri": "fill.cu"}, "region": {"startLine": 3}}));
    assert_eq!(
        (&results[0][1]["ruleId"], &results[0][1]["properties"]),
        (&json!("out-of-bounds"), &json!({"hits": 2, "ranks": [3]}))
    );
    assert!(place(&results[1])["artifactLocation"]["uri"].as_str().unwrap().starts_with("file:///a%3Cb%3E%26%22"));
    assert_eq!(results[2], json!([]));
}

#[test]
fn junit_has_a_test_for_each_finding_failure_and_gap() {
    let read = |file: &str| readers::junit_cases(&ptxsan("report --format junit 0", &[file]).1);
    assert_eq!(read(CLEAN), json!([["no errors", null]]));
    let cases = read(&hostile());
    let outcomes: Vec<_> = cases.as_array().unwrap().iter().map(|case| case[1].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["failure", "failure", "error", "skipped", "skipped"]);
    assert_eq!(cases[3][0], "a<b>&\"]]>\\u{1b}[2J\\n\\u{9b}\u{fffd} é#?%:[x](y){0}");
}

#[test]
fn bash_completes_commands_options_and_values() {
    let (_, script, _) = ptxsan("completions bash", &[]);
    for (line, completed) in
        [("ptxsan rep", "report"), ("ptxsan run --reco", "--recover"), ("ptxsan report --format s", "sarif")]
    {
        let ask = format!(
            "{script}\nCOMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _ptxsan ptxsan \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo -n \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(Command::new("bash").args(["-c", &ask]).output().unwrap().stdout, completed.as_bytes());
    }
}
