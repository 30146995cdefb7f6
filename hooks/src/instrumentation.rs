//! From the image that a program loads to checked PTX, by way of a cache on disk that is keyed by content.

use std::cell::OnceCell;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use ptxsan_host_rt::cache::{self, hash};
use ptxsan_host_rt::{
    Instrumented, Module, Part, Preference, SiteTable, Source, Split, device_sm, devices, library_at,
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

/// Those of them whose kernels wait for no other work. Their siblings for several GPUs, such as `libcublasmp`, do.
const SELF_CONTAINED_LIBRARIES: [&str; 9] = [
    "libcublas.so",
    "libcublasLt.so",
    "libcudnn",
    "libcufft.so",
    "libcurand.so",
    "libcusolver.so",
    "libcusparse.so",
    "libnpp",
    "libnvjpeg.so",
];

/// How the reason starts for a module of a closed library, whose file's name follows.
const PART_OF: &str = "it is part of ";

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
        Some(name) => Err(format!("{PART_OF}{name}, and NVIDIA's closed libraries are left as they are")),
        None => Ok(source),
    }
}

/// Whether a module that is unchecked for this reason is known to have no kernel that waits for other work.
pub fn is_self_contained(why: &Reason) -> bool {
    why.strip_prefix(PART_OF).is_some_and(|file| SELF_CONTAINED_LIBRARIES.iter().any(|start| file.starts_with(start)))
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
    module: OnceCell<Option<Split>>,
}

impl Separable {
    /// `None` where the whole image is to be checked at once.
    pub fn new(session: &Session, source: &Source) -> Option<Self> {
        let is_linked = || session.links.lock().inputs_of(source).is_some();
        (session.options.loads_on_demand && !session.loads_eagerly() && !is_linked())
            .then(|| Self { key: key(session, std::slice::from_ref(source)), module: OnceCell::new() })
    }

    fn module(&self, session: &Session, source: &Source) -> Option<&Split> {
        let parse = || {
            let text = Source::linked(std::slice::from_ref(source), target(session)).ok()??;
            Split::new(&text, source.runs_its_ptx(target(session)))
        };
        self.module.get_or_init(parse).as_ref()
    }

    pub fn is_split(&self, session: &Session, source: &Source) -> bool {
        self.module(session, source).is_some()
    }

    pub fn has_separable_kernel(&self, session: &Session, source: &Source) -> bool {
        self.module(session, source).is_some_and(Split::has_separable_kernel)
    }

    /// There is none for a kernel of the rest, nor for anything if the image cannot be split.
    pub fn checked(&self, session: &Session, source: &Source, part: Part) -> Result<Option<Checked>, Reason> {
        let instrument = || {
            let (settings, suppressions) = (&session.options.settings, session.reporter().suppressions());
            let Some(whole) = self.module(session, source) else { return Ok(None) };
            let checked = Module::instrument_part(whole, part, settings, suppressions).map_err(cannot_instrument)?;
            Ok(checked.map(|Instrumented { ptx, table, .. }| (ptx, table)))
        };
        cached(session, hash([&self.key.to_le_bytes(), format!("{part:?}").as_bytes()]), instrument)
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
