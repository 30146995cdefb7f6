//! The text of `--arg`: `i32:1000`, `f32[1000]`, `i32[8]=3`, `i32[]=1,2,3`, `f32[]@in.npy`, `&0+16`, or `{f32[8];i32:8}`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::element::{ELEMENTS, Element};
use super::files;

pub enum Spec {
    Scalar(&'static Element, Vec<u8>),
    Buffer(BufferSpec),
    /// A struct that is passed by value, laid out as in C.
    Struct(Vec<Spec>),
    /// The address that lies this many bytes into the buffer of an earlier argument.
    Within {
        index: usize,
        offset: u64,
    },
}

pub struct BufferSpec {
    pub element: &'static Element,
    pub shape: Vec<u64>,
    pub size: usize,
    /// Repeated until the buffer is full; empty for zeros.
    pub content: Vec<u8>,
    /// How many bytes into the buffer the argument points.
    pub offset: u64,
}

/// The fields, if `text` spells a struct.
fn fields(text: &str) -> Option<std::str::Split<'_, char>> {
    Some(text.trim().strip_prefix('{')?.strip_suffix('}')?.split(';'))
}

impl Spec {
    /// The files that parsing `text` would read.
    pub fn files(text: &str) -> impl Iterator<Item = &Path> {
        let text = text.strip_prefix('&').and_then(|place| place.rsplit_once('+')).map_or(text, |(target, _)| target);
        let parts = fields(text).map_or(vec![text], Iterator::collect);
        parts.into_iter().filter_map(|part| Some(Path::new(part.split_once("]@")?.1)))
    }

    pub fn parse(text: &str) -> Result<Self> {
        if let Some(place) = text.strip_prefix('&') {
            let forms = "expected &INDEX+BYTES or &BUFFER+BYTES";
            let (target, offset) = place.rsplit_once('+').context(forms)?;
            let offset = offset.parse().context(forms)?;
            return match target.parse().map_err(|_| Self::parse_plain(target)) {
                Ok(index) => Ok(Self::Within { index, offset }),
                Err(Ok(Self::Buffer(buffer))) => Ok(Self::Buffer(BufferSpec { offset, ..buffer })),
                Err(other) => other.and_then(|_| bail!(forms)),
            };
        }
        match fields(text) {
            Some(fields) => fields.map(Self::parse_plain).collect::<Result<_>>().map(Self::Struct),
            None => Self::parse_plain(text),
        }
    }

    fn parse_plain(text: &str) -> Result<Self> {
        let forms = "expected TYPE:VALUE, TYPE[N], TYPE[N]=VALUE, TYPE[]=A,B,C or TYPE[]@FILE.npy";
        let (name, rest) = text.split_at(text.find([':', '[']).context(forms)?);
        let element = ELEMENTS.iter().find(|element| element.name == name.trim()).with_context(|| {
            format!(
                "the type must be one of {}",
                ELEMENTS.iter().map(|element| element.name).collect::<Vec<_>>().join(", ")
            )
        })?;
        let number = |text: &str| (element.parse)(text.trim()).map_err(|why| anyhow!("`{text}` is no {name}: {why}"));
        if let Some(value) = rest.strip_prefix(':') {
            return Ok(Self::Scalar(element, number(value)?));
        }

        let (len, rest) = rest[1..].split_once(']').context(forms)?;
        let len =
            (!len.is_empty()).then(|| len.trim().parse::<usize>().with_context(|| format!("`{len}` is no length")));
        let len = len.transpose()?;
        let (content, shape) = match rest.split_at_checked(1) {
            None if rest.is_empty() && len.is_some() => (Vec::new(), None),
            Some(("=", values)) => (values.split(',').map(number).collect::<Result<Vec<_>>>()?.concat(), None),
            Some(("@", path)) => {
                let array = (element.read_npy)(&files::read(Path::new(path))?).context(path.to_string())?;
                (array.bytes, Some(array.shape))
            }
            _ => bail!(forms),
        };
        let given = content.len() / element.size;
        let len = len.unwrap_or(given);
        ensure!(given == len || (given <= 1 && shape.is_none()), "the length is {len}, but there are {given} values");
        let size = len.checked_mul(element.size).context("the buffer is too large")?;
        Ok(Self::Buffer(BufferSpec { element, shape: shape.unwrap_or(vec![len as u64]), size, content, offset: 0 }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buffer(text: &str) -> (usize, Vec<u8>) {
        let Ok(Spec::Buffer(buffer)) = Spec::parse(text) else { panic!("{text} is no buffer") };
        (buffer.size, buffer.content)
    }

    #[test]
    fn each_form_of_buffer_parses() {
        assert_eq!(buffer("f32[1000]"), (4000, vec![]));
        assert_eq!(buffer("i16[8]=-2"), (16, vec![0xfe, 0xff]));
        assert_eq!(buffer("u8[]=1, 2,0xff"), (3, vec![1, 2, 255]));
        assert_eq!(buffer("f16[1]=1"), (2, vec![0, 0x3c]));
        assert_eq!(buffer("f16[1]=-inf"), (2, vec![0, 0xfc]));
    }

    #[test]
    fn no_mutated_spec_causes_a_panic() {
        let samples = [
            "i32:1000",
            "f16[8]=1.5",
            "u8[]=1, 2,0xff",
            "f32[]@/nowhere/é.npy",
            "&0+16",
            "&f64[4]+8",
            "{f32[8];i32:8}",
        ];
        for mutation in [ptxsan_test_toolkit::Mutation::Text, ptxsan_test_toolkit::Mutation::Binary] {
            ptxsan_test_toolkit::fuzz(&samples, mutation, 3000, |bytes| {
                let text = String::from_utf8_lossy(bytes);
                Spec::files(&text).count() < text.len() && Spec::parse(&text).is_ok()
            });
        }
    }

    #[test]
    fn a_bad_spec_says_what_is_wrong() {
        for (text, words) in [
            ("1000", "expected TYPE:VALUE"),
            ("&0", "expected &INDEX+BYTES"),
            ("&i32:1+4", "expected &INDEX+BYTES"),
            ("f32[]", "expected TYPE:VALUE"),
            ("f32[4]é", "expected TYPE:VALUE"),
            ("int:1", "one of i8, u8"),
            ("u8:256", "`256` is no u8: it is out of range"),
            ("f16:70000", "`70000` is no f16: it is out of range"),
            ("i32[-1]", "`-1` is no length"),
            ("i32[4]=1,2", "the length is 4, but there are 2 values"),
            ("f64[18446744073709551615]", "too large"),
            ("f32[]@/nowhere.npy", "cannot read /nowhere.npy"),
        ] {
            let error = Spec::parse(text).err().unwrap().to_string();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
