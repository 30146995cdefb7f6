//! `ptxsan launch`, `instrument` and `doctor`, as a user runs them.

use std::fs;
use std::path::Path;
use std::process::Command;

use ptxsan_test_toolkit::{assemble, nvcc_ptx};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{SOURCE, line_of, ptx};

const OVERFLOW: &str =
    "--kernel saxpy --grid 4 --block 256 --arg f32[1000] --arg f32[1024]=1 --arg f32:2 --arg i32:1024";
const FILL: &str = "--kernel ns::fill<int> --grid 1 --block 4 --arg i32[4] --arg i32:7";

/// A folder with `k.ptx` in it, to run commands in.
struct Folder(TempDir);

struct Ran {
    status: i32,
    text: String,
    findings: Vec<Value>,
    summary: Value,
}

impl Folder {
    fn new() -> Self {
        Self::with(&ptx())
    }

    fn with(ptx: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("k.ptx", ptx);
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap_or_default()
    }

    fn ptxsan(&self, args: &str, environment: &str) -> Ran {
        self.write("report.jsonl", "");
        let mut command = Command::new(env!("CARGO_BIN_EXE_ptxsan"));
        command.current_dir(&self.0).args(args.split(' ')).env("PTXSAN_OPTIONS", environment);
        let output = command.output().unwrap();
        assert_eq!(output.stdout, b"", "people's text goes to standard error");
        let dumped = self.read("dump/k.checked.ptx");
        if !dumped.is_empty() {
            assemble(std::str::from_utf8(&dumped).unwrap());
        }
        let report = String::from_utf8(self.read("report.jsonl")).unwrap();
        let mut findings: Vec<Value> = report.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let summary = findings.pop().unwrap_or_default();
        Ran {
            status: output.status.code().unwrap(),
            text: String::from_utf8(output.stderr).unwrap(),
            findings,
            summary,
        }
    }

    fn launch(&self, args: &str) -> Ran {
        self.ptxsan(&format!("launch k.ptx {args}"), "device=cpu:report=report.jsonl:dump_ptx=dump")
    }
}

impl Ran {
    #[track_caller]
    fn ends(self, status: i32, words: &str) -> Self {
        assert!(self.status == status && self.text.contains(words), "exit {}:\n{}", self.status, self.text);
        self
    }
}

#[test]
fn an_overflow_is_told_in_text_and_in_json() {
    let folder = Folder::new();
    let ran = folder.launch(&format!("{OVERFLOW} --recover --stats")).ends(1, "ptxsan: 2 errors in 1 launch");
    let line = line_of("saxpy");
    let text = format!(
        "error: out-of-bounds write of 4 bytes in global memory
  --> {SOURCE}:{line}, in saxpy(float*, float const*, float, int)
   |
 {line} |     y[i] = a * x[i] + y[i]; // @saxpy
   |
   = block (3,0,0), thread (232,0,0), and 23 more hits at this line
   = the address is 0 bytes past the end of a 4,000-byte allocation (argument 0), reached through parameter 0

"
    );
    assert!(ran.text.contains(&text), "{}", ran.text);

    let mut write = ran.findings[1].clone();
    assert!(write["address"].take().as_str().unwrap().starts_with("0x"));
    assert!(write["process"].take()["pid"].is_u64());
    let expected = json!({"type": "finding", "kind": "out-of-bounds", "space": "global", "access": "write", "size": 4,
        "process": null,
        "address": null, "count": 24, "kernel": "saxpy(float*, float const*, float, int)", "block": [3, 0, 0],
        "thread": [232, 0, 0], "frames": [{"function": "saxpy", "file": SOURCE, "line": line}], "parameter": 0,
        "object": {"name": "argument 0", "size": 4000, "offset": 4000, "allocated": [], "freed": []}});
    assert_eq!(write, expected);
    assert_eq!((&ran.findings[0]["access"], &ran.summary["findings"]), (&json!("read"), &json!(2)));
    assert!(ran.summary["stats"]["executed_instructions"].as_u64().unwrap() > 1024);
    assert!(!folder.read("dump/k.checked.ptx").is_empty());
}

#[test]
fn abort_is_the_default_and_the_exit_status_can_be_chosen() {
    let ran =
        Folder::new().launch(&format!("{OVERFLOW} --error-exitcode 7 --save 0=y.npy")).ends(7, "y.npy is not saved");
    assert_eq!((ran.findings.len(), ran.summary.get("stats")), (1, None));
}

#[test]
fn a_full_ring_counts_what_it_drops() {
    let ran = Folder::new().launch(&format!("{OVERFLOW} --recover --max-reports 1")).ends(1, "1 more report dropped");
    assert_eq!((ran.findings.len(), &ran.summary["dropped"]), (1, &json!(1)));
}

