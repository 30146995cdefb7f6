//! Internal to ptxsan: the exports of its `libcublasLt`, with the signatures of `cublasLt.h`. The work is in `core/`.

mod descriptors;
mod matmul;
mod missing;
mod settings;
