//! Warnings, which leaks are by default, and the tools that a summary names.

use super::*;

#[test]
fn leaks_are_warnings_folded_by_place_with_the_largest_first() {
    let ran = verdicts("", "leaks");
    let sizes = |warning: &Value| json!([warning["kind"], warning["size"], warning["count"], warning["total_size"]]);
    let expected = json!([
        ["leak", 500, 3, 1200],
        ["leak", 1000, 1, null],
        ["leak", 64, 2, null],
        ["leak", 20, 1, null],
        ["leak", 10, 1, null]
    ]);
    assert_eq!(Value::from_iter(ran.assert_passed().warnings.iter().map(sizes)), expected);
    assert_eq!([&ran.summary()["warnings"], &ran.summary()["findings"]], [5, 0]);

    let shown: Vec<&str> = ran.stderr.split("warning: leak of ").skip(1).collect();
    assert_eq!(shown.len(), 3);
    assert!(shown.iter().zip(["// @several", "// @pinned", "// @keep"]).all(|(text, line)| text.contains(line)));
    assert!(shown[0].contains("their sizes differ, and come to 1200 bytes"));
    assert!(ran.stderr.ends_with(
        "ptxsan: and 2 more warnings, with leaks of 30 bytes in all; the file of --report has each\n\
         ptxsan: no errors in 1 launch (memcheck, racecheck, initcheck, synccheck); 5 warnings\n"
    ));
}

#[test]
fn the_leak_check_makes_them_findings_or_nothing() {
    let ran = verdicts("--leak-check full", "leaks");
    assert_eq!((ran.status.code(), ran.kinds(), ran.warnings.len()), (Some(1), vec!["leak"; 7], 0));
    assert_eq!(verdicts("--leak-check no", "leaks").assert_clean().summary()["warnings"], 0);
    for (options, status) in [("", 1), ("--leak-check summary", 0)] {
        let mut command = ptxsan_run(options);
        command.env("PTXSAN_OPTIONS", "leak_check=full");
        assert_eq!(run(command, build("verdicts.cu", &[]), ["leaks"]).status.code(), Some(status));
    }
}

#[test]
fn warnings_follow_the_findings_also_if_they_arose_first() {
    let ran = verdicts("--recover", "leaks reset overflow");
    assert_eq!(ran.assert_found("out-of-bounds", "fill")["type"], "finding");
    assert!(ran.stderr.find("error: ").unwrap() < ran.stderr.find("warning: ").unwrap());
    assert_eq!(ran.warnings.len(), 6);
}

#[test]
fn warnings_survive_a_kill() {
    let ran = verdicts("", "leaks reset kill");
    assert_eq!((ran.warnings.len(), &ran.summary()["warnings"]), (5, &5.into()));
    assert!(ran.stderr.contains("warning: leak of 500 bytes") && ran.stderr.contains(", in leak_at_five_places"));
}

#[test]
fn suppressions_hide_warnings() {
    let ran = verdicts("--gen-suppressions", "leaks");
    let rules: Vec<_> = ran.stderr.lines().filter(|line| line.starts_with("leak:")).collect();
    assert_eq!(rules.len(), 5);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, rules[0]).unwrap();
    let ran = verdicts(&format!("--suppressions {}", file.path().display()), "leaks");
    assert_eq!((ran.assert_passed().warnings.len(), &ran.warnings[0]["kernel"]), (1, &"keep".into()));
    assert_eq!(ran.summary()["suppressed"], 6);
}

#[test]
fn a_merged_report_has_them_in_each_format() {
    let script = r#""$0" leaks; "$0" leaks"#;
    let ran = run(ptxsan_run(""), "sh", ["-c".as_ref(), script.as_ref(), build("verdicts.cu", &[]).as_os_str()]);
    let (status, text) = ran.merged("text");
    assert_eq!((status, text.matches("warning: leak").count(), text.matches("= hit by process").count()), (0, 3, 3));
    assert!(
        text.contains("come to 2400 bytes")
            && text.contains("no errors in 2 launches (memcheck, racecheck, initcheck, synccheck); 5 warnings")
    );

    let sarif: Value = serde_json::from_str(&ran.merged("sarif").1).unwrap();
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    assert_eq!(Vec::from_iter(results.iter().map(|result| &result["level"])), ["warning"; 5]);
    assert_eq!(results[0]["properties"]["hits"], 6);
    let (status, junit) = ran.merged("junit");
    assert!(status == 0 && junit.contains(r#"tests="6" failures="0" errors="0""#), "{junit}");
    assert_eq!(junit.matches("<system-out>warning: leak of").count(), 5);
}

#[test]
fn the_summary_names_the_tools_that_ran_and_others_are_refused() {
    let all = ["memcheck", "racecheck", "initcheck", "synccheck"];
    for (options, count) in [("", 4), ("--tool memcheck,all", 4), ("--tool=MemCheck", 1), ("--tool racecheck", 2)] {
        assert_eq!(verdicts(options, "clean").assert_clean().summary()["tools"], json!(all[..count]));
    }
    assert_eq!(verdicts("--tool helgrind", "clean").assert_says(2, "there is no such tool").stdout, "");
    assert_eq!(run(ptxsan_run("--require-cuda-init no"), "true", [""; 0]).summary()["tools"], json!([]));
}
