//! The images that hold a module's code, be they PTX, cubins or fatbins, and the one PTX text that comes out of them.

use std::borrow::Cow;
use std::ffi::c_void;

use super::{Error, Image, fatbin};
use crate::link::link_texts;

type Result<T> = std::result::Result<T, Error>;

/// A module's image, kept for as long as it may be needed.
#[derive(Clone)]
pub struct Source {
    /// The image, then any fatbins that it was linked from.
    parts: Vec<Cow<'static, [u8]>>,
}

/// Which PTX to take from an image that has it for several targets.
#[derive(Clone, Copy, Debug)]
pub enum Preference {
    /// The newest that a GPU of this compute capability can compile, such as 80.
    AtMost(u32),
    /// That, or else the nearest. The CPU device runs what instructions it knows.
    Near(u32),
}

impl Source {
    /// The content of a file.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { parts: vec![bytes.into()] }
    }

    /// An image as the driver takes it, with no length.
    ///
    /// # Safety
    /// `image` is a whole image, until the source is dropped or made [`Source::owned`].
    pub unsafe fn from_ptr(image: *const c_void) -> Result<Self> {
        // SAFETY: as the caller promises.
        let parts = unsafe { Image::from_ptr(image) }?.parts();
        Ok(Self { parts: parts.into_iter().map(Cow::Borrowed).collect() })
    }

    /// With a copy of all that it has borrowed.
    pub fn owned(self) -> Self {
        Self { parts: self.parts.into_iter().map(|part| part.into_owned().into()).collect() }
    }

    /// The image's own bytes.
    pub fn image(&self) -> &[u8] {
        &self.parts[0]
    }

    /// Those, then the bytes of each fatbin that it was linked from.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.iter().map(AsRef::as_ref)
    }

    /// Whether it is neither a cubin nor a fatbin.
    pub fn is_text(&self) -> bool {
        matches!(Image::from_bytes(self.image()), Ok(Image::Text(_)))
    }

    /// Whether its code calls in-kernel `malloc` or `free`.
    pub fn uses_heap(&self) -> bool {
        let functions = ["malloc", "__cuda_syscall_aligned_malloc", "free"];
        Image::from_bytes(self.image()).is_ok_and(|image| image.imports(&functions))
    }

    /// Whether the code that a device takes from it was made from [its PTX](Source::linked), and not for another target
    /// or by a later link.
    pub fn runs_its_ptx(&self, preference: Preference) -> bool {
        let (Preference::AtMost(sm) | Preference::Near(sm)) = preference;
        match Image::from_bytes(self.image()) {
            Ok(Image::Fatbin { main, .. }) => self.parts.len() == 1 && fatbin::runs_its_ptx(main, sm),
            image => image.is_ok(),
        }
    }

    fn units(&self, preference: Preference) -> Result<Vec<String>> {
        let mut image = Image::from_bytes(self.image())?;
        if let Image::Fatbin { prelinked, .. } = &mut image {
            prelinked.extend(self.parts().skip(1));
        }
        match preference {
            Preference::AtMost(sm) => image.ptx(sm),
            Preference::Near(sm) => image.any_ptx(sm),
        }
    }

    /// The PTX of all `sources`, linked; `None` if they have no code.
    pub fn linked(sources: &[Self], preference: Preference) -> Result<Option<String>> {
        let units: Result<Vec<_>> = sources.iter().map(|source| source.units(preference)).collect();
        match <[String; 1]>::try_from(units?.concat()) {
            Ok([text]) => Ok(Some(text)),
            Err(units) => match link_texts(&units) {
                Ok(module) => Ok(module.map(|module| module.to_string())),
                Err(error) => Err(Error::Link(error.to_string())),
            },
        }
    }
}
