//! One routine's work in a stream: copies into staging memory, a host function, and copies back.
//!
//! Staging is ordinary host memory, so no check tracks it, and its pages are first touched when the work runs. It
//! is freed by a second host function or, if the work was captured, when the last graph that has the work goes.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ptxsan_driver::{
    CU_GRAPH_USER_OBJECT_MOVE, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUDA_MEMCPY3D, CUgraph, CUmemorytype,
    CUpointer_attribute, CUstream, CUstreamCaptureStatus, Driver, Memcpy3DSide, Staging,
};

use crate::{DataType, Error, Location, Name, Operand, Result, Status, pointer_array, require};

const HOST: CUmemorytype = CUmemorytype::HOST;
const DEVICE: CUmemorytype = CUmemorytype::DEVICE;
/// The most that a copy takes.
const MAX_PITCH: usize = i32::MAX as usize;

/// What a routine knows of the call that it serves.
pub struct Call {
    pub(crate) cu: &'static Driver,
    pub(crate) name: Name,
    pub(crate) stream: CUstream,
    /// The pointer mode.
    pub(crate) scalars_on_device: bool,
}

/// One of a job's operands.
#[derive(Clone, Copy)]
pub(crate) struct Slot(usize);

/// Alpha or beta.
#[derive(Clone, Copy)]
pub(crate) enum Scalar {
    Known(f64),
    Staged(Slot),
}

impl Scalar {
    /// Whether what it multiplies is known not to be read.
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Known(0.0))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    Update,
}

/// The matrices of an operand, back to back and without gaps.
struct Buffer {
    operand: Operand,
    access: Access,
    /// Where the program's side is.
    memory: CUmemorytype,
    count: usize,
    /// Its capacity is the staging memory, which only `start` reaches.
    _owner: Vec<MaybeUninit<u8>>,
    start: *mut u8,
}

/// The staged operands, as the host function sees them.
pub(crate) struct Staged(Vec<Buffer>);

struct Queued {
    staged: Staged,
    compute: Box<dyn Fn(&Staged) + Send + Sync>,
}

pub(crate) struct Job<'a> {
    call: &'a Call,
    batch: usize,
    buffers: Vec<Buffer>,
}

impl Call {
    /// A job in which each operand has `batch` matrices.
    pub(crate) fn job(&self, batch: usize) -> Job<'_> {
        Job { call: self, batch, buffers: Vec::new() }
    }

    /// Queues a copy of `height` runs of `width` bytes. Each side is a kind of memory, an address and a pitch.
    ///
    /// # Safety
    /// Host memory stays valid until the copy has run for the last time.
    unsafe fn copy(&self, sides: [(CUmemorytype, u64, usize); 2], width: usize, height: usize) -> Result {
        let (width, height) =
            if sides.iter().all(|side| side.2 == width) { (width.saturating_mul(height), 1) } else { (width, height) };
        let (copies, height) = if sides.iter().all(|side| side.2 <= MAX_PITCH) { (1, height) } else { (height, 1) };
        for index in 0..copies {
            let [dst, src] = sides.map(|(memory, address, pitch)| {
                let start = address.wrapping_add(index.wrapping_mul(pitch) as u64);
                Memcpy3DSide::linear(memory, start, if height == 1 { width } else { pitch }, height)
            });
            let copy = CUDA_MEMCPY3D { dst, src, width_in_bytes: width, height, depth: 1 };
            // SAFETY: the driver checks device memory, and the caller answers for the rest.
            unsafe { self.cu.ptxsanMemcpy3DInOrder(&copy, self.stream) }.ok()?;
        }
        Ok(())
    }

    /// The number at a host address. A device address goes to the driver, as a copy from the host, to be refused.
    ///
    /// # Safety
    /// `address` is null, in device memory, or that of a `ty`.
    pub(crate) unsafe fn host_scalar(&self, address: u64, ty: DataType) -> Result<Scalar> {
        require(address != 0, "pointer to a scalar")?;
        let (size, mut answers) = (ty.size()?, [0u32; 2]);
        let mut attributes = [CUpointer_attribute::MEMORY_TYPE, CUpointer_attribute::IS_MANAGED];
        let mut places = answers.each_mut().map(|answer| (answer as *mut u32).cast());
        // SAFETY: each attribute fits its place. A copy within one address changes nothing, if it is made at all.
        unsafe {
            self.cu.cuPointerGetAttributes(2, attributes.as_mut_ptr(), places.as_mut_ptr(), address).ok()?;
            if answers == [DEVICE.0, 0] {
                self.copy([(HOST, address, size); 2], size, 1)?;
                return Err(Error::Invalid("pointer to a scalar"));
            }
        }
        // SAFETY: as the caller promises.
        Ok(Scalar::Known(ty.decode(unsafe { std::slice::from_raw_parts(address as *const u8, size) })[0]))
    }
}

