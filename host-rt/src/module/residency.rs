//! How many of a launch's blocks the device must hold at once.

use ptxsan_driver::{CUlaunchAttributeID, CUlaunchAttributeValue};

use super::Kernel;

/// A device holds a cluster of so many blocks even if each takes a whole multiprocessor.
const PORTABLE_CLUSTER_SIZE: u64 = 8;

/// What a launch's attributes say of that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Residency {
    is_cooperative: bool,
    /// 0 if it names no shape.
    cluster_size: u64,
}

impl Residency {
    /// All of them.
    pub const COOPERATIVE: Self = Self { is_cooperative: true, cluster_size: 0 };
    /// Those that count.
    pub(crate) const ATTRIBUTES: [CUlaunchAttributeID; 2] =
        [CUlaunchAttributeID::COOPERATIVE, CUlaunchAttributeID::CLUSTER_DIMENSION];

    /// That of a launch or a graph's node with these attributes.
    pub fn of(attributes: impl IntoIterator<Item = (CUlaunchAttributeID, CUlaunchAttributeValue)>) -> Self {
        attributes.into_iter().fold(Self::default(), |found, (id, value)| {
            let [x, y, z, ..]: [u32; 16] = bytemuck::cast(value);
            match id {
                CUlaunchAttributeID::COOPERATIVE => Self { is_cooperative: x != 0, ..found },
                CUlaunchAttributeID::CLUSTER_DIMENSION => {
                    Self { cluster_size: [x, y, z].map(u64::from).into_iter().fold(1, u64::saturating_mul), ..found }
                }
                _ => found,
            }
        })
    }

    /// Whether the launch may fail or hang with an entry of which fewer blocks fit than of the kernel.
    pub fn is_needed(self, kernel: &Kernel) -> bool {
        self.is_cooperative
            || self.cluster_size > PORTABLE_CLUSTER_SIZE
            || self.cluster_size > 0 && kernel.may_synchronize_blocks()
    }
}
