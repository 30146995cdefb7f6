//! A small input cannot ask for much memory: past a limit, or with sizes that lie, it is refused first.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use ptxsan_ptx::container::Image;
use ptxsan_ptx::parse;
use ptxsan_test_toolkit::{Mutation, fuzz, nvcc};

/// What all tests here may hold at once.
const CAP: usize = 400 << 20;

struct Capped(AtomicUsize);

// SAFETY: it is the system's allocator, which may refuse any request.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let with_it = |held: usize| held.checked_add(layout.size()).filter(|&held| held <= CAP);
        match self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, with_it) {
            // SAFETY: the caller's promises are passed on.
            Ok(_) => unsafe { System.alloc(layout) },
            Err(_) => std::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Capped = Capped(AtomicUsize::new(0));

fn build(flags: &[&str]) -> Vec<u8> {
    std::fs::read(nvcc(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/container/store.cu"), flags)).unwrap()
}

fn compressed() -> [Vec<u8>; 2] {
    ["--compress-mode=speed", "--compress-mode=size"].map(|mode| build(&["-fatbin", "-arch=compute_80", mode]))
}

#[test]
fn ptx_past_a_limit_is_refused() {
    let gaps: String = (0..1000).map(|index| format!(".global .u8 a{index}[2][1000000] = {{{{1}}, {{1}}}};")).collect();
    let cases = [
        (gaps, "the initializers so far leave gaps of more than 4194304 elements"),
        (format!(".global .u8 a{} = 1;", "[1]".repeat(100_000)), "`a` has 128 or more dimensions"),
        (format!(".global .u8 a = {}1;", "-(".repeat(100_000)), "this is nested more than 128 deep"),
        (format!(".global .u8 a[1] = {}", "{".repeat(100_000)), "this is nested more than 128 deep"),
        (format!(".entry k() {{ frob {}", "[{".repeat(100_000)), "this is nested more than 128 deep"),
    ];
    for (body, cause) in cases {
        assert_eq!(
            parse(&format!(".version 8.0\n.target sm_80\n{body}")).unwrap_err().to_string(),
            format!("line 3: {cause}")
        );
    }
}

#[test]
fn what_is_only_declared_takes_no_memory() {
    let text = ".version 8.0\n.target sm_80\n.global .u8 a[1 << 39];\n.entry k() { .reg .b64 %r<4000000000>; }";
    assert!(parse(text).unwrap().to_string().len() < 200);
}

#[test]
fn a_claimed_size_is_not_allocated() {
    for fatbin in compressed() {
        for (claimed, cause) in
            [(1u64 << 30, "does not hold the 1073741824 bytes"), (1 << 40, "over the limit of 1 GiB")]
        {
            let mut bytes = fatbin.clone();
            bytes[16 + 56..][..8].copy_from_slice(&claimed.to_le_bytes());
            let error = Image::from_bytes(&bytes).unwrap().ptx(80).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

#[test]
fn mutated_fatbins_and_cubins_are_refused_or_read() {
    let mut samples = compressed().to_vec();
    samples.push(build(&["-fatbin", "-arch=sm_80", "-lineinfo"]));
    samples.push(build(&["-cubin", "-arch=sm_80", "-lineinfo"]));
    samples.push(build(&["-fatbin", "-gencode=arch=compute_90,code=sm_90", "-lineinfo"]));
    fuzz(&samples, Mutation::Binary, 2000, |bytes| {
        Image::from_bytes(bytes)
            .is_ok_and(|image| image.compiled_kernels().is_ok() & ptxsan_ptx::link::load(&image, 90).is_ok())
    });
}
