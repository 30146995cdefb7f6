//! The route for PTX from any compiler. The tests of `ptxsan run` build the example that compiles a crate.

use std::path::Path;
use std::{env, fs};

use ptxsan_build::{Checking, Kernels};

const PTX: &str = include_str!("../../kernels-tests/fixtures/clang.ptx");

#[test]
fn a_file_as_users_save_it_gets_the_checks_that_the_features_choose() {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let input = out.join("plain é.ptx");
    fs::write(&input, format!("\u{feff}{PTX}\0")).unwrap();
    let written = |variable: &str| {
        // SAFETY: this is the program's only test, so no other thread reads the environment.
        unsafe { env::set_var(variable, out) };
        fs::read_to_string(Kernels::from_ptx(&input).write("written.ptx").unwrap()).unwrap()
    };
    assert_eq!(written("OUT_DIR"), PTX);
    for (feature, recover) in [("CARGO_FEATURE_PTXSAN", false), ("CARGO_FEATURE_PTXSAN_RECOVER", true)] {
        let options = ptxsan_instrument::Options { recover, ..Default::default() };
        assert_eq!(written(feature), ptxsan_instrument::instrument_for_storage(PTX, &options).unwrap().ptx);
    }

    let refusal = |kernels: Kernels, file| kernels.checking(Checking::Abort).write(file).unwrap_err().to_string();
    assert!(refusal(Kernels::from_ptx(&input), "plain é.ptx").ends_with("would be overwritten"));
    assert!(refusal(Kernels::from_ptx("Cargo.toml"), "x.ptx").starts_with("Cargo.toml: line 1"));
    assert_eq!(refusal(Kernels::from_crate("src"), "x.ptx"), "src: there is no Cargo.toml in this folder");
}
