//! A finding as data, and its one rendering as text.
//!
//! Checks fill in a [`Report`], choose its [`Kind`] from the list in `kind.rs`, and attach [`Note`]s. Sentences are
//! written here alone. The types in this file are the public library's, and their serialized form is the JSON Lines
//! schema: fields may be added, never changed.

mod callers;
mod conflict;
mod kind;
mod note;
mod text;
mod toolchain;
mod uninitialized;
mod warnings;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use conflict::Other;
pub use kind::Kind;
pub(crate) use kind::Subject;
pub(crate) use note::{Help, Note};
pub use text::{Escaped, shortened, stderr_wants_color};
pub(crate) use text::{RED, Styled, counted, grouped, short_place, thread_name};
pub(crate) use toolchain::{first_user_frame, is_framework};
pub use warnings::WarningList;
pub(crate) use warnings::{WarningKey, Warnings};

use crate::names::Name;

/// Declares an enum whose variants each have one spelling, in text and in JSON.
macro_rules! spelled_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

spelled_enum! {
    /// Where the object lives.
    Space {
        /// Device or managed memory.
        Global = "global",
        /// A block's shared memory.
        Shared = "shared",
        /// A thread's stack.
        Local = "local",
        /// Constant memory.
        Const = "const",
        /// Host memory, pinned or not.
        Host = "host",
    }
}

spelled_enum! {
    /// What the program tried to do with the memory.
    Access {
        /// A load, or the source of a copy.
        Read = "read",
        /// A store, a memset, or the destination of a copy.
        Write = "write",
        /// An atomic operation or a reduction.
        Atomic = "atomic",
        /// No access: a free, a leak.
        None = "none",
    }
}

/// One level of a device or host call stack. An inlined call is a level of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Frame {
    /// The demangled name, without parameters.
    pub function: Option<String>,
    /// The source file, as the compiler recorded it.
    pub file: Option<String>,
    /// The line in that file, from 1.
    pub line: Option<u32>,
    /// For device code without line information, the line in the PTX that was loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ptx_line: Option<u32>,
    /// For host code, the program or shared library that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<String>,
    /// For host code without line information, the address within `library`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    #[serde(skip)]
    pub(crate) name: Option<Name>,
    /// Whether it is a call of the host's that was inlined into the next frame.
    #[serde(skip)]
    pub(crate) is_inlined: bool,
}

impl Frame {
    /// A frame of device code, as a site table gives it. Without a file, its line is a line of the PTX.
    pub(crate) fn of_device(frame: &ptxsan_instrument::Frame) -> Self {
        let (line, ptx_line) = if frame.file.is_some() { (Some(frame.line), None) } else { (None, Some(frame.line)) };
        let ptx_line = ptx_line.filter(|&line| line != 0);
        Self { file: frame.file.map(String::from), line, ptx_line, ..Self::in_function(Some(frame.function)) }
    }

    /// The same place, with no function.
    pub(crate) fn bare(&self) -> Self {
        Self { function: None, name: None, ..self.clone() }
    }

    pub(crate) fn in_function(symbol: Option<&str>) -> Self {
        let name = symbol.map(Name::new);
        Self { function: name.as_ref().map(|name| name.plain.clone()), name, ..Self::default() }
    }
}

/// The allocation, array or variable that a report is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Object {
    /// The variable's name, or the name given to the buffer.
    pub name: Option<String>,
    /// Its size in bytes.
    pub size: u64,
    /// The report's address minus the object's first byte.
    pub offset: i64,
    /// The host stack that allocated it, innermost first.
    pub allocated: Vec<Frame>,
    /// The host stack that freed it, if it was freed.
    pub freed: Vec<Frame>,
}

/// One finding or warning. Its `Display` is the text that the `ptxsan` command prints; `{:#}` adds terminal colours.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// What went wrong.
    pub kind: Kind,
    /// Where the object lives.
    pub space: Space,
    /// What the program tried to do.
    pub access: Access,
    /// The size of the access in bytes, or of the leaked allocation; 0 for a free.
    pub size: u64,
    /// For a leak of several allocations whose sizes differ, their sum. `size` is then that of the largest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_size: Option<u64>,
    /// The first byte of the access.
    #[serde(serialize_with = "hexadecimal", deserialize_with = "from_hexadecimal")]
    pub address: u64,
    /// Hits, one per thread and execution: exact in recover mode, a lower bound in abort mode.
    pub count: u64,
    /// The demangled kernel, for a fault in device code.
    pub kernel: Option<String>,
    /// The block of the thread that reported first.
    pub block: Option<[u32; 3]>,
    /// That thread within its block.
    pub thread: Option<[u32; 3]>,
    /// Where it happened, innermost first: device frames for a kernel, host frames for a host call or a leak.
    pub frames: Vec<Frame>,
    /// The object that the address belongs to, or has left.
    pub object: Option<Object>,
    /// The other live allocation that an out-of-bounds address lies in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub landed_in: Option<Object>,
    /// The host stack that launched the kernel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub launched: Vec<Frame>,
    /// The kernel parameter that the address was derived from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameter: Option<u32>,
    /// The function that failed, for [`Kind::ApiError`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The name of the error that it returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// That error's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<i32>,
    /// What a panic said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The earlier access of a race, the barrier that this one conflicts with, or the load of an uninitialized value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other: Option<Box<Other>>,
    /// A sentence on what would mend it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// A further sentence about this finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip)]
    pub(crate) kernel_name: Option<Name>,
    /// The parameter and the symbol behind the access, which tell apart the faults of one line.
    #[serde(skip)]
    pub(crate) root: (Option<u32>, u32),
    /// In a merged report, the sentence that names its processes.
    #[serde(skip)]
    pub(crate) hit_by: Option<String>,
    #[serde(skip)]
    pub(crate) is_warning: bool,
}

