//! The device's side of the tables that [`ptxsan_abi::descriptors`] lays down.
//!
//! Checked code passes each function here a [`Query`] of its own, and a map only once its bytes have passed a check.

use ptxsan_abi::check::Origin;
use ptxsan_abi::descriptors::{
    Description, ENTRIES, Entry, MAX_RANK, Query, Remembered, WINDOW, map_key, object_key, place,
};
use ptxsan_abi::mix;
use ptxsan_abi::tensor::Reach;

use crate::context::{Context, setting};
use crate::{machine, memory};

/// # Safety
/// There must be a tensor map at `map`.
#[inline(always)]
unsafe fn key_of(map: *const u64) -> u64 {
    // SAFETY: the caller's promise.
    map_key(|index| unsafe { map.add(index).read() })
}

/// Copies a description, and returns its seal.
///
/// # Safety
/// Both must be valid.
#[inline(always)]
unsafe fn transfer(to: *mut Description, from: *const Description, key: u64) -> u64 {
    machine::rolled(Description::WORDS as u32).fold(key, |seal, index| {
        // SAFETY: the caller's promise.
        unsafe {
            let word = from.cast::<u64>().add(index as usize).read();
            to.cast::<u64>().add(index as usize).write(word);
            mix(seal, word)
        }
    })
}

/// Fills in what the host or a kernel has said of `key`.
///
/// The program orders the making of a descriptor before its use, and with it the entry. So the reads are weak ones.
#[inline(never)]
fn describe(context: Context, key: u64, description: &mut Description) {
    let tables = setting!(context, descriptors) as *const Entry;
    let mut probe = if tables.is_null() { 2 * WINDOW } else { 0 };
    while probe < 2 * WINDOW {
        // SAFETY: the place is inside one of the two tables.
        unsafe {
            let entry = tables.add((probe / WINDOW * ENTRIES + place(key, probe % WINDOW)) as usize);
            let found = (&raw const (*entry).key).read();
            if found == key && transfer(description, &raw const (*entry).description, key) == (*entry).seal {
                return;
            }
            probe = machine::opaque(if found == 0 { probe | (WINDOW - 1) } else { probe }) + 1;
        }
    }
    description.kind = Description::UNKNOWN;
}

#[inline(always)]
fn answer_nothing(query: &mut Query) {
    (query.address, query.size, query.base, query.origin, query.shared_size) = (0, 0, 0, Origin::UNKNOWN, 0);
}

/// Where a tensor lies, as far as one look for each axis tells.
#[derive(PartialEq)]
enum Placement {
    /// In one allocation, in which an access calls for nothing more.
    Inside,
    /// A stride leads to the very start of another allocation, so a box may have gaps that belong to neither.
    Scattered,
    Other,
}

#[inline(always)]
fn placement(context: Context, tensor: &Description, rank: u32) -> Placement {
    let mut own_end = 0;
    for axis in machine::rolled(rank.min(MAX_RANK as u32)) {
        let at = tensor.address.wrapping_add(if axis == 0 { 0 } else { tensor.stride(axis as usize) });
        let Some(found) = context.lookup_cached(at) else { continue };
        if axis == 0 {
            own_end = found.base() + found.size();
            let is_inside = at >= found.base() && at.saturating_add(tensor.span(rank as usize)) <= own_end;
            if is_inside && found.is_plain() {
                return Placement::Inside;
            }
        } else if found.base() == at && at > own_end {
            return Placement::Scattered;
        }
    }
    Placement::Other
}

/// Answers for a copy through `map`, which is null if it failed its check.
///
/// # Safety
/// As for [`key_of`].
#[inline(always)]
unsafe fn answer_copy(
    query: &mut Query,
    remembered: &mut Remembered,
    (map, kind, rank): (*const u64, u32, u32),
    size: impl FnOnce(&Description) -> u64,
    reach: impl FnOnce(&mut Query) -> Reach,
) {
    answer_nothing(query);
    let Some(context) = Context::get().filter(|_| !map.is_null()) else { return };
    // SAFETY: the caller's promise.
    let key = unsafe { key_of(map) };
    if key == remembered.key {
        query.shared_size = remembered.shared_size;
        return;
    }
    describe(context, key, &mut query.description);
    let tensor = &query.description;
    if tensor.kind != kind || tensor.element_size == 0 || tensor.interleave != 0 {
        query.origin = Origin::UNDESCRIBED;
        return;
    }
    query.shared_size = size(tensor);
    match placement(context, tensor, rank) {
        Placement::Inside => *remembered = Remembered { key, shared_size: query.shared_size },
        Placement::Scattered => query.origin = Origin::UNDESCRIBED,
        Placement::Other => {
            let Some((first, last)) = reach(query) else { return };
            (query.base, query.origin) = (query.description.address, Origin::POINTER);
            query.address = query.base.wrapping_add(first);
            query.size = last.wrapping_sub(first).wrapping_add(query.description.element_size.into());
        }
    }
}

