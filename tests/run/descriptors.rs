//! Accesses through tensor maps, matrix descriptors, textures and surfaces.

use ptxsan_test_toolkit::{assemble, nvcc_ptx, performance_notices, resources};

use super::*;

/// A program for Hopper, with no machine code, which the CPU device would not use.
fn for_hopper(name: &str, more_flags: &[&str]) -> PathBuf {
    let flags = ["-arch=compute_90a", "-code=compute_90a", "-g", "-cudart", "shared"];
    nvcc(&source(name), &[&flags, more_flags].concat())
}

fn on_hopper(options: &str, program: &Path, arguments: &[&str]) -> Ran {
    let mut command = ptxsan_run(&format!("--leak-check no {options}"));
    command.env("PTXSAN_CPU_CAPABILITY", "9.0");
    run(command, program, arguments)
}

/// The scenario passes every check as it is. With its bug it gets one report in either mode, at the marked line, and
/// `wanted` has that report's kind, access, space and size.
#[track_caller]
fn assert_judges(program: &Path, scenario: &str, marker: &str, wanted: &str) -> Value {
    assert_eq!(on_hopper("", program, &[scenario]).assert_clean().listed("unchecked_calls", "call"), [""; 0]);
    let [_, finding] = ["--tool memcheck", "--tool memcheck --recover"].map(|options| {
        let ran = on_hopper(options, program, &[scenario, "bug"]);
        let finding = ran.assert_found(wanted.split(' ').next().unwrap(), marker).clone();
        let found = ["kind", "access", "space", "size"].map(|field| finding[field].to_string().replace('"', ""));
        assert_eq!(found.join(" "), wanted, "{scenario}");
        assert_eq!(ran.stdout.ends_with("ok\n"), options.ends_with("--recover"), "{scenario}");
        finding
    });
    finding
}

fn tensor_maps(flags: &[&str]) {
    let program = for_hopper("tensor_maps.cu", flags);
    for (scenario, marker, wanted) in [
        ("parameter", "load", "out-of-bounds read global 640"),
        ("too-large", "load", "out-of-bounds read global 1024"),
        ("jump", "load", "out-of-bounds read global 1024"),
        ("constant", "load", "out-of-bounds read global 640"),
        ("freed", "load", "use-after-free read global 512"),
        ("freed-map", "load", "use-after-free read global 128"),
        ("new-address", "load", "out-of-bounds read global 512"),
        ("shared", "load", "out-of-bounds write shared 1024"),
        ("from-zeros", "load", "out-of-bounds read global 640"),
        ("from-copy", "load", "out-of-bounds read global 512"),
        ("in-place", "load", "out-of-bounds read global 560"),
        ("past-maps", "replace", "out-of-bounds write global 128"),
        ("store", "store", "out-of-bounds write global 640"),
        ("reduce", "reduce", "out-of-bounds atomic global 640"),
        ("im2col", "column", "out-of-bounds read global 112"),
        ("im2col-store", "store-column", "out-of-bounds write global 128"),
    ] {
        assert_judges(&program, scenario, marker, wanted);
    }
    for scenario in ["patched", "two-allocations"] {
        let ran = on_hopper("", &program, &[scenario]);
        let listed = ran.assert_clean().listed("unchecked_calls", "reason");
        assert!(matches!(listed[..], [only] if only.contains("behind its tensor map")), "{listed:?}");
    }
}

#[test]
fn a_copy_through_a_tensor_map_is_checked() {
    tensor_maps(&["-lineinfo"]);
}

#[test]
fn a_copy_through_a_tensor_map_is_checked_in_a_debug_build() {
    tensor_maps(&["-G"]);
}

#[test]
fn a_copy_through_a_tensor_map_is_checked_with_no_call() {
    tensor_maps(&["-lineinfo", "-DCALL_FREE"]);
}

#[test]
fn a_factor_of_wgmma_is_held_to_its_array_in_every_layout() {
    let program = for_hopper("matrix_descriptors.cu", &["-lineinfo"]);
    for (layout, size) in [
        ("a", 2048),
        ("k-major", 1024),
        ("k-major-32", 1024),
        ("k-major-64", 2016),
        ("k-major-128", 4000),
        ("n-major", 1024),
        ("n-major-32", 1024),
        ("n-major-64", 1024),
        ("n-major-128", 1984),
    ] {
        assert_judges(&program, layout, "product", &format!("out-of-bounds read shared {size}"));
    }
    assert_judges(&program, "in-flight", "mark", "out-of-bounds write global 4");
    on_hopper("--checks calls", &program, &["k-major"]).assert_clean();
    on_hopper("--checks calls", &program, &["k-major", "bug"]).assert_found("out-of-bounds", "product");
}

#[test]
fn a_suppressed_access_runs_in_a_kernel_with_no_call() {
    let (program, rules) =
        (for_hopper("matrix_descriptors.cu", &["-lineinfo"]), tempfile::NamedTempFile::new().unwrap());
    fs::write(&rules, "out-of-bounds:*multiply*\n").unwrap();
    let options = format!("--tool memcheck --suppressions {}", rules.path().display());
    for scenario in ["k-major", "in-flight"] {
        on_hopper(&options, &program, &[scenario, "bug"]).assert_passed().assert_says(0, "1 suppressed");
    }
}

#[test]
fn ptxas_takes_the_checks_of_tensor_maps_and_textures() {
    for (name, architecture) in [("tensor_maps.cu", "-arch=sm_90a"), ("textures.cu", "-arch=sm_75")] {
        let plain = nvcc_ptx(&source(name), &[architecture, "-lineinfo"]);
        assemble(&ptxsan::instrument(&plain, &ptxsan::Options::default().recover(true)).unwrap());
    }
}

#[test]
fn checks_leave_a_warp_specialized_kernel_pipelined() {
    let plain = nvcc_ptx(&repository().join("kernels-tests/cuda/bench_hopper.cu"), &["-arch", "sm_90a", "-lineinfo"]);
    for recover in [false, true] {
        let checked = ptxsan::instrument(&plain, &ptxsan::Options::default().recover(recover)).unwrap();
        assert_eq!(performance_notices(&checked, "sm_90a"), 0);
        assert!(resources(&checked, "sm_90a").values().all(|entry| entry.spilled == 0));
    }
}

#[test]
fn a_texture_or_surface_is_checked_against_its_memory() {
    let program = build("textures.cu", &[]);
    assert_judges(&program, "too-long", "fetch", "out-of-bounds read global 4");
    assert_judges(&program, "pitched", "sample", "use-after-free read global 4");
    assert_judges(&program, "surface", "paint", "use-after-free write global 4");
    let array = &assert_judges(&program, "array", "sample", "use-after-free read global 4")["object"];
    assert_eq!(array["size"], 4096);
    for (stack, marker) in [("allocated", "create"), ("freed", "destroy")] {
        assert_marked(array[stack][0]["file"].as_str().unwrap(), array[stack][0]["line"].as_u64().unwrap(), marker);
    }
    let ran = on_hopper("", &program, &["too-tall"]);
    assert_eq!(ran.assert_clean().listed("unchecked_calls", "call"), ["cuTexObjectCreate"]);
}
