//! Each barrier of the benchmark's kernels is needed, so a kernel that lacks any one has a race.

use ptxsan::{Arg, Device, DeviceChoice, Kind, Options, Shape, Space};
use ptxsan_test_toolkit::{Build, test_kernels};

const BARRIER: &str = "bar.sync \t0;";

#[test]
fn a_kernel_without_any_one_of_its_barriers_is_reported() {
    let (ptx, device) = (
        test_kernels("bench.cu", Build::LineInfo),
        Device::open(&Options::default().device(DeviceChoice::Cpu)).unwrap(),
    );
    let input = device.upload(&Vec::from_iter((0..4096).map(|index| (index * 37 % 101) as f32))).unwrap();
    let output = device.alloc::<f32>(4096).unwrap();
    let (input, output) = (|| Arg::from(input.address()), || Arg::from(output.address()));
    let launches = [
        ("gemm_tiled", Shape::new([2, 2, 1], [16, 16, 1]), vec![output(), input(), input(), 32.into()]),
        ("reduction", Shape::linear(2, 256).shared(1024), vec![output(), input(), 512.into()]),
        ("transpose", Shape::new([2, 2, 1], [32, 8, 1]), vec![output(), input(), 64.into()]),
        ("histogram", Shape::linear(2, 256), vec![output(), input(), 4096.into()]),
        ("nbody", Shape::linear(2, 128), vec![output(), input(), 256.into()]),
    ];
    let mut removed = 0;
    for (kernel, shape, args) in launches {
        let found = |ptx: &str| {
            let outcome = device.load(ptx).unwrap().kernel(kernel).unwrap().launch(shape, &args).unwrap();
            Vec::from_iter(outcome.reports.iter().map(|report| (report.kind, report.space)))
        };
        assert_eq!(found(&ptx), [], "{kernel}");
        let start = ptx.find(&format!(".entry {kernel}(")).unwrap();
        let body = &ptx[start..start + ptx[start..].find("\n}").unwrap()];
        // The compiler copies a loop's barriers for a remainder, which a launch may not reach. Each source line's go together.
        let line_of = |at: usize| body[..at].rsplit(".loc").next().unwrap().lines().next().unwrap();
        let barriers: Vec<usize> = body.match_indices(BARRIER).map(|(at, _)| at).collect();
        for line in std::collections::BTreeSet::from_iter(barriers.iter().map(|&at| line_of(at))) {
            let mut lacking = ptx.clone();
            for at in barriers.iter().filter(|&&at| line_of(at) == line) {
                lacking.replace_range(start + at..start + at + BARRIER.len(), &" ".repeat(BARRIER.len()));
            }
            let found = found(&lacking);
            assert!(
                !found.is_empty() && found.iter().all(|&it| it == (Kind::DataRace, Space::Shared)),
                "{kernel}, {line}: {found:?}"
            );
            removed += 1;
        }
    }
    assert_eq!(removed, 9);
}
