//! `convert`, `prune` and `spy`: the commands that make a file from others.

use std::io::Write;

use sparsec_runtime::Tensor;
use sparsec_runtime::io::files::{self, Staged};
use sparsec_runtime::io::picture::{Picture, Room, Shown};
use sparsec_runtime::system::progress::ProgressJob;
use sparsec_runtime::tensor::prune::{Pruned, Pruning, pack_plainly};

use super::failure::{Failure, Outcome};
use super::summary::{points, rounded};
use super::tensor_options::{ConvertOptions, PruneOptions, SpyOptions};

const PIXELS: usize = 512;

/// The widest that a panel is drawn in a terminal, and what its frame and the gap to the next take.
const CHARACTERS: usize = 64;
const FRAME: usize = 4;

impl ConvertOptions {
    fn read(&self) -> Outcome<Tensor<'static>> {
        // Every format that is written holds a matrix, so a wrong name need not wait for a long read.
        files::check_writable(&self.output, 2)?;
        let tensor = self.reading.read(&self.input)?;
        Ok(if self.transpose { tensor.transposed().map_err(|error| error.at(self.input.display()))? } else { tensor })
    }

    fn write(&self, tensor: &Tensor<'static>) -> Outcome<()> {
        let encoding = match &self.format {
            Some(format) => {
                format.encoding(tensor.shape().len()).map_err(|fault| Failure::usage(format!("`--format`: {fault}")))?
            }
            None => tensor.encoding().clone(),
        };
        let stored = tensor.convert(self.element.unwrap_or(tensor.element()), &encoding);
        Ok(files::stage(&self.output, &stored.map_err(|error| error.at(self.input.display()))?)?.commit()?)
    }
}

pub fn convert(options: &ConvertOptions) -> Outcome<String> {
    options.write(&options.read()?).map(|()| String::new())
}

pub fn prune(PruneOptions { density, block, nm, files }: &PruneOptions) -> Outcome<String> {
    let pruning = match *nm {
        Some([kept, group]) => Pruning::Groups { kept, group },
        None => Pruning::Density { density: density.expect("one of the two is required"), block: *block },
    };
    pruning.check().map_err(Failure::usage)?;
    let (tensor, job) = (files.read()?, ProgressJob::start("pruning", None));
    let Pruned { entries, norm_kept } = pruning.apply(&tensor).map_err(|error| error.at(files.input.display()))?;
    let (kept, all) = (entries.values.len(), points(&tensor));
    drop(tensor);
    // No file format has groups, so the zeros that fill them would be entries.
    let pruned = if nm.is_some() || files.format.is_some() { pack_plainly(entries) } else { pruning.pack(entries) };
    drop(job);
    files.write(&pruned.map_err(|error| error.at(files.output.display()))?)?;
    let (output, density) = (files.output.display(), rounded(kept as f64 / all.max(1.0), 3));
    Ok(format!("{output}: kept {kept} entries, density {density}, and {:.2}% of the norm\n", 100.0 * norm_kept))
}

pub fn spy(SpyOptions { files, output, magnitudes, size, reading }: &SpyOptions) -> Outcome<String> {
    let is = |extension: &str| {
        output.as_ref().and_then(|path| path.extension()).is_some_and(|own| own.eq_ignore_ascii_case(extension))
    };
    let room = match (output, size.map(usize::from)) {
        (Some(path), _) if !is("png") && !is("svg") => {
            return Err(Failure::fault(format!("{}: unknown file extension; expected .png or .svg", path.display())));
        }
        (Some(_), size) => Room::Pixels(size.unwrap_or(PIXELS)),
        (None, size) => {
            let width = usize::from(console::Term::stdout().size().1);
            Room::Characters(size.unwrap_or((width / files.len()).saturating_sub(FRAME).clamp(8, CHARACTERS)))
        }
    };
    let mut picture = Picture::new(if *magnitudes { Shown::Magnitudes } else { Shown::Pattern }, room);
    for path in files {
        picture.add(&path.display().to_string(), &reading.read(path)?).map_err(|error| error.at(path.display()))?;
    }
    let Some(path) = output else { return Ok(picture.text()) };
    let staged = Staged::write(path, |out| match is("png") {
        true => picture.write_png(out),
        false => Ok(out.write_all(picture.svg().as_bytes())?),
    });
    staged.map_err(|error| error.at(path.display()))?.commit()?;
    Ok(String::new())
}
