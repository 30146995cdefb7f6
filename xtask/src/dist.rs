//! The wheel and the tarball. Both hold one tree, laid out as under `/usr/local`; the wheel adds the Python package.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use ptxsan_test_toolkit::{repository, target_folder};

use crate::process::{cargo, output, remove_folder, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DOCUMENTS: [&str; 3] = ["LICENSE-APACHE", "LICENSE-MIT", "README.md"];
/// Each shell, and where below `share/` it looks.
const COMPLETIONS: [(&str, &str, &str); 3] = [
    ("bash", "bash-completion/completions", "ptxsan"),
    ("fish", "fish/vendor_completions.d", "ptxsan.fish"),
    ("zsh", "zsh/site-functions", "_ptxsan"),
];

/// Makes `target/dist/` anew: of an optimized command, or of the one that the tests use.
pub fn make(release: bool) -> Result<()> {
    // With --workspace, features are resolved as for the tests, so the two share one build.
    let (profile, flag) = if release { ("release", "--release") } else { ("debug", "--workspace") };
    run(cargo().args(["build", flag, "--bin", "ptxsan"]))?;

    let dist = target_folder().join("dist");
    let name = format!("ptxsan-{VERSION}-{}-linux-gnu", std::env::consts::ARCH);
    let tree = dist.join(&name);
    remove_folder(&dist)?;
    lay_out(&target_folder().join(profile).join("ptxsan"), &tree)?;

    let mut tar = Command::new("tar");
    tar.current_dir(&dist).args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    run(tar.args(["--file", &format!("{name}.tar.gz"), &name]))?;
    make_wheel(&tree, &dist)?;
    remove_folder(&tree)?;
    for file in dist.read_dir()? {
        println!("{}", file?.path().display());
    }
    Ok(())
}

/// Makes `tree` the Python project that `python/pyproject.toml` describes, and has pip build it.
fn make_wheel(tree: &Path, dist: &Path) -> Result<()> {
    let project = ["python/pyproject.toml", "python/hatch_build.py", "python/ptxsan"];
    run(Command::new("cp").current_dir(repository()).arg("--recursive").args(project).args(DOCUMENTS).arg(tree))?;
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir"]).args([dist, tree]);
    run(pip.env("PTXSAN_VERSION", VERSION))
}

fn lay_out(command: &Path, tree: &Path) -> Result<()> {
    let place = |folder: &str, file: &str| fs::create_dir_all(tree.join(folder)).map(|()| tree.join(folder).join(file));
    run(Command::new("objcopy").arg("--strip-debug").arg(command).arg(place("bin", "ptxsan")?))?;
    fs::copy(repository().join("include/ptxsan.h"), place("include", "ptxsan.h")?)?;
    for document in DOCUMENTS {
        fs::copy(repository().join(document), place("share/doc/ptxsan", document)?)?;
    }
    for (shell, folder, file) in COMPLETIONS {
        let script = output(Command::new(command).args(["completions", shell]))?;
        fs::write(place(&format!("share/{folder}"), file)?, script + "\n")?;
    }
    Ok(())
}
