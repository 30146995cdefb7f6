//! Builds the shared libraries that `ptxsan run` puts in front of a program, for the command to embed.
//!
//! `cargo install` installs programs only, and stable cargo cannot depend on a `cdylib`, hence a nested cargo.
//! Setting `PTXSAN_SKIP_LIBRARIES` leaves them out, for a quicker build of a command that cannot `run`.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Each package, and the names under which programs look for its library.
const LIBRARIES: [(&str, &[&str]); 7] = [
    ("ptxsan-interpose", &["libcuda.so.1", "libcuda.so"]),
    ("ptxsan-cudart", &["libcudart.so.13", "libcudart.so"]),
    ("ptxsan-cudart-12", &["libcudart.so.12"]),
    ("ptxsan-cublas", &["libcublas.so.13", "libcublas.so"]),
    ("ptxsan-cublas-12", &["libcublas.so.12"]),
    ("ptxsan-cublaslt", &["libcublasLt.so.13", "libcublasLt.so"]),
    ("ptxsan-cublaslt-12", &["libcublasLt.so.12"]),
];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CLI").is_none() {
        return;
    }
    println!("cargo::rerun-if-env-changed=PTXSAN_SKIP_LIBRARIES");
    let linting = env::var("RUSTC_WORKSPACE_WRAPPER").is_ok_and(|wrapper| wrapper.contains("clippy"));
    let out = PathBuf::from(variable("OUT_DIR"));
    let (mut entries, mut hasher) = (String::new(), DefaultHasher::new());
    if !linting && env::var_os("PTXSAN_SKIP_LIBRARIES").is_none() {
        // Beside `build/`, so that the builds of one profile with different features share it.
        let folder = build(out.ancestors().nth(3).unwrap_or(&out).join("libraries"));
        for (package, names) in LIBRARIES {
            let built = folder.join(format!("lib{}", package.replace('-', "_")));
            let bytes = fs::read(built.with_extension("so")).expect("cargo built the library");
            hasher.write(&bytes);
            fs::write(out.join(names[0]), bytes).expect("OUT_DIR can be written");
            entries += &format!("(&{names:?}, include_bytes!({:?})),", out.join(names[0]));
            let sources = fs::read_to_string(built.with_extension("d")).expect("cargo lists the sources");
            for source in sources.trim().replace("\\ ", "\0").split(' ').skip(1) {
                println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
            }
        }
        println!("cargo::rerun-if-changed=Cargo.toml");
        println!("cargo::rerun-if-changed=Cargo.lock");
    }
    let code = format!("Embedded {{ hash: {:#x}, files: &[{entries}] }}", hasher.finish());
    fs::write(out.join("libraries.rs"), code).expect("OUT_DIR can be written");
}

/// Builds the libraries in the outer build's profile, and returns the folder that holds them.
fn build(target_folder: PathBuf) -> PathBuf {
    let (target, folder) = (variable("TARGET"), variable("PROFILE"));
    let profile = if folder == "release" { "release" } else { "dev" };
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--profile", profile, "--target", &target, "--target-dir"]).arg(&target_folder);
    // Our own frames are left out of reports, so their lines would only take room.
    cargo.args(["--config", &format!("profile.{profile}.debug=false")]);
    cargo.args(["--config", &format!("profile.{profile}.strip='debuginfo'")]);
    cargo.args(LIBRARIES.iter().flat_map(|(package, _)| ["--package", package]));
    // A build folder shared with the outer cargo would wait for its lock for ever.
    cargo.env("CARGO_BUILD_BUILD_DIR", &target_folder).env_remove("RUSTC_WORKSPACE_WRAPPER");
    let status = cargo.stdout(std::io::stderr()).status().expect("cargo can be started");
    assert!(status.success(), "the shared libraries did not build");
    target_folder.join(target).join(folder)
}
