//! No PTX crashes the parser or the instrumenter, and no table crashes what reads it.

use std::fs;

use ptxsan_instrument::{Checks, Options, instrument_module};
use ptxsan_ptx::parse;
use ptxsan_test_toolkit::{Mutation, files, fuzz, repository};

/// Larger files take longer, and have no more forms in them.
const LARGEST_SAMPLE: usize = 16_000;

#[test]
fn mutated_ptx_is_refused_or_instrumented_and_prints_as_it_parses() {
    let fixtures = files(&repository().join("kernels-tests/fixtures"), "ptx").into_iter();
    let samples = fixtures.chain([repository().join("ptx/tests/syntax.ptx")]).map(|path| fs::read(path).unwrap());
    let samples: Vec<_> = samples.filter(|sample| sample.len() < LARGEST_SAMPLE).collect();
    fuzz(&samples, Mutation::Text, 300, |bytes| {
        let Ok(module) = parse(&String::from_utf8_lossy(bytes)) else { return false };
        let printed = module.to_string();
        assert!(parse(&printed).unwrap() == module, "it parses differently once printed");
        let checks = if bytes.len() % 4 == 0 { Checks::Calls } else { Checks::Inline };
        let checked =
            instrument_module(module, &Options { checks, recover: bytes.len() % 3 == 0, ..Options::default() });
        checked.is_ok()
    });
}
