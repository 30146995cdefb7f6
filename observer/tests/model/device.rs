//! Runs a program under the detector.

#[path = "../../../executor/tests/device/mod.rs"]
mod shared;

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use ptxsan_driver::{DeviceFinding, OBSERVE_BARRIERS, OBSERVE_RACES, Operation};
use ptxsan_executor::{AddressSpace, Launch, Mapping, Module};
use ptxsan_observer::{Detector, Findings, Kernel, Work};

use self::shared::Device;
use crate::program::{BLOCKS, FIRST_LINE, Program, RESULTS, WARPS};

const BUFFER: u64 = 1 << 32;

fn launch(ptx: &str) -> (Vec<DeviceFinding>, Device) {
    let (device, mut bytes) = (Device(AddressSpace::default()), vec![0u128; 256]);
    // SAFETY: the vector owns the bytes, and nothing else refers to them.
    device.0.map(BUFFER, unsafe { Mapping::new(bytes.as_mut_ptr().cast(), 4096, Arc::new(bytes)) }).unwrap();
    let module = Arc::new(Module::load(ptx, &device.0, &mut |_, _, _| None).unwrap());
    let (grid, block, parameters) = ([BLOCKS as u32, 1, 1], [32 * WARPS as u32, 1, 1], &BUFFER.to_le_bytes());
    let kernel = Kernel { module: module.clone(), index: 0, grid, block, cluster: [1; 3], dynamic_shared: 0 };
    let (mut work, findings) =
        (Work { checks: OBSERVE_RACES | OBSERVE_BARRIERS, ..Work::default() }, Mutex::new(Findings::default()));
    Detector::default().launch(&mut work, kernel, &findings, |observer| {
        module
            .launch(0, &Launch { grid, block, parameters, observer: Some(observer), ..Launch::default() }, &device)
            .unwrap()
    });
    (findings.into_inner().take(), device)
}

/// The pairs of statements that are reported, the lower first; and the value that each statement has read from its flag.
pub fn run(program: &Program) -> (BTreeSet<[usize; 2]>, Vec<u32>) {
    let (findings, device) = launch(&program.ptx());
    let statement = |it: Operation| (it.thread.unwrap().at.lines[0] - FIRST_LINE) as usize;
    let pairs = findings.into_iter().map(|it| [it.operation, it.other.unwrap()].map(statement));
    let mut values = vec![0; 4 * program.0.len()];
    device.0.read(BUFFER + RESULTS as u64, &mut values).unwrap();
    (
        pairs.map(|[a, b]| [a.min(b), a.max(b)]).collect(),
        values.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)).collect(),
    )
}

#[test]
fn replicas_race_only_if_it_can_matter() {
    let races = |directive: &str, rest: &str| {
        let ptx = format!(
            ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 data) {directive} {{
             .reg .b64 %at; .reg .b32 %r<3>; .reg .pred %p; .shared .u32 sum;
             ld.param.u64 %at, [data]; mov.u32 %r0, %ctaid.x; mad.wide.u32 %at, %r0, 8, %at;
             mov.u32 %r1, %tid.x; setp.eq.u32 %p, %r1, 0;
             ld.global.u32 %r2, [%at]; add.u32 %r2, %r2, 1;
             @%p st.global.u32 [%at], %r2;
             {rest} ret; }}"
        );
        !launch(&ptx).0.is_empty()
    };
    let required = format!(".reqntid {}", 32 * WARPS);
    assert!(!races(&required, ""));
    assert!(races(&required, "setp.eq.u32 %p, %r1, 32; @%p st.global.u32 [%at+4], %r2;"));
    assert!(races("", ""));

    let reduce = "@%p st.shared.u32 [sum], 0;\nbar.sync 0; setp.lt.u32 %p, %r1, 32;\n@%p st.shared.u32 [sum], %r1;\n";
    assert!(!races(&required, &format!("{reduce}bar.sync 0;\nld.shared.u32 %r2, [sum];")));
    assert!(races(&required, &format!("{reduce}ld.shared.u32 %r2, [sum];")));
}
