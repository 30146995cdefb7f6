//! Internal to ptxsan: the checks that run on the device.
