fn main() -> std::process::ExitCode {
    sparsec::command::main(std::env::args_os()).into()
}
