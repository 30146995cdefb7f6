//! Internal to ptxsan: PTX in, checked PTX and its site table out.
