//! One launch and its right result, apart from any device.

use std::borrow::Cow;

use crate::Result;

/// Of an output longer than twice this, about this many elements are compared.
const SAMPLES: usize = 8192;

#[derive(Clone, Copy)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
}

impl Geometry {
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared: 0 }
    }

    pub fn shared(self, shared: u32) -> Self {
        Self { shared, ..self }
    }
}

/// An argument, before there is a device to put it on.
pub enum Input {
    /// Floats that start as zeros.
    Output,
    Buffer(Vec<u8>),
    /// A buffer of this size that points into itself, and so depends on its own address.
    Linked(usize, Box<dyn Fn(u64) -> Vec<u8>>),
    Value(Vec<u8>),
}

pub struct Workload {
    pub shape: Geometry,
    /// The floats in the output.
    pub outputs: usize,
    pub inputs: Vec<Input>,
    /// What an element of the output must be.
    pub reference: Box<dyn Fn(usize) -> f32>,
    /// How far from that it may be.
    pub tolerance: f32,
}

/// A workload that has its addresses.
#[derive(Default)]
pub struct Placed<'a> {
    pub arguments: Vec<Vec<u8>>,
    /// Each allocation, and what it must hold when the kernel starts.
    pub buffers: Vec<(u64, Cow<'a, [u8]>)>,
    pub output: u64,
}

impl Workload {
    pub fn place(&self, mut allocate: impl FnMut(usize) -> Result<u64>) -> Result<Placed<'_>> {
        let mut placed = Placed::default();
        for input in &self.inputs {
            let (address, contents) = match input {
                Input::Output => {
                    placed.output = allocate(4 * self.outputs)?;
                    (placed.output, vec![0; 4 * self.outputs].into())
                }
                Input::Buffer(bytes) => (allocate(bytes.len())?, bytes.into()),
                Input::Linked(size, link) => allocate(*size).map(|address| (address, link(address).into()))?,
                Input::Value(bytes) => {
                    placed.arguments.push(bytes.clone());
                    continue;
                }
            };
            placed.arguments.push(address.to_le_bytes().into());
            placed.buffers.push((address, contents));
        }
        Ok(placed)
    }

    /// Compares the device's output with the host's.
    pub fn compare(&self, output: &[f32]) -> Result<()> {
        // The step is odd, so that it meets every lane and column.
        let step = if self.outputs > 2 * SAMPLES { (self.outputs / SAMPLES) | 1 } else { 1 };
        let mut expected = (0..self.outputs).rev().step_by(step).map(|index| (index, (self.reference)(index)));
        let is_right = |&(index, value): &(usize, f32)| (output[index] - value).abs() <= self.tolerance;
        match expected.find(|element| !is_right(element)) {
            Some((index, value)) => Err(format!("element {index} is {}, and must be {value}", output[index]).into()),
            None => Ok(()),
        }
    }
}
