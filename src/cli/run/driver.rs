//! Which driver a run gets. The interposer takes NVIDIA's name, so it must be told the path of NVIDIA's library.

use std::path::PathBuf;

use anyhow::{Result, bail};
use ptxsan::{DeviceChoice, Error};
use ptxsan_host_rt::{find_gpu, library_at};
use ptxsan_run_protocol::Plan;

/// The path of the GPU's driver, or `None` for the CPU device; and why there is no GPU, if one was looked for.
pub fn choose(choice: DeviceChoice) -> Result<(Option<PathBuf>, Option<String>)> {
    if choice == DeviceChoice::Cpu {
        return Ok((None, None));
    }
    // Inside another run, `libcuda.so.1` is that run's interposer.
    let found = match Plan::inherited() {
        Ok(outer) => outer.driver.ok_or(Error::NoGpu("the run around this one has none".into())),
        Err(_) => find_gpu().and_then(|driver| {
            let path = library_at(driver.get_proc_address() as usize).and_then(|path| std::path::absolute(path).ok());
            path.ok_or(Error::NoGpu("its library has no path".into()))
        }),
    };
    match found {
        Ok(path) => Ok((Some(path), None)),
        Err(error) if choice == DeviceChoice::Gpu => bail!(error),
        Err(error) => Ok((None, Some(error.to_string()))),
    }
}
