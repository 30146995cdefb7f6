//! Internal to ptxsan: the exports of its `libcublas`, with the signatures of `cublas_api.h`. The work is in `core/`.

mod level1;
mod level3;
mod missing;
mod settings;
mod transfer;
