//! `ptxsan instrument`: PTX in, self-contained checked PTX out.

use std::path::PathBuf;

use anyhow::{Context, Result};
use ptxsan_host_rt::{Escaped, Module, Name, Output, Settings, Suppressions};

use super::files;
use super::options::Mode;

#[derive(clap::Args)]
pub struct Instrument {
    /// The PTX to add checks to
    #[arg(value_name = "FILE.ptx")]
    file: PathBuf,
    /// Where to write the result
    #[arg(short, long, value_name = "OUT.ptx")]
    output: PathBuf,
    #[command(flatten)]
    mode: Mode,
}

impl Instrument {
    pub fn run(self) -> Result<u8> {
        files::keep_apart(&self.output, &self.file)?;
        let settings = Settings { checks: self.mode.checks, recover: self.mode.recover, ..Settings::default() };
        let checked =
            Module::instrument_for_storage(&files::read_text(&self.file)?, &settings, &Suppressions::default())
                .with_context(|| self.file.display().to_string())?;
        files::write(&self.output, checked.ptx)?;
        for kernel in checked.table.kernels.iter().filter(|kernel| !kernel.gaps.is_empty()) {
            let line = format!("{}: {}", Name::new(&kernel.name).signature, kernel.gaps.join("; "));
            Output::stderr().say(format_args!("ptxsan: not fully checked: {}", Escaped(&line)));
        }
        Ok(0)
    }
}