impl Report {
    /// A report with no frames and no object.
    #[doc(hidden)]
    pub fn new(kind: Kind, space: Space, access: Access, address: u64, size: u64) -> Self {
        Self {
            kind,
            space,
            access,
            size,
            total_size: None,
            address,
            count: 1,
            kernel: None,
            block: None,
            thread: None,
            frames: Vec::new(),
            object: None,
            landed_in: None,
            launched: Vec::new(),
            parameter: None,
            call: None,
            error: None,
            code: None,
            message: None,
            other: None,
            help: None,
            note: None,
            kernel_name: None,
            root: (None, 0),
            hit_by: None,
            is_warning: false,
        }
    }

    /// The innermost frame in the user's own code: past `ptr::write`, `atomicAdd` and their like.
    pub fn location(&self) -> Option<&Frame> {
        self.frames.get(first_user_frame(&self.frames))
    }

    /// Prints the report on standard error, in colour if that is a terminal.
    pub fn print(&self) {
        if stderr_wants_color() { eprintln!("{self:#}") } else { eprintln!("{self}") }
    }

    /// Its fields, as they are in JSON Lines.
    #[doc(hidden)]
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a report has no map")
    }

    /// Rebuilds the fields that JSON Lines leaves out, as far as the others determine them.
    #[doc(hidden)]
    pub fn restored(mut self) -> Self {
        self.root = (self.parameter, 0);
        let name = |plain: &String, signature: &String| Name {
            symbol: plain.clone(),
            plain: plain.clone(),
            signature: signature.clone(),
        };
        for frame in &mut self.frames {
            let Some(function) = &frame.function else { continue };
            let is_it =
                |kernel: &&String| *kernel == function || format!(" {kernel}").contains(&format!(" {function}("));
            let kernel = self.kernel.as_ref().filter(is_it);
            frame.name = Some(name(function, kernel.unwrap_or(function)));
            self.kernel_name = self.kernel_name.take().or(kernel.and(frame.name.clone()));
        }
        self.kernel_name = self.kernel_name.take().or(self.kernel.as_ref().map(|kernel| name(kernel, kernel)));
        if let Some(other) = &mut self.other {
            other.kernel_name = other.kernel.as_ref().map(|kernel| name(kernel, kernel));
            other.frames.iter_mut().for_each(|frame| frame.name = frame.function.as_ref().map(|it| name(it, it)));
        }
        self
    }

    /// Equal for reports of one fault, such as the copies of an unrolled access. Also the order in which they print.
    pub(crate) fn identity(&self) -> Identity {
        if self.has_sides() {
            return self.identity_of_sides();
        }
        let places = self.frames.iter().rev().map(|frame| (frame.file.clone(), frame.line, frame.ptx_line));
        Identity {
            kernel: self.kernel.clone(),
            places: places.collect(),
            what: (self.access, self.kind, self.space, self.root),
            frames: self.frames.clone(),
            failure: self.call.clone().zip(self.error.clone()),
            // A host call's size is an argument that varies, and with no frames only the address tells two apart.
            detail: match (&self.kernel, self.frames.is_empty()) {
                (Some(_), _) => self.size,
                (None, true) => self.address,
                (None, false) => 0,
            },
        }
    }
}

/// The key by which findings are deduplicated and sorted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Identity {
    kernel: Option<String>,
    places: Vec<(Option<String>, Option<u32>, Option<u32>)>,
    what: (Access, Kind, Space, (Option<u32>, u32)),
    frames: Vec<Frame>,
    failure: Option<(String, String)>,
    detail: u64,
}

fn hexadecimal<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

fn from_hexadecimal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let text = String::deserialize(deserializer)?;
    u64::from_str_radix(text.trim_start_matches("0x"), 16).map_err(|_| serde::de::Error::custom("a bad `address`"))
}
