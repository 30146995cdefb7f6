//! Internal to ptxsan: puts the shared libraries that cargo has built into the command.
//!
//! `cargo install` installs programs only, and stable cargo has no artifact dependencies. But of a dependency that is
//! both a `cdylib` and an `rlib` it builds both, side by side, before the program. Their names may have a hash in them,
//! which only rustc's command line has. So the libraries and the command share one build of every crate.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::{env, fs};

use proc_macro::TokenStream;

/// `cdylib!(name)` is `(&[u8], u64)`: the shared library of the dependency with that crate name, and a hash of it.
///
/// Where no program is being made, as under `cargo check` or in an editor, there is no library, and it has no bytes.
#[proc_macro]
pub fn cdylib(name: TokenStream) -> TokenStream {
    let code = expand(&name.to_string()).unwrap_or_else(|why| format!("compile_error!({why:?})"));
    code.parse().expect("it is an expression")
}

fn expand(name: &str) -> Result<String, String> {
    let arguments = rustc_arguments();
    if !arguments.iter().any(|argument| argument.starts_with("--emit=") && argument.contains("link")) {
        return Ok("(&[], 0)".into());
    }
    let prefix = format!("{name}=");
    let mut externs = arguments.windows(2).filter(|pair| pair[0] == "--extern");
    let rlib = externs.find_map(|pair| pair[1].strip_prefix(&prefix)).ok_or(format!("{name} is no dependency"))?;
    let path = std::path::absolute(PathBuf::from(rlib).with_extension("so")).map_err(|error| error.to_string())?;
    let bytes = fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let mut hasher = DefaultHasher::new();
    hasher.write(&bytes);
    Ok(format!("(include_bytes!({path:?}), {:#x})", hasher.finish()))
}

/// A macro runs in rustc's process. Cargo moves a command line that is too long into a file, which it names as `@FILE`.
fn rustc_arguments() -> Vec<String> {
    let expand = |argument: String| match argument.strip_prefix('@').and_then(|file| fs::read_to_string(file).ok()) {
        Some(text) => text.lines().map(String::from).collect(),
        None => vec![argument],
    };
    env::args_os().map(|argument| argument.to_string_lossy().into_owned()).flat_map(expand).collect()
}
