//! Faults inside device functions, and through generic addresses.

use ptxsan::Access::Write;

use crate::expect::out_of_bounds;
use crate::mode::Mode;
use crate::rig::Rig;
use crate::source::FUNCTIONS;

cases!(every_mode: global_pointer_two_calls_deep, shared_pointer_two_calls_deep);
cases!(recover: local_pointer_is_accepted, each_call_has_its_own_report, space_chosen_at_run_time, template_name);

fn global_pointer_two_calls_deep(mode: Mode) {
    let t = Rig::new(mode, FUNCTIONS);
    let p = t.buffer(&[0u32; 32]);
    t.passes("call_with_global", 32, args![p, 0i64]);
    assert_eq!(t.read(&p), [7; 32]);
    let expected = out_of_bounds(Write, 4, 128, 128).at("put").at("put_own").at("call_with_global");
    let report = t.faults("call_with_global", 32, args![p, 1i64], expected);
    let functions: Vec<_> = report.frames.iter().filter_map(|frame| frame.function.as_deref()).collect();
    assert_eq!(functions, ["put", "put_own", "call_with_global"]);
}

fn shared_pointer_two_calls_deep(mode: Mode) {
    let t = Rig::new(mode, FUNCTIONS);
    let out = t.buffer(&[0u32; 32]);
    t.passes("call_with_shared", 32, args![out, 0i64]);
    assert_eq!(t.read(&out), [7; 32]);
    let expected = out_of_bounds(Write, 4, 128, 128).shared().at("put").at("put_own").at("call_with_shared");
    t.faults("call_with_shared", 32, args![out, 1i64], expected);
}

fn local_pointer_is_accepted(mode: Mode) {
    let t = Rig::new(mode, FUNCTIONS);
    let out = t.buffer(&[0u32; 32]);
    assert_eq!(t.launch("call_with_local", 32, args![out, 7i64]), []);
    assert_eq!(t.read(&out), [7; 32]);
}

fn each_call_has_its_own_report(mode: Mode) {
    let t = Rig::new(mode, FUNCTIONS);
    let p = t.buffer(&[0u32; 2]);
    t.passes("call_twice", 1, args![p, 0i64, 1i64]);
    assert_eq!(t.read(&p), [7, 7]);
    let first = out_of_bounds(Write, 4, -4, 8).at("put").at("first_call");
    let second = out_of_bounds(Write, 4, 8, 8).at("put").at("second_call");
    t.expect(t.launch("call_twice", 1, args![p, -1i64, 2i64]), &[first, second]);
}

fn space_chosen_at_run_time(mode: Mode) {
    let t = Rig::new(mode, FUNCTIONS);
    let (p, out) = (t.buffer(&[0u32; 32]), t.buffer(&[0u32; 32]));
    let (in_global, in_shared) = (out_of_bounds(Write, 4, 128, 128), out_of_bounds(Write, 4, 128, 128).shared());
    for (use_shared, expected) in [(0i32, in_global), (1, in_shared)] {
        t.passes("either_space", 32, args![p, 0i64, use_shared, out]);
        assert_eq!(t.read(&out), [7; 32]);
        t.faults("either_space", 32, args![p, 1i64, use_shared, out], expected.at("either_space"));
    }
}

fn template_name(mode: Mode) {
    let t = Rig::new(mode, FUNCTIONS);
    let (kernel, pixels) = ("_ZN5image5clearIfEEvPT_", t.buffer(&[1f32; 3]));
    t.passes(kernel, 3, args![pixels]);
    assert_eq!(t.read(&pixels), [0.0; 3]);
    let report = t.faults(kernel, 4, args![pixels], out_of_bounds(Write, 4, 12, 12).at("clear"));
    assert!(report.kernel.as_ref().is_some_and(|name| name.ends_with("image::clear<float>(float*)")), "{report}");
}
