//! `ptxsan launch`: one kernel of a PTX file, with its arguments spelled on the command line.

mod account;
mod arguments;

use std::fs;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ptxsan::{Device, Kernel, Module, Shape};
use ptxsan_host_rt::{Escaped, Name, Output};
use ptxsan_run_protocol::Destination;

use self::account::Account;
use self::arguments::Arguments;
use super::arg_spec::Spec;
use super::options::CheckOptions;
use super::{files, npy};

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
        let options = &self.options;
        let report = options.report.as_ref().map(Destination::path);
        let inputs = [Some(&self.file), options.suppressions.as_ref()].into_iter().flatten();
        let outputs: Vec<&PathBuf> = self.saves.iter().map(|(_, path)| path).chain(&report).collect();
        for (index, output) in outputs.iter().enumerate() {
            inputs.clone().try_for_each(|input| files::keep_apart(output, input))?;
            outputs[..index].iter().try_for_each(|other| files::keep_distinct(output, other))?;
            files::check_writable(output)?;
        }
        // `--save` may update an array in place, but the report would empty it before it is read.
        if let Some(report) = &report {
            self.args
                .iter()
                .flat_map(|text| Spec::files(text))
                .try_for_each(|array| files::keep_apart(report, array))?;
        }
        let mut account = Account::new(options);

        // The process ends with the launch, and the system frees it all far sooner than its destructors would.
        let device = ManuallyDrop::new(self.open(&mut account.output)?);
        let ended = self.check(&device, &mut account);
        let mut summary = device.summary();
        match ended {
            // Before a launch, the error says it all, and no file is touched.
            Err(error) if summary.launches == 0 => return Err(error),
            Err(error) if summary.failures.is_empty() => summary.failures.push(format!("{error:#}")),
            _ => {}
        }
        account.close(&device, summary.clone())?;
        Ok(options.verdict(&summary, &mut account.output).unwrap_or(0))
    }

    fn open(&self, output: &mut Output) -> Result<Device> {
        let options = &self.options;
        let chosen = options.mode.library_options().device(options.device).max_reports(options.max_reports);
        let chosen =
            chosen.tools(&options.tools).leak_check(options.leak_check).timeout(options.timeout).progress(true);
        let device = Device::open(&chosen.padding(options.padding).suppressions(&options.read_suppressions()?))?;
        if let Some(reason) = device.fallback_reason() {
            output.say(format_args!("ptxsan: running on the CPU device ({})", Escaped(reason)));
        }
        Ok(device)
    }

    fn check(&self, device: &Device, account: &mut Account) -> Result<()> {
        let specs = self.args.iter().map(|text| Spec::parse(text).with_context(|| format!("--arg {text}")));
        let specs = specs.collect::<Result<Vec<_>>>()?;
        let saved = self.saves.iter().map(|(index, path)| match specs.get(*index) {
            Some(Spec::Buffer(spec)) => Ok((*index, spec, path)),
            Some(_) => bail!("--save {index}: that argument is not a buffer"),
            None => bail!("--save {index}: there are {} arguments, counted from 0", specs.len()),
        });
        let saved = saved.collect::<Result<Vec<_>>>()?;
        let ptx = files::read_ptx(&self.file)?;
        // Buffers are allocated first, so that their addresses are the same in every run, and filled during the load.
        let arguments = Arguments::allocate(device, &specs, &self.args);
        let (module, filled) = std::thread::scope(|scope| {
            let fill = || arguments.iter().try_for_each(Arguments::fill);
            let filler = std::thread::Builder::new().spawn_scoped(scope, fill);
            let module = device.load_for(&ptx, self.kernel.as_deref());
            (module, filler.map_or_else(|_| fill(), |filler| filler.join().expect("filling does not panic")))
        });
        let module = ManuallyDrop::new(module.with_context(|| self.file.display().to_string())?);
        if let Some(folder) = &self.options.dump_ptx {
            self.dump(folder, &module)?;
        }
        let kernel = self.pick_kernel(&module)?;
        let arguments = filled.and(arguments)?;
        let shape = Shape::new(self.grid, self.block).shared(self.shared);
        let shape = if self.cooperative { shape.cooperative() } else { shape };
        let outcome = account.watch(device, || kernel.launch(shape, &arguments.values))??;

        account.show(outcome.reports)?;
        if !outcome.aborted {
            account.show(arguments.check_results()?)?;
        }
        for (index, spec, path) in saved {
            if outcome.aborted {
                account
                    .output
                    .say(format_args!("ptxsan: {} is not saved, since the kernel was stopped", path.display()));
            } else {
                let array = npy::Array { bytes: arguments.buffer(index)?.to_vec()?, shape: spec.shape.clone() };
                files::write(path, (spec.element.write_npy)(&array)?)?;
            }
        }
        // With these freed, what is left is the kernel's own, from `malloc`.
        drop(arguments);
        let leaks = if outcome.aborted { Vec::new() } else { device.leaks() };
        account.show(leaks.into_iter().filter(|leak| !leak.is_warning()))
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

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::cli::Command;

    #[test]
    fn what_the_kernel_allocates_is_a_leak_and_an_argument_is_none() {
        let ptx = ".version 8.0\n.target sm_80\n.address_size 64
            .extern .func (.param .b64 block) malloc(.param .b64 size);
            .visible .entry keep(.param .u64 out) {
                .reg .b64 %d<2>; .param .b64 size; .param .b64 block;
                st.param.b64 [size], 24; call (block), malloc, (size); ld.param.b64 %d0, [block];
                ld.param.u64 %d1, [out]; st.u64 [%d1], %d0; ret;
            }";
        let folder = tempfile::tempdir().unwrap();
        let [file, report] = ["keep.ptx", "report"].map(|name| folder.path().join(name).display().to_string());
        std::fs::write(&file, ptx).unwrap();
        for (mode, findings, warnings) in [("--leak-check=full", 1, 0), ("--tool=all", 0, 1), ("--leak-check=no", 0, 0)]
        {
            let words = "ptxsan launch --device=cpu --grid=1 --block=1 --arg=u64[1]".split(' ');
            let Command::Launch(launch) = Command::parse_from(words.chain([mode, "--report", &report, &file])) else {
                panic!("that is the command")
            };
            assert_eq!(launch.run().unwrap(), findings);
            let rows = std::fs::read_to_string(&report).unwrap();
            assert_eq!(
                [r#""type":"finding""#, r#""type":"warning""#, r#""kind":"leak""#]
                    .map(|text| rows.matches(text).count() as u8),
                [findings, warnings, findings + warnings]
            );
        }
    }
}
