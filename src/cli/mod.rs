//! The command line: which commands there are, and how an error ends one.

mod arg_spec;
mod doctor;
mod element;
mod environment;
mod examples;
mod files;
mod instrument;
mod launch;
mod npy;
mod options;
mod report;
mod run;
mod signals;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use ptxsan_host_rt::{Escaped, Output};

/// The exit status for bad usage, bad input, or a job that ptxsan could not do.
const TROUBLE: u8 = 2;

/// AddressSanitizer for NVIDIA GPU kernels
#[derive(Parser)]
#[command(name = "ptxsan", version, args_override_self = true)]
#[command(after_help = examples::ALL)]
enum Command {
    /// Check an unmodified CUDA program
    #[command(after_help = examples::RUN)]
    Run(Box<run::Run>),
    /// Launch one kernel of a PTX file, with checks
    #[command(after_help = examples::LAUNCH)]
    Launch(Box<launch::Launch>),
    /// Write self-contained PTX with the checks in it
    #[command(after_help = examples::INSTRUMENT)]
    Instrument(instrument::Instrument),
    /// Merge the files that --report wrote into text, SARIF or JUnit XML
    #[command(after_help = examples::REPORT)]
    Report(report::Report),
    /// Say what this machine can run, and how to mend what it cannot
    #[command(after_help = examples::DOCTOR)]
    Doctor,
    /// Print a folder that holds lib64/libcuda.so, to link with where there is no NVIDIA driver
    #[command(after_help = examples::DRIVER_FOLDER)]
    DriverFolder,
    /// Print a shell's script for completing ptxsan's commands and options
    #[command(after_help = examples::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let status = parse().and_then(|command| match command {
        Command::Run(run) => run.run(),
        Command::Launch(launch) => launch.run(),
        Command::Instrument(instrument) => instrument.run(),
        Command::Report(report) => report.run(),
        Command::Doctor => doctor::run(),
        Command::DriverFolder => {
            files::print([run::Libraries::to_link_with()?.as_os_str().as_encoded_bytes(), b"\n"].concat()).map(|()| 0)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "ptxsan", &mut script);
            files::print(script).map(|()| 0)
        }
    });
    ExitCode::from(status.unwrap_or_else(|error| {
        complain(&error);
        TROUBLE
    }))
}

fn complain(error: &anyhow::Error) {
    Output::stderr().say(format_args!("ptxsan: error: {}", Escaped(&format!("{error:#}"))));
}

fn parse() -> anyhow::Result<Command> {
    let mut args: Vec<_> = std::env::args_os().collect();
    run::imply_run(&mut args);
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
