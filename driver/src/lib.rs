//! Internal to ptxsan: the CUDA Driver API's types and function table.
