//! `ptxsan doctor`: tries each device with a kernel that has a known fault, and says how to mend what is missing.

use std::process::Command;

use anyhow::{Result, ensure};
use ptxsan::{Device, DeviceChoice, Kind, Options, Shape};
use ptxsan_host_rt::driver::{CUdevice_attribute, Driver};
use ptxsan_host_rt::{DriverCall, Escaped, Output, device_attribute, device_sm, devices, find_gpu};

use super::TROUBLE;
use super::run::Libraries;

/// Each thread writes its own index.
const PROBE: &str = ".version 6.3\n.target sm_75\n.address_size 64
.visible .entry probe(.param .u64 out) {
    .reg .b32 %r; .reg .b64 %rd<2>;
    ld.param.u64 %rd0, [out];
    cvta.to.global.u64 %rd0, %rd0;
    mov.u32 %r, %tid.x;
    mul.wide.u32 %rd1, %r, 4;
    add.s64 %rd1, %rd0, %rd1;
    st.global.u32 [%rd1], %r;
    ret;
}";

pub fn run() -> Result<u8> {
    let mut output = Output::stderr();
    let mut line = |topic: &str, text: &str| output.say(format_args!("{topic:<12}{}", Escaped(text)));
    let mut broken = false;
    let mut tried = |device, ordinal| match probe(device, ordinal) {
        Ok(name) => format!("ok: {name} ran a test kernel and caught its overflow"),
        Err(error) => {
            broken = true;
            format!("BROKEN: {error:#}")
        }
    };

    line("ptxsan", env!("CARGO_PKG_VERSION"));
    for ordinal in ordinals(&ptxsan_cpu_device::driver()) {
        line("CPU device", &tried(DeviceChoice::Cpu, ordinal));
    }
    match find_gpu() {
        Ok(driver) => {
            for ordinal in ordinals(&driver) {
                line(&format!("GPU {ordinal}"), &tried(DeviceChoice::Gpu, ordinal));
                let facts = describe_gpu(&driver, ordinal).unwrap_or_else(|error| vec![error.to_string()]);
                facts.iter().for_each(|fact| line("", fact));
            }
        }
        Err(error) => {
            line("GPU", &error.to_string());
            line("", "to use one, install NVIDIA's driver for CUDA 12 or later; in a container, pass --gpus all");
            line("", "until then kernels run on the CPU device");
        }
    }
    match tempfile::tempdir().map_err(Into::into).and_then(|scratch| Libraries::unpack(scratch.path())) {
        Ok(libraries) if libraries.driver().exists() => line("run", &format!("ok: {}", libraries.driver().display())),
        Ok(_) => line("run", "ok, but nothing is cached between runs; set PTXSAN_CACHE_DIR to a writable folder"),
        Err(error) => line("run", &format!("unavailable: {error:#}")),
    }
    match nvcc_release() {
        Some(release) => line("nvcc", &format!("ok: {release}; build with -lineinfo -g for source lines")),
        None => line("nvcc", "not on PATH: ptxsan does not need it, but building CUDA C++ does"),
    }
    Ok(if broken { TROUBLE } else { 0 })
}

/// At least one, so that a driver which cannot count still has its test, and fails it.
fn ordinals(driver: &Driver) -> std::ops::Range<u32> {
    // SAFETY: the call takes no pointer.
    let _ = unsafe { driver.cuInit(0) };
    0..devices(driver).map_or(0, |all| all.len() as u32).max(1)
}

/// The device's name, if it computes the right values and reports the one overflow.
fn probe(choice: DeviceChoice, ordinal: u32) -> Result<String> {
    let device = Device::open(&Options::default().device(choice).ordinal(ordinal))?;
    let out = device.alloc::<u32>(3)?;
    let outcome = device.load(PROBE)?.kernel("probe")?.launch(Shape::linear(1, 4), &[out.arg()])?;
    let found: Vec<_> = outcome.reports.iter().map(|report| (report.kind, report.thread)).collect();
    ensure!(found == [(Kind::OutOfBounds, Some([3, 0, 0]))], "a test kernel's one overflow gave the reports {found:?}");
    ensure!(out.to_vec()? == [0, 1, 2], "a test kernel computed wrong values");
    Ok(device.name().into())
}

fn describe_gpu(driver: &Driver, ordinal: u32) -> ptxsan::Result<Vec<String>> {
    let mut device = 0;
    // SAFETY: `device` is valid for a write.
    unsafe { driver.cuDeviceGet(&mut device, ordinal as i32) }.of("cuDeviceGet")?;
    let mut version = 0;
    // SAFETY: `version` is valid for a write.
    unsafe { driver.cuDriverGetVersion(&mut version) }.of("cuDriverGetVersion")?;
    let mut facts = vec![format!(
        "sm_{}, with a driver for CUDA {}.{}; PTX from a later toolkit needs a later driver",
        device_sm(driver, device)?,
        version / 1000,
        version % 1000 / 10
    )];
    if device_attribute(driver, device, CUdevice_attribute::PAGEABLE_MEMORY_ACCESS)? != 0 {
        facts.push(
            "it may touch pageable host memory, so wild pointers are not reported; --device cpu reports them".into(),
        );
    }
    Ok(facts)
}

fn nvcc_release() -> Option<String> {
    let printed = Command::new("nvcc").arg("--version").output().ok()?.stdout;
    String::from_utf8_lossy(&printed).lines().find(|line| line.contains("release")).map(String::from)
}
