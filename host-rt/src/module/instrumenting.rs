//! Calls the instrumenter with the user's settings and suppressions.

use ptxsan_instrument::{Instrumented, Part, Split, Suppressor};

use super::Module;
use crate::error::{Error, Result};
use crate::finding::{Frame, Kind};
use crate::names::Name;
use crate::report::Suppressions;
use crate::settings::{Checks, Settings};

/// Adds checks to PTX text, so that an access which `suppressions` hide runs as it did.
pub fn instrument(ptx: &str, settings: &Settings, suppressions: &Suppressions) -> Result<Instrumented> {
    instrument_for(ptx, settings, suppressions, None)
}

/// [`instrument`], leaving out the kernels that are not needed to launch one with this name, in any of its spellings.
pub fn instrument_for(
    ptx: &str,
    settings: &Settings,
    suppressions: &Suppressions,
    kernel: Option<&str>,
) -> Result<Instrumented> {
    with_options(settings, suppressions, kernel, |options| ptxsan_instrument::instrument(ptx, options))
}

fn with_options<T>(
    settings: &Settings,
    suppressions: &Suppressions,
    kernel: Option<&str>,
    run: impl FnOnce(&ptxsan_instrument::Options) -> std::result::Result<T, ptxsan_instrument::Error>,
) -> Result<T> {
    let checks = match settings.checks {
        Checks::Inline => ptxsan_instrument::Checks::Inline,
        Checks::Calls => ptxsan_instrument::Checks::Calls,
        Checks::None => ptxsan_instrument::Checks::None,
    };
    let hides =
        |frame: &ptxsan_instrument::Frame, fault| suppressions.may_hide(Kind::of_fault(fault), Frame::of_device(frame));
    let suppressor = (!suppressions.is_empty()).then_some(&hides as Suppressor);
    let is_named = |symbol: &str| Name::new(symbol).spellings().any(|spelling| Some(spelling) == kernel);
    let is_launched = kernel.map(|_| &is_named as &dyn Fn(&str) -> bool);
    let recover = settings.recover;
    let options = ptxsan_instrument::Options { checks, recover, suppressor, is_launched, specializes: false };
    run(&options).map_err(|error| Error::Ptx(error.to_string()))
}

impl Module {
    /// [`instrument`], for PTX that the user keeps: the result carries its original, so that every release can open it.
    pub fn instrument_for_storage(ptx: &str, settings: &Settings, suppressions: &Suppressions) -> Result<Instrumented> {
        with_options(settings, suppressions, None, |options| ptxsan_instrument::instrument_for_storage(ptx, options))
    }

    /// [`instrument`], for a part of a module; `None` for a kernel that cannot do without the rest.
    pub fn instrument_part(
        whole: &Split,
        part: Part,
        settings: &Settings,
        suppressions: &Suppressions,
    ) -> Result<Option<Instrumented>> {
        with_options(settings, suppressions, None, |options| whole.instrument(part, options))
    }
}
