//! Where in the source each instruction was written.

mod dwarf;
mod inlining;
mod own_lines;
mod variables;

use ptxsan_ptx::{Body, CommentedCall, Datum, Function, Item, Module, Name, Position, Section, Statement};
use rustc_hash::FxHashMap;

use crate::Frame;
use crate::rust::is_library;
use inlining::Scopes;
use own_lines::OwnLines;
pub(crate) use variables::StackVariable;

/// Stands for the name of an inlined function that the compiler does not give.
const UNNAMED: &str = "an inlined function";

/// A module's line information.
pub(crate) struct Sources<'a> {
    files: FxHashMap<u32, &'a str>,
    /// `.debug_str`, and where its labels point.
    strings: (Vec<u8>, FxHashMap<&'a str, u64>),
    /// By the index of the function among the module's items.
    scopes: FxHashMap<u32, Vec<dwarf::Scope>>,
    variables: FxHashMap<u32, Vec<StackVariable>>,
}

/// A section's bytes, with each reference as `resolve` has it, and the offsets of its labels and its own name.
fn assemble(section: &Section, resolve: impl Fn(&str) -> u64) -> (Vec<u8>, FxHashMap<&str, u64>) {
    let (mut bytes, mut labels) = (Vec::new(), FxHashMap::from_iter([(section.name.as_str(), 0)]));
    for datum in &section.data {
        match datum {
            Datum::Label(label) => drop(labels.insert(label.as_str(), bytes.len() as u64)),
            Datum::Bytes(run) => bytes.extend_from_slice(run),
            Datum::Reference(width, text) => {
                bytes.extend_from_slice(&resolve(text).to_le_bytes()[..usize::from(*width)])
            }
        }
    }
    (bytes, labels)
}

/// One level of inlining at a `.loc`.
struct Level<'a> {
    function: &'a str,
    position: Position,
    /// An earlier level.
    inlined_at: Option<usize>,
    /// Or else, all that it was inlined through.
    callers: &'a [CommentedCall],
}

/// Answers for the statements of one function.
pub(crate) struct Locator<'a> {
    sources: &'a Sources<'a>,
    function: &'a Name,
    body: &'a Body,
    levels: Vec<Level<'a>>,
    /// The level that holds from each statement on.
    starts: Vec<(usize, usize)>,
    /// For compilers that say what was inlined in DWARF alone.
    scopes: Option<Scopes<'a>>,
    own_lines: Option<OwnLines<'a>>,
}

impl<'a> Sources<'a> {
    pub fn new(module: &'a Module) -> Self {
        let file =
            |item: &'a Item| if let Item::File { index, path } = item { Some((*index, path.as_str())) } else { None };
        let (mut scopes, mut variables) = Default::default();
        // Debug data that cannot be read costs inlined frames and the names of arrays, and nothing else.
        let _ = dwarf::for_each_unit(module, |unit| {
            dwarf::find_scopes(unit, &mut scopes)?;
            variables::find(unit, &mut variables)
        });
        Self {
            files: module.items.iter().filter_map(file).collect(),
            strings: module.section(".debug_str").map(|section| assemble(section, |_| 0)).unwrap_or_default(),
            scopes,
            variables,
        }
    }

    /// The variables in the depot of the function that is the module's item number `item`.
    pub fn stack_variables(&self, item: usize) -> &[StackVariable] {
        self.variables.get(&(item as u32)).map_or(&[], Vec::as_slice)
    }

    fn string(&self, label: &str, offset: u64) -> Option<&str> {
        let (bytes, labels) = &self.strings;
        let start = usize::try_from(labels.get(label)?.checked_add(offset)?).ok()?;
        std::ffi::CStr::from_bytes_until_nul(bytes.get(start..)?).ok()?.to_str().ok()
    }

