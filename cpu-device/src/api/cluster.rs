//! Thread block clusters: which shapes a kernel may be launched with, and how many fit on the device.

use super::function::KernelFunction;
use super::prelude::*;
use ptxsan_executor::{MAX_CLUSTER_SIZE, MULTIPROCESSORS};

type Attribute = CUfunction_attribute;

/// The most blocks in a cluster, unless the kernel has opted in to more.
const PORTABLE_SIZE: u32 = 8;
pub const REQUIRED_SHAPE: [Attribute; 3] =
    [Attribute::REQUIRED_CLUSTER_WIDTH, Attribute::REQUIRED_CLUSTER_HEIGHT, Attribute::REQUIRED_CLUSTER_DEPTH];

/// The shape in a launch's attributes.
///
/// # Safety
/// `config` has as many attributes as it says.
unsafe fn requested_cluster(config: &CUlaunchConfig) -> Result<Option<[u32; 3]>> {
    // SAFETY: the caller promises that.
    let attributes = unsafe { array(config.attrs, config.num_attrs as usize) }?;
    let value = attributes.iter().rfind(|it| it.id == CUlaunchAttributeID::CLUSTER_DIMENSION).map(|it| it.value);
    Ok(value.and_then(shape_in))
}

/// The shape in the value of a `CLUSTER_DIMENSION` attribute. Zeros ask for none.
pub(super) fn shape_in([first, second, ..]: CUlaunchAttributeValue) -> Option<[u32; 3]> {
    Some([first as u32, (first >> 32) as u32, second as u32]).filter(|shape| *shape != [0; 3])
}

impl KernelFunction {
    /// The shape that the PTX or the function's attributes fix.
    pub(super) fn required_cluster(&self) -> Option<[u32; 3]> {
        let set = REQUIRED_SHAPE.map(|attribute| self.setting(attribute).unwrap_or(0) as u32);
        self.kernel().required_cluster.or(Some(set).filter(|set| *set != [0; 3]))
    }

    fn max_cluster_size(&self) -> u32 {
        let has_opted_in = self.setting(Attribute::NON_PORTABLE_CLUSTER_SIZE_ALLOWED).is_some_and(|value| value != 0);
        self.kernel().max_cluster_size.unwrap_or(u32::MAX).min(if has_opted_in {
            MAX_CLUSTER_SIZE
        } else {
            PORTABLE_SIZE
        })
    }

    /// The shape of the clusters in a launch of `grid` that asks for `requested`.
    pub(super) fn cluster_for(&self, grid: [u32; 3], requested: Option<[u32; 3]>) -> Result<Option<[u32; 3]>> {
        let required = self.required_cluster();
        let is_sound = match requested.or(required) {
            None => !self.kernel().needs_cluster,
            Some(shape) => {
                required.is_none_or(|required| required == shape)
                    && (1..=self.max_cluster_size()).contains(&shape.into_iter().fold(1, u32::saturating_mul))
                    && grid.into_iter().zip(shape).all(|(blocks, extent)| blocks.is_multiple_of(extent))
            }
        };
        if is_sound { Ok(requested.or(required)) } else { Err(CUresult::INVALID_CLUSTER_SIZE) }
    }

    fn blocks_per_multiprocessor(&self, config: &CUlaunchConfig) -> u32 {
        self.occupancy(config.block.into_iter().fold(1, u32::saturating_mul), config.shared_mem_bytes as usize)
    }
}

pub fn cuOccupancyMaxPotentialClusterSize(
    size: Out<c_int>,
    function: Arc<KernelFunction>,
    config: &CUlaunchConfig,
) -> Result {
    let most = function.required_cluster().map_or(function.max_cluster_size(), |shape| shape.iter().product());
    size.set(if function.blocks_per_multiprocessor(config) == 0 { 0 } else { most as c_int })
}

pub unsafe fn cuOccupancyMaxActiveClusters(
    count: Out<c_int>,
    function: Arc<KernelFunction>,
    config: &CUlaunchConfig,
) -> Result {
    // SAFETY: the caller says how many attributes there are.
    let shape = function.cluster_for(config.grid, unsafe { requested_cluster(config) }?)?;
    let size: u32 = shape.ok_or(CUresult::INVALID_CLUSTER_SIZE)?.iter().product();
    // One cluster always runs, though it may have more blocks than the multiprocessors hold.
    let blocks = function.blocks_per_multiprocessor(config) * MULTIPROCESSORS;
    count.set((blocks / size).max(blocks.min(1)) as c_int)
}
