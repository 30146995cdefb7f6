//! Runs a launch of a random kernel on the device.

use std::collections::BTreeMap;

use ptxsan::{Arg, Device, Module, Options, Outcome, Pool, Shape};

use super::model::{Launch, Output, Spoil};
use super::tree::{Kernel, MOST_OBJECTS, Number, Space, initial};

/// The poisoned bytes on each side of a piece: more than the model takes a redzone to have.
const GAP: u64 = 1024;

pub struct Loaded {
    device: Device,
    pub module: Module,
}

pub struct Ran {
    pub outcome: Outcome,
    /// `None` after a trap.
    pub output: Option<Output>,
}

impl Ran {
    /// The hits at each line of the kernel.
    pub fn faults(&self) -> BTreeMap<u32, u64> {
        self.outcome.reports.iter().fold(BTreeMap::new(), |mut faults, report| {
            let mut own = report
                .frames
                .iter()
                .filter(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with("random.cu")));
            *faults.entry(own.next_back().and_then(|frame| frame.line).unwrap_or(0)).or_default() += report.count;
            faults
        })
    }
}

impl Loaded {
    pub fn new(options: &Options, ptx: &str) -> Self {
        let device = Device::open(&options.clone().max_reports(256)).unwrap();
        Self { module: device.load(ptx).unwrap(), device }
    }

    pub fn run(&self, kernel: &Kernel, launch: &Launch) -> Ran {
        let (device, pool) = (&self.device, Pool::of(&self.device));
        let (mut arguments, mut buffers, mut readable) = (vec![Arg::address(0); MOST_OBJECTS], Vec::new(), Vec::new());
        for (number, (object, &length)) in kernel.objects.iter().zip(&launch.lengths).enumerate() {
            let words: Vec<_> = (0..length).map(|at| initial(number, at)).collect();
            let (size, bias) = (4 * u64::from(length), 4 * u64::from(object.bias()));
            let address = match object.space {
                Space::Allocation if object.is_piece() => {
                    let block = buffers.push_mut(device.alloc((size + 2 * GAP) as usize / 4).unwrap()).address();
                    pool.poison(block, size + 2 * GAP).unwrap();
                    pool.alloc(block + GAP - bias, size).unwrap();
                    pool.free(block + GAP - bias).unwrap();
                    pool.alloc(block + GAP, size).unwrap();
                    block + GAP
                }
                Space::Allocation => buffers.push_mut(device.upload(&words).unwrap()).address(),
                Space::Variable | Space::Constant => self.module.variable(&kernel.symbol(number)).unwrap(),
                _ => {
                    readable.push((0, 0));
                    continue;
                }
            };
            device.write(address, &words).unwrap();
            let spoil = launch.spoiled.filter(|(spoiled, _)| *spoiled == number).map(|(_, spoil)| spoil);
            readable.push((address, if spoil.is_some() { 0 } else { words.len() }));
            arguments[number] = Arg::address(match spoil {
                Some(Spoil::Freed) if object.is_piece() => pool.free(address).map(|()| address - bias).unwrap(),
                Some(Spoil::Freed) => buffers.pop().unwrap().free().map(|()| address).unwrap(),
                Some(Spoil::Misaligned) => address - bias + 2,
                Some(Spoil::Null) => 0,
                None => address - bias,
            });
        }
        let table = device.upload(&launch.table).unwrap();
        let (slots, sums) = (device.alloc::<u64>(launch.threads()).unwrap(), device.alloc(launch.threads()).unwrap());
        arguments.extend([table.arg(), slots.arg(), sums.arg(), Arg::address(5 << 32), Arg::address(5 << 32)]);
        arguments.extend(Number::ALL.map(|number| launch[number].into()));
        arguments.push(Arg::bytes(&vec![0; kernel.padding()]));

        let [grid, block] = [launch.grid, launch.block].map(|[x, y]| [x, y, 1]);
        let shape = Shape::new(grid, block).shared(4 * launch[Number::SharedWords]);
        let outcome = self.module.kernel(&kernel.name).unwrap().launch(shape, &arguments).unwrap();
        let read = |(address, length): (u64, usize)| {
            let mut words = vec![0; length];
            if length > 0 {
                device.read(address, &mut words).unwrap();
            }
            words
        };
        let output = (!outcome.aborted)
            .then(|| Output { sums: sums.to_vec().unwrap(), objects: readable.into_iter().map(read).collect() });
        Ran { outcome, output }
    }
}