#[test]
fn a_saved_buffer_can_be_loaded_again() {
    let folder = Folder::new();
    folder.launch("--kernel ramp --grid 1 --block 8 --arg {i16:3;i32[3];i32:3}").ends(0, "no errors in 1 launch");
    let saxpy = "--kernel saxpy --grid 1 --block 2 --save 0=y.npy --arg";
    folder.launch(&format!("{saxpy} f32[]=1,2 --arg f32[2]=10 --arg f32:2 --arg i32:2")).ends(0, "no errors");
    folder.launch(&format!("{saxpy} f32[]@y.npy --arg f32[]@y.npy --arg f32:0.5 --arg i32:2")).ends(0, "no errors");
    assert!(folder.read("y.npy").ends_with(bytemuck::cast_slice(&[31.5_f32, 33.0])));
}

#[test]
fn instrumented_ptx_keeps_its_own_mode() {
    let folder = Folder::new();
    folder.write("plain.ptx", &format!("\u{feff}{}\0", ptx().replace('\n', "\r\n")));
    folder.ptxsan("instrument plain.ptx -o k.ptx --recover --checks calls", "").ends(0, "");
    assert_eq!(folder.launch(OVERFLOW).ends(1, "2 errors").findings[1]["count"], 24);
}

#[test]
fn the_command_line_overrides_the_environment() {
    let environment = "device=cpu:recover=1:error_exitcode=5";
    Folder::new().ptxsan(&format!("launch k.ptx {OVERFLOW} --error-exitcode 6"), environment).ends(6, "2 errors");
    Folder::new().ptxsan("doctor", "recovr=1").ends(2, "PTXSAN_OPTIONS: there is no option `recovr`");
}

#[test]
fn a_generated_suppression_hides_its_finding() {
    let folder = Folder::new();
    let ran = folder.launch(&format!("{OVERFLOW} --gen-suppressions")).ends(1, "\nout-of-bounds:saxpy\n");
    let rules: Vec<_> = ran.text.lines().filter(|line| line.starts_with(['#', 'o'])).collect();
    folder.write("known", &rules.join("\n"));
    let ran =
        folder.launch(&format!("{OVERFLOW} --suppressions known")).ends(0, "`out-of-bounds:saxpy` hid 2 findings");
    assert_eq!(ran.summary["suppressed"], 2);
    folder.write("known", "misaligned:saxpy\n*:fill");
    folder.launch(&format!("{OVERFLOW} --suppressions known")).ends(1, "1 error");
}

