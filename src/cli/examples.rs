//! The examples that end each command's `--help`. A test parses every one of them.

pub const ALL: &str = "\
Examples:
  ptxsan run -- ./app
  ptxsan launch saxpy.ptx --grid 4 --block 256 --arg 'f32[1000]' --arg 'f32[1000]=1' --arg f32:2.5 --arg i32:1000
  ptxsan doctor

`ptxsan COMMAND --help` has more. Every option can also be set as PTXSAN_OPTIONS=recover=1:max_reports=10";

pub const RUN: &str = "\
Examples:
  # Built with: nvcc -lineinfo -g app.cu -o app
  ptxsan run -- ./app
  # Every error in one run, and a failure if any kernel escapes the checks
  ptxsan run --recover --require-checked -- ctest
  # A file for each rank, for `ptxsan report`
  ptxsan run --recover --report 'rank-%q{OMPI_COMM_WORLD_RANK}.jsonl' -- mpirun -n 4 ./app";

pub const LAUNCH: &str = "\
Examples:
  ptxsan launch saxpy.ptx --grid 4 --block 256 --arg 'f32[1000]' --arg 'f32[1000]=1' --arg f32:2.5 --arg i32:1000
  # An array from NumPy, and the result back
  ptxsan launch image.ptx --kernel blur --grid 8,8 --block 16,16 --arg 'f32[]@in.npy' --save 0=out.npy";

pub const INSTRUMENT: &str = "\
Examples:
  ptxsan instrument kernels.ptx -o checked.ptx
  # Kernels that skip a bad access and go on
  ptxsan instrument kernels.ptx -o checked.ptx --recover";

pub const REPORT: &str = "\
Examples:
  ptxsan report rank-*.jsonl
  ptxsan report --format sarif -o ptxsan.sarif findings/*.jsonl
  ptxsan report --format junit -o ptxsan.xml --error-exitcode 0 findings.jsonl";

pub const DOCTOR: &str = "\
Examples:
  # The status is 2 if any device fails its test
  ptxsan doctor";

pub const DRIVER_FOLDER: &str = "\
Examples:
  # What to set CUDA_LIBRARY_PATH to, so that cust links where there is no NVIDIA driver
  ptxsan driver-folder";

pub const COMPLETIONS: &str = "\
Examples:
  ptxsan completions bash > ~/.local/share/bash-completion/completions/ptxsan
  ptxsan completions zsh > ~/.zfunc/_ptxsan
  ptxsan completions fish > ~/.config/fish/completions/ptxsan.fish";

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_has_examples_that_parse() {
        let root = crate::cli::Command::command();
        for command in root.get_subcommands().chain([&root]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<&str> = help.lines().filter(|line| line.starts_with("  ptxsan ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let words =
                    example.split_whitespace().take_while(|word| *word != ">").map(|word| word.trim_matches('\''));
                root.clone().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
            }
        }
    }
}
