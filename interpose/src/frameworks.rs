//! The frameworks whose pools hide their pieces from us.

use ptxsan_host_rt::run::CACHING_ALLOCATORS;

use crate::session::Session;

/// Names each loaded framework whose caching allocator is on.
pub fn note(session: &Session) {
    let maps = String::from_utf8_lossy(&std::fs::read("/proc/self/maps").unwrap_or_default()).into_owned();
    for allocator in &CACHING_ALLOCATORS {
        let is_off = std::env::var_os(allocator.variable).is_some_and(|value| value == allocator.off);
        if !is_off && allocator.libraries.iter().any(|library| maps.contains(library)) {
            let reason = "its caching allocator hides overflows between arrays and uses after free; \
                          pass --no-caching-allocators";
            session.reporter().unchecked_call(allocator.framework, reason);
        }
    }
}
