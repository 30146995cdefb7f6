//! What ptxas makes of checked code.

use ptxsan::Options;
use ptxsan_test_toolkit::{Build, assemble_relocatable, corpus, hot_loop, test_kernels};

#[test]
fn a_loop_that_is_checked_before_it_starts_costs_little() {
    let plain = test_kernels("bench.cu", Build::LineInfo);
    for recover in [false, true] {
        let checked = ptxsan::instrument(&plain, &Options::default().recover(recover)).unwrap();
        for kernel in ["gemm_naive", "spmv"] {
            let plain = hot_loop(&plain, "sm_90", kernel).unwrap();
            for entry in [kernel, &format!("{kernel}$direct")] {
                let checked = hot_loop(&checked, "sm_90", entry).unwrap();
                assert!(checked.density() <= 1.5 * plain.density(), "{entry}: {checked:?}, plain {plain:?}");
                assert!(2 * checked.loads_in_flight >= plain.loads_in_flight, "{entry}: {checked:?}, plain {plain:?}");
            }
        }
    }
}

#[test]
fn stored_ptx_assembles_as_relocatable_code() {
    let calls = corpus("clean").into_iter().find(|source| source.ends_with("recursion_function_pointers_printf.cu"));
    for plain in [test_kernels("small.cu", Build::LineInfo), Build::LineInfo.compile(&calls.unwrap())] {
        assemble_relocatable(&ptxsan::instrument(&plain, &Options::default()).unwrap());
    }
}
