//! Tells, before its first allocation, whether a process may export memory to another.
//!
//! An importer gets the start of the driver's allocation. If it runs outside ptxsan, it is right only where that is
//! the start of the program's bytes too. So a process that may export gets no redzones in front of its device memory.

use std::sync::Once;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use crate::elf::{Elf, Loaded};
use crate::process::CheckedProcess;
use crate::static_runtime;

/// How the exporting functions of both APIs end.
const EXPORT: &[u8] = b"IpcGetMemHandle\0";

pub fn look(process: &CheckedProcess) {
    static LOOKED: Once = Once::new();
    LOOKED.call_once(|| {
        // A script can reach any function. And `--padding 0` is for the exporters that cannot be told.
        if process.plan.settings.padding == 0 || is_python() || Loaded::all().iter().any(may_export) {
            process.runtime.heap.expect_exports();
        }
    });
}

fn is_python() -> bool {
    // SAFETY: the name is a C string. The program must not find the error of our look-up.
    unsafe {
        let found = !libc::dlsym(libc::RTLD_DEFAULT, c"Py_IsInitialized".as_ptr()).is_null();
        libc::dlerror();
        found
    }
}

fn may_export(file: &Loaded) -> bool {
    let defines_it = ["libcuda.so", "libcudart"].iter().any(|start| file.name().starts_with(start));
    let Some(elf) = (!defines_it).then(|| Elf::open(file)).flatten() else { return false };
    let calls_its_own = || {
        let mut functions = elf.functions(SHT_SYMTAB);
        functions.find(|function| function.name == c"cudaIpcGetMemHandle").is_some_and(|own| elf.may_call(own.address))
    };
    elf.names_contain(SHT_DYNSYM, EXPORT) || (static_runtime::may_be_in(&elf) && calls_its_own())
}
