//! Internal to ptxsan: PTX text to a typed tree ([`parse`]) and back (`Display`), what its instructions mean
//! ([`op`]), and its control flow ([`cfg`]).

mod ast;
pub mod cfg;
pub mod container;
mod extract;
mod limits;
pub mod link;
pub mod op;
mod parse;
mod print;
mod query;
mod types;

pub use ast::*;
pub use extract::Extractor;
pub use limits::MAX_MODULE_SIZE;
pub use op::{Mnemonic, Op};
pub use parse::{ParseError, parse, trimmed};
pub use query::Call;
pub use types::{StateSpace, Type};