#[test]
fn files_as_they_are_really_saved_work_like_clean_ones() {
    let folder = Folder::new();
    let saved = |name: &str, comment: &[u8], text: &str| {
        let path = folder.0.path().join(name);
        fs::write(
            &path,
            [b"\xef\xbb\xbf", comment, b" caf\xe9\r\n", text.replace('\n', "\r\n").as_bytes(), b"\0"].concat(),
        )
        .unwrap();
        path
    };
    let (module, rules) = (saved("mön noyau.ptx", b"//", &ptx()), saved("déjà vu", b"#", "out-of-bounds:saxpy\n"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_ptxsan"));
    command.arg("launch").arg(module).args(OVERFLOW.split(' ')).args(["--device", "cpu", "--suppressions"]).arg(rules);
    let output = command.env_remove("PTXSAN_OPTIONS").output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains("`out-of-bounds:saxpy` hid 2 findings"), "{text}");
}

#[test]
fn an_unchecked_kernel_is_listed_and_can_fail_the_run() {
    let folder = Folder::new();
    let ran = folder.launch(&format!("{FILL} --checks none")).ends(0, "not fully checked: void ns::fill<int>");
    assert_eq!(ran.summary["unchecked"][0]["kernel"], "void ns::fill<int>(int*, int)");
    folder.launch(&format!("{FILL} --checks none --require-checked")).ends(2, "ran unchecked");
    folder.launch(&format!("{FILL} --checks none --require-checked=sax*")).ends(0, "no errors");
    folder.launch(&format!("{FILL} --require-checked")).ends(0, "no errors");
}

#[test]
fn without_lines_a_report_names_the_ptx_line_and_the_flag() {
    let bare = nvcc_ptx(Path::new(SOURCE), &["-arch=sm_80"]);
    let ran = Folder::with(&bare).launch(&FILL.replace("[4]", "[3]")).ends(1, "build with -lineinfo");
    let line = ran.findings[0]["frames"][0]["ptx_line"].as_u64().unwrap();
    assert!(bare.lines().nth(line as usize - 1).unwrap().contains("st.global"));
    ran.ends(1, &format!("--> PTX line {line}, in void ns::fill<int>(int*, int)"));
}

#[test]
fn a_fault_that_no_check_caught_is_not_a_clean_run() {
    let ran = Folder::new().launch("--kernel stop --grid 1 --block 1 --checks none").ends(2, "which no check caught");
    assert!(!ran.text.contains("no errors") && ran.summary["failures"].as_array().unwrap().len() == 1, "{}", ran.text);
}

#[test]
fn bad_input_is_named() {
    let folder = Folder::new();
    for (args, words) in [
        ("--kernel sxpy", "no kernel is named `sxpy`; the module has saxpy(float*, float const*, float, int)"),
        ("--kernel fill", "more than one kernel is named `fill`: void ns::fill<"),
        ("--stats", "choose a kernel with --kernel; the module has saxpy("),
        (
            "--kernel saxpy",
            "expected 4 arguments, got 0: the kernel saxpy(float*, float const*, float, int) takes (u64,",
        ),
        (
            "--kernel ns::fill<int> --arg i32[1] --arg f32:1",
            "argument 1 is a float of 32 bits, but the parameter is u32",
        ),
        ("--kernel ramp --arg i32[1]", "argument 0 is a pointer, but the parameter is 24 bytes"),
        ("--kernel look_up --arg i32[1] --save 1=out.npy", "--save 1: there are 1 arguments"),
        ("--kernel look_up --arg i32[1] --save 0=k.ptx", "k.ptx is also an input"),
        ("--kernel look_up --arg i32[1000000000000]", "cannot allocate it: cuMemAlloc failed with CUDA_ERROR_OUT_OF"),
        ("--kernel stop --block 2048", "refuses to launch stop() with grid [1, 1, 1], block [2048, 1, 1]"),
        ("--kernel stop --block 32,33", "it can have at most 1024 threads in a block"),
        ("--kernel stop --grid 1,65536", "it can have at most 65535 blocks along y"),
        ("--kernel look_up --arg i32[1] --save 0=a.npy --save 0=./a.npy", "a.npy is named for two outputs"),
        ("--kernel ramp --arg {i16:3;i32[]@report.jsonl;i32:3}", "report.jsonl is also an input"),
        ("--kernel stop --block 0", "one to three numbers from 1 up"),
        ("--kernel stop --suppressions nowhere", "cannot read nowhere"),
    ] {
        folder.launch(&format!("--grid 1 --block 1 {args}")).ends(2, words);
    }
}

#[test]
fn broken_ptx_is_named_by_its_line() {
    let folder =
        Folder::with(".version 7.0\n.target sm_80\n.address_size 64\n.entry k() {\n  ld.global.u32 %r1, [;\n}\n");
    folder.launch("--grid 1 --block 1").ends(2, "k.ptx: line 5");
    folder.ptxsan("instrument k.ptx -o out.ptx", "").ends(2, "k.ptx: line 5");
    assert!(!folder.0.path().join("out.ptx").exists());
}

#[test]
fn an_instruction_that_the_device_refuses_is_named_by_the_line_of_the_input() {
    let folder = Folder::with(
        ".version 7.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p) {\n.reg .b64 %p;\n\
         ld.param.u64 %p, [p];\nst.u64 [%p], %p;\nfrob.b64 %p, %p;\nret;\n}\n",
    );
    for checks in ["inline", "calls", "none"] {
        let command = format!("launch k.ptx --grid 1 --block 1 --arg u64[1] --device cpu --checks {checks}");
        folder.ptxsan(&command, "").ends(2, "`frob.b64`, at PTX line 8, in k; block");
    }
}

#[test]
fn doctor_tries_the_cpu_device() {
    let ran = Folder::new().ptxsan("doctor", "").ends(0, "CPU device  ok");
    assert!(ran.text.contains("\nGPU "), "{}", ran.text);
}

#[test]
fn a_copy_of_a_tensor_map_runs_and_is_checked() {
    let folder = Folder::with(
        ".version 8.3\n.target sm_90\n.address_size 64\n.entry k(.param .u64 p) {\n.reg .b64 %p; .reg .b32 %t, %s;
         .shared .align 128 .b8 map[128]; ld.param.u64 %p, [p]; mov.u32 %t, %tid.x; mov.u32 %s, map;
         mad.lo.u32 %s, %t, 4, %s; st.shared.u32 [%s], %t; bar.warp.sync -1;
         tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%p], [map], 128;
         ret;\n}\n",
    );
    let launch = |args: &str| folder.launch(&format!("--grid 1 --block 32 {args}"));
    assert_eq!(launch("--arg u32[32] --save 0=map.npy").ends(0, "no errors").summary["unchecked"], json!([]));
    assert!(folder.read("map.npy").ends_with(&Vec::from_iter((0..32u32).flat_map(u32::to_le_bytes))));
    for mode in ["--arg u32[31]", "--arg u32[31] --recover"] {
        launch(mode).ends(1, "out-of-bounds write of 128 bytes in global memory\n  --> PTX line 8");
    }
}
