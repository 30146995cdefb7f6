//! Loading code, and the limits on launching it.

use std::ffi::CString;

use crate::*;

#[test]
fn the_error_log_names_the_line() {
    let _rig = Rig::new();
    let broken = CString::new(PTX.to_str().unwrap().replace("[out];", "[out;")).unwrap();
    let mut log = [0xffu8; 200];
    let mut options = [CUjit_option::ERROR_LOG_BUFFER, CUjit_option::ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
    let (options, image) = (options.as_mut_ptr(), broken.as_ptr().cast());
    expect!(INVALID_PTX, cuModuleLoadDataEx(&mut Default::default(), image, 2, options, values.as_mut_ptr()));
    let text = CStr::from_bytes_until_nul(&log).unwrap().to_str().unwrap();
    assert!(text.contains("line 9"), "{text}");
    assert_eq!(values[1] as usize, text.len());
}

#[test]
fn launch_limits_hold() {
    let rig = Rig::new();
    let launch = |threads, shared| rig.launch(threads, shared, CUstream::NULL, 1, rig.word);
    for (threads, shared) in [(0, 0), (257, 0), (1, (48 << 10) + 1)] {
        assert_eq!(launch(threads, shared), CUresult::INVALID_VALUE);
    }
    ok!(cuFuncSetAttribute(rig.add, CUfunction_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES, 80 << 10));
    assert_eq!(launch(256, 80 << 10), CUresult::SUCCESS);
    assert_eq!(read(rig.word), [256]);

    let per_multiprocessor: i32 = get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(rig.add, 32, 80 << 10));
    let multiprocessors: i32 = get!(cuDeviceGetAttribute(CUdevice_attribute::MULTIPROCESSOR_COUNT, 0));
    assert_eq!(per_multiprocessor, 2);
    let mut values = [1, rig.word];
    let mut arguments = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
    let (most, arguments, stream) = (2 * multiprocessors as u32, arguments.as_mut_ptr(), CUstream::NULL);
    ok!(cuLaunchCooperativeKernel(rig.add, most, 1, 1, 32, 1, 1, 80 << 10, stream, arguments));
    expect!(
        COOPERATIVE_LAUNCH_TOO_LARGE,
        cuLaunchCooperativeKernel(rig.add, most + 1, 1, 1, 32, 1, 1, 80 << 10, stream, arguments)
    );
    assert_eq!(read(rig.word), [256 + most * 32]);
}

#[test]
fn arguments_may_come_as_one_block() {
    let rig = Rig::new();
    let block = [6, rig.word];
    for (size, result) in [(15usize, CUresult::INVALID_VALUE), (16, CUresult::SUCCESS)] {
        let (start, size) = (block.as_ptr() as usize, &raw const size as usize);
        let mut extra = [CU_LAUNCH_PARAM_BUFFER_POINTER, start, CU_LAUNCH_PARAM_BUFFER_SIZE, size, CU_LAUNCH_PARAM_END];
        let extra = extra.as_mut_ptr().cast();
        assert_eq!(call!(cuLaunchKernel(rig.add, 1, 1, 1, 1, 1, 1, 0, CUstream::NULL, null_mut(), extra)), result);
    }
    assert_eq!(read(rig.word), [6]);
}

#[test]
fn a_library_has_its_own_variables_in_each_context() {
    let _outer = Rig::new();
    let image = PTX.as_ptr().cast();
    let library = get!(cuLibraryLoadData(image, null_mut(), null_mut(), 0, null_mut(), null_mut(), 0));
    let kernel: CUkernel = get!(cuLibraryGetKernel(library, c"add".as_ptr()));
    expect!(NOT_FOUND, cuLibraryGetKernel(&mut Default::default(), library, c"sub".as_ptr()));
    for _ in 0..2 {
        let mut rig = Rig::new();
        (rig.add, rig.word) = (CUfunction(kernel.0), get!(cuLibraryGetGlobal(null_mut(), library, c"seed".as_ptr())));
        rig.add(CUstream::NULL, 1);
        assert_eq!(read(rig.word), [42]);
    }
    ok!(cuLibraryUnload(library));
    expect!(INVALID_HANDLE, cuKernelGetFunction(&mut Default::default(), kernel));
}

#[test]
fn a_queued_launch_outlives_its_module() {
    let rig = Rig::new();
    rig.add(CUstream::NULL, 8);
    ok!(cuModuleUnload(rig.module));
    assert_eq!(read(rig.word), [8]);
    assert_eq!(rig.launch(1, 0, CUstream::NULL, 1, rig.word), CUresult::INVALID_HANDLE);
}

#[test]
fn the_linker_joins_units() {
    let mut rig = Rig::new();
    let header = ".version 8.0\n.target sm_80\n.address_size 64\n";
    let definition = ".visible .global .u32 elsewhere = 17;";
    let user = ".extern .global .u32 elsewhere;
        .visible .entry fetch(.param .u32 unused, .param .u64 out) {
          .reg .b32 %r; .reg .b64 %p;
          ld.param.u64 %p, [out]; ld.global.u32 %r, [elsewhere]; st.global.u32 [%p], %r; ret;
        }";
    let mut linker = CUlinkState::NULL;
    ok!(cuLinkCreate(0, null_mut(), null_mut(), &mut linker));
    let add = |text: &str, options: &mut [CUjit_option]| {
        let (count, kind) = (options.len() as u32, CUjitInputType::PTX);
        let (data, name, mut values) = (text.as_ptr().cast_mut().cast(), std::ptr::null(), [null_mut()]);
        call!(cuLinkAddData(linker, kind, data, text.len(), name, count, options.as_mut_ptr(), values.as_mut_ptr()))
    };
    assert_eq!(add(&[header, ".entry"].concat(), &mut []), CUresult::INVALID_PTX);
    assert_eq!(add(header, &mut [CUjit_option::TARGET]), CUresult::INVALID_VALUE);
    for unit in [user, definition].map(|body| [header, body].concat()) {
        assert_eq!(add(&unit, &mut []), CUresult::SUCCESS);
    }
    let mut image = null_mut();
    ok!(cuLinkComplete(linker, &mut image, null_mut()));
    let module = get!(cuModuleLoadData(image));
    ok!(cuLinkDestroy(linker));
    rig.add = get!(cuModuleGetFunction(module, c"fetch".as_ptr()));
    rig.add(CUstream::NULL, 0);
    assert_eq!(read(rig.word), [17]);
}

#[test]
fn a_fatbin_runs_if_it_has_ptx_of_any_target_and_loads_if_it_has_none() {
    let mut rig = Rig::new();
    let source = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("add.cu");
    std::fs::write(&source, r#"extern "C" __global__ void add(int amount, int *out) { *out += amount; }"#).unwrap();
    let load = |target| -> CUmodule {
        let file = ptxsan_test_toolkit::nvcc(&source, &["-fatbin", target]);
        get!(cuModuleLoad(CString::new(file.to_str().unwrap()).unwrap().as_ptr()))
    };
    let compiled = load("-gencode=arch=compute_80,code=sm_80");
    expect!(NO_BINARY_FOR_GPU, cuModuleGetFunction(&mut Default::default(), compiled, c"add".as_ptr()));
    rig.add = get!(cuModuleGetFunction(load("-arch=sm_90"), c"add".as_ptr()));
    rig.add(CUstream::NULL, 3);
    assert_eq!(read(rig.word), [3]);
}
