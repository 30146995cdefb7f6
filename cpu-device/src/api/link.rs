//! The linker. Its inputs must hold PTX, and the "cubin" that it makes is PTX text, which only we can load.

use super::image::{Jit, JitError, ModuleImage};
use super::prelude::*;

pub struct Linker {
    jit: Jit,
    units: Mutex<Vec<ptxsan_ptx::Module>>,
    /// Each stays valid until the linker is destroyed.
    outputs: Mutex<Vec<CString>>,
}

handle_table!(LINKERS: CUlinkState => Linker);

/// The options that only a whole link can have.
const NOT_FOR_AN_INPUT: [CUjit_option; 5] = [
    CUjit_option::WALL_TIME,
    CUjit_option::INFO_LOG_BUFFER,
    CUjit_option::ERROR_LOG_BUFFER,
    CUjit_option::TARGET_FROM_CUCONTEXT,
    CUjit_option::TARGET,
];

impl Linker {
    fn refuse_ptx(&self, why: impl ToString) -> CUresult {
        self.jit.report((CUresult::INVALID_PTX, why.to_string()))
    }

    fn add(
        &self,
        kind: CUjitInputType,
        options: &[CUjit_option],
        code: impl FnOnce() -> std::result::Result<ModuleImage, JitError>,
    ) -> Result {
        require(kind.name().is_some() && !options.iter().any(|option| NOT_FOR_AN_INPUT.contains(option)))?;
        if !matches!(kind, CUjitInputType::PTX | CUjitInputType::CUBIN | CUjitInputType::FATBINARY) {
            return Err(unsupported(&format!("linker input of type {kind:?}")));
        }
        match code().map_err(|why| self.jit.report(why))? {
            ModuleImage::Ptx(units) => {
                // A driver compiles each input as it comes, so that is where a program looks for its errors.
                let parse = |unit: &String| ptxsan_ptx::parse(unit).map_err(|error| self.refuse_ptx(error));
                let parsed = units.iter().map(parse).collect::<Result<Vec<_>>>()?;
                self.units.lock().extend(parsed);
            }
            ModuleImage::Compiled { .. } => {
                let why = ptxsan_ptx::container::Error::NoPtx.to_string();
                return Err(self.jit.report((CUresult::NO_BINARY_FOR_GPU, why)));
            }
        }
        Ok(())
    }
}

pub unsafe fn cuLinkCreate(
    count: c_uint,
    options: *mut CUjit_option,
    values: *mut *mut c_void,
    linker: Out<CUlinkState>,
) -> Result {
    Context::current()?;
    // SAFETY: the manual has the caller keep the options for as long as the linker.
    let jit = unsafe { Jit::new(count, options, values) }?;
    linker.set(CUlinkState(LINKERS.add(Linker { jit, units: Mutex::default(), outputs: Mutex::default() })))
}

pub unsafe fn cuLinkAddData(
    linker: Arc<Linker>,
    kind: CUjitInputType,
    data: *mut c_void,
    size: usize,
    _: *const c_char,
    count: c_uint,
    options: *mut CUjit_option,
    _: *mut *mut c_void,
) -> Result {
    // SAFETY: the caller passes `size` bytes and `count` options.
    let (bytes, options) = unsafe { (array(data.cast::<u8>(), size)?, array(options, count as usize)?) };
    linker.add(kind, options, || ModuleImage::in_bytes(bytes))
}

pub unsafe fn cuLinkAddFile(
    linker: Arc<Linker>,
    kind: CUjitInputType,
    path: &CStr,
    count: c_uint,
    options: *mut CUjit_option,
    _: *mut *mut c_void,
) -> Result {
    // SAFETY: the caller passes `count` options.
    linker.add(kind, unsafe { array(options, count as usize) }?, || ModuleImage::in_file(path))
}

pub fn cuLinkComplete(linker: Arc<Linker>, image: Out<*mut c_void>, size: Option<Out<usize>>) -> Result {
    let units = linker.units.lock().clone();
    require(!units.is_empty())?;
    let module = ptxsan_ptx::link::link(units).map_err(|error| linker.refuse_ptx(error))?;
    let text = CString::new(module.to_string()).map_err(|_| CUresult::INVALID_PTX)?;
    set_optional(size, text.as_bytes_with_nul().len())?;
    image.set(linker.outputs.lock().push_mut(text).as_ptr().cast_mut().cast())
}

pub fn cuLinkDestroy(linker: CUlinkState) -> Result {
    LINKERS.remove(linker.0).map(drop)
}
