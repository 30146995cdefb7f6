//! Memory that is mapped, registered, another process's or another device's.

use super::*;

fn on(mut command: Command, names: &str) -> Ran {
    command.env("PTXSAN_CPU_DEVICES", "2");
    run(command, pools::build_with_headers("allocators.cu", &[]), names.split_whitespace())
}

fn ran(names: &str) -> Ran {
    on(ptxsan_run(""), names)
}

#[track_caller]
fn assert_wholly_checked(names: &str) {
    for options in ["", "--checks calls"] {
        assert_eq!(on(ptxsan_run(options), names).assert_clean().listed("unchecked_calls", "call"), [""; 0]);
    }
}

#[test]
fn adjacent_mappings_and_aliases_get_no_report() {
    assert_wholly_checked("map use-mapped reset use-mapped unmap unreserve map use-mapped");
}

#[test]
fn what_is_not_mapped_cannot_be_used() {
    let past = ran("map past-mapped");
    assert_eq!(past.assert_found("out-of-bounds", "fill")["object"]["size"], 4 << 20);
    ran("map copy-past-mapped").assert_found("out-of-bounds", "int-at");
    ran("map no-access").assert_says(1, "given access").assert_found("out-of-bounds", "fill");
    let unmapped = ran("map unmap use");
    assert_eq!(unmapped.assert_found("use-after-free", "fill")["object"]["freed"][0]["function"], "unmap");
    ran("map free").assert_found("invalid-free", "free");
    ran("map unmap read").assert_found("use-after-free", "int-at");
    ran("map unmap unreserve use").assert_found("use-after-free", "fill");
}

#[test]
fn registered_memory_has_bounds_and_a_lifetime() {
    assert_wholly_checked("register register-next past-page use unregister");
    assert_eq!(ran("register past-page").assert_found("out-of-bounds", "fill")["space"], "host");
    assert_eq!(ran("register unregister use").assert_found("use-after-free", "fill")["space"], "host");
}

#[test]
fn an_importer_gets_the_exporters_bytes_and_bounds() {
    let shared = ran("share");
    assert_eq!((shared.status.code(), shared.stdout.as_str(), shared.summaries.len()), (Some(0), "ok\nok\n", 2));
    assert!(shared.summaries.iter().all(|summary| summary["unchecked_calls"].is_null()));
    assert_eq!(ran("share-overflow").assert_found("out-of-bounds", "fill")["object"]["size"], 128);
    ran("share-closed").assert_found("use-after-free", "fill");
}

#[test]
fn the_importer_may_be_in_another_run() {
    let mut command = ptxsan_run("");
    command.env("IMPORTER_LAUNCHER", concat!(env!("CARGO_BIN_EXE_ptxsan"), " run --device cpu"));
    assert_eq!(on(command, "share").assert_clean().stdout, "ok\nok\n");
}

#[test]
fn another_devices_memory_needs_peer_access() {
    assert_wholly_checked("other-device peer use read no-peer read free");
    assert_wholly_checked("peer other-device use free");
    ran("other-device peer overflow").assert_found("out-of-bounds", "fill");
    ran("other-device peer free use").assert_found("use-after-free", "fill");
    for names in ["other-device use", "other-device peer use no-peer use"] {
        ran(names).assert_says(1, "it is device 1's").assert_found("wild-pointer", "fill");
    }
}

#[test]
fn without_the_checks_the_cpu_device_faults_as_a_gpu_does() {
    for names in ["other-device use", "map no-access", "map unmap use"] {
        on(ptxsan_run("--checks none"), names).assert_says(2, "CUDA_ERROR_ILLEGAL_ADDRESS");
    }
}
