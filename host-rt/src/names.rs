//! The spellings of a C++ or Rust symbol.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// A function's or variable's name, as the linker, a user and a report spell it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    /// `_ZN2ns5scaleIfEEvPT_`
    pub symbol: String,
    /// `ns::scale<float>`
    pub plain: String,
    /// `void ns::scale<float>(float*)`
    pub signature: String,
}

impl Name {
    /// Demangles `symbol`. One that is not mangled is its own plain name and signature.
    pub fn new(symbol: &str) -> Self {
        let own = without_static_prefix(symbol).unwrap_or(symbol);
        let (plain, signature) = rust(own).or_else(|| cpp(own)).unwrap_or((own.into(), own.into()));
        Self { symbol: symbol.into(), plain, signature }
    }

    /// The same, but the instrumenter's copy of a function, such as `NAME$direct`, gets the name of the original.
    pub(crate) fn of_variant(symbol: &str) -> Self {
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
        let symbol = symbol.strip_suffix(ptxsan_instrument::SpecializedEntry::SUFFIX).unwrap_or(symbol);
        Self::new(symbol.rsplit_once('$').filter(|(_, word)| is_word(word)).map_or(symbol, |(name, _)| name))
    }

    /// Every way to write the name, the most exact first. The last has no namespace and no template arguments.
    pub fn spellings(&self) -> impl Iterator<Item = &str> {
        let generic = without_template_arguments(&self.plain);
        [&self.symbol, &self.signature, &self.plain, generic, unqualified(&self.plain)].into_iter()
    }
}

/// The signature, and the symbol if that is different.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.signature)?;
        if self.symbol == self.signature { Ok(()) } else { write!(f, " [{}]", self.symbol) }
    }
}

/// `scale`, of `ns::scale<float>`.
pub(crate) fn unqualified(plain: &str) -> &str {
    let generic = without_template_arguments(plain);
    generic.rsplit("::").next().unwrap_or(generic)
}

/// The namespaces and then the name of a C++ function, as far as they are plain words. It allocates nothing.
pub(crate) fn nested_names(symbol: &str) -> impl Iterator<Item = &str> {
    let mut rest = symbol.strip_prefix("_ZN").unwrap_or_default();
    std::iter::from_fn(move || {
        let (length, after) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit())?);
        let name;
        (name, rest) = after.split_at_checked(length.parse().ok()?)?;
        Some(name)
    })
}

/// `tile`, for a variable that demangles as `transpose(float*)::tile`.
pub(crate) fn variable_name(symbol: &str) -> String {
    let name = Name::new(symbol).signature;
    name.rsplit_once(")::").map_or(name.as_str(), |(_, local)| local).into()
}

fn without_template_arguments(plain: &str) -> &str {
    if !plain.ends_with('>') {
        return plain;
    }
    let mut depth = 0;
    let opening = plain.rfind(|c| {
        depth += i32::from(c == '>') - i32::from(c == '<');
        depth == 0
    });
    plain[..opening.unwrap_or(plain.len())].trim_end_matches("::")
}

/// With `-rdc`, nvcc puts `__nv_static_`, a length, and that many characters for the file before a static name.
fn without_static_prefix(symbol: &str) -> Option<&str> {
    let (length, rest) = symbol.strip_prefix("__nv_static_")?.split_once('_')?;
    rest.get(length.parse().ok()?..)?.strip_prefix('_')
}

fn rust(symbol: &str) -> Option<(String, String)> {
    let name = format!("{:#}", rustc_demangle::try_demangle(symbol).ok()?);
    Some((name.clone(), name))
}

fn cpp(symbol: &str) -> Option<(String, String)> {
    // Without the prefix, a name such as `f` would demangle as a type.
    let parsed = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    let plain = parsed.demangle_with_options(&DemangleOptions::new().no_params().no_return_type()).ok()?;
    let tidy = |name: &str| without_unit(&without_numba_tags(name));
    Some((tidy(&plain), tidy(&parsed.demangle().ok()?)))
}

/// Numba tags each name with a serial number and an encoding of its compiler flags.
fn without_numba_tags(name: &str) -> String {
    let around = || {
        let (before, tags) = name.split_once("[abi:v")?;
        let (serial, flags) = tags.split_once("][abi:")?;
        serial.parse::<u64>().ok().and(Some([before, flags.split_once(']')?.1].concat()))
    };
    around().unwrap_or_else(|| name.into())
}

/// nvcc puts what is `static` in a namespace `_INTERNAL_…` that changes from build to build.
fn without_unit(name: &str) -> String {
    let mut parts = name.split("_INTERNAL_");
    let mut kept = parts.next().unwrap_or_default().to_string();
    for part in parts {
        let hashed = part.get(..8).is_some_and(|hash| hash.chars().all(|c| c.is_ascii_hexdigit()));
        match part.split_once("::").filter(|_| hashed) {
            Some((_, rest)) => kept.push_str(rest),
            None => kept.extend(["_INTERNAL_", part]),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpp_template_has_five_spellings() {
        let name = Name::new("_ZN2ns5scaleIfEEvPT_");
        let expected =
            ["_ZN2ns5scaleIfEEvPT_", "void ns::scale<float>(float*)", "ns::scale<float>", "ns::scale", "scale"];
        assert_eq!(name.spellings().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_static_device_function_loses_nvccs_namespace() {
        assert_eq!(
            Name::new("_ZN34_INTERNAL_0a019b58_4_a_cu_242fb8df9atomicAddEPii").signature,
            "atomicAdd(int*, int)"
        );
        assert_eq!(Name::new("_ZN12MY_INTERNAL_1fEv").plain, "MY_INTERNAL_::f");
    }

    #[test]
    fn a_numba_name_loses_its_tags() {
        assert_eq!(Name::new("_ZN8__main__5scaleB2v1B4cw51Ex").signature, "__main__::scale(long long)");
    }

    #[test]
    fn a_rust_name_loses_its_hash() {
        assert_eq!(Name::new("_ZN4core3ptr5write17h0123456789abcdefE").signature, "core::ptr::write");
    }

    #[test]
    fn an_unmangled_name_is_kept() {
        assert_eq!(Name::new("f").signature, "f");
    }
}
