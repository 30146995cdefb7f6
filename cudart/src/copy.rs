//! Copies and fills. The direction that the program states picks the driver's function, so a wrong one shows there.

use crate::arrays::texel_size;
use crate::prelude::*;
use crate::registry::variable;
use crate::state::primary_context;

const HOST: CUmemorytype = CUmemorytype::HOST;
const DEVICE: CUmemorytype = CUmemorytype::DEVICE;
const ARRAY: CUmemorytype = CUmemorytype::ARRAY;
const UNIFIED: CUmemorytype = CUmemorytype::UNIFIED;

/// `cudaMemcpyKind`
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Direction(c_uint);

/// `cudaExtent`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Extent {
    pub width: usize,
    pub height: usize,
    pub depth: usize,
}

/// `cudaPitchedPtr`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pitched {
    pub pointer: u64,
    pub pitch: usize,
    pub width: usize,
    pub height: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Side {
    array: CUarray,
    position: [usize; 3],
    memory: Pitched,
}

/// `cudaMemcpy3DParms`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy3D {
    from: Side,
    to: Side,
    extent: Extent,
    direction: Direction,
}

/// `cudaMemcpy3DPeerParms`
#[derive(Clone, Copy)]
#[repr(C)]
struct PeerCopy3D {
    from: Side,
    from_device: CUdevice,
    to: Side,
    to_device: CUdevice,
    extent: Extent,
}

/// A copy of consecutive bytes.
pub struct Linear {
    to: u64,
    from: u64,
    len: usize,
    direction: Direction,
}

impl Direction {
    /// The source's, then the destination's.
    pub fn types(self) -> Result<(CUmemorytype, CUmemorytype)> {
        let all = [(HOST, HOST), (HOST, DEVICE), (DEVICE, HOST), (DEVICE, DEVICE), (UNIFIED, UNIFIED)];
        all.get(self.0 as usize).copied().ok_or(INVALID_MEMCPY_DIRECTION)
    }
}

/// Bytes in the unit of each side's first coordinate, and in that of the copy's width: a texel where there is an array.
fn units(arrays: [CUarray; 2]) -> Result<[usize; 3]> {
    let size =
        |array: CUarray| (!array.is_null()).then(|| texel_size(driver(DefaultStream::Legacy)?, array)).transpose();
    let (first, second) = (size(arrays[0])?, size(arrays[1])?);
    require(first.zip(second).is_none_or(|(first, second)| first == second), CUresult::INVALID_VALUE)?;
    Ok([first, second, first.or(second)].map(|size| size.unwrap_or(1)))
}

impl Copy3D {
    pub fn from_driver(copy: CUDA_MEMCPY3D) -> Result<Self> {
        let arrays =
            [copy.src, copy.dst].map(|side| if side.memory_type == ARRAY { side.array } else { CUarray::NULL });
        let units = units(arrays)?;
        let side = |side: Memcpy3DSide, index: usize| {
            let pointer = if side.memory_type == HOST { side.host as u64 } else { side.device };
            let memory = Pitched { pointer, pitch: side.pitch, width: side.pitch, height: side.height };
            Side { array: arrays[index], position: [side.x_in_bytes / units[index], side.y, side.z], memory }
        };
        let place = |side: Memcpy3DSide| if side.memory_type == ARRAY { DEVICE } else { side.memory_type };
        let types = Ok((place(copy.src), place(copy.dst)));
        let direction = (0..4).map(Direction).find(|direction| direction.types() == types).unwrap_or(Direction(4));
        let extent = Extent { width: copy.width_in_bytes / units[2], height: copy.height, depth: copy.depth };
        Ok(Self { from: side(copy.src, 0), to: side(copy.dst, 1), extent, direction })
    }

