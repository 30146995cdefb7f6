//! The GPU bundle: `kernels-tests/bundle/run`, and one archive of all that it runs.
//!
//! The programs come from the tests' own build. One solid archive keeps the bundle small, since each program of the
//! corpus has its own copy of the static CUDA runtime.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ptxsan_test_toolkit::{nvcc, prebuild, repository, target_folder, tool};
use serde_json::Value;

use crate::process::{cargo, output, remove_folder, run};

const LIMIT: u64 = 40 << 20;
const ARCHIVE: &str = "programs.tar.xz";

/// A target of the workspace that the bundle carries. The script runs every program in `tests/`.
struct Program {
    kind: &'static str,
    name: &'static str,
    folder: &'static str,
    /// Its tests look for its own lines in host stacks.
    needs_lines: bool,
}

const PROGRAMS: &[Program] = &[
    Program { kind: "bin", name: "ptxsan", folder: "bin", needs_lines: false },
    Program { kind: "example", name: "bench", folder: "bin", needs_lines: false },
    Program { kind: "example", name: "matrix", folder: "bin", needs_lines: false },
    Program { kind: "test", name: "end_to_end", folder: "tests", needs_lines: true },
    Program { kind: "test", name: "exec", folder: "tests", needs_lines: false },
];

/// Makes `target/gpu-bundle/` anew, of programs built with this cargo profile.
pub fn make(profile: &str) -> Result<()> {
    let toolkit = crate::toolkit::get()?;
    let bundle = target_folder().join("gpu-bundle");
    let contents = bundle.join("contents");
    remove_folder(&bundle)?;
    add_programs(&contents, profile)?;
    prebuild(&contents.join("kernels"))?;
    for program in ["bin/bench", "bin/matrix"] {
        run(Command::new(contents.join(program)).arg("--prebuild").arg(contents.join("kernels")))?;
    }
    // With the flags of `tests/run/`, so that the two share one build.
    let scenarios = repository().join("tests/run/programs/runtime.cu");
    copy(&nvcc(&scenarios, &["-arch=sm_80", "-lineinfo", "-g", "-cudart", "shared"]), &contents.join("bin"))?;
    for runtime in ["static", "shared"] {
        let flags = ["-arch=sm_80", "-lineinfo", "-cudart", runtime];
        let program = nvcc(&repository().join("kernels-tests/bundle/smoke.cu"), &flags);
        fs::copy(program, contents.join(format!("bin/smoke-{runtime}")))?;
    }
    copy(&repository().join("kernels-tests/bundle/smoke"), &contents)?;
    add_corpus(&contents)?;
    copy(&repository().join("kernels-tests/bundle/frameworks"), &contents.join("python"))?;
    for example in ["cupy_app.py", "numba_app.py", "torch_app.py"] {
        copy(&repository().join("examples/python").join(example), &contents.join("python"))?;
    }
    copy(&toolkit.join("lib64/libcudart.so.13"), &contents.join("nvidia"))?;

    let mut tar = Command::new("tar");
    // The programs share most of their code, which only a long dictionary finds.
    tar.env("XZ_OPT", "--lzma2=preset=2,dict=64MiB --threads=0")
        .args(["--create", "--xz", "--sort=name", "--file"])
        .arg(bundle.join(ARCHIVE));
    run(tar.arg("--directory").arg(&contents).arg("."))?;
    remove_folder(&contents)?;
    copy(&repository().join("kernels-tests/bundle/run"), &bundle)?;

    let size = fs::metadata(bundle.join(ARCHIVE))?.len();
    ensure!(size < LIMIT, "the bundle has {size} bytes, and may have {} MiB", LIMIT >> 20);
    println!("{}: {:.1} MiB", bundle.display(), size as f64 / f64::from(1 << 20));
    Ok(())
}

fn add_programs(contents: &Path, profile: &str) -> Result<()> {
    let messages = output(cargo().args([
        "test",
        "--workspace",
        "--no-run",
        "--profile",
        profile,
        "--message-format=json-render-diagnostics",
    ]))?;
    let messages = messages.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    for Program { kind, name, folder, needs_lines } in PROGRAMS {
        let is_it = |message: &&Value| {
            let (target, is_test) = (&message["target"], message["profile"]["test"] == true);
            target["name"] == *name && target["kind"][0] == *kind && is_test == (*kind == "test")
        };
        let built = messages.iter().filter(is_it).find_map(|message| message["executable"].as_str());
        let built = built.with_context(|| format!("cargo built no {kind} called {name}"))?;
        let folder = contents.join(folder);
        fs::create_dir_all(&folder)?;
        let strip = if *needs_lines { None } else { Some("--strip-debug") };
        run(Command::new("objcopy").args(strip).arg(built).arg(folder.join(name)))?;
    }
    Ok(())
}

fn add_corpus(contents: &Path) -> Result<()> {
    let corpus = repository().join("kernels-tests/corpus");
    run(Command::new("cp").arg("--recursive").arg(&corpus).arg(contents))?;
    for flag in ["--cudart=shared", "--cudart=static", "-G"] {
        eprintln!("building the corpus with {flag}");
        let mut check = Command::new("python3");
        check.arg(corpus.join("check")).args(["--build-only", flag, "--nvcc"]).arg(tool("nvcc"));
        for program in output(&mut check)?.lines() {
            copy(Path::new(program), &contents.join("corpus-builds"))?;
        }
    }
    Ok(())
}

fn copy(file: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let name = file.file_name().context("a file has a name")?;
    fs::copy(file, folder.join(name)).map(drop).with_context(|| format!("cannot copy {}", file.display()))
}