impl Job<'_> {
    pub fn stage(&mut self, operand: Operand, access: Access) -> Result<Slot> {
        let count = if matches!(operand.location, Location::Strided(_, 0)) { 1 } else { self.batch };
        let mut owner: Vec<MaybeUninit<u8>> = Vec::new();
        if owner.try_reserve_exact(operand.bytes().saturating_mul(count)).is_err() {
            // Most likely a dimension is wrong. A copy of the operand onto itself has the driver say so.
            if let Location::Strided(address, _) = operand.location {
                let side = (DEVICE, address, operand.ld.saturating_mul(operand.size));
                // SAFETY: no host memory takes part.
                unsafe { self.call.copy([side; 2], operand.rows.saturating_mul(operand.size), operand.columns) }?;
            }
            return Err(Error::Status(Status::ALLOC_FAILED));
        }
        let start = owner.as_mut_ptr().cast();
        self.buffers.push(Buffer { operand, access, memory: DEVICE, count, _owner: owner, start });
        Ok(Slot(self.buffers.len() - 1))
    }

    /// Alpha or beta, wherever the pointer mode says that it is.
    ///
    /// # Safety
    /// As for [`Call::host_scalar`].
    pub unsafe fn scalar(&mut self, address: u64, ty: DataType) -> Result<Scalar> {
        if !self.call.scalars_on_device {
            // SAFETY: as the caller promises.
            return unsafe { self.call.host_scalar(address, ty) };
        }
        require(address != 0, "pointer to a scalar")?;
        self.stage(Operand::scalar(address, ty)?, Access::Read).map(Scalar::Staged)
    }

    /// An operand that `factor` multiplies, unless it is not read. A null one counts on the factor being 0.
    pub fn term(&mut self, factor: Scalar, operand: Operand) -> Result<Option<Slot>> {
        let is_unread = factor.is_zero() || matches!(factor, Scalar::Staged(_)) && operand.is_null();
        (!is_unread).then(|| self.stage(operand, Access::Read)).transpose()
    }

    /// A routine's one number, wherever the pointer mode says that it goes. On the host, the call waits for it.
    ///
    /// # Safety
    /// On the host, `address` is null or has room for a `ty`.
    pub unsafe fn result(&mut self, address: u64, ty: DataType) -> Result<Slot> {
        require(address != 0, "pointer to its result")?;
        let slot = self.stage(Operand::scalar(address, ty)?, Access::Write)?;
        self.buffers[slot.0].memory = if self.call.scalars_on_device { DEVICE } else { HOST };
        Ok(slot)
    }

    /// Queues it all. `compute` must set every matrix of every operand that is written.
    pub fn submit(self, compute: impl Fn(&Staged) + Send + Sync + 'static) -> Result {
        self.call.submit(Queued { staged: Staged(self.buffers), compute: Box::new(compute) })
    }
}

unsafe extern "C" fn run(queued: *mut c_void) {
    // SAFETY: it is the `Queued` that `submit` passed, which is released only after its last run.
    let Queued { staged, compute } = unsafe { &*queued.cast::<Queued>() };
    if catch_unwind(AssertUnwindSafe(|| compute(staged))).is_err() {
        // There is no call left to fail, and the program must not go on with a wrong result.
        ptxsan_driver::say("internal error in cuBLAS; please report it");
        std::process::abort();
    }
}

