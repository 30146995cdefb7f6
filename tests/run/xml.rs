//! compute-sanitizer's XML: suppressions as it and its users write them, and what `--xml --save` writes.

use super::pools::build_with_headers;
use super::*;

fn suppressing(text: &str, options: &str, program: PathBuf, names: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let mut command = ptxsan_run(options);
    command.arg("--suppressions").arg(file.path());
    run(command, program, names.split_whitespace())
}

fn document(record: &str) -> String {
    format!("<?xml version=\"1.0\"?>\n<ComputeSanitizerOutput>\n<record>{record}</record>\n</ComputeSanitizerOutput>\n")
}

/// Whether a record with these children hides the one finding or warning of a scenario of `known_errors.cu`.
#[track_caller]
fn hides(record: &str, name: &str) -> bool {
    let ran = suppressing(
        &document(record),
        "--report-api-errors all --leak-check no",
        build_with_headers("known_errors.cu", &[]),
        name,
    );
    let suppressed = ran.summary()["suppressed"] != 0;
    assert_eq!(ran.findings.len() + ran.warnings.len(), usize::from(!suppressed));
    suppressed
}

/// A host stack as compute-sanitizer sees it, from the driver through a static runtime to these frames.
fn host_stack(call: &str, frames: &[&str]) -> String {
    let runtime = ["<module>.*/libcuda.so.*</module>", "<func>libcudart_static_.*</func>", "", call];
    let frames: String = runtime.iter().chain(frames).map(|frame| format!("<frame>{frame}</frame>")).collect();
    format!("<hostStack><saveLocation>error</saveLocation>{frames}</hostStack>")
}

#[test]
fn a_failed_call_is_known_by_its_name_its_number_and_its_stack() {
    let api = |what: &str| hides(&format!("<kind>Api</kind><what>{what}</what>"), "bad-device");
    assert!(api("<text>anything</text><api>cudaSetDevice</api><result>101</result>") && api("<api>cuda.*</api>"));
    assert!(!api("<api>cudaSet</api>") && !api("<result>2</result>"));

    let from = |call, frames: &[&str]| hides(&format!("<kind>Api</kind>{}", host_stack(call, frames)), "bad-device");
    let (call, caller) = ("<func>cudaSetDevice</func>", "<func>choose_device(const char *, int)</func>");
    assert!(from(call, &[caller, "<path>.*/known_errors.cu</path>"]));
    // Below main, and with the inlined call that compute-sanitizer does not see.
    assert!(from(call, &["<func>set_device</func>", caller, "", "", "", "<func>main</func>", "<func>_start</func>"]));
    assert!(from("<func>cudaSetDevice</func><module>.*/known_err.*</module>", &[]));
    assert!(!from("<func>cudaSetDevice</func><module>.*/another_program</module>", &[]));
    assert!(!from(call, &["<func>main</func>"]) && !from(call, &[caller, "<func>another_caller</func>"]));
}

#[test]
fn a_race_is_known_by_the_functions_and_directions_of_its_sides() {
    let race = |sides: &[(&str, &str, &str)], name| {
        let side = |(tag, direction, func): &(&str, &str, &str)| {
            format!("<{tag}><direction>{direction}</direction><where><func>{func}</func></where></{tag}>")
        };
        let sides: String = sides.iter().map(side).collect();
        hides(
            &format!("<kind>Analysis</kind><level>Error</level><what><text>Race condition</text>{sides}</what>"),
            name,
        )
    };
    let (source, destination) = (("source", "Write", "Scatter"), ("destination", "Write", "Scatter"));
    assert!(race(&[source, destination], "shared-race"));
    assert!(race(&[source, ("destination", "Read", "Gather"), destination], "shared-race"));
    assert!(!race(&[source, ("destination", "Read", "Scatter")], "shared-race"));
    assert!(!race(&[("source", "Write", "Gather"), destination], "shared-race"));
    assert!(!race(&[source, destination], "global-race"));
}

#[test]
fn an_uninitialized_value_is_known_by_its_load_or_its_copy() {
    let stub =
        ["<func>__device_stub__.*</func>", "<func>branch(const short *, int *)</func>", "<func>start_branch.*</func>"];
    let record = format!(
        "<kind>Initcheck</kind><who><threadIdx><x>0</x></threadIdx></who><what><size>2</size></what>\
         <where><func>ThreadLoad</func></where><deviceStack><frame><func>LoadTile</func></frame></deviceStack>{}",
        host_stack("<func>cudaLaunchKernel</func>", &stub)
    );
    assert!(hides(&record, "unwritten-branch"));
    for (right, wrong) in
        [(">0<", ">1<"), (">2<", ">4<"), ("ThreadLoad", "branch"), ("LoadTile", "branch"), ("start_", "end_")]
    {
        assert!(!hides(&record.replace(right, wrong), "unwritten-branch"), "{wrong}");
    }

    let stack = host_stack("<func>cudaMemcpy</func>", &["<func>fetch.*</func>"]);
    let record = format!("<kind>InitcheckApiError</kind><what><accessSize>256</accessSize></what>{stack}");
    assert!(hides(&record, "unwritten-copy") && !hides(&record.replace("256", "16"), "unwritten-copy"));
    // compute-sanitizer would report the kernel's load, and not the copy of its result.
    assert!(!hides(&record, "unwritten-result"));
    assert!(hides("<kind>Initcheck</kind><where><func>scale</func></where>", "unwritten-result"));
}

