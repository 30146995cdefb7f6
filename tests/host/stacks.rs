//! Host stacks through code that has no frame pointers, and that is gone by the time of the report.

use std::ffi::CString;
use std::process::Command;

use ptxsan_host_rt::Stack;

const PLUGIN: &str = "
static inline int inner(void (*capture)(void *), void *out) { capture(out); return 1; }
int outer(void (*capture)(void *), void *out) { return inner(capture, out) + 1; }
";

extern "C" fn capture(out: &mut Stack) {
    *out = Stack::capture();
}

#[test]
fn an_unloaded_library_keeps_its_names_and_lines() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("plugin.c"), PLUGIN).unwrap();
    let flags = "-g -O2 -fomit-frame-pointer -fPIC -shared plugin.c -o plugin.so".split(' ');
    assert!(Command::new("cc").current_dir(&folder).args(flags).status().unwrap().success());

    let path = CString::new(folder.path().join("plugin.so").to_str().unwrap()).unwrap();
    let mut stack = Stack::default();
    // SAFETY: the library is the one above, and `outer` has this signature.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        let outer: Option<extern "C" fn(extern "C" fn(&mut Stack), &mut Stack) -> i32> =
            std::mem::transmute(libc::dlsym(library, c"outer".as_ptr()));
        outer.unwrap()(capture, &mut stack);
        libc::dlclose(library);
        assert!(libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD).is_null());
    }

    let frames = stack.frames();
    let places: Vec<_> =
        frames.iter().map(|frame| (frame.function.as_deref().unwrap_or_default(), frame.line)).collect();
    assert_eq!(places[1..3], [("inner", Some(2)), ("outer", Some(3))]);
    assert!(places[3].0.ends_with("an_unloaded_library_keeps_its_names_and_lines"), "{places:?}");
}