    pub fn for_driver(self) -> Result<CUDA_MEMCPY3D> {
        let (Extent { width, height, depth }, units) = (self.extent, units([self.from.array, self.to.array])?);
        let width = width.saturating_mul(units[2]);
        let side = |Side { array, position: [x, y, z], memory }, memory_type, unit: usize| {
            if !array.is_null() {
                require(memory.pointer == 0, CUresult::INVALID_VALUE)?;
                return Result::Ok(Memcpy3DSide { z, ..Memcpy3DSide::in_array(array, x.saturating_mul(unit), y) });
            }
            require(width <= memory.pitch || (height <= 1 && depth <= 1), INVALID_PITCH_VALUE)?;
            let start = Memcpy3DSide::linear(memory_type, memory.pointer, memory.pitch, memory.height);
            Ok(Memcpy3DSide { x_in_bytes: x, y, z, ..start })
        };
        let (from, to) = self.direction.types()?;
        let (src, dst) = (side(self.from, from, units[0])?, side(self.to, to, units[1])?);
        Ok(CUDA_MEMCPY3D { src, dst, width_in_bytes: width, height, depth })
    }
}

impl PeerCopy3D {
    /// A `CUDA_MEMCPY3D_PEER`.
    fn for_driver(self, cu: &Driver) -> Result<CUDA_MEMCPY3D> {
        const DEVICE_TO_DEVICE: Direction = Direction(3);
        let Self { from, to, extent, .. } = self;
        let mut copy = Copy3D { from, to, extent, direction: DEVICE_TO_DEVICE }.for_driver()?;
        copy.src.reserved = primary_context(cu, self.from_device)?.0 as *mut c_void;
        copy.dst.reserved = primary_context(cu, self.to_device)?.0 as *mut c_void;
        Ok(copy)
    }
}

impl Linear {
    pub fn new(to: u64, from: u64, len: usize, direction: Direction) -> Self {
        Self { to, from, len, direction }
    }

    pub fn to_symbol(
        cu: &Driver,
        symbol: usize,
        from: u64,
        len: usize,
        offset: usize,
        direction: Direction,
    ) -> Result<Self> {
        require(direction.types()?.1 != HOST, INVALID_MEMCPY_DIRECTION)?;
        Self::within_symbol(cu, symbol, offset, len, |to, len| Self::new(to, from, len, direction))
    }

    pub fn from_symbol(
        cu: &Driver,
        to: u64,
        symbol: usize,
        len: usize,
        offset: usize,
        direction: Direction,
    ) -> Result<Self> {
        require(direction.types()?.0 != HOST, INVALID_MEMCPY_DIRECTION)?;
        Self::within_symbol(cu, symbol, offset, len, |from, len| Self::new(to, from, len, direction))
    }

    /// The copy that `at` makes of an address and a length, if those stay inside the variable.
    fn within_symbol(
        cu: &Driver,
        symbol: usize,
        offset: usize,
        len: usize,
        at: impl FnOnce(u64, usize) -> Self,
    ) -> Result<Self> {
        let (address, size) = variable(cu, symbol)?;
        let end = offset.saturating_add(len);
        if end <= size {
            return Ok(at(address + offset as u64, len));
        }
        if len > 0 {
            // One that starts past the end may start in a neighbour, so it is shown from the variable's start.
            let start = if offset < size { offset } else { 0 };
            at(address + start as u64, end - start).rehearse(cu)?;
        }
        Err(CUresult::INVALID_VALUE)
    }

    /// Shows the copy to the driver, and so to the checks in front of it, in a graph that never runs.
    fn rehearse(self, cu: &Driver) -> Result {
        let copy = self.for_driver()?;
        // SAFETY: the handles are the driver's own, and the copy is never carried out.
        unsafe {
            let (context, graph) = (ask!(cu.cuCtxGetCurrent())?, ask!(cu.cuGraphCreate(0))?);
            let _ = ask!(cu.cuGraphAddMemcpyNode(graph, std::ptr::null(), 0, &copy, context));
            cu.cuGraphDestroy(graph).ok()
        }
    }

    pub fn for_driver(&self) -> Result<CUDA_MEMCPY3D> {
        Ok(rows(self.to, self.len, self.from, self.len, self.len, 1, self.direction)?.into())
    }

