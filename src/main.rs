//! The `sparsec` command. Its code is in the library, under `command/`, so that the Python package can run it too.

fn main() -> std::process::ExitCode {
    sparsec::unstable::run_command(std::env::args_os()).into()
}
