//! `ptxsan launch`: one kernel of a PTX file, with its arguments spelled on the command line.

use std::borrow::Cow;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ptxsan::{Arg, Buffer, Device, Kernel, Module, Shape};
use ptxsan_host_rt::run::Destination;
use ptxsan_host_rt::{Escaped, Name, Output, Process};

use super::arg_spec::{BufferSpec, Spec};
use super::options::CheckOptions;
use super::{files, npy};

const FILL_PIECE: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Launch {
    /// The PTX, plain or from `ptxsan instrument`; or a cubin with line information, or a fatbin
    #[arg(value_name = "FILE.ptx")]
    file: PathBuf,
    /// The kernel's mangled or plain name; may be left out when there is one kernel
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Blocks in the grid
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = dimensions)]
    grid: [u32; 3],
    /// Threads in a block
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = dimensions)]
    block: [u32; 3],
    /// Dynamic shared memory for each block
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    shared: u32,
    /// Run all blocks at once, for a kernel that synchronizes its grid
    #[arg(long)]
    cooperative: bool,
    /// The next argument: i32:1000, f32[1000] (zeroed), i32[8]=3 (filled), i32[]=1,2,3, f32[]@in.npy, a struct such
    /// as '{f32[8];i32:8}', or a pointer into a buffer: '&f32[8]+16', '&0+16' (argument 0's)
    #[arg(long = "arg", value_name = "SPEC")]
    args: Vec<String>,
    /// After the launch, write the buffer that is this argument, counted from 0
    #[arg(long = "save", value_name = "INDEX=OUT.npy", value_parser = destination)]
    saves: Vec<(usize, PathBuf)>,
    #[command(flatten)]
    options: CheckOptions,
}

fn dimensions(text: &str) -> Result<[u32; 3], &'static str> {
    let extents = text.split(',').map(|extent| extent.trim().parse().ok().filter(|&extent| extent > 0));
    match extents.collect::<Option<Vec<u32>>>().as_deref() {
        Some(&[x]) => Ok([x, 1, 1]),
        Some(&[x, y]) => Ok([x, y, 1]),
        Some(&[x, y, z]) => Ok([x, y, z]),
        _ => Err("expected one to three numbers from 1 up, such as 16,16"),
    }
}

fn destination(text: &str) -> Result<(usize, PathBuf), &'static str> {
    let parsed = text.split_once('=').and_then(|(index, path)| Some((index.parse().ok()?, path.into())));
    parsed.ok_or("expected an argument's index and a file, such as 0=out.npy")
}

impl Launch {
    pub fn run(self) -> Result<u8> {
        // With no thread to be had, the work is only done later.
        drop(std::thread::Builder::new().spawn(ptxsan_instrument::warm_up));
        let options = &self.options;
        let report = options.report.as_ref().map(Destination::path);
        let inputs = [Some(&self.file), options.suppressions.as_ref()].into_iter().flatten();
        let outputs: Vec<&PathBuf> = self.saves.iter().map(|(_, path)| path).chain(&report).collect();
        for (index, output) in outputs.iter().enumerate() {
            inputs.clone().try_for_each(|input| files::keep_apart(output, input))?;
            outputs[..index].iter().try_for_each(|other| files::keep_distinct(output, other))?;
        }
        // `--save` may update an array in place, but the report would empty it before it is read.
        if let Some(report) = &report {
            self.args
                .iter()
                .flat_map(|text| Spec::files(text))
                .try_for_each(|array| files::keep_apart(report, array))?;
        }
        let mut output = Output { gen_suppressions: options.gen_suppressions, ..Output::stderr() };
        if let Some(path) = &report {
            output.process = Some(Process::current());
            output.json =
                Some(Box::new(File::create(path).with_context(|| format!("cannot write {}", path.display()))?));
        }

        let mut device = None;
        let ended = self.open(&mut output).and_then(|opened| self.check(device.insert(opened), &mut output));
        let mut summary = device.as_ref().map(Device::summary).unwrap_or_default();
        summary.stats.take_if(|_| !options.stats);
        if let Err(error) = &ended {
            if summary.failures.is_empty() {
                summary.failures.push(format!("{error:#}"));
            }
            // Before a launch, the error says it all. A reader of the report file still needs its summary.
            if summary.launches == 0 {
                output.text = None;
            }
        }
        output.summary(&summary).context("cannot write the report file")?;
        if summary.launches == 0 {
            ended?;
        }
        Ok(options.verdict(&summary, &mut output).unwrap_or(0))
    }

    fn open(&self, output: &mut Output) -> Result<Device> {
        let options = &self.options;
        let chosen = options.mode.library_options().device(options.device).max_reports(options.max_reports);
        let chosen = chosen.timeout(options.timeout).progress(true);
        let device = Device::open(&chosen.padding(options.padding).suppressions(&options.read_suppressions()?))?;
        if let Some(reason) = device.fallback_reason() {
            output.say(format_args!("ptxsan: running on the CPU device ({})", Escaped(reason)));
        }
        Ok(device)
    }

