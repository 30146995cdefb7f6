//! Reports as text. Every report prints in one order: what, where, who, which object, its history, help.
//!
//! Names, paths and source lines come from the program under test, so all of them pass through [`Escaped`].

use std::fmt::{self, Display, Formatter, Write};
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal};
use std::path::Path;

use super::callers::{brief_place, callers, short_name};
use super::{Access, Frame, Kind, Object, Report, Space, Subject, first_user_frame};

/// Characters shown of a source line, which in generated code can be a whole file.
const SOURCE_WIDTH: usize = 200;

pub(crate) const RED: &str = "1;31";
const YELLOW: &str = "1;33";
const BLUE: &str = "1;34";
const BOLD: &str = "1";

/// Whether standard error is a terminal whose user has not set `NO_COLOR`.
pub fn stderr_wants_color() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Text whose control characters print as escapes, so that it cannot move a terminal's cursor or forge a line.
/// Unicode's bidirectional overrides are escaped too.
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\t' => f.write_str("    "),
            c if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
                write!(f, "{}", c.escape_default())
            }
            c => f.write_char(c),
        })
    }
}

/// Text in a terminal style, when formatted with `{:#}`.
pub(crate) struct Styled<T>(pub &'static str, pub T);

impl<T: Display> Styled<T> {
    pub fn write(&self, f: &mut Formatter) -> fmt::Result {
        if f.alternate() { write!(f, "\x1b[{}m{}\x1b[0m", self.0, self.1) } else { write!(f, "{}", self.1) }
    }
}

/// "4,096".
pub(crate) fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// "1 byte", "2 launches".
pub(crate) fn counted(number: u64, noun: &str) -> String {
    let ending = match (number, noun.ends_with(['h', 's'])) {
        (1, _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// "a 4,000-byte", "an 80-byte".
fn sized(size: u64) -> String {
    let digits = grouped(size);
    let lead = digits.split(',').next().unwrap_or_default();
    let article = if lead.starts_with('8') || lead == "11" || lead == "18" { "an" } else { "a" };
    format!("{article} {digits}-byte")
}

/// The path from the current folder, if it is under that.
pub fn shortened(path: &str) -> String {
    let inside = std::env::current_dir().ok().and_then(|here| Path::new(path).strip_prefix(here).ok());
    inside.map_or_else(|| path.into(), |inside| inside.display().to_string())
}

pub(super) fn place(frame: &Frame, function: Option<&str>) -> String {
    let position = match frame {
        Frame { file: Some(file), line: Some(line), .. } => format!("{}:{line}", shortened(file)),
        Frame { ptx_line: Some(line), .. } => format!("PTX line {line}"),
        Frame { library: Some(library), offset: Some(offset), .. } => format!("{}+{offset:#x}", shortened(library)),
        _ => "an unknown line".into(),
    };
    function.map_or_else(|| position.clone(), |function| format!("{position}, in {function}"))
}

pub(crate) fn short_place(frame: &Frame) -> String {
    place(frame, frame.function.as_deref())
}

pub(crate) fn thread_name([x, y, z]: [u32; 3], [i, j, k]: [u32; 3]) -> String {
    format!("block ({x},{y},{z}), thread ({i},{j},{k})")
}

fn source_line(frame: &Frame) -> Option<String> {
    // Opening a pipe or a terminal could wait for ever.
    let file = File::open(frame.file.as_ref().filter(|path| Path::new(path).is_file())?).ok()?;
    let line = BufReader::new(file).split(b'\n').nth(frame.line?.checked_sub(1)? as usize)?.ok()?;
    Some(String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').trim_end().chars().take(SOURCE_WIDTH).collect())
}

fn described(object: &Object, space: Space) -> String {
    let noun = match space {
        Space::Shared => "shared array",
        Space::Local => "local frame",
        Space::Const => "constant",
        Space::Host => "host allocation",
        Space::Global => "allocation",
    };
    let name = object.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    format!("{} {noun}{name}", sized(object.size))
}

/// Adds "allocated at …" and its callers, which line up under it.
fn history(notes: &mut Vec<Vec<String>>, event: &str, frames: &[Frame]) {
    let frames = &frames[first_user_frame(frames)..];
    if let Some(first) = frames.first() {
        let callers = callers(frames, false).into_iter().map(|line| format!("  {line}"));
        notes.push([format!("{event} at {}", brief_place(first))].into_iter().chain(callers).collect());
    }
}

pub(super) fn access_headline(Report { kind, space, access, size, .. }: &Report) -> String {
    match access {
        Access::None => format!("{kind} of {space} memory"),
        _ if *size == 0 => format!("{kind} {access} of {space} memory"),
        Access::Atomic => format!("{kind} atomic access of {} in {space} memory", counted(*size, "byte")),
        _ => format!("{kind} {access} of {} in {space} memory", counted(*size, "byte")),
    }
}

pub(super) fn leak_headline(Report { space, size, object, .. }: &Report) -> String {
    format!("leak of {} of {space} memory", counted(object.as_ref().map_or(*size, |object| object.size), "byte"))
}

pub(super) fn panic_headline(report: &Report) -> String {
    let what = if report.is_trap() { "trap in a kernel" } else { "panic in a kernel" };
    report.message.as_ref().map_or(what.into(), |message| format!("{what}: {}", Escaped(message)))
}

pub(super) fn call_headline(Report { call, error, .. }: &Report) -> String {
    let (call, error) = (call.as_deref().unwrap_or("a call"), error.as_deref().unwrap_or("an error"));
    format!("{} failed with {}", Escaped(call), Escaped(error))
}

impl Report {
    /// What went wrong, in one line.
    #[doc(hidden)]
    pub fn headline(&self) -> String {
        (self.kind.properties().headline)(self)
    }

    /// The file, line and function of [`Report::location`], not yet escaped.
    #[doc(hidden)]
    pub fn place(&self) -> Option<String> {
        self.location().map(short_place)
    }

    /// Whether it is a `trap` that is not known to be a panic.
    fn is_trap(&self) -> bool {
        let is_mark =
            |frame: &Frame| frame.line.is_none() && frame.function.as_deref() == Some(ptxsan_instrument::TRAP);
        self.kind == Kind::Panic && self.frames.first().is_some_and(is_mark)
    }

    fn hits(&self) -> Option<String> {
        let more = Some(self.count.saturating_sub(1)).filter(|_| !self.has_sides())?;
        let Some((block, thread)) = self.block.zip(self.thread) else {
            let size = if self.note.is_none() && self.size > 0 { " of this size" } else { "" };
            let noun = if self.kind.subject() == Subject::Call { "more call" } else { "more allocation" };
            return (more > 0).then(|| format!("and {}{size} from here", counted(more, noun)));
        };
        let first = thread_name(block, thread);
        Some(if more == 0 { first } else { format!("{first}, and {} at this line", counted(more, "more hit")) })
    }

    fn describe_address(&self) -> Option<String> {
        let (address, subject) = (self.address, self.kind.subject());
        let position = match (&self.object, self.kind) {
            _ if subject == Subject::Allocation => {
                return self.object.as_ref()?.name.as_ref().map(|name| format!("the buffer is {name}"));
            }
            _ if matches!(subject, Subject::Kernel | Subject::Call) => return None,
            (None, Kind::BarrierMisuse) => return None,
            (None, Kind::UninitializedRead | Kind::DataRace) if address == 0 => return None,
            (None, Kind::WildPointer) if self.space == Space::Host => {
                format!("the address {address:#x} is pageable host memory, which this device cannot reach")
            }
            (None, Kind::WildPointer | Kind::InvalidFree) => format!("the address {address:#x} is in no allocation"),
            (None, _) => format!("the address is {address:#x}"),
            (Some(object), _) => {
                let what = described(object, self.space);
                let distance = object.offset.unsigned_abs();
                // A race's address is the first that both sides touch, and its size is that of one side.
                let size = if self.has_sides() { 0 } else { self.size };
                let overhang = distance.saturating_add(size).saturating_sub(object.size);
                let bytes = |number| counted(number, "byte");
                if object.offset < 0 {
                    format!("the address is {} before the start of {what}", bytes(distance))
                } else if distance >= object.size {
                    format!("the address is {} past the end of {what}", bytes(distance - object.size))
                } else if overhang > 0 {
                    format!("the access starts {} into {what} and ends {} past it", bytes(distance), bytes(overhang))
                } else if distance == 0 {
                    format!("the address is the start of {what}")
                } else {
                    format!("the address is {} into {what}", bytes(distance))
                }
            }
        };
        let root = self.parameter.map(|index| format!(", reached through parameter {index}"));
        Some(position + &root.unwrap_or_default())
    }

    /// All that it says after its place, as groups of lines that are not yet escaped.
    #[doc(hidden)]
    pub fn notes(&self) -> Vec<Vec<String>> {
        let sides = self.has_sides().then(|| self.describe_sides()).into_iter().flatten();
        sides.map(|side| vec![side]).chain(self.details()).collect()
    }

    /// Its own source line, or those of both its sides, each with its number and what happened there.
    fn snippets(&self) -> Option<Vec<(u32, String, Option<String>)>> {
        let quoted = |frame: Option<&Frame>, label| frame.and_then(|it| Some((it.line?, source_line(it)?, label)));
        if !self.has_sides() {
            return quoted(self.location(), None).map(|only| vec![only]);
        }
        let own = self.location()?;
        let sides = self.sides().into_iter().map(|side| match side.frame? {
            frame if (&frame.file, &frame.function) == (&own.file, &own.function) => {
                quoted(side.frame, Some(side.label))
            }
            frame => quoted(side.frame, Some(format!("{}, at {}", side.label, short_place(frame)))),
        });
        sides.collect()
    }

    /// What follows the source lines.
    fn details(&self) -> Vec<Vec<String>> {
        let (inner, outer) = self.frames.split_at(first_user_frame(&self.frames));
        let mut lines: Vec<String> = Vec::new();
        lines.extend(inner.last().and_then(|frame| frame.function.as_ref()).map(|name| format!("inside {name}")));
        lines.extend(callers(outer, self.thread.is_some()));
        if let Some(kernel) = &self.kernel_name
            && !self.frames.iter().any(|frame| frame.function.as_ref() == Some(&kernel.plain))
        {
            let words = if self.kind.subject() == Subject::Call { "the kernel is" } else { "in kernel" };
            lines.push(format!("{words} {}", kernel.signature));
        }
        lines.extend(
            [self.hit_by.clone(), self.hits(), self.describe_address(), self.note.clone()].into_iter().flatten(),
        );

        let mut notes: Vec<_> = lines.into_iter().map(|line| vec![line]).collect();
        if let Some(object) = self.object.as_ref().filter(|_| self.kind.subject() != Subject::Allocation) {
            history(&mut notes, "allocated", &object.allocated);
            history(&mut notes, "freed", &object.freed);
        }
        if let Some(other) = &self.landed_in {
            let distance = counted(other.offset.unsigned_abs(), "byte");
            notes.push(vec![format!("it lands {distance} into another object, {}", described(other, self.space))]);
            history(&mut notes, "that one was allocated", &other.allocated);
        }
        history(&mut notes, "launched", &self.launched);
        if let Some(other) = self.other.as_ref().filter(|other| other.launched != self.launched) {
            let which = if self.kind == Kind::UninitializedRead { "the load" } else { "the other" };
            history(&mut notes, &format!("{which} was launched"), &other.launched);
        }
        notes.extend(
            self.help.as_deref().into_iter().chain(self.general_help()).map(|help| vec![format!("help: {help}")]),
        );
        notes
    }

    fn general_help(&self) -> impl Iterator<Item = &str> {
        let offset = "if the offset from one allocation to the other is meant, `--checks calls` accepts it";
        let lines = match (self.location(), self.kernel.as_ref().filter(|_| self.kind.subject() != Subject::Call)) {
            (Some(Frame { line: None, .. }), Some(_)) => Some(
                "for source lines, build with -lineinfo (nvcc), -gline-tables-only (clang) \
                 or -Cdebuginfo=line-tables-only (rustc)",
            ),
            (Some(Frame { line: None, .. }), None) => Some("for source lines, build the host code with -g"),
            _ => None,
        };
        let panic = "in a kernel written in Rust this may be a panic; cuda_builder gives it a line with \
                     `.debug(DebugInfo::LineTables)`";
        let may_be_panic = self.is_trap() && lines.is_some();
        self.landed_in.as_ref().map(|_| offset).into_iter().chain(may_be_panic.then_some(panic)).chain(lines)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.is_warning { Styled(YELLOW, "warning") } else { Styled(RED, "error") }.write(f)?;
        Styled(BOLD, format_args!(": {}\n", self.headline())).write(f)?;
        let snippets = self.snippets();
        let width = snippets.iter().flatten().map(|(line, ..)| line.to_string().len()).max().unwrap_or(1);
        let margin = " ".repeat(width + 1);
        if let Some(frame) = self.location() {
            Styled(BLUE, format_args!("{margin}-->")).write(f)?;
            let is_shortened = frame.library.is_some() && short_name(frame) != frame.function;
            let signature = frame.name.as_ref().map(|name| name.signature.as_str());
            writeln!(f, " {}", Escaped(&if is_shortened { brief_place(frame) } else { place(frame, signature) }))?;
        }
        if let Some(snippets) = &snippets {
            Styled(BLUE, format_args!("{margin} |\n")).write(f)?;
            for (line, source, label) in snippets {
                Styled(BLUE, format_args!(" {line:>width$} |")).write(f)?;
                writeln!(f, " {}", Escaped(source))?;
                if let Some(label) = label {
                    Styled(BLUE, format_args!("{margin} |")).write(f)?;
                    writeln!(f, " {}{}", Escaped(&source[..source.len() - source.trim_start().len()]), Escaped(label))?;
                }
            }
            Styled(BLUE, format_args!("{margin} |")).write(f)?;
            writeln!(f)?;
        }
        for note in if snippets.is_some() { self.details() } else { self.notes() } {
            for (index, line) in note.iter().enumerate() {
                Styled(BLUE, format_args!("{margin} {}", if index == 0 { '=' } else { ' ' })).write(f)?;
                writeln!(f, " {}", Escaped(line))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::Name;

    fn frame(symbol: &str, file: &str, line: u32) -> Frame {
        Frame { file: Some(file.into()), line: Some(line), ..Frame::in_function(Some(symbol)) }
    }

    fn overflow(file: &str) -> Report {
        let kernel = Name::new("_Z5saxpyPfPKffi");
        let allocated = vec![frame("main", "saxpy.cu", 15)];
        Report {
            count: 24,
            block: Some([3, 0, 0]),
            thread: Some([232, 0, 0]),
            frames: vec![frame(&kernel.symbol, file, 2)],
            object: Some(Object { size: 4000, offset: 4000, allocated, ..Object::default() }),
            launched: vec![frame("main", "saxpy.cu", 21)],
            parameter: Some(0),
            kernel: Some(kernel.signature.clone()),
            kernel_name: Some(kernel),
            ..Report::new(Kind::OutOfBounds, Space::Global, Access::Write, 0x7f3a_0000_0fa0, 4)
        }
    }

    #[test]
    fn a_report_prints_its_source_line_and_history() {
        let source = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&source, "{\r\n\ty[i] = a * x[i] + y[i];\r\n").unwrap();
        let path = source.path().to_str().unwrap();
        let expected = "\
error: out-of-bounds write of 4 bytes in global memory
  --> saxpy.cu:2, in saxpy(float*, float const*, float, int)
   |
 2 |     y[i] = a * x[i] + y[i];
   |
   = block (3,0,0), thread (232,0,0), and 23 more hits at this line
   = the address is 0 bytes past the end of a 4,000-byte allocation, reached through parameter 0
   = allocated at saxpy.cu:15, in main
   = launched at saxpy.cu:21, in main
";
        assert_eq!(overflow(path).to_string().replace(path, "saxpy.cu"), expected);
    }

    #[test]
    fn only_the_alternate_form_has_escape_codes() {
        let report = overflow("odd\x1b[2J\nname.cu");
        assert!(report.to_string().contains(r"odd\u{1b}[2J\nname.cu:2") && !report.to_string().contains('\x1b'));
        assert!(format!("{report:#}").starts_with("\x1b[1;31merror\x1b[0m"));
    }

    #[test]
    fn the_arrow_points_past_the_standard_library() {
        let mut report = overflow("kernel.rs");
        report.frames.insert(0, frame("write", "/rustc/abc/library/core/src/ptr/mod.rs", 1900));
        let text = report.to_string();
        assert!(text.contains("--> kernel.rs:2") && text.contains("= inside write"), "{text}");
    }

    #[test]
    fn each_side_of_an_object_is_worded() {
        for (offset, words) in [
            (-1, "is 1 byte before the start of an 80-byte allocation"),
            (78, "starts 78 bytes into an 80-byte allocation and ends 2 bytes past it"),
            (1080, "is 1,000 bytes past the end"),
        ] {
            let report = Report { object: Some(Object { size: 80, offset, ..Object::default() }), ..overflow("a.cu") };
            assert!(report.to_string().contains(words), "{report}");
        }
    }
}
