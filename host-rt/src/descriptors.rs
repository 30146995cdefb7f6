//! The tensor maps, textures and surfaces that the program has made, and their copy in each context that needs one.
//!
//! [`ptxsan_abi::descriptors`] describes the tables. A tensor map belongs to no context, so all have the same entries.

use std::mem::offset_of;
use std::sync::Arc;

use bytemuck::Zeroable;
use parking_lot::Mutex;
use ptxsan_abi::control::Control;
use ptxsan_abi::descriptors::{Description, ENTRIES, Entry, MAP_WORDS, WINDOW, map_key, place};
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::error::Result;
use crate::finding::{Kind, Note, Object, Report};
use crate::stack::Stack;

const ENTRY_SIZE: u64 = size_of::<Entry>() as u64;
/// The host's table and the kernels'.
const TABLES_SIZE: u64 = 2 * ENTRIES as u64 * ENTRY_SIZE;

/// A CUDA array.
struct Array {
    size: u64,
    texel_size: u32,
    created: Stack,
    destroyed: Option<Stack>,
}

#[derive(Default)]
struct State {
    /// The host's table, by place.
    entries: FxHashMap<u32, Entry>,
    clock: u64,
    /// The contexts that have tables, and where.
    copies: Vec<(Arc<Context>, u64)>,
    /// By handle. One that is destroyed stays if a texture or a surface lies over it.
    arrays: FxHashMap<u64, Array>,
}

/// What a process knows of its descriptors.
#[derive(Default)]
pub struct Descriptors(Mutex<State>);

impl State {
    fn window(key: u64) -> impl Iterator<Item = u32> {
        (0..WINDOW).map(move |probe| place(key, probe))
    }

    fn find(&self, key: u64) -> Option<u32> {
        Self::window(key).find(|place| self.entries.get(place).is_some_and(|entry| entry.key == key))
    }

    fn enter(&mut self, key: u64, description: Description) {
        self.clock += 1;
        let oldest = || Self::window(key).min_by_key(|place| self.entries.get(place).map(|entry| entry.time));
        let Some(place) = self.find(key).or_else(oldest) else { return };
        let entry = Entry { key, seal: description.seal(key), time: self.clock, description };
        if self.entries.insert(place, entry).is_some_and(|old| (old.key, old.description) == (key, description)) {
            return;
        }
        // Only a context that has failed refuses this, and it runs no more kernels.
        for (context, tables) in &self.copies {
            let address = tables + u64::from(place) * ENTRY_SIZE;
            let _ = context.enter().and_then(|entered| entered.upload([(address, &[entry][..])]));
        }
    }
}

impl Descriptors {
    /// The tensor map with these contents stands for `description`.
    pub fn add_map(&self, map: &[u64; MAP_WORDS], description: Description) {
        self.0.lock().enter(map_key(|index| map[index]), description);
    }

    /// What the host has said of the tensor map with these contents.
    pub fn map(&self, map: &[u64; MAP_WORDS]) -> Option<Description> {
        let state = self.0.lock();
        state.find(map_key(|index| map[index])).map(|place| state.entries[&place].description)
    }

    /// A texture or a surface stands for `description`. One over an array that is not known stays undescribed.
    pub(crate) fn add_object(&self, key: u64, mut description: Description) {
        let mut state = self.0.lock();
        if description.kind == Description::ARRAY {
            match state.arrays.get(&description.address).filter(|array| array.destroyed.is_none()) {
                Some(array) => description.element_size = array.texel_size,
                None => description.kind = Description::UNKNOWN,
            }
        }
        state.enter(key, description);
    }

    /// The program has created a CUDA array.
    pub fn add_array(&self, handle: u64, texels: u64, texel_size: u32, created: Stack) {
        let size = texels.saturating_mul(texel_size.into());
        self.0.lock().arrays.insert(handle, Array { size, texel_size, created, destroyed: None });
    }

    /// The program has destroyed it, and the work that came before has ended.
    pub fn destroy_array(&self, handle: u64, destroyed: Stack) {
        let mut state = self.0.lock();
        let Some(array) = state.arrays.remove(&handle) else { return };
        let is_over_it = |it: &&Entry| (it.description.kind, it.description.address) == (Description::ARRAY, handle);
        let objects: Vec<Entry> = state.entries.values().filter(is_over_it).copied().collect();
        for Entry { key, description, .. } in objects {
            state.enter(key, Description { kind: Description::DESTROYED, ..description });
        }
        let is_named = |it: &Entry| (it.description.kind, it.description.address) == (Description::DESTROYED, handle);
        if state.entries.values().any(is_named) {
            state.arrays.insert(handle, Array { destroyed: Some(destroyed), ..array });
        }
    }

    /// Names the array of a kernel's report, if it is about a destroyed one.
    pub(crate) fn explain(&self, report: &mut Report) {
        if report.kind == Kind::UseAfterFree
            && report.object.is_none()
            && let Some(Array { size, created, destroyed: Some(destroyed), .. }) =
                self.0.lock().arrays.get(&report.address)
        {
            let (allocated, freed) = (created.frames(), destroyed.frames());
            report.object = Some(Object { size: *size, allocated, freed, ..Object::default() });
            report.set_notes([Note::DestroyedArray]);
        }
    }

    /// Gives a context its tables, unless it has them. `control` is the address of its [`Control`].
    pub(crate) fn add_context(&self, context: &Arc<Context>, control: u64) -> Result<()> {
        let mut state = self.0.lock();
        if state.copies.iter().any(|(other, _)| Arc::ptr_eq(other, context)) {
            return Ok(());
        }
        let entered = context.enter()?;
        let tables = entered.allocate(TABLES_SIZE)?;
        let mut entries = vec![Entry::zeroed(); 2 * ENTRIES as usize];
        state.entries.iter().for_each(|(&place, &entry)| entries[place as usize] = entry);
        let link = control + offset_of!(Control, descriptors) as u64;
        let written = entered.upload([(tables, &entries[..])]).and_then(|()| entered.upload([(link, &[tables][..])]));
        written.inspect_err(|_| entered.release(tables)).map(|()| state.copies.push((context.clone(), tables)))
    }

    /// Forgets a context, and gives the address of its tables if it had any.
    pub(crate) fn remove_context(&self, context: &Arc<Context>) -> Option<u64> {
        let copies = &mut self.0.lock().copies;
        copies.iter().position(|(other, _)| Arc::ptr_eq(other, context)).map(|index| copies.swap_remove(index).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_gives_up_the_maps_that_were_not_made_again() {
        let (descriptors, words) =
            (Descriptors::default(), |address| std::array::from_fn(|at| address * u64::from(at == 0)));
        let add = |address| descriptors.add_map(&words(address), Description { address, ..Description::ZEROED_MAP });
        let last = 4 * u64::from(ENTRIES);
        for address in 2..=last {
            add(address);
            add(1);
        }
        let found = [1, 2, last].map(|address| descriptors.map(&words(address)).map(|it| it.address));
        assert_eq!(found, [Some(1), None, Some(last)]);
    }
}
