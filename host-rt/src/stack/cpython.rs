//! The calling thread's Python frames, read straight from CPython's structures.
//!
//! Bindings release the GIL around CUDA calls, and taking it back could deadlock: its holder may be waiting for a lock
//! that our caller has. But a thread's own frames stand still while it is in a call, and they keep their code alive. So
//! they are read without the GIL, as `faulthandler` reads them, through functions that neither allocate nor count
//! references. A version that is not in [`layout`] gives no frames.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::finding::Frame;
use crate::names::Name;

/// Deep enough to get through a framework's frames, and well into the program's.
const DEPTH: usize = 32;
/// A program that makes code without end must not make the table of names grow with it.
const MOST_KNOWN: usize = 4096;
const MOST_RECENT: usize = 64;
/// From this value of `owner` up, a frame is the interpreter's own, and has no code.
const OWNED_BY_INTERPRETER: u8 = 3;

type Pointer = *const c_void;

/// One Python frame.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Call {
    line: u32,
    code: Arc<CodeNames>,
}

/// The names in a code object, as code points.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct CodeNames {
    file: Vec<u32>,
    function: Vec<u32>,
}

impl Call {
    pub(super) fn frame(&self) -> Frame {
        let text = |points: &[u32]| -> String {
            points.iter().map(|&point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        };
        let function = text(&self.code.function);
        let name = Name { symbol: function.clone(), plain: function.clone(), signature: function.clone() };
        let (file, line) = (Some(text(&self.code.file)), Some(self.line));
        Frame { function: Some(function), file, line, name: Some(name), ..Frame::default() }
    }
}

/// What is reused from one capture to the next, so that a capture need not allocate.
#[derive(Default)]
struct Cache {
    /// By the address of the code object. That may have been reused, so the names are compared too.
    known: FxHashMap<usize, Arc<CodeNames>>,
    recent: VecDeque<Arc<[Call]>>,
    /// Room to read into.
    calls: Vec<Call>,
    names: CodeNames,
}

/// How a frame's line is found.
enum Line {
    /// By a function of the frame.
    Ask(unsafe extern "C" fn(Pointer) -> c_int),
    /// By `PyCode_Addr2Line`, from the offsets of `prev_instr` in the frame and of the bytecode in its code.
    Compute(unsafe extern "C" fn(Pointer, c_int) -> c_int, usize, usize),
}

/// Offsets in bytes. CPython keeps them the same throughout a minor version.
struct Layout {
    /// The pointers to follow from the thread's state to its innermost frame.
    innermost: &'static [usize],
    previous: usize,
    code: usize,
    owner: Option<usize>,
    /// Of `co_filename`, which `co_name` follows.
    file: usize,
}

fn layout(minor: u32, free_threaded: bool) -> Option<Layout> {
    let (innermost, previous, code, owner, file): (&[usize], _, _, _, _) = match (minor, free_threaded) {
        (8..=10, _) => (&[24], 24, 32, None, 104),
        (11, _) => (&[56, 8], 48, 32, None, 112),
        (12, _) => (&[56, 0], 8, 0, Some(70), 112),
        (13, false) => (&[72], 8, 0, Some(70), 112),
        (13, true) => (&[72], 8, 0, Some(70), 128),
        (14 | 15, false) => (&[72], 8, 0, Some(74), 112),
        (14 | 15, true) => (&[72], 8, 0, Some(78), 128),
        _ => return None,
    };
    Some(Layout { innermost, previous, code, owner, file })
}

/// The CPython that is in this process.
pub(super) struct Interpreter {
    layout: Layout,
    line: Line,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> Pointer,
    length: unsafe extern "C" fn(Pointer) -> isize,
    copy: unsafe extern "C" fn(Pointer, *mut u32, isize, c_int) -> *mut u32,
}

/// # Safety
/// `T` is the type of a pointer to what `name` is.
unsafe fn symbol<T>(name: &CStr) -> Option<T> {
    // SAFETY: the name is a C string, and the caller answers for the type.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        // A failed look-up must not show in the program's next `dlerror`.
        libc::dlerror();
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// # Safety
/// `object` has a `T` at that offset.
unsafe fn field<T>(object: Pointer, offset: usize) -> T {
    // SAFETY: as the caller promises.
    unsafe { object.byte_add(offset).cast::<T>().read() }
}

impl Interpreter {
    pub(super) fn get() -> Option<&'static Self> {
        static FOUND: OnceLock<Option<Interpreter>> = OnceLock::new();
        if FOUND.get().is_none() {
            // Not looked for under the cell's lock, since a thread inside the loader may be waiting for that.
            let _ = FOUND.set(Self::find());
        }
        FOUND.get()?.as_ref()
    }

    fn find() -> Option<Self> {
        // SAFETY: each type is that of CPython's header. From 3.13, `_PyRuntime` starts with a cookie, the version and
        // whether the build is free-threaded.
        unsafe {
            let version = CStr::from_ptr(symbol::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?());
            let minor = version.to_str().ok()?.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
            let free_threaded = minor >= 13 && field::<u64>(symbol(c"_PyRuntime")?, 16) != 0;
            Some(Self {
                layout: layout(minor, free_threaded)?,
                line: match minor {
                    ..=10 => Line::Ask(symbol(c"PyFrame_GetLineNumber")?),
                    11 => Line::Compute(symbol(c"PyCode_Addr2Line")?, 56, 184),
                    _ => Line::Ask(symbol(c"PyUnstable_InterpreterFrame_GetLine")?),
                },
                is_initialized: symbol(c"Py_IsInitialized")?,
                thread_state: symbol(c"PyGILState_GetThisThreadState")?,
                length: symbol(c"PyUnicode_GetLength")?,
                copy: symbol(c"PyUnicode_AsUCS4")?,
            })
        }
    }

    /// An address in its machine code.
    pub(super) fn address(&self) -> usize {
        self.is_initialized as usize
    }

    /// The calling thread's frames, innermost first, if it has any. For recent ones this allocates nothing.
    pub(super) fn calls(&self) -> Option<Arc<[Call]>> {
        static SEEN: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        let (layout, Cache { known, recent, calls, names }) = (&self.layout, &mut *SEEN.lock());
        calls.clear();
        if known.len() > MOST_KNOWN {
            known.clear();
        }
        // SAFETY: the offsets are this version's, and the thread's frames cannot change while it is here. CPython stops
        // being initialized before it frees the frames of the threads that are left at its end.
        unsafe {
            let state = if (self.is_initialized)() == 0 { std::ptr::null() } else { (self.thread_state)() };
            let follow = |from: Pointer, &offset: &usize| if from.is_null() { from } else { field(from, offset) };
            let mut frame = layout.innermost.iter().fold(state, follow);
            while !frame.is_null() && calls.len() < DEPTH {
                if layout.owner.is_none_or(|owner| field::<u8>(frame, owner) < OWNED_BY_INTERPRETER) {
                    // From 3.14 the low bits are a tag.
                    let code = field::<Pointer>(frame, layout.code).map_addr(|address| address & !3);
                    if let line @ 1.. = self.line_of(frame, code) {
                        self.read(field(code, layout.file), &mut names.file);
                        self.read(field(code, layout.file + size_of::<Pointer>()), &mut names.function);
                        let shared = known.entry(code.addr()).or_default();
                        if **shared != *names {
                            *shared = Arc::new(names.clone());
                        }
                        calls.push(Call { line: line as u32, code: shared.clone() });
                    }
                }
                frame = field(frame, layout.previous);
            }
        }
        if calls.is_empty() {
            return None;
        }
        let is_same = |(a, b): (&Call, &Call)| a.line == b.line && Arc::ptr_eq(&a.code, &b.code);
        let found = recent.iter().find(|old| old.len() == calls.len() && old.iter().zip(&*calls).all(is_same));
        found.cloned().or_else(|| {
            recent.truncate(MOST_RECENT - 1);
            recent.push_front(calls.as_slice().into());
            recent.front().cloned()
        })
    }

    /// # Safety
    /// `frame` is one of this thread's, and `code` is its code.
    unsafe fn line_of(&self, frame: Pointer, code: Pointer) -> c_int {
        // SAFETY: as the caller promises.
        unsafe {
            match self.line {
                Line::Ask(ask) => ask(frame),
                Line::Compute(compute, instruction, bytecode) => {
                    compute(code, field::<usize>(frame, instruction).wrapping_sub(code.addr() + bytecode) as c_int)
                }
            }
        }
    }

    /// # Safety
    /// `string` is a live `str`.
    unsafe fn read(&self, string: Pointer, into: &mut Vec<u32>) {
        // SAFETY: as the caller promises, and the buffer has room for the whole string.
        unsafe {
            let length = (self.length)(string).max(0);
            into.resize(length as usize, 0);
            (self.copy)(string, into.as_mut_ptr(), length, 0);
        }
    }
}
