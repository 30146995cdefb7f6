//! AddressSanitizer for NVIDIA GPU kernels.
