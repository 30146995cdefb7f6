//! Loading PTX with checks in it, and finding its kernels and variables by name.

use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;

use ptxsan_host_rt::driver::{CUjit_option, CUmodule, CUresult, Interposer};
use ptxsan_host_rt::{DriverCall, Escaped, Name, Origins, SiteTable, Suppressions, trimmed};

use crate::{Device, Error, Kernel, Options, Result};

/// Names that an error lists before it says "and more".
const NAMES_LISTED: usize = 20;

/// Adds checks to PTX, as `ptxsan instrument` does. Load the result yourself and [`Device::attach`] it.
pub fn instrument(ptx: &str, options: &Options) -> Result<String> {
    let suppressions = Suppressions::parse(&options.suppressions)?;
    Ok(ptxsan_host_rt::Module::instrument_for_storage(ptx, &options.settings, &suppressions)?.ptx)
}

/// A loaded module. A clone is another handle to it; it is unloaded with the last handle or kernel.
#[derive(Clone, Debug)]
pub struct Module(pub(crate) Arc<Loaded>);

#[derive(Debug)]
pub(crate) struct Loaded {
    pub device: Device,
    pub attached: Arc<ptxsan_host_rt::Module>,
    /// `None` if the caller loaded the module, and so unloads it.
    ptx: Option<String>,
    origins: Origins,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.device.0.sanitizer.detach(&self.attached);
        if self.ptx.is_some() {
            self.device.unload(self.attached.handle());
        }
    }
}

impl Device {
    /// Adds checks to PTX and loads it. PTX that has them already keeps its own kind of checks and its own mode.
    pub fn load(&self, ptx: &str) -> Result<Module> {
        self.load_for(ptx, None)
    }

    /// Internal, for the command: [`Device::load`], of only what the kernel with this name needs.
    #[doc(hidden)]
    pub fn load_for(&self, ptx: &str, kernel: Option<&str>) -> Result<Module> {
        let suppressions = self.runtime().reporter.suppressions();
        let checked = ptxsan_host_rt::instrument_for(ptx, &self.0.options.settings, suppressions, kernel)?;
        // A complaint about the user's own text has the lines that they know.
        let handle = self.load_text(&checked.ptx).map_err(|refusal| match self.load_text(ptx) {
            Ok(plain) => {
                self.unload(plain);
                Error::Ptx(format!("the PTX loads, but not with checks in it, which is a fault of ptxsan: {refusal}"))
            }
            Err(own) => own,
        })?;
        // SAFETY: the module is this context's, and `Loaded` detaches it before it is unloaded.
        let attached = unsafe { self.0.sanitizer.attach(handle, Some(Arc::new(checked.table))) };
        let attached = attached.inspect_err(|_| self.unload(handle))?;
        Ok(Module(Arc::new(Loaded {
            device: self.clone(),
            attached,
            ptx: Some(checked.ptx),
            origins: checked.origins,
        })))
    }

    /// Turns on the checks of a `CUmodule` that the caller loaded from the output of `ptxsan instrument`.
    ///
    /// Keep the result until the module's last launch is drained.
    ///
    /// # Safety
    /// `module` must be loaded in this device's context, and stay so while the result or its kernels live.
    pub unsafe fn attach(&self, module: *mut c_void) -> Result<Module> {
        let module = CUmodule(module as usize);
        // Under `ptxsan run`, the caller has loaded it through that one's checks.
        if let Some(run) = Interposer::get() {
            (run.leave_module)(module);
        }
        // SAFETY: the caller answers for the module.
        unsafe { self.attach_with(module, None) }
    }

    /// # Safety
    /// As for [`Device::attach`].
    pub(crate) unsafe fn attach_with(&self, module: CUmodule, table: Option<Arc<SiteTable>>) -> Result<Module> {
        // SAFETY: the caller answers for the module.
        let attached = unsafe { self.0.sanitizer.attach(module, table) }?;
        Ok(Module(Arc::new(Loaded { device: self.clone(), attached, ptx: None, origins: Origins::default() })))
    }

