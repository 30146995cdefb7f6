//! PTX run through the Driver API, against values from the ISA manual's definitions.
//!
//! `PTXSAN_TEST_DEVICE=gpu` runs the same PTX on NVIDIA's driver, which checks the expectations themselves. `engine`
//! holds what only the CPU device can show: faults, which would ruin a GPU's process, counts and printed text.

mod clusters;
mod control;
mod engine;
mod instructions;
mod matrix;
mod memory;
mod rig;
mod threads;
mod warpgroup;
