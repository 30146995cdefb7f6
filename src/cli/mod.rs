//! The command line: which commands there are, and how an error ends one.

mod arg_spec;
mod doctor;
mod element;
mod environment;
mod files;
mod instrument;
mod launch;
mod npy;
mod options;
mod run;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use ptxsan_host_rt::{Escaped, Output};

/// The exit status for bad usage, bad input, or a job that ptxsan could not do.
const TROUBLE: u8 = 2;

/// AddressSanitizer for NVIDIA GPU kernels
#[derive(Parser)]
#[command(name = "ptxsan", version, args_override_self = true)]
#[command(after_help = "Every option can also be set as PTXSAN_OPTIONS=recover=1:max_reports=10")]
enum Command {
    /// Check an unmodified CUDA program
    Run(Box<run::Run>),
    /// Launch one kernel of a PTX file, with checks
    Launch(launch::Launch),
    /// Write self-contained PTX with the checks in it
    Instrument(instrument::Instrument),
    /// Say what this machine can run, and how to mend what it cannot
    Doctor,
}

pub fn main() -> ExitCode {
    let status = parse().and_then(|command| match command {
        Command::Run(run) => run.run(),
        Command::Launch(launch) => launch.run(),
        Command::Instrument(instrument) => instrument.run(),
        Command::Doctor => doctor::run(),
    });
    ExitCode::from(status.unwrap_or_else(|error| {
        Output::stderr().say(format_args!("ptxsan: error: {}", Escaped(&format!("{error:#}"))));
        TROUBLE
    }))
}

fn parse() -> anyhow::Result<Command> {
    let mut args: Vec<_> = std::env::args_os().collect();
    run::drop_old_style_values(&mut args);
    let added = environment::flags(&Command::command(), args.get(1))?;
    // They go first, so that the command line overrides them.
    let after_command = args.len().min(2);
    args.splice(after_command..after_command, added.iter().map(Into::into));
    Ok(Command::try_parse_from(args).unwrap_or_else(|error| {
        if error.use_stderr() && !added.is_empty() {
            Output::stderr().say(format_args!("ptxsan: {} adds {}", environment::VARIABLE, Escaped(&added.join(" "))));
        }
        error.exit()
    }))
}
