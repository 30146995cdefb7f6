//! The chores of ptxsan's repository.

fn main() {}
