//! Memory handles between processes. An exported allocation moves into a file, which the importer opens through `/proc`.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use super::prelude::*;

const MARK: u64 = u64::from_le_bytes(*b"cpu-ipc1");
const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

/// By the id of the context and the number of the file: the address, and how often it is open.
static OPEN: Mutex<BTreeMap<(usize, u64), (u64, usize)>> = Mutex::new(BTreeMap::new());

/// What another process needs to open `file`, and two more words.
pub(super) fn handle_of(file: &File, more: [u64; 2]) -> Result<CUipcMemHandle> {
    let number = file.metadata().map_err(|_| CUresult::MAP_FAILED)?.ino();
    let words = [MARK, std::process::id().into(), file.as_raw_fd() as u64, number, more[0], more[1], 0, 0];
    Ok(CUipcMemHandle { reserved: bytemuck::cast(words) })
}

/// The reverse, with the file's number. As on a GPU, a process cannot open its own handle.
pub(super) fn file_of(handle: CUipcMemHandle) -> Result<(File, u64, [u64; 2])> {
    let [mark, process, descriptor, number, first, second, ..]: [u64; 8] = bytemuck::cast(handle.reserved);
    require(mark == MARK)?;
    if process == u64::from(std::process::id()) {
        return Err(CUresult::INVALID_CONTEXT);
    }
    // Once the exporter has freed the memory, the descriptor is closed, or is another file's.
    let path = format!("/proc/{process}/fd/{descriptor}");
    let is_same = std::fs::metadata(&path).is_ok_and(|file| file.is_file() && file.ino() == number);
    let file = is_same.then(|| File::options().read(true).write(true).open(path).ok()).flatten();
    Ok((file.ok_or(CUresult::INVALID_HANDLE)?, number, [first, second]))
}

pub fn cuIpcGetMemHandle(out: Out<CUipcMemHandle>, pointer: CUdeviceptr) -> Result {
    let memory = Context::current()?.memory;
    let found = memory.find(pointer).filter(|found| found.kind == Kind::Device).ok_or(CUresult::INVALID_VALUE)?;
    if found.file.lock().is_none() {
        Context::drain_all();
    }
    let mut file = found.file.lock();
    let file = match &mut *file {
        Some(file) => file,
        none => none.insert(memory.move_into_file(&found)?),
    };
    out.set(handle_of(file, [found.size, found.device as u64])?)
}

pub use cuIpcOpenMemHandle as cuIpcOpenMemHandle_v1;
pub fn cuIpcOpenMemHandle(out: Out<CUdeviceptr>, handle: CUipcMemHandle, flags: c_uint) -> Result {
    let context = Context::current()?;
    require(flags <= LAZY_ENABLE_PEER_ACCESS)?;
    let (file, number, [size, device]) = file_of(handle)?;
    require(size > 0 && file.metadata().is_ok_and(|file| file.len() >= size))?;
    if device != context.device as u64 && flags == 0 {
        return Err(CUresult::PEER_ACCESS_NOT_ENABLED);
    }
    let mut open = OPEN.lock();
    let (base, count) = match open.get(&(context.id, number)) {
        Some(&known) => known,
        None => (context.memory.import(&file, size, &context)?.base, 0),
    };
    open.insert((context.id, number), (base, count + 1));
    out.set(base)
}

pub fn cuIpcCloseMemHandle(pointer: CUdeviceptr) -> Result {
    let context = Context::current()?;
    context.drain();
    context.sticky_error()?;
    let mut open = OPEN.lock();
    let found = open.iter_mut().find(|((id, _), (base, _))| (*id, *base) == (context.id, pointer));
    let (&key, (_, count)) = found.ok_or(CUresult::INVALID_VALUE)?;
    *count -= 1;
    if *count == 0 {
        open.remove(&key);
        context.memory.free(pointer, |kind| kind == Kind::Imported)?;
    }
    Ok(())
}
