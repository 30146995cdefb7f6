//! Has each Python of a run start with `python/startup/`, which gets PTX out of its compilers and adapts PyTorch.

use std::process::Command;
use std::{env, fs, io};

use ptxsan_run_protocol::{FINDINGS_VARIABLE, Plan};

macro_rules! modules {
    ($($path:literal)*) => {
        [$((concat!($path, ".py"), include_str!(concat!("../../../python/startup/", $path, ".py")))),*]
    };
}

const STARTUP: &[(&str, &str)] = &modules! {
    "sitecustomize" "_ptxsan_torch/__init__" "_ptxsan_torch/allocator" "_ptxsan_torch/attention" "_ptxsan_torch/call"
    "_ptxsan_torch/capture" "_ptxsan_torch/cuda" "_ptxsan_torch/generators" "_ptxsan_torch/normalization"
    "_ptxsan_torch/operators" "_ptxsan_torch/precision" "_ptxsan_torch/recurrent" "_ptxsan_torch/staging"
    "_ptxsan_torch/strides" "_ptxsan_torch/substitutes"
};

/// Writes the modules under the run's folder, and puts them on the path of `command`.
pub fn hook(command: &mut Command, plan: &Plan) -> io::Result<()> {
    let folder = plan.folder.join("python");
    fs::create_dir_all(folder.join("_ptxsan_torch"))?;
    STARTUP.iter().try_for_each(|(path, text)| fs::write(folder.join(path), text))?;
    let inherited = env::var_os("PYTHONPATH").unwrap_or_default();
    command.env("PYTHONPATH", super::environment::joined([folder.as_os_str(), &inherited]));
    command.env("PTXSAN_RUN_DEVICE", plan.device());
    // A run that one of pytest's tests starts has a verdict of its own.
    command.env_remove(FINDINGS_VARIABLE);
    Ok(())
}
