//! A launch's arguments, made from their specs: the values that the kernel gets, and the buffers behind them.

use anyhow::{Context, Result, bail};
use ptxsan::{Arg, Buffer, Device};

use crate::cli::arg_spec::{BufferSpec, Spec};

pub struct Arguments<'a> {
    pub values: Vec<Arg>,
    /// Each with the index of its argument, and what it is to be filled with.
    buffers: Vec<(usize, Buffer<u8>, &'a [u8])>,
}

impl<'a> Arguments<'a> {
    /// The buffers wait for [`Self::fill`]. An error quotes its spec from `texts`.
    pub fn allocate(device: &Device, specs: &'a [Spec], texts: &[String]) -> Result<Self> {
        let mut arguments = Self { values: Vec::new(), buffers: Vec::new() };
        for (spec, text) in specs.iter().zip(texts) {
            let value = arguments.next(device, spec).with_context(|| format!("--arg {text}"))?;
            arguments.values.push(value);
        }
        Ok(arguments)
    }

    pub fn fill(&self) -> Result<()> {
        self.buffers.iter().try_for_each(|&(index, ref buffer, content)| {
            let content = if content.iter().all(|&byte| byte == 0) { &[0] } else { content };
            buffer.fill(content).with_context(|| format!("cannot fill argument {index}"))
        })
    }

    /// The only buffer of an argument that has been made.
    pub fn buffer(&self, index: usize) -> Result<&Buffer<u8>> {
        match self.buffers.iter().filter(|(own, ..)| *own == index).collect::<Vec<_>>()[..] {
            [(_, buffer, _)] => Ok(buffer),
            _ => bail!("argument {index} is not a buffer that comes before this one"),
        }
    }

    fn next(&mut self, device: &Device, spec: &'a Spec) -> Result<Arg> {
        let name = format!("argument {}", self.values.len());
        match spec {
            Spec::Scalar(element, bytes) => Ok((element.scalar)(bytes)),
            Spec::Buffer(spec) => self.address_of(device, spec, &name).map(Arg::address),
            Spec::Within { index, offset } => Ok(Arg::address(self.buffer(*index)?.address().wrapping_add(*offset))),
            Spec::Struct(fields) => {
                let (mut packed, mut alignment) = (Vec::new(), 1);
                for (index, field) in fields.iter().enumerate() {
                    let bytes = match field {
                        Spec::Scalar(_, bytes) => bytes.clone(),
                        Spec::Buffer(spec) => {
                            self.address_of(device, spec, &format!("field {index} of {name}"))?.to_le_bytes().to_vec()
                        }
                        Spec::Struct(_) | Spec::Within { .. } => {
                            bail!("write a nested struct's fields in the outer one")
                        }
                    };
                    packed.resize(packed.len().next_multiple_of(bytes.len()), 0);
                    alignment = alignment.max(bytes.len());
                    packed.extend(bytes);
                }
                packed.resize(packed.len().next_multiple_of(alignment), 0);
                Ok(Arg::bytes(&packed))
            }
        }
    }

    /// Whatever a kernel leaves in a buffer is its result.
    pub fn check_results(&self) -> Result<Vec<ptxsan::Report>> {
        let reports = self.buffers.iter().map(|(_, buffer, _)| buffer.check_result());
        Ok(reports.collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn address_of(&mut self, device: &Device, spec: &'a BufferSpec, name: &str) -> Result<u64> {
        let buffer = device.alloc_unfilled::<u8>(spec.size).context("cannot allocate it")?.named(name);
        let address = buffer.address().wrapping_add(spec.offset);
        self.buffers.push((self.values.len(), buffer, &spec.content));
        Ok(address)
    }
}
