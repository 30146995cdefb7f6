//! Fatbins: a header, then one entry of PTX, machine code or LTO-IR for each target, each perhaps compressed.
//!
//! NVIDIA does not document the layout; the fields below are those that nvcc 12 and 13 write.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::Read;

use bytemuck::{AnyBitPattern, pod_read_unaligned};
use lz4_flex::block::DecompressError;

use super::{Error, Reach, Target, broken, cubin, text};
use crate::MAX_MODULE_SIZE;

pub(super) const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_EXACT: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;
/// An LZ4 block of code seldom grows by more than this.
const LZ4_USUAL_RATIO: usize = 16;
/// No fatbin is this large, so a header that says so is not believed.
const MAX_SIZE: u64 = 1 << 36;

#[repr(C)]
#[derive(Clone, Copy, AnyBitPattern)]
struct Header {
    magic: [u8; 4],
    _version: u16,
    header_size: u16,
    entries_size: u64,
}

#[repr(C)]
#[derive(Clone, Copy, AnyBitPattern)]
struct EntryHeader {
    kind: u16,
    _version: u16,
    header_size: u32,
    padded_size: u64,
    compressed_size: u32,
    _options_and_isa: [u32; 2],
    sm: u32,
    _name: [u32; 2],
    flags: u64,
    _reserved: u64,
    uncompressed_size: u64,
}

struct Entry<'a> {
    header: EntryHeader,
    offset: usize,
    payload: &'a [u8],
}

impl<'a> Entry<'a> {
    fn target(&self) -> Target {
        let reach = match self.header.flags {
            flags if flags & FLAG_EXACT != 0 => Reach::Exact,
            flags if flags & FLAG_FAMILY != 0 => Reach::Family,
            _ => Reach::Later,
        };
        Target { sm: self.header.sm, reach }
    }

    fn contents(&self) -> Result<Cow<'a, [u8]>, Error> {
        let EntryHeader { flags, compressed_size, uncompressed_size, .. } = self.header;
        if flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(self.payload.into());
        }
        let fail = |problem: &dyn std::fmt::Display| {
            broken("fatbin", format!("the entry at byte {} does not decompress: {problem}", self.offset))
        };
        let packed = self.payload.get(..compressed_size as usize).ok_or_else(|| fail(&"it is cut short"))?;
        let wrong_size = || fail(&format_args!("it does not hold the {uncompressed_size} bytes that it claims"));
        if uncompressed_size > MAX_MODULE_SIZE as u64 {
            return Err(fail(&format_args!(
                "the {uncompressed_size} bytes that it claims are over the limit of 1 GiB"
            )));
        }
        let plain =
            if flags & FLAG_ZSTD != 0 { unzstd(packed, uncompressed_size) } else { unlz4(packed, uncompressed_size) };
        let plain = plain.map_err(|error| fail(&error))?;
        if plain.len() as u64 == uncompressed_size { Ok(plain.into()) } else { Err(wrong_size()) }
    }

    fn ptx(&self) -> Result<Vec<String>, Error> {
        match self.header.kind {
            KIND_PTX => Ok(vec![text(&self.contents()?)]),
            KIND_CUBIN => cubin::ptx(&self.contents()?),
            _ => Err(Error::NoPtx),
        }
    }
}

/// Stops a byte past `claimed`. Like [`unlz4`], it takes memory as the data needs it, whatever is claimed.
fn unzstd(packed: &[u8], claimed: u64) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut plain = Vec::new();
    ruzstd::decoding::StreamingDecoder::new(packed)?.take(claimed + 1).read_to_end(&mut plain)?;
    Ok(plain)
}

fn unlz4(packed: &[u8], claimed: u64) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let (mut plain, claimed) = (Vec::new(), claimed as usize);
    loop {
        let room = claimed.min(2 * plain.len() + LZ4_USUAL_RATIO * packed.len() + 1);
        plain.try_reserve_exact(room - plain.len())?;
        plain.resize(room, 0);
        match lz4_flex::block::decompress_into(packed, &mut plain) {
            Err(DecompressError::OutputTooSmall { .. }) if room < claimed => {}
            size => {
                plain.truncate(size?);
                return Ok(plain);
            }
        }
    }
}

fn read<T: AnyBitPattern>(bytes: &[u8], offset: usize) -> Result<T, Error> {
    let raw = bytes.get(offset..).and_then(|rest| rest.get(..size_of::<T>()));
    raw.map(pod_read_unaligned).ok_or_else(|| broken("fatbin", format!("the header at byte {offset} is cut short")))
}

fn total_size(header: Header) -> Result<usize, Error> {
    if header.magic != MAGIC {
        return Err(broken("fatbin", "it does not start with a fatbin's magic number"));
    }
    if usize::from(header.header_size) < size_of::<Header>() || header.entries_size > MAX_SIZE {
        let sizes = format!("its header claims {} and {} bytes", header.header_size, header.entries_size);
        return Err(broken("fatbin", sizes));
    }
    Ok(usize::from(header.header_size) + header.entries_size as usize)
}

