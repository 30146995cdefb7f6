//! Generates each space's CUDA source from `kernels.cu`, and gives its PTX.

use std::fs;
use std::path::{Path, PathBuf};

use ptxsan_test_toolkit::{Build, nvcc, prebuilt, target_folder};

use crate::Result;
use crate::cases::{Access, Space};

const KERNELS: &str = include_str!("kernels.cu");

/// The function of `kernels.cu` that holds a space's object.
pub fn object(space: Space) -> String {
    if space.is_parameter() { "parameter".into() } else { space.name() }
}

/// The line that makes this access.
pub fn line_of(access: Access) -> u64 {
    let mark = format!("// @{}", access.name());
    KERNELS.lines().zip(1..).find(|(text, _)| text.ends_with(&mark)).expect("each access has a mark").1
}

/// Where the bundle keeps a module, under its `folder` of kernels.
pub fn place_in(folder: &Path, space: Space, build: Build) -> PathBuf {
    folder.join(format!("matrix-{}.{build:?}.ptx", object(space)))
}

/// The file of PTX with a space's kernels.
pub fn ptx(space: Space, build: Build) -> Result<PathBuf> {
    if let Some(folder) = prebuilt() {
        return Ok(place_in(&folder, space, build));
    }
    let object = object(space);
    let kernels = space.kernels().into_iter();
    let lines = kernels.map(|kernel| format!("KERNEL({object}, {}, {})\n", kernel.access.name(), kernel.route.name()));
    let folder = target_folder().join("matrix").join(format!("{build:?}"));
    let source = folder.join(&object).with_extension("cu");
    fs::create_dir_all(folder)?;
    fs::write(&source, format!("{KERNELS}{}", lines.collect::<String>()))?;
    Ok(nvcc(&source, &["-ptx", "-arch=sm_90", "-w", build.flag(), &format!("-DIS_{object}")]))
}