unsafe extern "C" fn release(queued: *mut c_void) {
    // SAFETY: it is the box that `submit` made, and the driver calls this once.
    drop(unsafe { Box::from_raw(queued.cast::<Queued>()) });
}

impl Call {
    fn captured_graph(&self) -> Result<Option<CUgraph>> {
        use std::ptr::null_mut;
        let (mut status, mut graph) = (CUstreamCaptureStatus::NONE, CUgraph::NULL);
        // SAFETY: both results are valid for a write, and the others may be null.
        unsafe {
            self.cu.cuStreamGetCaptureInfo_v2(self.stream, &mut status, null_mut(), &mut graph, null_mut(), null_mut())
        }
        .ok()?;
        Ok((status != CUstreamCaptureStatus::NONE).then_some(graph))
    }

    fn submit(&self, queued: Queued) -> Result {
        let (cu, graph) = (self.cu, self.captured_graph()?);
        let waits = queued.staged.0.iter().any(|buffer| buffer.memory == HOST);
        let returns_to_host =
            queued.staged.0.iter().any(|buffer| buffer.memory == HOST && buffer.access != Access::Read);
        let queued = Box::into_raw(Box::new(queued));
        // SAFETY: the box is released only by the last call below, or later. Whatever was queued before a failure may
        // still use it, so it is handed over in any case, and is kept for good if that fails too.
        unsafe {
            let move_all = |skipped| {
                let mut buffers = (*queued).staged.0.iter().filter(|buffer| buffer.access != skipped);
                buffers.try_for_each(|buffer| {
                    let transfer = || self.transfer(buffer, skipped == Access::Read);
                    // A result that goes to the host is followed no further, so its operands are used here.
                    if returns_to_host {
                        return transfer();
                    }
                    cu.staged(Staging::new(true, buffer.operand.ty.float()), transfer)
                })
            };
            let submitted = move_all(Access::Write)
                .and_then(|()| Ok(cu.ptxsanLaunchHostWork(self.stream, Some(run), queued.cast()).ok()?))
                .and_then(|()| move_all(Access::Read));
            match graph {
                None => cu.ptxsanLaunchHostWork(self.stream, Some(release), queued.cast()).ok()?,
                Some(graph) => {
                    let mut object = Default::default();
                    cu.cuUserObjectCreate(
                        &mut object,
                        queued.cast(),
                        Some(release),
                        1,
                        CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
                    )
                    .ok()?;
                    cu.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE).ok()?;
                }
            }
            submitted?;
            if waits { Ok(cu.cuStreamSynchronize(self.stream).ok()?) } else { Ok(()) }
        }
    }

    /// Queues the copies of one operand.
    ///
    /// # Safety
    /// The buffer lives until they have run for the last time.
    unsafe fn transfer(&self, buffer: &Buffer, is_written: bool) -> Result {
        let Buffer { operand, memory, count, start, .. } = *buffer;
        let (width, pitch) = (operand.rows * operand.size, operand.ld.saturating_mul(operand.size));
        let copy = |address, pitch, offset: usize, height| {
            let (theirs, ours) = ((memory, address, pitch), (HOST, start as u64 + offset as u64, width));
            // SAFETY: the runs lie in the buffer, for whose life the caller answers.
            unsafe { self.copy(if is_written { [theirs, ours] } else { [ours, theirs] }, width, height) }
        };
        match operand.location {
            _ if operand.bytes() == 0 => Ok(()),
            Location::Array(array) => {
                pointer_array::through_packed(self, array, &operand, count, is_written, |packed| {
                    copy(packed, width, 0, operand.columns * count)
                })
            }
            Location::Strided(address, stride) if Some(stride as usize) == operand.ld.checked_mul(operand.columns) => {
                copy(address, pitch, 0, operand.columns * count)
            }
            Location::Strided(address, stride) => {
                let member = |index| address.wrapping_add_signed(stride.wrapping_mul((index * operand.size) as i64));
                if let Some(stray) = (1..count).map(member).find(|&member| self.strays(address, member)) {
                    // A byte of each, as two rows of one copy, has the driver judge whether that is an overflow.
                    let theirs = (memory, address.min(stray), address.abs_diff(stray) as usize);
                    let ours = (HOST, start as u64, 1);
                    // SAFETY: the buffer has at least two matrices, which the copies below then move again.
                    unsafe { self.copy(if is_written { [theirs, ours] } else { [ours, theirs] }, 1, 2) }?;
                }
                // One by one, since they may overlap, or lie in different allocations.
                (0..count).try_for_each(|index| copy(member(index), pitch, index * operand.bytes(), operand.columns))
            }
        }
    }

    /// Whether a stride leads from `first` into another allocation. One that leads to its very start, or to the same
    /// offset in it, was computed as the distance between the two.
    fn strays(&self, first: u64, member: u64) -> bool {
        let base_of = |address| {
            let mut base = 0;
            // SAFETY: the base is valid for a write, and the size may be null.
            unsafe { self.cu.cuMemGetAddressRange(&mut base, std::ptr::null_mut(), address) }.ok().ok().map(|()| base)
        };
        let bases = base_of(first).zip(base_of(member));
        bases.is_some_and(|(own, other)| own != other && ![0, first - own].contains(&(member - other)))
    }
}

