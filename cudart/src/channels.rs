//! The format of a texel, as the runtime and as the driver describe it.

use crate::prelude::*;

const INVALID_CHANNEL_DESCRIPTOR: CUresult = CUresult(20);
const SIGNED: c_uint = 0;
const UNSIGNED: c_uint = 1;
const FLOAT: c_uint = 2;
/// The kinds that are normalized, packed, compressed or planar.
const SPECIAL: std::ops::RangeInclusive<c_uint> = 4..=31;

/// Each kind and width of a channel, with its `CUarray_format`.
const FORMATS: [(c_uint, c_uint, c_uint); 8] = [
    (UNSIGNED, 8, 0x01),
    (UNSIGNED, 16, 0x02),
    (UNSIGNED, 32, 0x03),
    (SIGNED, 8, 0x08),
    (SIGNED, 16, 0x09),
    (SIGNED, 32, 0x0a),
    (FLOAT, 16, 0x10),
    (FLOAT, 32, 0x20),
];

/// `cudaChannelFormatDesc`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ChannelFormat {
    bits: [c_uint; 4],
    kind: c_uint,
}

impl ChannelFormat {
    /// The format, and the number of channels.
    pub fn for_driver(self) -> Result<(c_uint, c_uint)> {
        let Self { bits, kind } = self;
        if SPECIAL.contains(&kind) {
            return Err(lacking(&format!("texels of the channel format kind {kind}")));
        }
        let channels = bits.iter().take_while(|&&width| width == bits[0]).count();
        require(channels != 3 && bits[channels..].iter().all(|&width| width == 0), INVALID_CHANNEL_DESCRIPTOR)?;
        let found = FORMATS.iter().find(|known| (known.0, known.1) == (kind, bits[0]));
        Ok((found.ok_or(INVALID_CHANNEL_DESCRIPTOR)?.2, channels as c_uint))
    }

    pub fn from_driver(format: c_uint, channels: c_uint) -> Result<Self> {
        let &(kind, width, _) = FORMATS.iter().find(|known| known.2 == format).ok_or(INVALID_CHANNEL_DESCRIPTOR)?;
        Ok(Self { bits: [0, 1, 2, 3].map(|channel| if channel < channels { width } else { 0 }), kind })
    }
}

export! {
    fn cudaCreateChannelDesc(x: c_uint, y: c_uint, z: c_uint, w: c_uint, kind: c_uint) -> ChannelFormat {
        ChannelFormat { bits: [x, y, z, w], kind }
    }
}

functions! {
    cu = driver;

    fn cudaDeviceGetTexture1DLinearMaxWidth(out: *mut usize, format: *const ChannelFormat, device: CUdevice) {
        let (format, channels) = get(format)?.for_driver()?;
        cu.cuDeviceGetTexture1DLinearMaxWidth(out, format, channels, device)
    }
}
