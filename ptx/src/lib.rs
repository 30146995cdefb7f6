//! Internal to ptxsan: PTX text to a typed tree and back.