impl Staged {
    fn matrix(&self, slot: Slot, index: usize) -> (&Operand, *mut [u8]) {
        let Buffer { operand, count, start, .. } = &self.0[slot.0];
        let start = start.wrapping_add(index % count * operand.bytes());
        (operand, std::ptr::slice_from_raw_parts_mut(start, operand.bytes()))
    }

    fn read<T: Copy>(&self, slot: Slot, index: usize, decode: impl Fn(&Operand, &[u8]) -> Vec<T>) -> Vec<T> {
        assert!(self.0[slot.0].access != Access::Write);
        let (operand, bytes) = self.matrix(slot, index);
        // SAFETY: the bytes are part of the buffer, which the copies before the host function have filled.
        operand.arrange(decode(operand, unsafe { &*bytes }))
    }

    fn write<T: Copy>(&self, slot: Slot, index: usize, values: Vec<T>, encode: impl Fn(&Operand, &[T]) -> Vec<u8>) {
        let (operand, place) = self.matrix(slot, index);
        let bytes = encode(operand, &operand.disarrange(values));
        assert_eq!(bytes.len(), place.len());
        // SAFETY: the place is part of the buffer, and the copies back have not begun.
        unsafe { place.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// The elements of one matrix of the batch, by columns.
    pub fn get(&self, slot: Slot, index: usize) -> Vec<f64> {
        self.read(slot, index, |operand, bytes| operand.ty.decode(bytes))
    }

    pub fn set(&self, slot: Slot, index: usize, values: Vec<f64>) {
        self.write(slot, index, values, |operand, values| operand.ty.encode(values));
    }

    /// The elements of a vector, each as its bytes and then zeros.
    pub fn get_bits(&self, slot: Slot) -> Vec<[u8; 8]> {
        let padded = |bytes: &[u8]| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
        self.read(slot, 0, |operand, bytes| bytes.chunks(operand.size).map(padded).collect())
    }

    pub fn set_bits(&self, slot: Slot, bits: Vec<[u8; 8]>) {
        self.write(slot, 0, bits, |operand, bits| bits.iter().flat_map(|one| &one[..operand.size]).copied().collect());
    }

    /// One number, or one for each row.
    pub fn factors(&self, scalar: Scalar, index: usize) -> Vec<f64> {
        match scalar {
            Scalar::Known(value) => vec![value],
            Scalar::Staged(slot) => self.get(slot, index),
        }
    }

    pub fn scalar(&self, scalar: Scalar) -> f64 {
        self.factors(scalar, 0)[0]
    }
}