    /// The path that `.file` has for a file that a comment names.
    fn full_path(&self, path: &'a str) -> &'a str {
        let ends_so =
            |full: &&str| full.strip_suffix(path).is_some_and(|folder| folder.is_empty() || folder.ends_with('/'));
        self.files.values().copied().filter(ends_so).min_by_key(|full| full.len()).unwrap_or(path)
    }

    /// For `function`, which is the module's item number `item`.
    pub fn locator(&'a self, item: usize, function: &'a Function, body: &'a Body) -> Locator<'a> {
        let (mut levels, mut starts) = (Vec::<Level<'_>>::new(), Vec::new());
        let mut latest: FxHashMap<Position, usize> = FxHashMap::default();
        let own = |position| Level { function: &function.name, position, inlined_at: None, callers: &[] };
        for (index, statement) in body.statements.iter().enumerate() {
            let Statement::Loc(loc) = statement else { continue };
            let level = match &loc.inlined {
                None if loc.callers.is_empty() => own(loc.position),
                None => Level { function: UNNAMED, callers: &loc.callers, ..own(loc.position) },
                Some(inlined) => {
                    let outer = *latest.entry(inlined.at).or_insert_with(|| {
                        levels.push(own(inlined.at));
                        levels.len() - 1
                    });
                    let name = self.string(&inlined.function_label, inlined.function_offset);
                    Level { function: name.unwrap_or(UNNAMED), inlined_at: Some(outer), ..own(loc.position) }
                }
            };
            // Line 0 marks code that belongs to no one line; as debuggers do, count it with what came before.
            if loc.position.line != 0 || loc.inlined.is_some() {
                starts.push((index, levels.len()));
            }
            latest.insert(loc.position, levels.len());
            levels.push(level);
        }
        let has_chains = levels.iter().any(|level| level.inlined_at.is_some() || !level.callers.is_empty());
        let scopes = self.scopes.get(&(item as u32)).filter(|_| !has_chains).map(|scopes| {
            let positions: Vec<_> = starts.iter().map(|&(start, level)| (start, levels[level].position)).collect();
            Scopes::new(scopes, body, &positions)
        });
        Locator { sources: self, function: &function.name, body, levels, starts, scopes, own_lines: None }
    }
}

impl<'a> Locator<'a> {
    /// The frames of a statement, innermost first; never empty. Statements must be asked for in order.
    pub fn frames(&mut self, statement: usize) -> Vec<Frame<'a>> {
        let level = self.starts[..self.starts.partition_point(|&(start, _)| start <= statement)].last();
        let chain: Vec<(&str, Position)> = match (level, &mut self.scopes) {
            (None, _) => Vec::new(),
            (Some(&(_, level)), Some(scopes)) => scopes.chain(statement, self.levels[level].position, self.function),
            (Some(&(_, level)), None) => std::iter::successors(Some(level), |&level| self.levels[level].inlined_at)
                .map(|level| (self.levels[level].function, self.levels[level].position))
                .collect(),
        };
        let frame = |(function, Position { file, line, column })| {
            Some(Frame { function, file: Some(*self.sources.files.get(&file)?), line, column }).filter(|_| line != 0)
        };
        let mut frames: Vec<Frame<'a>> = chain.into_iter().filter_map(frame).collect();
        let callers = level.map_or(&[][..], |&(_, level)| self.levels[level].callers);
        frames.extend(callers.iter().zip(1..).map(|(call, depth)| Frame {
            function: if depth == callers.len() { self.function } else { UNNAMED },
            file: Some(self.sources.full_path(&call.path)),
            line: call.line,
            column: call.column,
        }));
        if frames.is_empty() {
            let line = self.body.statements[statement].instruction().map_or(0, |instruction| instruction.line.0);
            frames.push(Frame { function: self.function, file: None, line, column: 0 });
        }
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.file.is_some_and(is_library))
            && let Some(caller) = self.own_line_before(statement)
        {
            outermost.function = UNNAMED;
            frames.push(caller);
        }
        frames
    }

    fn own_line_before(&mut self, statement: usize) -> Option<Frame<'a>> {
        let files = &self.sources.files;
        let is_own = |position: Position| files.get(&position.file).is_some_and(|path| !is_library(path));
        // A function that starts in a library is the library's own, and its caller has the program's line.
        self.levels.first().filter(|first| is_own(first.position))?;
        let Position { file, line, column } =
            self.own_lines.get_or_insert_with(|| OwnLines::new(self.body)).before(statement, is_own)?;
        Some(Frame { function: self.function, file: files.get(&file).copied(), line, column })
    }
}