#[test]
fn a_kind_that_compute_sanitizer_cannot_suppress_hides_nothing() {
    assert!(!hides("<kind>Precise</kind>", "overflow") && !hides("<kind>Api</kind>", "overflow"));
}

#[test]
fn a_file_may_be_as_an_editor_saved_it() {
    let text = document(
        "<!-- for --tool memcheck --><kind> Api </kind><hostStack><frame><module>*./libcuda.so</module></frame></hostStack>",
    );
    let text = format!("\u{feff}\n{text}<!-- end -->\n").replace('\n', "\r\n");
    suppressing(&text, "--report-api-errors all", build("verdicts.cu", &[]), "bad-device")
        .assert_passed()
        .assert_says(0, "suppression `record 1: Api in *./libcuda.so` hid 1 finding");
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    for (text, complaint) in [
        (document("<kind>Api</kynd>"), "line 3: ill-formed document: expected `</kind>`"),
        (document("<what/>"), "missing field `kind`"),
        (document("<kind>Api</kind><what><result>two</result></what>"), "line 3: invalid type: string \"two\""),
        (document("<kind>Api</kind><what><api>(?!cudaFree).*</api></what>"), "line 3: `(?!cudaFree).*`: look-around"),
        ("<valgrindoutput/>".into(), "line 1: unknown variant `valgrindoutput`"),
        ("<ComputeSanitizerOutput><record>".into(), "line 1: "),
    ] {
        assert_eq!(suppressing(&text, "", runtime(), "clean").assert_says(2, complaint).stdout, "");
    }
}

/// The XML of a run that has this many findings and warnings, each of which Python's parser sees as a record.
fn saved(options: &str, program: PathBuf, names: &str, records: usize) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut command = ptxsan_run(&format!("{options} --xml --save %q{{JOB}}.xml"));
    command.current_dir(&folder).env("JOB", "nightly");
    let ran = run(command, program, names.split_whitespace());
    let count = "import sys, xml.etree.ElementTree as tree; print(len(tree.parse(sys.argv[1]).findall('record/kind')))";
    let counted = Command::new("python3").args(["-c", count, "nightly.xml"]).current_dir(&folder).output().unwrap();
    assert_eq!((ran.findings.len() + ran.warnings.len(), counted.stdout), (records, format!("{records}\n").into()));
    fs::read_to_string(folder.path().join("nightly.xml")).unwrap()
}

#[test]
fn what_is_saved_hides_the_same_findings_and_no_others() {
    let (options, program) = ("--recover --report-api-errors all", || build_with_headers("known_errors.cu", &[]));
    // The second launch of the overflow is from another line, and is only a repeat.
    let names = "overflow overflow-again shared-race bad-device leak";
    let xml = saved(options, program(), names, 4);
    for part in ["<kind>Precise</kind>", "<text>Invalid __global__ write of size 4 bytes</text>", "store&lt;int&gt;"] {
        assert!(xml.contains(part), "{xml}");
    }
    for options in [options, "--report-api-errors all"] {
        let ran = suppressing(&xml, options, program(), names);
        ran.assert_clean();
        assert!(ran.summary()["suppressions"].as_array().unwrap().iter().all(|rule| rule["findings"] != 0));
    }
    let ran = suppressing(&xml, options, program(), "global-race overread");
    assert_eq!(ran.kinds(), ["data-race", "out-of-bounds"]);
    let (options, names) =
        ("--recover --leak-check no", "double-free unwritten-branch unwritten-copy unwritten-result");
    suppressing(&saved(options, program(), names, 4), options, program(), names).assert_clean();
}

#[test]
fn one_file_has_the_records_of_every_process_however_it_ends() {
    assert!(saved("", runtime(), "bad-child overread", 2).contains("<func>sum</func>"));
    let empty = saved("", runtime(), "clean", 0);
    suppressing(&empty, "", runtime(), "overflow").assert_found("out-of-bounds", "fill");
}

#[test]
fn the_file_must_be_named_and_be_no_other() {
    scenarios("--xml", "clean").assert_says(0, "--xml is ignored: --save must name its file");
    scenarios("--save /dev/null", "clean").assert_says(0, "--save is ignored");
    scenarios("--xml --save /dev/null/a.xml", "clean").assert_says(2, "cannot write /dev/null/a.xml");
    let file = tempfile::NamedTempFile::new().unwrap();
    let both = format!("--xml --save {0} --suppressions {0}", file.path().display());
    scenarios(&both, "clean").assert_says(2, "is also an input");
}
