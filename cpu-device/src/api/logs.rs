//! The error log. It has a line for each call that failed.

use std::collections::VecDeque;

use super::prelude::*;
use crate::handles::Handles;

/// The most bytes that are kept, as in NVIDIA's driver.
const CAPACITY: usize = 25_600;
const LEVEL_ERROR: c_uint = 0;
const TRUNCATED: &str = "[earlier messages were dropped]\n";

struct Log {
    lines: VecDeque<String>,
    bytes: usize,
    /// The iterator of the next line.
    end: c_uint,
}

struct Callback(unsafe extern "C" fn(*mut c_void, c_uint, *mut c_char, usize), usize);

static LOG: Mutex<Log> = Mutex::new(Log { lines: VecDeque::new(), bytes: 0, end: 0 });
static CALLBACKS: Handles<Callback> = Handles::new();

pub fn log_failure(function: Function, error: CUresult) {
    let message = format!("{} returned {error}", function.name());
    LOG.lock().push(format!("{message}\n"));
    for callback in CALLBACKS.all() {
        let mut text = [message.as_bytes(), &[0]].concat();
        // SAFETY: the program asked for this call, and the text is a C string of that length.
        thread::as_host_function(|| unsafe {
            callback.0(callback.1 as *mut c_void, LEVEL_ERROR, text.as_mut_ptr().cast(), message.len())
        });
    }
}

impl Log {
    fn push(&mut self, line: String) {
        (self.bytes, self.end) = (self.bytes + line.len(), self.end.wrapping_add(1));
        self.lines.push_back(line);
        while self.bytes + TRUNCATED.len() >= CAPACITY {
            self.bytes -= self.lines.pop_front().map_or(self.bytes, |oldest| oldest.len());
        }
    }

    /// The lines from `start` on, or as many of the newest as fit in `room` bytes. `None` if there are some, and none fits.
    fn text(&self, start: c_uint, room: usize) -> Option<String> {
        let wanted = self.end.wrapping_sub(start) as usize;
        let newest = |count: usize| self.lines.range(self.lines.len() - count..).map(String::as_str);
        if wanted <= self.lines.len() && newest(wanted).map(str::len).sum::<usize>() <= room {
            return Some(newest(wanted).collect());
        }
        let mut left = room.checked_sub(TRUNCATED.len())?;
        let fits = |line: &&String| left.checked_sub(line.len()).map(|rest| left = rest).is_some();
        let count = self.lines.iter().rev().take(wanted).take_while(fits).count();
        (count > 0).then(|| std::iter::once(TRUNCATED).chain(newest(count)).collect())
    }
}

/// Has `write` take the text from `iterator` on, and then advances that.
///
/// # Safety
/// `iterator` is null or valid.
unsafe fn dump(iterator: *mut c_uint, room: usize, write: impl FnOnce(&str) -> Result) -> Result {
    // SAFETY: as the caller promises.
    let (iterator, log) = (unsafe { iterator.as_mut() }, LOG.lock());
    write(&log.text(iterator.as_deref().copied().unwrap_or(0), room).ok_or(CUresult::INVALID_VALUE)?)?;
    iterator.into_iter().for_each(|iterator| *iterator = log.end);
    Ok(())
}

pub fn cuLogsRegisterCallback(
    callback: CUlogsCallback,
    data: *mut c_void,
    handle: Option<Out<CUlogsCallbackHandle>>,
) -> Result {
    let callback = Callback(callback.ok_or(CUresult::INVALID_VALUE)?, data as usize);
    set_optional(handle, CUlogsCallbackHandle(CALLBACKS.add(callback)))
}

pub fn cuLogsUnregisterCallback(handle: CUlogsCallbackHandle) -> Result {
    require(CALLBACKS.remove(handle.0).is_ok())
}

pub fn cuLogsCurrent(iterator: Out<c_uint>, flags: c_uint) -> Result {
    require(flags == 0)?;
    iterator.set(LOG.lock().end)
}

pub unsafe fn cuLogsDumpToFile(iterator: *mut c_uint, path: &std::path::Path, flags: c_uint) -> Result {
    require(flags == 0)?;
    // SAFETY: the caller passes null or an iterator.
    unsafe { dump(iterator, CAPACITY, |text| require(std::fs::write(path, text).is_ok())) }
}

pub unsafe fn cuLogsDumpToMemory(
    iterator: *mut c_uint,
    buffer: Out<c_char>,
    size: &mut usize,
    flags: c_uint,
) -> Result {
    require(flags == 0)?;
    let capacity = std::mem::take(size);
    // SAFETY: the caller passes null or an iterator, and says how much room there is.
    unsafe {
        dump(iterator, capacity.saturating_sub(1), |text| buffer.set_text(capacity, text).map(|()| *size = text.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dump_that_lacks_lines_says_so_and_ends_with_the_newest() {
        let mut log = Log { lines: VecDeque::new(), bytes: 0, end: 0 };
        (0..5000).for_each(|number| log.push(format!("line {number:04}\n")));
        assert_eq!(log.text(4998, 20).unwrap(), "line 4998\nline 4999\n");
        assert_eq!(log.text(5000, 0).unwrap(), "");
        assert_eq!(log.text(4990, TRUNCATED.len() + 19).unwrap(), format!("{TRUNCATED}line 4999\n"));
        assert_eq!(log.text(4990, TRUNCATED.len() + 9), None);
        let all = log.text(0, usize::MAX).unwrap();
        assert!(all.starts_with(TRUNCATED) && all.ends_with("line 4999\n") && all.len() / 100 == CAPACITY / 100 - 1);
    }
}
