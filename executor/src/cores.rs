//! The host threads that share a launch, a fill or a copy. They are started for it, and end with it.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread::{self, Scope};

pub static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// Starts `work` on each core but the caller's, and on no more than `most`.
pub fn enlist<'s>(scope: &'s Scope<'s, '_>, most: usize, work: impl Fn() + Copy + Send + 's) {
    for _ in (0..most).take_while(|helper| helper + 1 < *CORES) {
        // Where no thread can be had, those that run do its share.
        let _ = thread::Builder::new().name("ptxsan-cpu".into()).spawn_scoped(scope, work);
    }
}
