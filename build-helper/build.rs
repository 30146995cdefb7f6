//! With the feature `require-rust-src`, stops a build that lacks rust-src at its start. A package's own build script
//! would find that out only after most of its dependencies.

#[path = "src/rust_src.rs"]
mod rust_src;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_FEATURE_REQUIRE_RUST_SRC").is_some() && rust_src::is_missing() {
        println!("cargo::error={}", rust_src::MISSING);
    }
}