    unsafe fn copy(self, cu: &Driver, stream: Option<CUstream>) -> Result {
        let Self { to, from, len, .. } = self;
        // SAFETY: the caller vouches for the addresses.
        let result = unsafe {
            match (self.direction.types()?, stream) {
                _ if len == 0 => CUresult::SUCCESS,
                ((HOST, HOST), None) => cu.cuMemcpy3D(&self.for_driver()?),
                ((HOST, HOST), Some(stream)) => cu.cuMemcpy3DAsync(&self.for_driver()?, stream),
                ((HOST, _), None) => cu.cuMemcpyHtoD(to, from as *const c_void, len),
                ((HOST, _), Some(stream)) => cu.cuMemcpyHtoDAsync(to, from as *const c_void, len, stream),
                ((_, HOST), None) => cu.cuMemcpyDtoH(to as *mut c_void, from, len),
                ((_, HOST), Some(stream)) => cu.cuMemcpyDtoHAsync(to as *mut c_void, from, len, stream),
                ((DEVICE, _), None) => cu.cuMemcpyDtoD(to, from, len),
                ((DEVICE, _), Some(stream)) => cu.cuMemcpyDtoDAsync(to, from, len, stream),
                (_, None) => cu.cuMemcpy(to, from, len),
                (_, Some(stream)) => cu.cuMemcpyAsync(to, from, len, stream),
            }
        };
        result.ok()
    }
}

fn rows(
    to: u64,
    to_pitch: usize,
    from: u64,
    from_pitch: usize,
    width: usize,
    height: usize,
    direction: Direction,
) -> Result<CUDA_MEMCPY2D> {
    require(height == 0 || width <= to_pitch.min(from_pitch), INVALID_PITCH_VALUE)?;
    let side = |memory_type, device, pitch| Memcpy2DSide {
        memory_type,
        host: device as *mut c_void,
        device,
        pitch,
        ..Default::default()
    };
    let (from_type, to_type) = direction.types()?;
    Ok(CUDA_MEMCPY2D {
        src: side(from_type, from, from_pitch),
        dst: side(to_type, to, to_pitch),
        width_in_bytes: width,
        height,
    })
}

/// Has `fill` do each slice, from its address.
fn each_slice(memory: Pitched, extent: Extent, fill: impl Fn(u64) -> CUresult) -> Result {
    let slice = memory.pitch.wrapping_mul(memory.height);
    (0..extent.depth).try_for_each(|z| fill(memory.pointer.wrapping_add(z.wrapping_mul(slice) as u64)).ok())
}

