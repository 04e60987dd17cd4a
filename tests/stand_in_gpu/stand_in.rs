//! Runs programs that find the stand-in where they look for NVIDIA's libraries.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use tempfile::TempDir;

/// A temporary folder that holds the stand-in libraries and the files of one test.
pub struct StandIn {
    folder: TempDir,
    settings: Vec<(&'static str, &'static str)>,
}

pub fn test_name() -> String {
    thread::current().name().expect("a test's thread has its name").into()
}

impl StandIn {
    /// Sets up the folder. Returns `None` if the test must be skipped, because the system is not Linux.
    pub fn new() -> Option<StandIn> {
        if !crate::support::found_or_skip(&test_name(), "Linux", cfg!(target_os = "linux")) {
            return None;
        }
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let built = env::current_exe().unwrap().with_file_name("libfake_cuda.so");
        // Both names are links to one file, which is loaded once, so that cuSPARSE sees the driver's memory.
        let [driver, library] = ["libcuda.so", "libcusparse.so"].map(|name| folder.path().join(name));
        fs::copy(&built, &driver).unwrap_or_else(|error| panic!("{}: {error}", built.display()));
        fs::hard_link(driver, library).unwrap();
        Some(StandIn { folder, settings: Vec::new() })
    }

    /// Replaces the environment variables that describe the simulated machine.
    pub fn set(&mut self, settings: &[(&'static str, &'static str)]) -> &StandIn {
        self.settings = settings.into();
        self
    }

    /// Makes the stand-in also check all PTX with NVIDIA's assembler, if that is on the `PATH`.
    pub fn with_ptxas(mut self) -> StandIn {
        let is_found = Command::new("ptxas").arg("--version").output().is_ok();
        if crate::support::found_or_skip(&test_name(), "ptxas", is_found) {
            self.settings.push(("FAKE_CUDA_PTXAS", "ptxas"));
        }
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (mut command, others) = (Command::new(program), env::var_os("LD_LIBRARY_PATH").unwrap_or_default());
        let folders = [self.folder.path().into()].into_iter().chain(env::split_paths(&others));
        command.env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap());
        // The stand-in lacks the instructions of the tensor cores.
        command.env("SPARSEC_GPU", "sm_75");
        command.current_dir(self.folder.path()).envs(self.settings.iter().copied());
        command
    }

    /// Runs `sparsec` on a file that holds `source`, and returns its output or its error. `command_line` starts with
    /// the subcommand.
    pub fn sparsec(&self, source: &str, command_line: &str) -> Result<String, String> {
        fs::write(self.path("k.sparse"), source).unwrap();
        let mut command_line = command_line.split_whitespace();
        let mut command = self.command(env!("CARGO_BIN_EXE_sparsec"));
        let output = command.args(command_line.next()).arg("k.sparse").args(command_line).output().unwrap();
        let [text, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        // The stand-in prints each misuse, even one whose error code is dropped.
        match output.status.code() {
            Some(0) if error.is_empty() => Ok(text),
            Some(1) if !error.contains("fake ") => Err(error),
            _ => panic!("{source}\n{command:?} ended with {}:\n{error}", output.status),
        }
    }

    #[track_caller]
    pub fn assert_prints(&self, source: &str, command_line: &str, expected: &str) {
        let text =
            self.sparsec(source, command_line).unwrap_or_else(|error| panic!("{source}\n{command_line}\n{error}"));
        assert!(text.contains(expected), "{source}\n`{expected}` is not in:\n{text}");
    }

    #[track_caller]
    pub fn assert_fails(&self, source: &str, command_line: &str, expected: &[&str]) {
        let error = self.sparsec(source, command_line).expect_err(source);
        assert!(
            expected.iter().all(|phrase| error.contains(phrase)),
            "{source}\n{expected:?} are not all in:\n{error}"
        );
    }
}