/// # Safety
/// `start` is null, or points to 16 readable bytes and, if those are a fatbin's header, to all that it describes.
pub(super) unsafe fn extent<'a>(start: *const u8) -> Result<&'a [u8], Error> {
    if start.is_null() {
        return Err(broken("fatbin", "its wrapper points to null"));
    }
    // SAFETY: as the caller promises.
    unsafe { Ok(std::slice::from_raw_parts(start, total_size(start.cast::<Header>().read_unaligned())?)) }
}

fn entries(bytes: &[u8]) -> Result<Vec<Entry<'_>>, Error> {
    let header: Header = read(bytes, 0)?;
    let size = total_size(header)?;
    let too_short = || broken("fatbin", format!("its header claims {size} bytes, but it has {}", bytes.len()));
    let bytes = bytes.get(..size).ok_or_else(too_short)?;
    let mut offset = usize::from(header.header_size);
    let mut entries = Vec::new();
    while offset < size {
        let header: EntryHeader = read(bytes, offset)?;
        let start = offset + header.header_size as usize;
        let payload = bytes
            .get(start..)
            .and_then(|rest| rest.get(..header.padded_size as usize))
            .filter(|_| header.header_size as usize >= size_of::<EntryHeader>())
            .ok_or_else(|| broken("fatbin", format!("the sizes of the entry at byte {offset} do not fit the file")))?;
        entries.push(Entry { header, offset, payload });
        offset = start + payload.len();
    }
    Ok(entries)
}

/// The PTX of the newest target that the device runs. At one target, PTX proper beats the copy inside a cubin.
pub(super) fn ptx(bytes: &[u8], device: u32) -> Result<Vec<String>, Error> {
    let (mut usable, mut other): (Vec<_>, Vec<_>) =
        entries(bytes)?.into_iter().partition(|entry| entry.target().runs_on(device));
    usable.sort_by_key(|entry| Reverse((entry.target(), entry.header.kind == KIND_PTX)));
    other.sort_by_key(Entry::target);
    // Cubins are large, and all of one fatbin are built alike, so one that keeps no PTX speaks for the rest.
    let mut bare_cubins = false;
    for entry in usable.iter().chain(&other) {
        let is_cubin = entry.header.kind == KIND_CUBIN;
        match if is_cubin && bare_cubins { Err(Error::NoPtx) } else { entry.ptx() } {
            Err(Error::NoPtx) => bare_cubins |= is_cubin,
            Ok(units) if !units.is_empty() && !entry.target().runs_on(device) => {
                return Err(Error::OtherTarget { target: entry.target(), device });
            }
            found => return found,
        }
    }
    if usable.is_empty() && other.is_empty() { Ok(Vec::new()) } else { Err(Error::NoPtx) }
}

/// Whether the newest target that the device runs has an entry of PTX, and the driver either compiles that or takes machine
/// code that was made from it.
pub(super) fn runs_its_ptx(bytes: &[u8], device: u32) -> bool {
    let usable = Vec::from_iter(entries(bytes).into_iter().flatten().filter(|entry| entry.target().runs_on(device)));
    let newest = usable.iter().max_by_key(|entry| (entry.target(), entry.header.kind == KIND_PTX));
    let Some(ptx) = newest.filter(|entry| entry.header.kind == KIND_PTX) else { return false };
    // Machine code runs within its major version, and wins over any PTX.
    let cubins = usable.iter().filter(|entry| entry.header.kind == KIND_CUBIN && entry.header.sm / 10 == device / 10);
    cubins.max_by_key(|entry| entry.target()).is_none_or(|cubin| {
        cubin.target().reach == ptx.target().reach
            && cubin.contents().is_ok_and(|code| cubin::virtual_sm(&code) == Some(ptx.header.sm))
    })
}

/// Whether this is `libcudadevrt`, the library behind launches from device code.
pub(super) fn is_device_runtime(bytes: &[u8]) -> bool {
    let first = entries(bytes).into_iter().flatten().find(|entry| entry.header.kind == KIND_CUBIN);
    first.and_then(|entry| entry.contents().ok()).is_some_and(|code| cubin::defines(&code, "cudaLaunchDeviceV2"))
}

/// Its entries are builds of one source, so the first speaks for all.
pub(super) fn imports(bytes: &[u8], names: &[&str]) -> bool {
    let first = entries(bytes).into_iter().flatten().find(|entry| matches!(entry.header.kind, KIND_PTX | KIND_CUBIN));
    first.is_some_and(|entry| {
        let imports = if entry.header.kind == KIND_PTX { super::text_imports } else { cubin::imports };
        entry.contents().is_ok_and(|code| imports(&code, names))
    })
}

pub(super) fn kernels(bytes: &[u8]) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for entry in entries(bytes)?.iter().filter(|entry| entry.header.kind == KIND_CUBIN) {
        names.extend(cubin::kernels(&entry.contents()?)?);
    }
    Ok(names)
}
