//! Calls that fail, and launches that are refused.

use super::*;

fn failed_call(row: &Value) -> [&str; 3] {
    ["kind", "call", "error"].map(|field| row[field].as_str().unwrap())
}

const REFUSED: [&str; 3] = ["api-error", "cudaLaunchKernel", "cudaErrorInvalidConfiguration"];

#[test]
fn a_refused_launch_is_a_warning_that_comes_before_leaks() {
    let ran = verdicts("", "leaks refused refused bad-device bad-driver-call");
    assert_eq!((failed_call(&ran.assert_passed().warnings[0]), &ran.warnings[0]["count"]), (REFUSED, &2.into()));
    assert_eq!((&ran.warnings[0]["kernel"], &ran.summary()["warnings"]), (&"fill".into(), &6.into()));
    let text = ran.stderr.split("warning: ").nth(1).unwrap();
    let note = "a grid of (1,66000,1) blocks of (1,1,1) threads did not run; it can have at most 65535 blocks along y";
    assert!(text.contains("// @refused") && text.contains(note) && text.contains("and 1 more call from here"));
    assert_eq!(
        failed_call(&verdicts("", "refused-by-driver").warnings[0])[1..],
        ["cuLaunchKernel", "CUDA_ERROR_INVALID_VALUE"]
    );
    verdicts("--report-api-errors no", "refused").assert_clean();
}

#[test]
fn a_refusal_that_the_program_reads_is_none() {
    verdicts("", "refused refused ask clean").assert_clean();
    assert_eq!(verdicts("", "refused ask refused").warnings[0]["count"], 1);
    // The program reads a later error, and so never learns of this one.
    assert_eq!(verdicts("", "refused bad-device ask").warnings.len(), 1);
}

#[test]
fn with_the_flag_each_failed_call_is_one_finding() {
    for which in ["explicit", "all"] {
        let ran = verdicts(&format!("--report-api-errors {which}"), "refused ask");
        assert_eq!((failed_call(ran.assert_found("api-error", "refused")), ran.stdout.as_str()), (REFUSED, ""));
        verdicts(&format!("--report-api-errors {which}"), "clean not-ready reset clean").assert_clean();
    }
    let ran =
        verdicts("--recover --report-api-errors explicit --leak-check no", "bad-device bad-driver-call long-fill ask");
    assert_eq!((ran.kinds(), ran.stdout.as_str()), (vec!["api-error", "api-error", "out-of-bounds"], "ok\n"));
    assert_eq!(failed_call(&ran.findings[0])[1..], ["cudaSetDevice", "cudaErrorInvalidDevice"]);
    assert_eq!(failed_call(&ran.findings[1])[1..], ["cuDeviceGet", "CUDA_ERROR_INVALID_DEVICE"]);
    assert!(ran.merged("text").1.contains("error: cuDeviceGet failed with CUDA_ERROR_INVALID_DEVICE\n"));
}

#[test]
fn a_failed_call_can_be_suppressed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "api-error:fill").unwrap();
    for options in ["", "--report-api-errors all"] {
        let ran = verdicts(&format!("{options} --suppressions {}", file.path().display()), "refused");
        assert_eq!(ran.assert_clean().summary()["suppressed"], 1);
    }
}
