//! Internal to ptxsan: the `libcuda.so.1` that `ptxsan run` puts in front of a program.
//!
//! Every call goes on to NVIDIA's driver or to the CPU device. Those in [`hooks`] are checked on the way; the rest,
//! `cuGetExportTable` among them, are not touched. Each handle that the program holds is the driver's own, so it stays
//! good for functions that we do not know, and for what NVIDIA's runtime does through its private tables.
//!
//! The library is loaded into every process of a run, so until a process calls it, it only looks for a
//! [`static_runtime`] in each file that is loaded.

mod api_errors;
mod backend;
mod call;
mod closed_libraries;
mod code;
mod contexts;
mod copies;
mod device_heap;
mod elf;
mod exit;
mod export_table;
mod exports;
mod foreign;
mod frameworks;
mod graph_memory;
mod graphs;
mod hooks;
mod ipc;
mod kernels;
mod launch;
mod libraries;
mod limits;
mod linker;
mod mapped;
mod memory;
mod modules;
mod nvtx;
mod order;
mod pools;
mod private_table;
mod route;
mod selection;
mod session;
mod source;
mod static_runtime;
mod stop;
mod stream_hooks;
mod stream_memory;
mod test_runner;
mod trampoline;
mod unhooked;
mod watcher;
