//! Reads and writes tensor files. The file formats themselves are in the runtime's `io::files`.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use sparsec_accelerators::stonne;
use sparsec_runtime::io::files;

use super::wrap;
use crate::{Error, Result, Tensor};

/// How to read a file whose contents are ambiguous. Error messages refer to these options by the names that the command
/// gives them: `--index-base`, `--header` and `--mirror`.
#[derive(Clone, Default)]
pub struct ReadOptions {
    choices: files::ReadOptions,
    listener: Option<Arc<WarningListener>>,
}

type WarningListener = dyn Fn(&str) + Send + Sync;

impl fmt::Debug for ReadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.choices.fmt(f)
    }
}

impl ReadOptions {
    /// The default options, with which everything is inferred from the file.
    pub fn new() -> ReadOptions {
        ReadOptions::default()
    }

    /// Sets whether the coordinates in a `.mtx` or `.tns` file start at 0. By default they start at 1, except in a
    /// `.tns` file that has a coordinate of 0.
    pub fn zero_based(mut self, is_zero_based: bool) -> ReadOptions {
        self.choices.is_zero_based = Some(is_zero_based);
        self
    }

    /// Sets whether a `.tns` file starts with a header.
    pub fn header(mut self, has_header: bool) -> ReadOptions {
        self.choices.has_header = Some(has_header);
        self
    }

    /// Sets whether each entry `(i, j)` of a `.mtx` file that declares a symmetry also implies the entry `(j, i)`.
    pub fn mirror(mut self, mirrors: bool) -> ReadOptions {
        self.choices.mirrors = Some(mirrors);
        self
    }

    /// Calls `listener` with each warning about the file. These are the warnings that the command prints.
    ///
    /// ```
    /// # use sparsec::{ReadOptions, Tensor};
    /// let (sender, warnings) = std::sync::mpsc::channel();
    /// let options = ReadOptions::new().on_warning(move |warning| sender.send(warning.to_string()).unwrap());
    /// Tensor::read_with("tests/command/inputs/zero-based.tns", &options)?;
    /// assert!(warnings.try_recv().unwrap().contains("read as 0-based"));
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn on_warning(self, listener: impl Fn(&str) + Send + Sync + 'static) -> ReadOptions {
        ReadOptions { listener: Some(Arc::new(listener)), ..self }
    }
}

/// Reads a tensor file, or one matrix of a folder of STONNE's files.
pub(crate) fn read_any(
    path: &Path,
    options: files::ReadOptions,
    warn: &mut dyn FnMut(String),
) -> sparsec_runtime::Result<sparsec_runtime::Tensor<'static>> {
    stonne::read(path).unwrap_or_else(|| files::read_with(path, options, warn))
}

impl Tensor<'_> {
    /// Reads a `.mtx`, `.tns`, `.smtx`, `.npy` or `.npz` file, or `FILE.safetensors:TENSOR`. The tensor has the format
    /// and the element type that the file has.
    pub fn read(path: impl AsRef<Path>) -> Result<Tensor<'static>> {
        Tensor::read_with(path, &ReadOptions::new())
    }

    /// Reads a file as [`Tensor::read`] does, with `options` to settle what is ambiguous in it.
    pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Tensor<'static>> {
        wrap(read_any(path.as_ref(), options.choices, &mut |warning| {
            options.listener.iter().for_each(|listener| listener(&warning))
        }))
    }

    /// Writes a `.mtx`, `.tns`, `.npy` or `.npz` file. If that fails, an existing file is left as it was.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        files::stage(path.as_ref(), &self.0).and_then(files::Staged::commit).map_err(Error::runtime)
    }
}
