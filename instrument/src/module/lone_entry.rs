//! One entry of a checked kernel as a module of its own.
//!
//! It is cut from the text, since parsing that would take longer than reading it from the cache has. In what we write,
//! each item starts a line with its directive, and no line within an item starts with one of those. A `.pragma`
//! may stand in either place, so a module with one of its own is [not split](crate::Split::new).

use super::link::{ENTRY_POINTS, addresses_of, first_name, is_runtime, reached_from};
use crate::TABLE_SYMBOL;

const ITEM_DIRECTIVES: [&str; 12] =
    ["alias", "common", "const", "entry", "extern", "file", "func", "global", "section", "shared", "visible", "weak"];

enum Item<'a> {
    Entry(&'a str),
    Runtime(&'a str),
    /// A variable that serves the whole.
    Table(&'a str),
    Other,
}

fn items(text: &str) -> impl Iterator<Item = (Item<'_>, &str)> {
    let starts_item = |&at: &usize| ITEM_DIRECTIVES.iter().any(|directive| text[at + 1..].starts_with(directive));
    let ends = text.match_indices("\n.").map(|(at, _)| at + 1).filter(starts_item).chain([text.len()]);
    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end)..end])).map(|text| {
        let after = |directive| text.lines().next()?.split_once(directive).map(|(_, rest)| first_name(rest));
        let runtime = || after(".func ").filter(|name| is_runtime(name)).map(Item::Runtime);
        let table = || after(".u64 ").filter(|name| [TABLE_SYMBOL, ENTRY_POINTS].contains(name)).map(Item::Table);
        let is_named = !text.starts_with(".file");
        let item = after(".entry ").map(Item::Entry).or_else(runtime).or_else(table).filter(|_| is_named);
        (item.unwrap_or(Item::Other), text)
    })
}

/// `checked`, a module with one kernel, with no other entry than this and only as much of the runtime as that calls.
pub(crate) fn entry_alone(checked: &str, entry: &str) -> String {
    let items: Vec<_> = items(checked).collect();
    let is_own = |item: &Item| matches!(*item, Item::Other) || matches!(*item, Item::Entry(name) if name == entry);
    let own = items.iter().filter(|(item, _)| is_own(item));
    let calls = own.flat_map(|(_, text)| text.match_indices("__asan_").map(|(at, _)| first_name(&text[at..])));
    let needed = reached_from(calls.collect());

    let (mut alone, mut functions, mut has_convention) = (String::new(), Vec::new(), false);
    for (item, text) in &items {
        match *item {
            Item::Runtime(name) if needed.contains(name) => {
                functions.extend(text.trim_end().ends_with('}').then_some(name))
            }
            _ if is_own(item) => {}
            _ => {
                has_convention |= matches!(*item, Item::Table(ENTRY_POINTS));
                continue;
            }
        }
        alone.push_str(text);
    }
    // The entry is the first kernel that ptxas compiles, so the addresses keep the standard convention by themselves.
    // The kernel that does so in a whole module would have the runtime compiled once more.
    if has_convention && !functions.is_empty() {
        alone.push_str(&addresses_of(&functions));
    }
    alone
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_items_are_what_the_parser_finds() {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots/in");
        let inputs = folder.read_dir().unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
        let checked = inputs.map(|ptx| crate::instrument(&ptx, &crate::Options::default()).unwrap().ptx);
        for text in checked.chain([crate::runtime::TEXT.into()]) {
            let mut parsed = ptxsan_ptx::parse(&text).unwrap().items;
            parsed.retain(|item| !matches!(item, ptxsan_ptx::Item::Pragma(_)));
            // The module's head is one more.
            assert_eq!(super::items(&text).count(), parsed.len() + 1);
        }
    }
}
