//! What the library does on the host: copies, the quarantine, leaks, variables and host stacks.

use ptxsan::{Access, Device, DeviceChoice, Error, Frame, Kind, Module, Options, Report, Shape, Space};
use ptxsan_test_toolkit::{alone, assemble};

use crate::{FILL_INT, line_of, ptx};

fn open(options: Options) -> Device {
    Device::open(&options.device(DeviceChoice::Cpu)).unwrap()
}

fn load(device: &Device) -> Module {
    let module = device.load(&ptx()).unwrap();
    assemble(module.ptx().unwrap());
    module
}

#[track_caller]
fn refusal(result: ptxsan::Result<()>) -> Report {
    match result {
        Err(Error::Reported(report)) => *report,
        other => panic!("expected a report, got {other:?}"),
    }
}

#[track_caller]
fn assert_starts_at(frames: &[Frame], line: u32) {
    let first = &frames[0];
    assert!(first.file.as_ref().is_some_and(|file| file.ends_with(file!())) && first.line == Some(line), "{frames:#?}");
}

#[test]
fn a_report_names_the_lines_that_allocated_dropped_and_launched() {
    let device = open(Options::default());
    let fill = load(&device).kernel(FILL_INT).unwrap();
    let (buffer, allocated) = (device.alloc::<i32>(4).unwrap(), line!());
    let args = [buffer.arg(), 1.into()];
    let ((), dropped) = (drop(buffer), line!());
    let (outcome, launched) = (fill.launch(Shape::linear(1, 4), &args).unwrap(), line!());

    let [report] = &outcome.reports[..] else { panic!("{outcome:?}") };
    assert_eq!((report.kind, report.location().unwrap().line), (Kind::UseAfterFree, Some(line_of("fill"))));
    assert_starts_at(&report.object.as_ref().unwrap().allocated, allocated);
    assert_starts_at(&report.object.as_ref().unwrap().freed, dropped);
    assert_starts_at(&report.launched, launched);
}

#[test]
fn a_copy_that_leaves_its_buffer_is_not_carried_out() {
    let device = open(Options::default());
    let buffer = device.upload(&[1u8, 2, 3]).unwrap();
    let (report, line) = (refusal(buffer.write(&[9; 4])), line!());
    assert_eq!((report.kind, report.access, report.size), (Kind::OutOfBounds, Access::Write, 4));
    assert_starts_at(&report.frames, line);
    assert_eq!(buffer.to_vec().unwrap(), [1, 2, 3]);

    assert_eq!(refusal(device.read(buffer.address() - 1, &mut [0u8])).object.unwrap().offset, -1);
    assert_eq!(refusal(device.write(0, &[0u8])).kind, Kind::NullPointer);
    let on_host = refusal(device.write(std::ptr::from_ref(&buffer) as u64, &[0u8]));
    assert_eq!((on_host.kind, on_host.space), (Kind::WrongPointerKind, Space::Host));
}

#[test]
fn memory_that_has_left_the_quarantine_is_still_known_as_freed() {
    // In this process, the driver may give the address to another test.
    alone(|| {
        let device = open(Options::default().quarantine(0));
        let fill = load(&device).kernel(FILL_INT).unwrap();
        let buffer = device.alloc::<i32>(1 << 20).unwrap();
        let (address, args) = (buffer.address(), [buffer.arg(), 1.into()]);
        drop(buffer);
        assert_eq!(fill.launch(Shape::linear(1, 1), &args).unwrap().reports[0].kind, Kind::UseAfterFree);
        assert_eq!(refusal(device.read(address, &mut [0])).kind, Kind::UseAfterFree);
        assert_eq!(refusal(device.free(address)).kind, Kind::DoubleFree);
    });
}

#[test]
fn leaks_of_one_place_and_size_share_a_report() {
    let device = open(Options::default());
    for size in [10, 10, 20, 10] {
        device.malloc(size).unwrap();
    }
    let leaks: Vec<_> = device.leaks().iter().map(|leak| (leak.kind, leak.size, leak.count)).collect();
    assert_eq!(leaks, [(Kind::Leak, 10, 3), (Kind::Leak, 20, 1)]);
    assert_eq!((device.leaks().len(), device.summary().findings), (0, 2));
}

