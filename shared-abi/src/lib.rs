//! Internal to ptxsan: the memory layouts that the device and the host share.