/// Answers for a tiled copy with `rank` coordinates.
///
/// # Safety
/// `map` must be null or a tensor map.
#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_tile(query: &mut Query, remembered: &mut Remembered, map: *const u64, rank: u32) {
    let reach = |query: &mut Query| query.description.tile_reach(rank as usize, &query.corner);
    // SAFETY: the caller's promise.
    unsafe { answer_copy(query, remembered, (map, Description::TILED, rank), |it| it.tile_size(rank as usize), reach) }
}

/// The same, for an im2col copy.
///
/// # Safety
/// As for [`__asan_tile`].
#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_column(query: &mut Query, remembered: &mut Remembered, map: *const u64, rank: u32) {
    let reach = |it: &mut Query| it.description.column_reach(rank as usize, &mut it.corner, &it.offsets);
    // SAFETY: the caller's promise.
    unsafe { answer_copy(query, remembered, (map, Description::IM2COL, rank), Description::column_size, reach) }
}

/// Answers for an access to a texture or a surface. Only of linear memory does `index` tell the texel.
#[unsafe(no_mangle)]
extern "C" fn __asan_texel(query: &mut Query, handle: u64, is_surface: u32, index: u32) {
    answer_nothing(query);
    let Some(context) = Context::get() else { return };
    describe(context, object_key(context.control() as u64, handle, is_surface != 0), &mut query.description);
    let texels = &query.description;
    let (origin, index) = match texels.kind {
        Description::LINEAR if index <= texels.last[0] => (Origin::POINTER, index),
        Description::LINEAR | Description::ARRAY => return,
        Description::PITCHED => (Origin::POINTER, 0),
        Description::DESTROYED => (Origin::DESTROYED, 0),
        _ => return query.origin = Origin::UNDESCRIBED,
    };
    (query.base, query.origin, query.size) = (texels.address, origin, texels.element_size.into());
    query.address = query.base + u64::from(index) * query.size;
}

/// Describes a map whose fields are about to be replaced.
///
/// # Safety
/// As for [`key_of`].
#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_open_map(query: &mut Query, map: *const u64) {
    query.description.kind = Description::UNKNOWN;
    let Some(context) = Context::get() else { return };
    // SAFETY: the caller's promise.
    let key = unsafe { key_of(map) };
    if key == map_key(|_| 0) {
        // Field by field, since LLVM would copy the whole from a variable of its own.
        let Description { address, strides, last, box_dims, steps, kind, element_size, interleave, lower, upper } =
            Description::ZEROED_MAP;
        let it = &mut query.description;
        (it.address, it.kind, it.element_size, it.interleave) = (address, kind, element_size, interleave);
        (it.strides, it.last, it.box_dims, it.steps) = ([strides[0]; _], [last[0]; _], [box_dims[0]; _], [steps[0]; _]);
        (it.lower, it.upper) = ([lower[0]; _], [upper[0]; _]);
    } else {
        describe(context, key, &mut query.description);
    }
}

/// Enters the query's description under the map's new contents. Threads that do so at once write the same bytes.
///
/// # Safety
/// As for [`key_of`].
#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_close_map(query: &mut Query, map: *const u64) {
    let Some(context) = Context::get().filter(|_| query.description.kind != Description::UNKNOWN) else { return };
    let tables = setting!(context, descriptors) as *mut Entry;
    if tables.is_null() {
        return;
    }
    // SAFETY: the caller's promise. The second table follows the first, and `take_place` stays inside it.
    unsafe {
        let key = key_of(map);
        let Some(entry) = take_place(tables.add(ENTRIES as usize), key) else { return };
        memory::store(&raw mut (*entry).time, machine::grid_id().wrapping_add(1));
        let seal = transfer(&raw mut (*entry).description, &query.description, key);
        memory::store(&raw mut (*entry).seal, seal);
    }
}

/// The entry that has `key`, or else the oldest of its window, which is given that key.
///
/// # Safety
/// `table` must have [`ENTRIES`] entries.
#[inline(always)]
unsafe fn take_place(table: *mut Entry, key: u64) -> Option<*mut Entry> {
    for _ in machine::rolled(WINDOW) {
        let (mut oldest, mut its_key, mut its_time) = (table, 0, u64::MAX);
        // SAFETY: every place is inside the table.
        unsafe {
            for probe in machine::rolled(WINDOW) {
                let entry = table.add(place(key, probe) as usize);
                let (found, time) = (memory::load(&raw const (*entry).key), memory::load(&raw const (*entry).time));
                if found == key {
                    return Some(entry);
                }
                if time < its_time || found == 0 {
                    (oldest, its_key, its_time) = (entry, found, time);
                }
                if found == 0 {
                    break;
                }
            }
            let found = memory::exchange(&raw mut (*oldest).key, its_key, key);
            if found == its_key || found == key {
                return Some(oldest);
            }
        }
    }
    None
}
