//! The program and shared libraries that are loaded, listed anew only after a `dlopen` or `dlclose`.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// One executable segment.
#[derive(Debug)]
pub(super) struct Loaded {
    path: PathBuf,
    bias: usize,
    code: Range<usize>,
}

impl Loaded {
    /// The file that holds `address`, and the address that the file itself gives it.
    pub(super) fn locate(&self, address: usize) -> Option<(&Path, u64)> {
        self.code.contains(&address).then(|| (self.path.as_path(), address.wrapping_sub(self.bias) as u64))
    }
}

/// The loaded file that holds `address`, be it code or data, under the name that the loader has for it.
pub fn library_at(address: usize) -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and on success its file name is the loader's own C string.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(OsStr::from_bytes(path.to_bytes()).into())
}

/// The loader's counts of objects added and removed.
type Generation = (u64, u64);

struct Walk {
    known: Option<Generation>,
    found: Generation,
    segments: Vec<Loaded>,
}

pub(super) fn now() -> Arc<[Loaded]> {
    static LAST: Mutex<Option<(Generation, Arc<[Loaded]>)>> = Mutex::new(None);
    // Not held during the walk: a thread inside the loader may be waiting for it.
    let last = LAST.lock().clone();
    let mut walk = Walk { known: last.as_ref().map(|last| last.0), found: (0, 0), segments: Vec::new() };
    // SAFETY: `visit` takes its last argument for the `Walk` that is passed here, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut walk).cast()) };
    match last {
        Some((generation, segments)) if generation == walk.found => segments,
        _ => LAST.lock().insert((walk.found, walk.segments.into())).1.clone(),
    }
}

unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _size: usize, walk: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description, and `now` passes its own `Walk`.
    let (info, walk) = unsafe { (&*info, &mut *walk.cast::<Walk>()) };
    walk.found = (info.dlpi_adds, info.dlpi_subs);
    if walk.known == Some(walk.found) {
        return 1;
    }
    // SAFETY: the loader's name is a C string, and its program headers an array of the stated length.
    let (name, headers) =
        unsafe { (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into())) };
    // Made absolute now, since the program may change its directory before the report.
    let path = match name.to_bytes() {
        [] => std::env::current_exe(),
        name => std::path::absolute(OsStr::from_bytes(name)),
    };
    let (path, bias) = (path.unwrap_or_default(), info.dlpi_addr as usize);
    for header in headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0) {
        let start = bias.wrapping_add(header.p_vaddr as usize);
        walk.segments.push(Loaded { path: path.clone(), bias, code: start..start + header.p_memsz as usize });
    }
    0
}