    fn check(&self, device: &Device, output: &mut Output) -> Result<()> {
        let specs = self.args.iter().map(|text| Spec::parse(text).with_context(|| format!("--arg {text}")));
        let specs = specs.collect::<Result<Vec<_>>>()?;
        let saved = self.saves.iter().map(|(index, path)| match specs.get(*index) {
            Some(Spec::Buffer(spec)) => Ok((*index, spec, path)),
            Some(_) => bail!("--save {index}: that argument is not a buffer"),
            None => bail!("--save {index}: there are {} arguments, counted from 0", specs.len()),
        });
        let saved = saved.collect::<Result<Vec<_>>>()?;
        let module = device.load(&files::read_ptx(&self.file)?).with_context(|| self.file.display().to_string())?;
        if let Some(folder) = &self.options.dump_ptx {
            self.dump(folder, &module)?;
        }
        let kernel = self.pick_kernel(&module)?;

        let mut buffers: Vec<Vec<Buffer<u8>>> = specs.iter().map(|_| Vec::new()).collect();
        let args = specs.iter().enumerate().map(|(index, spec)| {
            let (earlier, own) = buffers.split_at_mut(index);
            argument(device, spec, &format!("argument {index}"), earlier, &mut own[0])
                .with_context(|| format!("--arg {}", self.args[index]))
        });
        let args = args.collect::<Result<Vec<_>>>()?;
        let shape = Shape::new(self.grid, self.block).shared(self.shared);
        let outcome = kernel.launch(if self.cooperative { shape.cooperative() } else { shape }, &args)?;

        for mut report in outcome.reports {
            // The only host code is ours.
            report.launched.clear();
            [&mut report.object, &mut report.landed_in]
                .into_iter()
                .flatten()
                .for_each(|object| object.allocated.retain(|frame| frame.library.is_none()));
            output.finding(&report).context("cannot write the report file")?;
        }
        for (index, spec, path) in saved {
            if outcome.aborted {
                output.say(format_args!("ptxsan: {} is not saved, since the kernel was stopped", path.display()));
            } else {
                let array = npy::Array { bytes: buffers[index][0].to_vec()?, shape: spec.shape.clone() };
                files::write(path, (spec.element.write_npy)(&array)?)?;
            }
        }
        Ok(())
    }

    fn dump(&self, folder: &Path, module: &Module) -> Result<()> {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let path = folder.join(self.file.file_name().unwrap_or_default()).with_extension("checked.ptx");
        files::write(&path, module.ptx().unwrap_or_default())
    }

    fn pick_kernel(&self, module: &Module) -> Result<Kernel> {
        let names: Vec<&str> = module.kernel_names().collect();
        match (&self.kernel, &names[..]) {
            (Some(name), _) => Ok(module.kernel(name)?),
            (None, [only]) => Ok(module.kernel(only)?),
            (None, []) => bail!("{} has no kernel", self.file.display()),
            (None, _) => {
                let names: Vec<String> = names.iter().map(|name| Name::new(name).to_string()).collect();
                bail!("choose a kernel with --kernel; the module has {}", names.join(", "))
            }
        }
    }
}

/// Makes the argument, and adds the buffers behind it to `buffers`.
fn argument(
    device: &Device,
    spec: &Spec,
    name: &str,
    earlier: &[Vec<Buffer<u8>>],
    buffers: &mut Vec<Buffer<u8>>,
) -> Result<Arg> {
    let mut address_of = |spec: &BufferSpec, name: &str| -> Result<u64> {
        let buffer = device.alloc::<u8>(spec.size).context("cannot allocate it")?;
        if !spec.content.is_empty() {
            // A large buffer is filled from a small one, which stays in the cache.
            let piece = match spec.size.min(FILL_PIECE) / spec.content.len() {
                0 | 1 => Cow::Borrowed(&spec.content),
                copies => Cow::Owned(spec.content.repeat(copies)),
            };
            for start in (0..spec.size).step_by(piece.len()) {
                device.write(buffer.address() + start as u64, &piece[..piece.len().min(spec.size - start)])?;
            }
        }
        Ok(buffers.push_mut(buffer.named(name)).address().wrapping_add(spec.offset))
    };
    match spec {
        Spec::Scalar(element, bytes) => Ok((element.scalar)(bytes)),
        Spec::Buffer(spec) => address_of(spec, name).map(Arg::address),
        Spec::Within { index, offset } => match earlier.get(*index).map(Vec::as_slice) {
            Some([buffer]) => Ok(Arg::address(buffer.address().wrapping_add(*offset))),
            _ => bail!("argument {index} is not a buffer that comes before this one"),
        },
        Spec::Struct(fields) => {
            let (mut packed, mut alignment) = (Vec::new(), 1);
            for (index, field) in fields.iter().enumerate() {
                let bytes = match field {
                    Spec::Scalar(_, bytes) => bytes.clone(),
                    Spec::Buffer(spec) => address_of(spec, &format!("field {index} of {name}"))?.to_le_bytes().to_vec(),
                    Spec::Struct(_) | Spec::Within { .. } => bail!("write a nested struct's fields in the outer one"),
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
