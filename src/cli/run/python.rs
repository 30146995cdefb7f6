//! Has each Python of a run start with `python/startup/sitecustomize.py`, which gets PTX out of its compilers.

use std::process::Command;
use std::{env, fs, io};

use ptxsan_host_rt::run::{FINDINGS_VARIABLE, Plan};

const STARTUP: &str = include_str!("../../../python/startup/sitecustomize.py");

/// Writes the module under the run's folder, and puts it on the path of `command`.
pub fn hook(command: &mut Command, plan: &Plan) -> io::Result<()> {
    let folder = plan.folder.join("python");
    fs::create_dir(&folder)?;
    fs::write(folder.join("sitecustomize.py"), STARTUP)?;
    let inherited = env::var_os("PYTHONPATH").unwrap_or_default();
    command.env("PYTHONPATH", super::environment::joined([folder.as_os_str(), &inherited]));
    command.env("PTXSAN_RUN_DEVICE", plan.device());
    // A run that one of pytest's tests starts has a verdict of its own.
    command.env_remove(FINDINGS_VARIABLE);
    Ok(())
}