#[test]
fn leaks_can_be_warnings_or_not_looked_for() {
    for (leak_check, leaks, warnings) in
        [(ptxsan::LeakCheck::Summary, 2, vec![(20, 3, Some(40))]), (ptxsan::LeakCheck::No, 0, vec![])]
    {
        let device = open(Options::default().leak_check(leak_check).tools(&[ptxsan::Tool::Memcheck]));
        for size in [10, 20, 10] {
            device.malloc(size).unwrap();
        }
        assert_eq!(device.leaks().iter().filter(|leak| leak.to_string().starts_with("warning: leak")).count(), leaks);
        let folded = device.warnings().into_iter().map(|warning| (warning.size, warning.count, warning.total_size));
        assert_eq!(Vec::from_iter(folded), warnings);
        let summary = device.summary();
        assert!(summary.is_clean() && summary.warnings == warnings.len() as u64 && summary.tools == ["memcheck"]);
    }
}

#[test]
fn a_leak_is_suppressed_by_any_frame_of_its_stack() {
    #[inline(never)]
    fn make_cache(device: &Device) {
        device.malloc(8).unwrap();
    }
    let device = open(Options::default().suppressions("leak:make_cache"));
    make_cache(&device);
    device.malloc(16).unwrap();
    assert_eq!(device.leaks().iter().map(|leak| leak.size).collect::<Vec<_>>(), [16]);
    assert_eq!(device.summary().suppressions[0].findings, 1);
}

#[test]
fn a_copy_past_a_constant_array_is_refused() {
    let device = open(Options::default());
    let module =
        device.load(".version 8.0\n.target sm_80\n.address_size 64\n.visible .const .u32 weights[8];").unwrap();
    let weights = module.variable("weights").unwrap();
    device.write(module.variable("weights").unwrap(), &[1u8; 32]).unwrap();
    assert_eq!(refusal(device.write(weights, &[1u8; 33])).object.unwrap().name.as_deref(), Some("weights"));
}

#[test]
fn a_modules_variable_has_bounds_and_cannot_be_freed() {
    let device = open(Options::default());
    let module = load(&device);
    let table = module.variable("table").unwrap();
    device.write(table, &[5, 6, 7, 8]).unwrap();
    let out = device.alloc::<i32>(4).unwrap();
    assert!(module.kernel("look_up").unwrap().launch(Shape::linear(1, 4), &[out.arg()]).unwrap().is_clean());
    assert_eq!(out.to_vec().unwrap(), [5, 6, 7, 8]);
    assert_eq!(refusal(device.write(table, &[0; 5])).object.unwrap().name.as_deref(), Some("table"));
    assert_eq!(refusal(device.free(table)).kind, Kind::InvalidFree);
    assert!(device.leaks().iter().all(|leak| leak.address == out.address()));
}

#[test]
fn overlapping_registrations_and_an_empty_ring_are_refused() {
    let device = open(Options::default());
    let buffer = device.alloc::<u8>(64).unwrap();
    assert!(device.register(buffer.address() + 8, 8).unwrap_err().to_string().contains("overlap the 64 bytes"));
    assert!(matches!(device.register(u64::MAX, 2), Err(Error::Invalid(_))));
    assert!(matches!(Device::open(&Options::default().max_reports(0)), Err(Error::Invalid(_))));
}

#[test]
fn a_slice_fits_a_pointer_and_a_length_and_an_unclean_outcome_fails_with_its_reports() {
    // As cuda_std passes a slice. The kernel clears its last element.
    let ptx = ".version 7.0\n.target sm_75\n.address_size 64
        .visible .entry clear_last(.param .u64 data, .param .u64 len) {
            .reg .b64 %rd<2>; ld.param.u64 %rd0, [data]; ld.param.u64 %rd1, [len];
            add.s64 %rd0, %rd0, %rd1; st.u8 [%rd0+-1], 0; ret;
        }";
    let device = open(Options::default());
    let (kernel, bytes) = (device.load(ptx).unwrap().kernel("clear_last").unwrap(), device.upload(&[1_u8; 3]).unwrap());
    kernel.launch(Shape::linear(1, 1), &[bytes.slice_arg()]).unwrap().assert_clean();
    assert_eq!(bytes.to_vec().unwrap(), [1, 1, 0]);

    let outcome = kernel.launch(Shape::linear(1, 1), &[ptxsan::Arg::slice(bytes.address(), 4)]).unwrap();
    let text = *std::panic::catch_unwind(|| outcome.assert_clean()).unwrap_err().downcast::<String>().unwrap();
    assert!(text.contains("error: out-of-bounds write of 1 byte") && text.contains("= launched at"), "{text}");
    assert!(!text.contains("closure") && !text.contains("called from"), "{text}");
}
