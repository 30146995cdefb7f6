//! Internal to ptxsan: end-to-end tests and benchmarks.
