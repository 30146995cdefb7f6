//! Internal to ptxsan: allocations, shadow memory, launches and reports.
