//! NumPy's `.npy` files, as the bytes that a kernel expects: native byte order, the last index varying fastest.

use std::io;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use npyz::{AutoSerialize, Deserialize, NpyFile, Order, WriteOptions, WriterBuilder};

#[derive(Debug, PartialEq)]
pub struct Array {
    pub bytes: Vec<u8>,
    pub shape: Vec<u64>,
}

pub fn read<T: Pod + Deserialize + AutoSerialize>(content: &[u8]) -> Result<Array> {
    let file = NpyFile::new(content).context("it is not a .npy file")?;
    let (shape, order, stored) = (file.shape().to_vec(), file.order(), file.dtype().descr());
    let values =
        file.data::<T>().ok().with_context(|| format!("its dtype is {stored}, not {}", T::default_dtype().descr()))?;
    let size = shape.iter().try_fold(size_of::<T>() as u64, |size, &extent| size.checked_mul(extent));
    ensure!(size.is_some_and(|size| size <= content.len() as u64), "it is too short for its shape {shape:?}");
    let mut values = values.collect::<io::Result<Vec<T>>>().context("it is cut short")?;
    if order == Order::Fortran {
        values = (0..values.len() as u64).map(|index| values[column_major(index, &shape) as usize]).collect();
    }
    Ok(Array { bytes: bytemuck::cast_slice(&values).to_vec(), shape })
}

/// Where Fortran order keeps the element that C order keeps at `index`.
fn column_major(index: u64, shape: &[u64]) -> u64 {
    shape.iter().rev().fold((index, 0), |(rest, place), extent| (rest / extent, place * extent + rest % extent)).1
}

pub fn write<T: Pod + AutoSerialize>(array: &Array) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    let mut writer = WriteOptions::<T>::new().default_dtype().shape(&array.shape).writer(&mut content).begin_nd()?;
    writer.extend(array.bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>))?;
    writer.finish().map(|()| content)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [b"\x93NUMPY\x01\x00", &(header.len() as u16 + 1).to_le_bytes()[..], header.as_bytes(), b"\n", data].concat()
    }

    #[test]
    fn a_transposed_big_endian_array_reads_in_c_order() {
        let content =
            file("{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3), }", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]);
        let array = read::<u16>(&content).unwrap();
        assert_eq!(array, Array { bytes: bytemuck::cast_slice(&[1u16, 2, 3, 4, 5, 6]).to_vec(), shape: vec![2, 3] });
        assert_eq!(read::<u16>(&write::<u16>(&array).unwrap()).unwrap(), array);
    }

    #[test]
    fn no_mutated_file_causes_a_panic() {
        let sample = file("{'descr': '<u2', 'fortran_order': True, 'shape': (2, 3), }", &[0; 12]);
        for mutation in [ptxsan_test_toolkit::Mutation::Text, ptxsan_test_toolkit::Mutation::Binary] {
            ptxsan_test_toolkit::fuzz(&[&sample], mutation, 1000, |bytes| read::<u16>(bytes).is_ok());
        }
    }

    #[test]
    fn a_wrong_type_or_a_short_file_is_named() {
        let content = file("{'descr': '<f8', 'fortran_order': False, 'shape': (1000000000000,), }", &[0; 8]);
        assert_eq!(read::<f32>(&content).unwrap_err().to_string(), "its dtype is '<f8', not '<f4'");
        assert!(read::<f64>(&content).unwrap_err().to_string().contains("too short"));
        assert!(read::<f64>(b"1,2,3").unwrap_err().to_string().contains("not a .npy file"));
    }
}
