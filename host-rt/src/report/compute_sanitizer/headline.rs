//! The first line that compute-sanitizer would give a finding. CTest counts defects by these, and names them so.

use crate::finding::{Access, Escaped, Kind, Other, Report, Space, Subject, grouped};

pub(super) fn space(space: Space) -> &'static str {
    match space {
        Space::Global | Space::Host => "__global__",
        Space::Shared => "__shared__",
        Space::Local => "__local__",
        Space::Const => "__constant__",
    }
}

/// One side of a race.
pub(super) fn direction(access: Access) -> &'static str {
    if access == Access::Read { "Read" } else { "Write" }
}

/// What brought an uninitialized value in, if a kernel did and not a copy.
pub(super) fn kernels_load(report: &Report) -> Option<&Other> {
    report.other.as_deref().filter(|load| load.kernel.is_some())
}

pub(crate) fn headline(report: &Report) -> String {
    let Report { kind, access, size, address, .. } = *report;
    let space = space(report.space);
    match (kind, kind.subject()) {
        (Kind::Leak, _) => format!("Leaked {} bytes at {address:#x}", grouped(size)),
        (Kind::UnusedMemory, _) => {
            let whole = grouped(report.object.as_ref().map_or(size, |object| object.size));
            format!("Unused memory in allocation {address:#x} of size {whole} bytes")
        }
        (_, Subject::Value) => match kernels_load(report) {
            Some(load) => format!("Uninitialized {space} memory read of size {} bytes", load.size),
            None => "Host API uninitialized memory access".into(),
        },
        (Kind::DoubleFree, _) => "Malloc/Free error encountered: Double free".into(),
        (_, Subject::Free) => "Malloc/Free error encountered: Invalid pointer to free".into(),
        (_, Subject::Kernel) => "Trace/breakpoint trap".into(),
        (_, Subject::Barrier) => "Barrier error detected.".into(),
        (_, Subject::Race) => {
            let earlier = direction(report.other.as_ref().map_or(access, |other| other.access));
            format!("Error: Race reported between {earlier} access and {} access", direction(access))
        }
        (_, Subject::Call) => {
            let [call, error] = [&report.call, &report.error].map(|name| Escaped(name.as_deref().unwrap_or_default()));
            let code = report.code.map(|code| format!(" (error {code})")).unwrap_or_default();
            format!("Program hit {error}{code} on CUDA API call to {call}.")
        }
        _ if report.thread.is_none() && report.kernel.is_none() => {
            format!("Host API memory access error at host access to {address:#x} of size {size} bytes")
        }
        _ => format!("Invalid {space} {access} of size {size} bytes"),
    }
}
