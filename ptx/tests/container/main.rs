//! PTX comes out of the containers that nvcc really writes, and broken containers are refused.

use std::path::Path;

use ptxsan_ptx::container::{Error, Image, Reach, Target};
use ptxsan_ptx::{Function, Item, Module, Statement, link};
use ptxsan_test_toolkit::{assemble, nvcc};

fn build(source: &str, flags: &[&str]) -> Vec<u8> {
    std::fs::read(nvcc(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/container").join(source), flags)).unwrap()
}

fn ptx(bytes: &[u8], device: u32) -> Result<Vec<String>, Error> {
    Image::from_bytes(bytes)?.ptx(device)
}

fn target(bytes: &[u8], device: u32) -> String {
    ptxsan_ptx::parse(&ptx(bytes, device).unwrap()[0]).unwrap().target[0].to_string()
}

fn line_of(marker: &str) -> u32 {
    include_str!("store.cu").lines().position(|line| line.ends_with(marker)).unwrap() as u32 + 1
}

fn function<'a>(module: &'a Module, name: &str) -> &'a Function {
    module.functions().find(|function| function.name == name && function.body.is_some()).unwrap()
}

/// The file and line of the first such instruction, and the line at which it was inlined.
fn place(module: &Module, name: &str, mnemonic: &str) -> (String, u32, Option<u32>) {
    let statements = &function(module, name).body.as_ref().unwrap().statements;
    let at = statements
        .iter()
        .position(|s| s.instruction().is_some_and(|i| i.mnemonic.to_string().starts_with(mnemonic)))
        .unwrap();
    let loc = statements[..at].iter().rev().find_map(|s| if let Statement::Loc(loc) = s { Some(loc) } else { None });
    let loc = loc.unwrap();
    let file = module.items.iter().find_map(|item| match item {
        Item::File { index, path } if *index == loc.position.file => path.rsplit('/').next(),
        _ => None,
    });
    (file.unwrap().to_owned(), loc.position.line, loc.inlined.as_ref().map(|inlined| inlined.at.line))
}

#[test]
fn every_compression_gives_the_same_text() {
    let [plain, zstd, lz4] = ["--no-compress", "--compress-mode=size", "--compress-mode=speed"]
        .map(|mode| build("store.cu", &["-fatbin", "-arch=sm_80", mode]));
    assert!(zstd.len() < plain.len() && lz4.len() < plain.len() && zstd != lz4);
    let module = |bytes: &[u8]| link::load(&Image::from_bytes(bytes).unwrap(), 80).unwrap().unwrap();
    assert!(function(&module(&plain), "store").is_kernel);
    assert_eq!(module(&zstd), module(&plain));
    assert_eq!(module(&lz4), module(&plain));
}

#[test]
fn the_newest_target_that_the_device_runs_is_chosen() {
    let targets = ["80", "90", "90a", "100f"].map(|sm| format!("-gencode=arch=compute_{sm},code=compute_{sm}"));
    let fatbin = build("store.cu", &[&["-fatbin"], &targets.each_ref().map(String::as_str)[..]].concat());
    assert_eq!([86, 90, 103, 120].map(|device| target(&fatbin, device)), ["sm_80", "sm_90a", "sm_100f", "sm_90"]);
    assert_eq!(
        ptx(&fatbin, 75),
        Err(Error::OtherTarget { target: Target { sm: 80, reach: Reach::Later }, device: 75 })
    );
}

#[test]
fn machine_code_alone_still_names_its_kernels() {
    for flags in [["-fatbin", "-gencode=arch=compute_80,code=sm_80"], ["-cubin", "-arch=sm_90"]] {
        let bytes = build("store.cu", &flags);
        assert_eq!(ptx(&bytes, 90), Err(Error::NoPtx));
        assert_eq!(Image::from_bytes(&bytes).unwrap().compiled_kernels().unwrap(), ["other", "store"]);
    }
}

#[test]
fn a_cubin_with_line_information_gives_ptx_with_its_source_lines() {
    for flags in
        [["-cubin", "-arch=sm_80", "-lineinfo"], ["-fatbin", "-gencode=arch=compute_90,code=sm_90", "-lineinfo"]]
    {
        let text = ptx(&build("store.cu", &flags), 90).unwrap().remove(0).replace("sm_90", "sm_80");
        assemble(&text);
        let module = ptxsan_ptx::parse(&text).unwrap();
        assert_eq!(place(&module, "store", "st.global"), ("store.cu".into(), line_of("STORE"), Some(line_of("CALL"))));
        assert_eq!(place(&module, "store", "ld.global"), ("store.cu".into(), line_of("LOAD"), None));
    }
}

#[test]
fn a_debug_cubin_gives_ptx_that_assembles() {
    let text = ptx(&build("store.cu", &["-cubin", "-arch=sm_80", "-G"]), 80).unwrap().remove(0);
    assemble(&text);
    assert_eq!(place(&ptxsan_ptx::parse(&text).unwrap(), "store", "ld.f32").1, line_of("LOAD"));
}

