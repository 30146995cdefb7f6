//! From the image that a program loads to checked PTX, by way of a cache on disk that is keyed by content.

use std::cell::OnceCell;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use ptxsan_host_rt::cache::{self, hash};
use ptxsan_host_rt::{
    Extractor, Instrumented, Module, Preference, SiteTable, Source, can_split, device_sm, devices, library_at,
};

use crate::session::Session;
use crate::trace;

/// NVIDIA's closed libraries, by the start of their file names.
const CLOSED_LIBRARIES: [&str; 12] = [
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcufile",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnpp",
    "libnvinfer",
    "libnvjpeg",
];

/// Why a module's kernels run unchecked.
pub type Reason = String;

/// A module with checks in it.
pub struct Checked {
    /// A hash of all that went into it.
    pub key: u128,
    pub ptx: String,
    pub table: SiteTable,
}

/// # Safety
/// `path` is null or a C string.
pub unsafe fn from_file(path: *const c_char) -> Result<Source, Reason> {
    // SAFETY: as the caller promises.
    let path = if path.is_null() { c"" } else { unsafe { CStr::from_ptr(path) } };
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    fs::read(path).map(Source::from_bytes).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// # Safety
/// As for [`Source::from_ptr`].
pub unsafe fn from_ptr(image: *const c_void) -> Result<Source, Reason> {
    // SAFETY: as the caller promises.
    let source = unsafe { Source::from_ptr(image) }.map_err(|error| error.to_string())?;
    match library_among(source.image().as_ptr().cast(), &CLOSED_LIBRARIES) {
        Some(name) => Err(format!("it is part of {name}, and NVIDIA's closed libraries are left as they are")),
        None => Ok(source),
    }
}

/// The checked module; `None` if the image has no code.
pub fn checked(session: &Session, source: &Source) -> Result<Option<Checked>, Reason> {
    let inputs = session.links.lock().inputs_of(source);
    let sources = inputs.as_deref().unwrap_or(std::slice::from_ref(source));
    cached(session, key(session, sources), || instrument(session, sources, target(session)))
}

/// An image whose kernels are checked one by one, as they are asked for.
pub struct Separable {
    key: u128,
    /// Parsed for the first part that is not in the cache. `None` if it cannot be split after all.
    module: OnceCell<Option<Extractor>>,
    runs_its_ptx: OnceCell<bool>,
}

impl Separable {
    /// `None` where the whole image is to be checked at once.
    pub fn new(session: &Session, source: &Source) -> Option<Self> {
        let is_linked = || session.links.lock().inputs_of(source).is_some();
        let (module, runs_its_ptx) = Default::default();
        (session.options.loads_on_demand && !session.loads_eagerly() && !is_linked()).then(|| Self {
            key: key(session, std::slice::from_ref(source)),
            module,
            runs_its_ptx,
        })
    }

    fn module(&self, session: &Session, source: &Source) -> Option<&Extractor> {
        let parse = || Extractor::new(&Source::linked(std::slice::from_ref(source), target(session)).ok()??).ok();
        self.module.get_or_init(|| parse().filter(|whole| can_split(whole.module()))).as_ref()
    }

    pub fn is_split(&self, session: &Session, source: &Source) -> bool {
        self.module(session, source).is_some()
    }

    pub fn has_separable_kernel(&self, session: &Session, source: &Source) -> bool {
        self.module(session, source).is_some_and(Extractor::has_separable_kernel)
    }

    /// A checked module with only that kernel; or for `None`, with the variables and the kernels that need them. There
    /// is none for such a kernel, nor for anything if the image cannot be split.
    pub fn checked(&self, session: &Session, source: &Source, kernel: Option<&str>) -> Result<Option<Checked>, Reason> {
        let instrument = || {
            let (settings, suppressions) = (&session.options.settings, session.reporter().suppressions());
            let part = |whole| Module::instrument_part(whole, kernel, settings, suppressions);
            let checked = self.module(session, source).and_then(part).transpose().map_err(cannot_instrument)?;
            Ok(checked.map(|Instrumented { ptx, mut table, .. }| {
                // Finding that out may decompress a cubin.
                let runs_its_ptx = || *self.runs_its_ptx.get_or_init(|| source.runs_its_ptx(target(session)));
                for kernel in &mut table.kernels {
                    kernel.plain_entry.take_if(|_| !runs_its_ptx());
                }
                (ptx, table)
            }))
        };
        let name = kernel.map(str::as_bytes);
        cached(session, hash([&self.key.to_le_bytes()[..]].into_iter().chain(name)), instrument)
    }
}

fn cannot_instrument(error: ptxsan_host_rt::Error) -> Reason {
    format!("its PTX cannot be instrumented: {error}")
}

fn target(session: &Session) -> Preference {
    let sm = oldest_sm(session);
    if session.driver.is_cpu_device() { Preference::Near(sm) } else { Preference::AtMost(sm) }
}

fn key(session: &Session, sources: &[Source]) -> u128 {
    let (settings, rules) = (&session.options.settings, Vec::from_iter(session.reporter().suppressions().rules()));
    let choices = format!("{:?} {:?} {} {rules:?}", target(session), settings.checks, settings.recover);
    hash(sources.iter().flat_map(Source::parts).chain([choices.as_bytes()]))
}

fn cached(
    session: &Session,
    key: u128,
    instrument: impl FnOnce() -> Result<Option<(String, SiteTable)>, Reason>,
) -> Result<Option<Checked>, Reason> {
    let folder = session.options.cache.as_deref();
    if let Some((ptx, table)) = folder.and_then(|folder| cache::read(folder, key)) {
        trace!("module {key:032x} is in the cache");
        return Ok(Some(Checked { key, ptx, table }));
    }

    let instrumented = catch_unwind(AssertUnwindSafe(instrument));
    let instrumented =
        instrumented.unwrap_or_else(|_| Err("internal error while instrumenting; please report it".into()));
    trace!("module {key:032x} instrumented: {:?}", instrumented.as_ref().map(Option::is_some));
    Ok(instrumented?.map(|(ptx, table)| {
        // A cache that cannot be written costs only time.
        let _ = folder.map(|folder| cache::write(folder, key, &ptx, &table));
        Checked { key, ptx, table }
    }))
}

fn instrument(
    session: &Session,
    sources: &[Source],
    target: Preference,
) -> Result<Option<(String, SiteTable)>, Reason> {
    let Some(text) = Source::linked(sources, target).map_err(|error| error.to_string())? else { return Ok(None) };
    let checked = ptxsan_host_rt::instrument(&text, &session.options.settings, session.reporter().suppressions());
    let checked = checked.map_err(cannot_instrument)?;
    Ok(Some((checked.ptx, checked.table)))
}

/// A library is loaded once for all devices, so its PTX must suit the oldest.
fn oldest_sm(session: &Session) -> u32 {
    let all = devices(session.driver).unwrap_or_default();
    all.into_iter().filter_map(|device| device_sm(session.driver, device).ok()).min().unwrap_or(0)
}

/// The name of the library that holds `address`, if it has one of these starts.
fn library_among(address: *const c_void, starts: &[&str]) -> Option<String> {
    let path = library_at(address.addr())?;
    let name = path.file_name()?.to_str()?;
    starts.iter().any(|start| name.starts_with(start)).then(|| name.into())
}
