//! The benchmark's inputs, and the host's reference for each output.
//!
//! Each has two sizes: a small one for the CPU device, and one that fills an H100 and outgrows its 50 MB of L2. Inputs
//! are small integers, so that a sum is exact in any order.

use bytemuck::Pod;
use ptxsan::{Arg, Shape};

/// An argument, before there is a device to put it on.
pub enum Input {
    Buffer(Vec<u8>),
    Number(Arg),
}

/// One launch of a kernel of `cuda/bench.cu`, whose first parameter is its output: floats that start as zeros.
pub struct Workload {
    pub shape: Shape,
    pub outputs: usize,
    pub inputs: Vec<Input>,
    /// What an element of the output must be.
    pub reference: Box<dyn Fn(usize) -> f32>,
    /// How far from that it may be.
    pub tolerance: f32,
}

fn exact(shape: Shape, outputs: usize, inputs: Vec<Input>, reference: impl Fn(usize) -> f32 + 'static) -> Workload {
    Workload { shape, outputs, inputs, reference: Box::new(reference), tolerance: 0.0 }
}

/// Makes a workload, in its large size or its small one.
pub type Maker = fn(large: bool) -> Workload;

/// Every kernel, by its name.
pub const ALL: [(&str, Maker); 10] = [
    ("saxpy", saxpy),
    ("stencil", stencil),
    ("spmv", spmv),
    ("gemm_naive", gemm),
    ("gemm_tiled", gemm),
    ("reduction", reduction),
    ("transpose", transpose),
    ("histogram", histogram),
    ("gather", gather),
    ("nbody", nbody),
];

/// A prime, so that no row or block of an input repeats its neighbour.
const PERIOD: usize = 4093;

fn scramble(index: usize) -> usize {
    let mixed = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as usize
}

/// Element `index` of every input of floats.
fn value(index: usize) -> f32 {
    (scramble(index % PERIOD) % 15) as f32 - 7.0
}

fn buffer<T: Pod>(elements: impl Iterator<Item = T>) -> Input {
    Input::Buffer(bytemuck::cast_slice(&elements.collect::<Vec<_>>()).to_vec())
}

fn periodic<T: Pod>(length: usize, element: impl Fn(usize) -> T) -> Input {
    let period: Vec<T> = (0..PERIOD).map(element).collect();
    let mut bytes = bytemuck::cast_slice::<T, u8>(&period).repeat(length.div_ceil(PERIOD));
    bytes.truncate(length * size_of::<T>());
    Input::Buffer(bytes)
}

fn int(number: usize) -> Input {
    Input::Number((number as i32).into())
}

fn thread_each(elements: usize) -> Shape {
    Shape::linear(elements.div_ceil(256) as u32, 256)
}

fn tiles(n: usize, side: u32, rows_of_threads: u32) -> Shape {
    Shape::new([n as u32 / side, n as u32 / side, 1], [side, rows_of_threads, 1])
}

fn saxpy(large: bool) -> Workload {
    let n = if large { 1 << 26 } else { 1 << 14 };
    let inputs = vec![periodic(n, value), Input::Number(3f32.into()), int(n)];
    exact(thread_each(n), n, inputs, |i| 3.0 * value(i))
}

fn stencil(large: bool) -> Workload {
    let n = if large { 8192 } else { 128 };
    let reference = move |i: usize| match [i % n, i / n].iter().all(|at| (1..n - 1).contains(at)) {
        true => value(i - n) + value(i - 1) - 4.0 * value(i) + value(i + 1) + value(i + n),
        false => 0.0,
    };
    let inputs = vec![periodic(n * n, value), int(n)];
    exact(tiles(n, 16, 16), n * n, inputs, reference)
}

/// Rows have 12 to 28 entries, within 256 columns of the diagonal.
fn spmv(large: bool) -> Workload {
    let rows = if large { 1 << 20 } else { 1 << 10 };
    let (mut starts, mut columns) = (vec![0], Vec::new());
    for row in 0..rows {
        for _ in 0..12 + scramble(row) % 17 {
            columns.push(((row + scramble(columns.len()) % 256) % rows) as u32);
        }
        starts.push(columns.len() as u32);
    }
    let [starts_input, columns_input] = [&starts, &columns].map(|indices| buffer(indices.iter().copied()));
    let inputs = vec![starts_input, columns_input, periodic(columns.len(), value), periodic(rows, value), int(rows)];
    let reference = move |row: usize| {
        (starts[row] as usize..starts[row + 1] as usize).map(|i| value(i) * value(columns[i] as usize)).sum()
    };
    exact(thread_each(rows), rows, inputs, reference)
}

fn gemm(large: bool) -> Workload {
    let n = if large { 4096 } else { 64 };
    let b = |i| value(i + 1000);
    let reference = move |i: usize| (0..n).map(|k| value(i / n * n + k) * b(k * n + i % n)).sum();
    let inputs = vec![periodic(n * n, value), periodic(n * n, b), int(n)];
    exact(tiles(n, 16, 16), n * n, inputs, reference)
}

fn reduction(large: bool) -> Workload {
    let n = if large { 1 << 26 } else { 1 << 14 };
    let reference = |block: usize| (block * 256..(block + 1) * 256).map(value).sum();
    let inputs = vec![periodic(n, value), int(n)];
    exact(thread_each(n).shared(1024), n / 256, inputs, reference)
}

fn transpose(large: bool) -> Workload {
    let n = if large { 8192 } else { 128 };
    let (inputs, reference) = (vec![periodic(n * n, value), int(n)], move |i| value(i % n * n + i / n));
    exact(tiles(n, 32, 8), n * n, inputs, reference)
}

fn histogram(large: bool) -> Workload {
    let (n, blocks): (usize, _) = if large { (1 << 28, 2048) } else { (1 << 16, 8) };
    let byte = |i| scramble(i) as u8;
    let reference = move |bin: usize| {
        let firsts = (0..PERIOD).filter(|&i| usize::from(byte(i)) == bin);
        firsts.map(|first| (n - first).div_ceil(PERIOD)).sum::<usize>() as f32
    };
    let inputs = vec![periodic(n, byte), int(n)];
    exact(Shape::linear(blocks, 256), 256, inputs, reference)
}

fn gather(large: bool) -> Workload {
    let n = if large { 1 << 25 } else { 1 << 14 };
    let index = move |i| scramble(i) % n;
    let inputs = vec![periodic(n, value), buffer((0..n).map(|i| index(i) as u32)), int(n)];
    exact(thread_each(n), n, inputs, move |i| value(index(i)))
}

/// A body is x, y, z and mass.
fn nbody(large: bool) -> Workload {
    let n: usize = if large { 1 << 18 } else { 256 };
    // The bodies repeat with the period, so the reference takes each once, times its copies.
    let pull = move |own: usize, other: usize, axis: usize| {
        let apart = [0, 1, 2].map(|axis| f64::from(value(4 * other + axis) - value(4 * own + axis)));
        let mass = f64::from(value(4 * other + 3)) * (n - other).div_ceil(PERIOD) as f64;
        apart[axis] * mass * (apart.iter().map(|part| part * part).sum::<f64>() + 1.0).powf(-1.5)
    };
    let reference = move |i: usize| match i % 4 {
        3 => 0.0,
        axis => (0..n.min(PERIOD)).map(|other| pull(i / 4, other, axis)).sum::<f64>() as f32,
    };
    let (shape, inputs) = (Shape::linear(n as u32 / 128, 128), vec![periodic(4 * n, value), int(n)]);
    Workload { tolerance: n as f32 * 1e-5, ..exact(shape, 4 * n, inputs, reference) }
}
