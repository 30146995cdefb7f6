//! Finding a driver's devices, and what they are. None of it takes a context.

use std::ffi::CStr;

use ptxsan_driver::{CUdevice, CUdevice_attribute, Driver};

use crate::error::{DriverCall, Error, Result};

/// NVIDIA's driver, initialized, if it has a GPU.
pub fn find_gpu() -> Result<Driver> {
    let driver = Driver::load().map_err(|error| Error::NoGpu(error.to_string()))?;
    let mut device = 0;
    // SAFETY: `device` is valid for a write.
    let found =
        unsafe { driver.cuInit(0).of("cuInit").and_then(|()| driver.cuDeviceGet(&mut device, 0).of("cuDeviceGet")) };
    found.map(|()| driver).map_err(|error| Error::NoGpu(error.to_string()))
}

/// The device's product name.
pub fn device_name(driver: &Driver, device: CUdevice) -> Result<String> {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is as long as we say.
    unsafe { driver.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device) }.of("cuDeviceGetName")?;
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
}

/// The devices of a driver that is initialized.
pub fn devices(driver: &Driver) -> Result<Vec<CUdevice>> {
    let (mut count, mut device) = (0, 0);
    // SAFETY: both results are valid for a write.
    unsafe {
        driver.cuDeviceGetCount(&mut count).of("cuDeviceGetCount")?;
        (0..count).map(|ordinal| driver.cuDeviceGet(&mut device, ordinal).of("cuDeviceGet").map(|()| device)).collect()
    }
}

/// One of the device's attributes.
pub fn device_attribute(driver: &Driver, device: CUdevice, attribute: CUdevice_attribute) -> Result<i32> {
    let mut value = 0;
    // SAFETY: `value` is valid for a write.
    unsafe { driver.cuDeviceGetAttribute(&mut value, attribute, device) }.of("cuDeviceGetAttribute").map(|()| value)
}

/// The device's compute capability, as the number in `sm_NN`.
pub fn device_sm(driver: &Driver, device: CUdevice) -> Result<u32> {
    let digit = |attribute| device_attribute(driver, device, attribute).map(|digit| digit as u32);
    Ok(10 * digit(CUdevice_attribute::COMPUTE_CAPABILITY_MAJOR)? + digit(CUdevice_attribute::COMPUTE_CAPABILITY_MINOR)?)
}