#[test]
fn a_pointer_finds_the_end_of_each_kind_of_image() {
    let text = b".version 8.0\0".to_vec();
    for bytes in [build("store.cu", &["-fatbin", "-arch=sm_80"]), build("store.cu", &["-cubin", "-arch=sm_90"]), text] {
        // SAFETY: the bytes are a whole image.
        let image = unsafe { Image::from_ptr(bytes.as_ptr().cast()) }.unwrap();
        assert_eq!(image.parts(), Image::from_bytes(&bytes).unwrap().parts());
    }
}

#[test]
fn prelinked_fatbins_are_linked() {
    let flags = ["-fatbin", "-arch=sm_80", "-rdc=true", "-lineinfo", "-DLINKED", "-DUNUSED"];
    let units = ["store.cu", "twice.cu"].map(|source| build(source, &flags));
    let main = build("store.cu", &["-fatbin", "-gencode=arch=compute_80,code=sm_80"]);
    let prelinked = [units[0].as_ptr(), units[1].as_ptr(), std::ptr::null()];
    let wrapper = [2 << 32 | 0x4662_43B1, main.as_ptr() as u64, prelinked.as_ptr() as u64];
    // SAFETY: that is a wrapper of whole fatbins.
    let image = unsafe { Image::from_ptr(wrapper.as_ptr().cast()) }.unwrap();
    let module = link::load(&image, 80).unwrap().unwrap();
    assemble(&module.to_string());
    assert_eq!(place(&module, "store", "st.global"), ("store.cu".into(), line_of("STORE"), Some(line_of("CALL"))));
    assert_eq!(place(&module, "_Z5twicePfi", "ld.f32"), ("twice.cu".into(), 5, Some(6)));
    assert!(module.functions().all(|function| !function.name.contains("unused")));
}

#[test]
fn internal_names_stay_apart_and_strong_definitions_win() {
    let unit = |body: &str| format!(".version 8.0\n.target sm_80\n.address_size 64\n{body}");
    let kernel =
        |name: &str| format!(".visible .entry {name}() {{ st.global.u32 [own], 1; st.global.u32 [both], 1; }}");
    let first = unit(&format!(".global .u32 own = 1;\n.weak .global .u32 both = 3;\n{}", kernel("a")));
    let second = unit(&format!(".global .u32 own = 2;\n.visible .global .u32 both = 4;\n{}", kernel("b")));
    let linked = link::link_texts(&[first, second.clone()]).unwrap().unwrap();
    let wanted = unit(&format!(
        ".global .u32 own = 1;\n.visible .global .u32 both = 4;\n.global .u32 own$1 = 2;\n{}\n{}",
        kernel("a"),
        kernel("b").replace("[own]", "[own$1]")
    ));
    assert_eq!(linked, ptxsan_ptx::parse(&wanted).unwrap());
    let error = link::link_texts(&[second.clone(), second]).unwrap_err();
    assert_eq!(error.to_string(), "`both` is defined in more than one of the linked units");
}

#[test]
fn sizes_that_lie_are_refused() {
    let fatbin = build("store.cu", &["-fatbin", "-arch=compute_80", "--compress-mode=speed"]);
    let changed = |offset: usize, value: &[u8]| {
        let mut bytes = fatbin.clone();
        bytes[offset..][..value.len()].copy_from_slice(value);
        ptx(&bytes, 80).unwrap_err().to_string()
    };
    assert!(changed(8, &[0xff; 8]).contains("its header claims"));
    assert!(changed(16 + 4, &[0; 4]).contains("entry at byte 16 do not fit"));
    assert!(changed(16 + 8, &[0xff; 8]).contains("entry at byte 16 do not fit"));
    assert!(changed(16 + 16, &[0xff; 4]).contains("cut short"));
    assert!(changed(16 + 56, &[0xff; 8]).contains("bytes that it claims"));
    assert!(ptx(&fatbin[..100], 80).unwrap_err().to_string().contains("but it has 100"));
}

#[test]
fn no_damage_causes_a_panic() {
    for flags in [["-fatbin", "-arch=sm_80", "-lineinfo"], ["-cubin", "-arch=sm_80", "-lineinfo"]] {
        let whole = build("store.cu", &flags);
        let refused = (0..whole.len()).step_by(7).filter(|&at| {
            let mut bytes = whole.clone();
            bytes[at] ^= 0xff;
            let image = Image::from_bytes(&bytes).unwrap();
            image.compiled_kernels().is_err() | image.ptx(80).is_err()
        });
        assert!(refused.count() > 0);
    }
}

#[test]
fn every_container_tells_what_its_code_imports() {
    let forms: [&[&str]; 4] = [
        &["-ptx", "-arch=sm_80"],
        &["-cubin", "-arch=sm_80"],
        &["-fatbin", "-gencode=arch=compute_80,code=sm_80", "--compress-mode=size"],
        &["-fatbin", "-gencode=arch=compute_80,code=compute_80"],
    ];
    for flags in forms {
        let imports = |source, names: &[&str]| Image::from_bytes(&build(source, flags)).unwrap().imports(names);
        assert!(imports("allocate.cu", &["free", "malloc"]), "{flags:?}");
        assert!(
            !imports("allocate.cu", &["free", "allocate", "alloc"]) && !imports("store.cu", &["malloc"]),
            "{flags:?}"
        );
    }
}
