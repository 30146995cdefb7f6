//! The line that shows a long run's progress on a terminal.
//!
//! The program writes to that terminal too, at times that we cannot know. So the line is drawn at the right edge of the cursor's
//! row, and the cursor goes back to where it was: a line that the program has begun stays whole.

use std::io::{IsTerminal, Write, stderr};
use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use ptxsan_driver::Driver;

use super::Reporter;
use crate::finding::{Escaped, counted, grouped};
use crate::names::{Name, unqualified};

/// A shorter run shows nothing.
const DELAY: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(250);
const USUAL_WIDTH: usize = 80;
/// Characters shown of a kernel's name.
const NAME_WIDTH: usize = 24;

struct Shown {
    /// The columns before the line, while it is on the screen.
    indent: Option<usize>,
    launches: u64,
    /// Whether the last two drawings had the same launches.
    is_waiting: bool,
    has_ended: bool,
}

static SHOWN: Mutex<Shown> = Mutex::new(Shown { indent: None, launches: 0, is_waiting: false, has_ended: false });

/// Starts to show the progress of the process, if standard error is a terminal that can.
pub(crate) fn start(reporter: &Arc<Reporter>, driver: &Arc<Driver>) {
    static ONCE: Once = Once::new();
    if !stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return;
    }
    let (reporter, driver) = (Arc::downgrade(reporter), driver.clone());
    let show = move || {
        thread::sleep(DELAY);
        while reporter.upgrade().is_some_and(|reporter| draw(&reporter, &driver)) {
            thread::sleep(INTERVAL);
        }
        hidden(|| ());
    };
    // If no thread can be started, the run goes on without the line.
    ONCE.call_once(|| drop(thread::Builder::new().name("ptxsan-status".into()).spawn(show)));
}

/// False once the run has ended.
fn draw(reporter: &Reporter, driver: &Driver) -> bool {
    let (launches, _) = reporter.progress();
    let mut text = format!("ptxsan: {}", counted(launches, "launch"));
    if let Some((symbol, done, blocks)) = driver.running_kernel() {
        let name = Name::of_variant(&symbol).plain;
        let name: String = Escaped(unqualified(&name)).to_string().chars().take(NAME_WIDTH).collect();
        text += &format!("; {name} has run {} of {}", grouped(done), counted(blocks, "block"));
    }
    // The last column stays empty, since writing there may wrap the line.
    let room = width().saturating_sub(1);
    let text: String = text.chars().take(room).collect();
    let mut shown = SHOWN.lock();
    if !shown.has_ended {
        let indent = room - text.chars().count();
        let first = shown.indent.map_or(indent, |earlier| earlier.min(indent));
        write_from(first, &format!("{}{text}", " ".repeat(indent - first)));
        *shown = Shown { indent: Some(indent), launches, is_waiting: launches == shown.launches, has_ended: false };
    }
    !shown.has_ended
}

fn width() -> usize {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`.
    unsafe { libc::ioctl(libc::STDERR_FILENO, libc::TIOCGWINSZ, &raw mut size) };
    if size.ws_col == 0 { USUAL_WIDTH } else { size.ws_col.into() }
}

/// Replaces the cursor's row, but for its first `indent` columns.
fn write_from(indent: usize, text: &str) {
    let skip = if indent == 0 { String::new() } else { format!("\x1b[{indent}C") };
    let _ = stderr().write_all(format!("\x1b7\r{skip}{text}\x1b[K\x1b8").as_bytes());
}

/// Runs `write` with the line off the screen.
pub(crate) fn hidden<T>(write: impl FnOnce() -> T) -> T {
    let mut shown = SHOWN.lock();
    shown.indent.take().inspect(|&indent| write_from(indent, ""));
    write()
}

/// Takes the line away after a long wait for the device, which is when a program is likely to print.
pub(crate) fn clear_after_wait() {
    if std::mem::take(&mut SHOWN.lock().is_waiting) {
        hidden(|| ());
    }
}

/// The line is drawn no more.
pub(crate) fn end() {
    SHOWN.lock().has_ended = true;
    hidden(|| ());
}
