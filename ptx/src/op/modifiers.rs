//! The words of a mnemonic after its opcode. A decoder takes out those that it knows; what is left was not understood.

use smallvec::SmallVec;

use crate::Type;

#[derive(Clone)]
pub(super) struct Modifiers<'a>(SmallVec<[&'a str; 8]>);

impl<'a> Modifiers<'a> {
    /// The opcode, and the rest.
    pub fn split(mnemonic: &'a str) -> (&'a str, Self) {
        let mut words = mnemonic.split('.');
        (words.next().unwrap_or_default(), Self(words.collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the first word that `read` makes sense of.
    pub fn take<T>(&mut self, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, value) = self.0.iter().enumerate().find_map(|(index, word)| Some((index, read(word)?)))?;
        self.0.remove(index);
        Some(value)
    }

    /// Takes `word`, and says whether it was there.
    pub fn flag(&mut self, word: &str) -> bool {
        self.take(|found| (found == word).then_some(())).is_some()
    }

    /// Takes the first word that `choices` has, and gives its value.
    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|found| choices.iter().find(|(word, _)| *word == found).map(|&(_, value)| value))
    }

    pub fn ty(&mut self) -> Option<Type> {
        self.take(Type::from_name)
    }

    /// The last type, which stays.
    pub fn last_type(&self) -> Option<Type> {
        self.0.iter().rev().find_map(|word| Type::from_name(word))
    }

    /// 1, or the N of `.vN`.
    pub fn vector(&mut self) -> u8 {
        self.take(crate::query::vector_length).map_or(1, |length| length as u8)
    }

    /// Takes words that change nothing that an [`Op`](super::Op) tells. Each stands for its forms with `::` too.
    pub fn ignore(&mut self, words: &[&str]) {
        self.0.retain(|word| !words.contains(&word.split(':').next().unwrap_or_default()));
    }

    /// Takes the rest, where no modifier can change what an [`Op`](super::Op) tells, and gives back `value`.
    pub fn ignore_rest<T>(&mut self, value: T) -> T {
        self.0.clear();
        value
    }
}
