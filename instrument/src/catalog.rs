//! The site table while it is being built: each string, place, site and symbol once.

use std::hash::Hash;

use indexmap::IndexSet;
use ptxsan_ptx::Name;
use rustc_hash::FxBuildHasher;
use smol_str::format_smolstr;

use crate::analysis::symbols::Object;
use crate::table::{InlinedFrame, Site};
use crate::{Frame, SiteTable, Symbol, SymbolKind};

type Set<T> = IndexSet<T, FxBuildHasher>;

fn intern<T: Hash + Eq>(set: &mut Set<T>, item: T) -> u32 {
    set.insert_full(item).0 as u32
}

#[derive(Default)]
pub(crate) struct Catalog {
    strings: Set<String>,
    places: Set<InlinedFrame>,
    /// With a hash of what else tells two accesses of one place apart.
    sites: Set<(Site, u64)>,
    symbols: Set<(Name, SymbolKind, u64)>,
}

impl Catalog {
    pub fn string(&mut self, text: &str) -> u32 {
        self.strings.get_index_of(text).map_or_else(|| intern(&mut self.strings, text.to_owned()), |index| index as u32)
    }

    /// `frames` is innermost first, and not empty.
    pub fn place(&mut self, frames: &[Frame<'_>]) -> u32 {
        let place = frames.iter().rev().fold(None, |inlined_at, frame| {
            let (function, file) = (self.string(frame.function), frame.file.map(|file| self.string(file)));
            Some(intern(
                &mut self.places,
                InlinedFrame { function, file, line: frame.line, column: frame.column, inlined_at },
            ))
        });
        place.unwrap_or(0)
    }

    /// The number of a site. Accesses that agree in it and in `kind` are copies of one, and share the number.
    pub fn site(&mut self, site: Site, kind: impl Hash) -> u32 {
        intern(&mut self.sites, (site, std::hash::BuildHasher::hash_one(&FxBuildHasher, kind))) + 1
    }

    pub fn symbol(&mut self, object: &Object, kind: SymbolKind) -> u32 {
        let (name, kind) = match &object.label {
            Some(label) => (label.clone(), SymbolKind::LocalVariable),
            None if object.offset != 0 => (format_smolstr!("{}+{}", object.name, object.offset), kind),
            None => (object.name.clone(), kind),
        };
        intern(&mut self.symbols, (name, kind, object.size))
    }

    /// Stands for every block that `alloca` gives.
    pub fn stack_block(&mut self) -> u32 {
        intern(&mut self.symbols, ("alloca".into(), SymbolKind::Local, 0))
    }

    /// A table with these parts, and no others.
    pub fn finish(self) -> SiteTable {
        SiteTable {
            strings: self.strings.into_iter().collect(),
            places: self.places.into_iter().collect(),
            sites: self.sites.into_iter().map(|(site, _)| site).collect(),
            symbols: self
                .symbols
                .into_iter()
                .map(|(name, kind, size)| Symbol { name: name.into(), kind, size })
                .collect(),
            ..SiteTable::default()
        }
    }
}