    fn load_text(&self, ptx: &str) -> Result<CUmodule> {
        let text = CString::new(trimmed(ptx));
        let text = text.map_err(|error| Error::Ptx(format!("the PTX has a NUL at byte {}", error.nul_position())))?;
        let entered = self.0.context.enter()?;
        let (mut module, mut log) = (CUmodule::NULL, vec![0u8; 8192]);
        let mut options = [CUjit_option::ERROR_LOG_BUFFER, CUjit_option::ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len() - 1)];
        // SAFETY: the text is a C string, and the two options describe `log`.
        let status = unsafe {
            entered.driver().cuModuleLoadDataEx(
                &mut module,
                text.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        if status != CUresult::SUCCESS && !log.is_empty() {
            let lines = log.lines().collect::<Vec<_>>().join("; ");
            return Err(Error::Ptx(format!("the device refuses the PTX ({status}): {lines}")));
        }
        status.of("cuModuleLoadDataEx").map(|()| module)
    }

    fn unload(&self, module: CUmodule) {
        if let Ok(entered) = self.0.context.enter() {
            // SAFETY: we loaded the module, and every launch of ours has ended.
            let _ = unsafe { entered.driver().cuModuleUnload(module) };
        }
    }
}

impl Module {
    /// The PTX exactly as the device was given it; `None` for a module that the caller loaded.
    pub fn ptx(&self) -> Option<&str> {
        self.0.ptx.as_deref()
    }

    /// The line of the caller's PTX that became this line of [`Module::ptx`].
    pub(crate) fn original_line(&self, line: u32) -> Option<u32> {
        self.0.origins.line_of(self.ptx()?, line)
    }

    /// The mangled names of the kernels.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.0.attached.table().kernels.iter().map(|kernel| kernel.name.as_str())
    }

    /// The kernel with this name: mangled, plain (`ns::scale<float>`, or just `scale`) or with its parameters.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let symbol = pick("kernel", name, self.kernel_names())?;
        Ok(Kernel { module: self.clone(), loaded: self.0.device.0.sanitizer.kernel(&self.0.attached, &symbol)? })
    }

    /// The address of a `__device__` or `__constant__` variable, for [`Device::read`] and [`Device::write`].
    pub fn variable(&self, name: &str) -> Result<u64> {
        let find = |symbol: &str| self.0.device.0.sanitizer.variable(&self.0.attached, symbol);
        let table = self.0.attached.table();
        let symbols = table.variable_symbols().map(|symbol| symbol.name.as_str());
        let (found, symbol) = match find(name)? {
            None => {
                let symbol = pick("variable", name, symbols)?;
                (find(&symbol)?, symbol)
            }
            found => (found, name.into()),
        };
        let (address, size) = found.ok_or_else(|| Error::Invalid(format!("no variable is named `{name}`")))?;
        self.0.device.0.sanitizer.adopt_variable(&self.0.attached, &symbol, address, size).map(|()| address)
    }
}

/// The one symbol that `wanted` spells. A more exact spelling wins over a looser one.
fn pick<'a>(what: &str, wanted: &str, symbols: impl Iterator<Item = &'a str>) -> Result<String> {
    let names: Vec<Name> = symbols.map(Name::new).collect();
    let rank = |name: &Name| name.spellings().position(|spelling| spelling == wanted);
    let best = names.iter().filter_map(rank).min();
    let candidates: Vec<&Name> = names.iter().filter(|name| rank(name) == best).collect();
    let mut listed: Vec<String> = candidates.iter().take(NAMES_LISTED).map(ToString::to_string).collect();
    listed.extend(candidates.len().checked_sub(NAMES_LISTED + 1).map(|more| format!("and {} more", more + 1)));
    let (wanted, listed) = (Escaped(wanted), listed.join(", "));
    Err(Error::Invalid(match (best, &candidates[..]) {
        (Some(_), [only]) => return Ok(only.symbol.clone()),
        (Some(_), _) => format!("more than one {what} is named `{wanted}`: {listed}"),
        (None, []) => format!("no {what} is named `{wanted}`: the module has none"),
        (None, _) => format!("no {what} is named `{wanted}`; the module has {listed}"),
    }))
}
