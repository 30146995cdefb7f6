//! Internal to ptxsan: PTX text to a typed tree ([`parse`]) and back (`Display`).

mod ast;
pub mod container;
pub mod link;
mod parse;
mod print;
mod query;
mod types;

pub use ast::*;
pub use parse::{ParseError, parse};
pub use query::Call;
pub use types::{StateSpace, Type};
