//! Calls the instrumenter with the user's settings and suppressions.

use ptxsan_instrument::{Extractor, Instrumented, Suppressor};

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

fn with_options(
    settings: &Settings,
    suppressions: &Suppressions,
    kernel: Option<&str>,
    run: impl FnOnce(&ptxsan_instrument::Options) -> std::result::Result<Instrumented, ptxsan_instrument::Error>,
) -> Result<Instrumented> {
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

    /// [`instrument`], for a part of a module: one kernel as a module of its own, or with `None` all that cannot be had
    /// so. The result is `None` for a kernel that cannot do without the rest.
    pub fn instrument_part(
        whole: &Extractor,
        kernel: Option<&str>,
        settings: &Settings,
        suppressions: &Suppressions,
    ) -> Option<Result<Instrumented>> {
        let module = kernel.map_or_else(|| Some(whole.rest()), |kernel| whole.kernel(kernel))?;
        Some(with_options(settings, suppressions, None, |options| {
            let options = ptxsan_instrument::Options { specializes: kernel.is_some(), ..*options };
            ptxsan_instrument::instrument_module(module, &options)
        }))
    }
}