functions! {
    cu = context;

    fn cudaMemcpy | cudaMemcpy_ptds (to: u64, from: u64, len: usize, direction: Direction) {
        Linear::new(to, from, len, direction).copy(cu, None)
    }
    fn cudaMemcpyAsync | cudaMemcpyAsync_ptsz (to: u64, from: u64, len: usize, direction: Direction, stream: CUstream) {
        Linear::new(to, from, len, direction).copy(cu, Some(stream))
    }
    fn cudaMemcpyToSymbol | cudaMemcpyToSymbol_ptds
        (symbol: usize, from: u64, len: usize, offset: usize, direction: Direction) {
        Linear::to_symbol(cu, symbol, from, len, offset, direction)?.copy(cu, None)
    }
    fn cudaMemcpyToSymbolAsync | cudaMemcpyToSymbolAsync_ptsz
        (symbol: usize, from: u64, len: usize, offset: usize, direction: Direction, stream: CUstream) {
        Linear::to_symbol(cu, symbol, from, len, offset, direction)?.copy(cu, Some(stream))
    }
    fn cudaMemcpyFromSymbol | cudaMemcpyFromSymbol_ptds
        (to: u64, symbol: usize, len: usize, offset: usize, direction: Direction) {
        Linear::from_symbol(cu, to, symbol, len, offset, direction)?.copy(cu, None)
    }
    fn cudaMemcpyFromSymbolAsync | cudaMemcpyFromSymbolAsync_ptsz
        (to: u64, symbol: usize, len: usize, offset: usize, direction: Direction, stream: CUstream) {
        Linear::from_symbol(cu, to, symbol, len, offset, direction)?.copy(cu, Some(stream))
    }
    fn cudaMemcpyPeer(to: u64, to_device: CUdevice, from: u64, from_device: CUdevice, len: usize) {
        cu.cuMemcpyPeer(to, primary_context(cu, to_device)?, from, primary_context(cu, from_device)?, len)
    }
    fn cudaMemcpyPeerAsync
        (to: u64, to_device: CUdevice, from: u64, from_device: CUdevice, len: usize, stream: CUstream) {
        cu.cuMemcpyPeerAsync(to, primary_context(cu, to_device)?, from, primary_context(cu, from_device)?, len, stream)
    }
    fn cudaMemcpy2D | cudaMemcpy2D_ptds
        (to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize, height: usize, direction: Direction) {
        cu.cuMemcpy2DUnaligned(&rows(to, to_pitch, from, from_pitch, width, height, direction)?)
    }
    fn cudaMemcpy2DAsync | cudaMemcpy2DAsync_ptsz (
        to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize, height: usize, direction: Direction,
        stream: CUstream,
    ) {
        cu.cuMemcpy2DAsync(&rows(to, to_pitch, from, from_pitch, width, height, direction)?, stream)
    }
    fn cudaMemcpy3D | cudaMemcpy3D_ptds (copy: *const Copy3D) { cu.cuMemcpy3D(&get(copy)?.for_driver()?) }
    fn cudaMemcpy3DAsync | cudaMemcpy3DAsync_ptsz (copy: *const Copy3D, stream: CUstream) {
        cu.cuMemcpy3DAsync(&get(copy)?.for_driver()?, stream)
    }
    fn cudaMemcpy3DPeer | cudaMemcpy3DPeer_ptds (copy: *const PeerCopy3D) {
        cu.cuMemcpy3DPeer(&get(copy)?.for_driver(cu)?)
    }
    fn cudaMemcpy3DPeerAsync | cudaMemcpy3DPeerAsync_ptsz (copy: *const PeerCopy3D, stream: CUstream) {
        cu.cuMemcpy3DPeerAsync(&get(copy)?.for_driver(cu)?, stream)
    }
    #[cfg(feature = "cuda-12")]
    fn cudaMemcpyBatchAsync | cudaMemcpyBatchAsync_ptsz (
        to: *mut u64, from: *mut u64, sizes: *mut usize, count: usize, how: *mut CUmemcpyAttributes, starts: *mut usize,
        kinds: usize, refused: *mut usize, stream: CUstream,
    ) {
        cu.cuMemcpyBatchAsync_v1(to, from, sizes, count, how, starts, kinds, refused, stream)
    }
    #[cfg(not(feature = "cuda-12"))]
    fn cudaMemcpyBatchAsync | cudaMemcpyBatchAsync_ptsz (
        to: *mut u64, from: *mut u64, sizes: *mut usize, count: usize, how: *mut CUmemcpyAttributes, starts: *mut usize,
        kinds: usize, stream: CUstream,
    ) {
        cu.cuMemcpyBatchAsync(to, from, sizes, count, how, starts, kinds, stream)
    }

    fn cudaMemset | cudaMemset_ptds (to: u64, value: c_int, len: usize) { cu.cuMemsetD8(to, value as u8, len) }
    fn cudaMemsetAsync | cudaMemsetAsync_ptsz (to: u64, value: c_int, len: usize, stream: CUstream) {
        cu.cuMemsetD8Async(to, value as u8, len, stream)
    }
    fn cudaMemset2D | cudaMemset2D_ptds (to: u64, pitch: usize, value: c_int, width: usize, height: usize) {
        cu.cuMemsetD2D8(to, pitch, value as u8, width, height)
    }
    fn cudaMemset2DAsync | cudaMemset2DAsync_ptsz
        (to: u64, pitch: usize, value: c_int, width: usize, height: usize, stream: CUstream) {
        cu.cuMemsetD2D8Async(to, pitch, value as u8, width, height, stream)
    }
    fn cudaMemset3D | cudaMemset3D_ptds (memory: Pitched, value: c_int, extent: Extent) {
        each_slice(memory, extent, |to| cu.cuMemsetD2D8(to, memory.pitch, value as u8, extent.width, extent.height))
    }
    fn cudaMemset3DAsync | cudaMemset3DAsync_ptsz (memory: Pitched, value: c_int, extent: Extent, stream: CUstream) {
        let Extent { width, height, .. } = extent;
        each_slice(memory, extent, |to| cu.cuMemsetD2D8Async(to, memory.pitch, value as u8, width, height, stream))
    }
}
