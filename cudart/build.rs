//! Gives the library the soname and the symbol version of NVIDIA's. The packages in `cublas/` use it too.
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
    let (library, version) = package.split_once('-').unwrap_or((&package, "13"));
    let soname = format!("{library}.so.{version}");
    println!("cargo::rerun-if-env-changed=RUSTC");
    println!("cargo::rustc-check-cfg=cfg(versioned)");
    println!("cargo::rustc-env=SONAME={soname}");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname},-Bsymbolic,-z,nodelete");

    if let Some(folder) = bundled_lld() {
        println!("cargo::rustc-cdylib-link-arg=-B{}", folder.display());
    } else if Command::new("ld.lld").arg("--version").output().is_err() {
        println!("cargo::warning=without LLD, {soname} has no symbol versions, and the loader will say so");
        return Ok(());
    }
    let script = PathBuf::from(env::var("OUT_DIR")?).join("versions");
    fs::write(&script, format!("{soname} {{}};\n"))?;
    println!("cargo::rustc-cfg=versioned");
    println!("cargo::rustc-cdylib-link-arg=-fuse-ld=lld");
    println!("cargo::rustc-cdylib-link-arg=-Wl,--version-script={}", script.display());
    Ok(())
}
