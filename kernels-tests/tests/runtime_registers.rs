//! A kernel gets at least the registers of the runtime that it calls, so the runtime must not be what costs occupancy.

use ptxsan::{Checks, Options};
use ptxsan_test_toolkit::{Build, resources, resources_under_memcheck, test_kernels};

/// What any block size and any device can hold at full occupancy.
const FULL_OCCUPANCY: u32 = 32;
/// The calling convention alone takes 24.
const RUNTIME: u32 = 26;

#[test]
fn small_kernels_keep_full_occupancy() {
    let plain = test_kernels("small.cu", Build::LineInfo);
    let nvidia = resources_under_memcheck(&plain, "sm_90");
    for (checks, recover) in [(Checks::Inline, false), (Checks::Inline, true), (Checks::Calls, true)] {
        let checked = ptxsan::instrument(&plain, &Options::default().checks(checks).recover(recover)).unwrap();
        let mut entries = resources(&checked, "sm_90");
        entries.remove("__ptxsan_convention");
        assert!(entries.len() >= nvidia.len() && nvidia.len() == 3);
        for (entry, found) in entries {
            let kernel = entry.split('$').next().unwrap();
            let most = if kernel == "store" { RUNTIME } else { FULL_OCCUPANCY.min(nvidia[kernel].registers) };
            assert!(
                found.registers <= most && found.spilled == 0,
                "{entry}, {checks:?}, {recover}: {found:?}, not {most}"
            );
        }
    }
}
