//! The original PTX that a stored module carries, so that a release with another ABI can instrument it again.
//!
//! It lies in the section [`SECTION`], which ptxas ignores and a fatbin keeps. (A fatbin drops comments, ptxas refuses
//! an unknown pragma, and a variable would take device memory.) The section holds [`Original`] as JSON, in an LZ4 frame
//! with a checksum. That is a stored format, the same under every ABI: add fields with defaults, and change none.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{Read, Write};

use lz4_flex::frame::{FrameDecoder, FrameEncoder, FrameInfo};
use ptxsan_abi::ring::Fault;
use ptxsan_ptx::{Datum, MAX_MODULE_SIZE, Module, Section};
use serde::{Deserialize, Serialize};

use crate::{Checks, Error, Frame, Instrumented, Options, Suppressor, embed, module};

const SECTION: &str = ".debug_ptxsan";

/// A module's text, and the options that it was instrumented with.
#[derive(Serialize, Deserialize)]
struct Original<'a> {
    checks: Checks,
    recover: bool,
    /// What the [`Suppressor`] said yes to.
    suppressed: BTreeSet<Suppressed>,
    ptx: Cow<'a, str>,
}

/// The name of a [`Fault`], and the function and file in which it is suppressed.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Suppressed(String, String, Option<String>);

impl Suppressed {
    fn new(frame: &Frame<'_>, fault: Fault) -> Self {
        Self(format!("{fault:?}"), frame.function.into(), frame.file.map(String::from))
    }
}

impl Original<'_> {
    fn to_section(&self) -> Section {
        let json = serde_json::to_vec(self).expect("it has no maps and no floats");
        let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().content_checksum(true), Vec::new());
        encoder.write_all(&json).expect("a vector takes any bytes");
        let frame = encoder.finish().expect("a vector takes any bytes");
        Section { name: SECTION.into(), data: vec![Datum::Bytes(frame)] }
    }

    fn from_section(section: &Section) -> std::io::Result<Self> {
        let [Datum::Bytes(frame)] = &section.data[..] else {
            return Err(std::io::Error::other("it is not a run of bytes"));
        };
        let mut json = Vec::new();
        FrameDecoder::new(&frame[..]).take(MAX_MODULE_SIZE as u64).read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

/// Instruments `module`, and appends `text`, which it was parsed from.
pub(crate) fn instrument_and_attach(module: Module, text: &str, options: Options<'_>) -> Result<Instrumented, Error> {
    let suppressed = RefCell::new(BTreeSet::new());
    let recording = options.suppressor.map(|suppressor| {
        let suppressed = &suppressed;
        move |frame: &Frame<'_>, fault| {
            let is_suppressed = suppressor(frame, fault);
            suppressed.borrow_mut().extend(is_suppressed.then(|| Suppressed::new(frame, fault)));
            is_suppressed
        }
    });
    let suppressor = recording.as_ref().map(|recording| recording as Suppressor<'_>);
    let mut checked = module::instrument_for_storage(module, Options { suppressor, ..options })?;
    // Without the runtime, nothing in it depends on the ABI.
    if checked.has_runtime {
        let Options { checks, recover, .. } = options;
        let original = Original { checks, recover, suppressed: suppressed.take(), ptx: text.into() };
        checked.ptx += &format!("{}\n", original.to_section());
    }
    Ok(checked)
}

/// Gives `instrument` the original of a `stored` module of version `abi`: its tree, its text and its options.
pub(crate) fn instrument_again(
    stored: &Module,
    abi: u32,
    instrument: impl FnOnce(Module, &str, Options<'_>) -> Result<Instrumented, Error>,
) -> Result<Instrumented, Error> {
    let failure = |problem: String| Error::NoOriginal { abi, problem };
    // The PTX that a cubin quotes has its sections, but not their data.
    let section = stored.section(SECTION).filter(|section| !section.data.is_empty());
    let section = section.ok_or_else(|| failure("is missing".into()))?;
    let Original { checks, recover, suppressed, ptx } =
        Original::from_section(section).map_err(|cause| failure(format!("is damaged ({cause})")))?;
    let refused = |cause: Error| failure(format!("is refused ({cause})"));
    let module = ptxsan_ptx::parse(&ptx).map_err(|cause| refused(cause.into()))?;
    if embed::read(&module).is_some() {
        return Err(failure("is damaged (it has checks itself)".into()));
    }
    let is_suppressed = |frame: &Frame<'_>, fault| suppressed.contains(&Suppressed::new(frame, fault));
    let suppressor = (!suppressed.is_empty()).then_some(&is_suppressed as Suppressor<'_>);
    instrument(module, &ptx, Options { checks, recover, suppressor, ..Options::default() }).map_err(refused)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_unchanged() {
        let frame = Frame { function: "put", file: Some("fill.cu"), line: 3, column: 1 };
        let suppressed = Fault::ALL.into_iter().take(8).map(|fault| Suppressed::new(&frame, fault)).collect();
        let original = Original { checks: Checks::Calls, recover: true, suppressed, ptx: "text".into() };
        let faults = "DoubleFree InvalidFree Misaligned NullPointer OutOfBounds Panic UseAfterFree WildPointer";
        let suppressed: Vec<_> = faults.split(' ').map(|fault| [fault, "put", "fill.cu"]).collect();
        assert_eq!(
            serde_json::to_value(original).unwrap(),
            serde_json::json!({"checks": "calls", "recover": true, "suppressed": suppressed, "ptx": "text"})
        );
    }
}
