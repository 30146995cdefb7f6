//! Gets nvcc, ptxas, nvdisasm and cuBLAS from NVIDIA's wheels, and CMake and Ninja from theirs.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ptxsan_test_toolkit::{HOME_VARIABLE, cmake_folder, expected_home, nvtx_folder, runtime_12_folder, wheels_folder};

use crate::process::run;

/// All are pinned: nvcc's wheel would take a newer NVVM, whose PTX its own ptxas refuses.
const WHEELS: [&str; 7] = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-nvdisasm==13.2.86",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cublas==13.1.0.3",
];

const NVTX: &str = "nvidia-nvtx==13.0.85";
const RUNTIME_12: &str = "nvidia-cuda-runtime-cu12==12.9.79";
const CMAKE: [&str; 2] = ["cmake==4.1.2", "ninja==1.13.0"];

/// The toolkit's folder, downloaded unless it is there or the environment names another.
pub fn get() -> Result<PathBuf> {
    let home = expected_home();
    if let Some(file) =
        ["bin/nvcc", "bin/nvdisasm", "include/cublas_v2.h"].into_iter().find(|file| !home.join(file).exists())
    {
        ensure!(env::var_os(HOME_VARIABLE).is_none(), "{HOME_VARIABLE} is {}, which has no {file}", home.display());
        download().with_context(|| {
            format!("cannot get NVIDIA's wheels: install Python's pip, or set {HOME_VARIABLE} to a CUDA 13 toolkit")
        })?;
    }
    for (wheels, folder) in
        [(&[NVTX][..], nvtx_folder()), (&[RUNTIME_12], runtime_12_folder()), (&CMAKE, cmake_folder())]
    {
        if !folder.exists() {
            let unfinished = install(wheels, &folder);
            fs::rename(unfinished.with_context(|| format!("cannot get {}: install Python's pip", wheels[0]))?, folder)?;
        }
    }
    Ok(home)
}

/// Unpacks wheels beside `folder`, and returns the place, which is to be renamed once it is complete.
fn install(wheels: &[&str], folder: &Path) -> Result<PathBuf> {
    let unfinished = folder.with_added_extension("part");
    crate::process::remove_folder(&unfinished)?;
    eprintln!("downloading {} into {}", wheels.join(" "), folder.display());
    let pip = ["-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:", "--target"];
    run(Command::new("python3").args(pip).arg(&unfinished).args(wheels))?;
    Ok(unfinished)
}

fn download() -> Result<()> {
    let unfinished = install(&WHEELS, &wheels_folder())?;
    // nvcc looks for these, and wheels cannot hold links.
    symlink("lib", unfinished.join("nvidia/cu13/lib64"))?;
    for library in ["libcudart.so", "libcublas.so", "libcublasLt.so"] {
        symlink(format!("{library}.13"), unfinished.join("nvidia/cu13/lib").join(library))?;
    }
    crate::process::remove_folder(&wheels_folder())?;
    Ok(fs::rename(unfinished, wheels_folder())?)
}
