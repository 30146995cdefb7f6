//! Handles are numbers that are never reused, so a stale or foreign one is an error and not a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;
use ptxsan_driver::CUresult;

use crate::Result;

/// A number that no handle of any kind has had. It looks like a pointer, as some clients use the low bits.
pub fn next_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

/// The live objects of one kind.
pub struct Handles<T>(RwLock<BTreeMap<usize, Arc<T>>>);

impl<T> Handles<T> {
    pub const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    pub fn add(&self, object: impl Into<Arc<T>>) -> usize {
        self.put(next_id(), object)
    }

    pub fn put(&self, handle: usize, object: impl Into<Arc<T>>) -> usize {
        self.0.write().insert(handle, object.into());
        handle
    }

    pub fn get(&self, handle: usize) -> Result<Arc<T>> {
        self.0.read().get(&handle).cloned().ok_or(CUresult::INVALID_HANDLE)
    }

    pub fn remove(&self, handle: usize) -> Result<Arc<T>> {
        self.0.write().remove(&handle).ok_or(CUresult::INVALID_HANDLE)
    }

    pub fn remove_if(&self, predicate: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        self.0.write().extract_if(.., |_, object| predicate(object)).map(|(_, object)| object).collect()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.read().values().cloned().collect()
    }
}

/// Declares the table of one kind of object, and lets functions take an `Arc` of it in place of its handle.
macro_rules! handle_table {
    ($table:ident: $handle:ty => $object:ty) => {
        pub(super) static $table: $crate::handles::Handles<$object> = $crate::handles::Handles::new();

        impl $crate::argument::FromC<$handle> for std::sync::Arc<$object> {
            unsafe fn from_c(handle: $handle) -> $crate::Result<Self> {
                $table.get(handle.0)
            }
        }
    };
}
pub(crate) use handle_table;
