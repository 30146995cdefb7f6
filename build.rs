//! Links each shared library that `ptxsan run` puts in front of a program as NVIDIA links its own: with the same soname,
//! under which a preloaded library wins over every search path, and the same symbol version. The packages in
//! `interpose/`, `cudart/` and `cublas/` share it.
//!
//! rustc hands the linker a version script of its own, and only LLD takes a second one. Rust from rustup brings
//! LLD. Without it the symbols have no version: programs run, but the loader warns.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn bundled_lld() -> Option<PathBuf> {
    let sysroot = Command::new(env::var_os("RUSTC")?).arg("--print=sysroot").output().ok()?.stdout;
    let sysroot = PathBuf::from(String::from_utf8(sysroot).ok()?.trim_end());
    Some(sysroot.join("lib/rustlib").join(env::var_os("HOST")?).join("bin/gcc-ld")).filter(|folder| folder.is_dir())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let package = env::var("CARGO_PKG_NAME")?.replace("ptxsan-", "lib").replace("cublaslt", "cublasLt");
    let is_driver = package == "libinterpose";
    let (library, version) =
        if is_driver { ("libcuda", "1") } else { package.split_once('-').unwrap_or((&package, "13")) };
    let soname = format!("{library}.so.{version}");
    println!("cargo::rerun-if-env-changed=RUSTC");
    println!("cargo::rustc-check-cfg=cfg(versioned)");
    println!("cargo::rustc-env=SONAME={soname}");
    // Not `rustc-cdylib-link-arg`, which would reach the shared libraries of whoever depends on ptxsan.
    println!("cargo::rustc-link-arg=-Wl,-soname,{soname},-Bsymbolic,-z,nodelete");
    // Our own frames are left out of reports, so their lines would only take room.
    println!("cargo::rustc-link-arg=-Wl,--strip-debug");
    if is_driver {
        return Ok(());
    }

    if library == "libcublas" {
        // Triton finds cuBLASLt's functions through its handle of cuBLAS. An empty library gives the linker the name.
        let name = format!("libcublasLt.so.{version}");
        let empty = PathBuf::from(env::var("OUT_DIR")?).join(&name);
        let mut linker = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
        linker.args(["-shared", "-nostdlib", "-xc", "/dev/null", &format!("-Wl,-soname,{name}"), "-o"]).arg(&empty);
        if !linker.status()?.success() {
            return Err(format!("{linker:?} failed").into());
        }
        println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN,--no-as-needed");
        println!("cargo::rustc-link-arg={}", empty.display());
    }

    if let Some(folder) = bundled_lld() {
        println!("cargo::rustc-link-arg=-B{}", folder.display());
    } else if Command::new("ld.lld").arg("--version").output().is_err() {
        println!("cargo::warning=without LLD, {soname} has no symbol versions, and the loader will say so");
        return Ok(());
    }
    let script = PathBuf::from(env::var("OUT_DIR")?).join("versions");
    fs::write(&script, format!("{soname} {{}};\n"))?;
    println!("cargo::rustc-cfg=versioned");
    println!("cargo::rustc-link-arg=-fuse-ld=lld");
    println!("cargo::rustc-link-arg=-Wl,--version-script={}", script.display());
    Ok(())
}
