//! `convert`, `prune` and `spy`: the commands that read tensor files, and write a new tensor file or a picture.

use std::io::Write;

use sparsec_runtime::Tensor;
use sparsec_runtime::io::files::{self, Staged};
use sparsec_runtime::io::picture::{PanelSize, Picture, Shading};
use sparsec_runtime::system::progress::ProgressJob;
use sparsec_runtime::tensor::prune::{Pruned, Pruning, pack_unstructured};

use super::error::{CommandError, CommandResult};
use super::summary::{element_count, format_significant};
use super::tensor_options::{ConvertOptions, PruneOptions, SpyOptions};

/// The default for the longer side of each tensor's panel in a picture file.
const DEFAULT_PIXELS: usize = 512;

/// The largest width of each tensor's panel in a terminal, unless `--size` is given.
const MAX_CHARACTERS: usize = 64;
/// The characters that a panel's frame and the gap to the next panel take.
const FRAME_CHARACTERS: usize = 4;

/// Reads the input file, and transposes it if `options` say so.
fn read_input(options: &ConvertOptions) -> CommandResult<Tensor<'static>> {
    // Check the output's name before a possibly long read. The rank is not known yet, but every file format takes
    // rank 2.
    files::check_writable(&options.output, 2)?;
    let tensor = options.reading.read(&options.input)?;
    Ok(if options.transpose { tensor.transposed().map_err(|error| error.at(options.input.display()))? } else { tensor })
}

/// Converts `tensor` to the format and the element type in `options`, and writes the output file.
fn write_output(options: &ConvertOptions, tensor: &Tensor<'static>) -> CommandResult<()> {
    let encoding = match &options.format {
        Some(format) => format
            .encoding(tensor.shape().len())
            .map_err(|fault| CommandError::usage(format!("`--format`: {fault}")))?,
        None => tensor.encoding().clone(),
    };
    let stored = tensor.convert(options.element.unwrap_or(tensor.element()), &encoding);
    Ok(files::stage(&options.output, &stored.map_err(|error| error.at(options.input.display()))?)?.commit()?)
}

pub fn convert(options: &ConvertOptions) -> CommandResult<String> {
    write_output(options, &read_input(options)?).map(|()| String::new())
}

pub fn prune(PruneOptions { density, block, nm, files }: &PruneOptions) -> CommandResult<String> {
    let pruning = match *nm {
        Some([kept, group]) => Pruning::Groups { kept, group },
        None => Pruning::Density { density: density.expect("one of the two is required"), block: *block },
    };
    pruning.check().map_err(CommandError::usage)?;
    let (tensor, job) = (read_input(files)?, ProgressJob::start("pruning", None));
    let Pruned { entries, norm_kept } = pruning.apply(&tensor).map_err(|error| error.at(files.input.display()))?;
    let (kept, elements) = (entries.values.len(), element_count(&tensor));
    drop(tensor);
    // No file format has N:M groups, so the zeros that pad the groups would be written as entries. Pack without
    // structure then, and also when `--format` will convert the result anyway.
    let pruned =
        if nm.is_some() || files.format.is_some() { pack_unstructured(entries) } else { pruning.pack(entries) };
    drop(job);
    write_output(files, &pruned.map_err(|error| error.at(files.output.display()))?)?;
    let (output, density) = (files.output.display(), format_significant(kept as f64 / elements.max(1.0), 3));
    Ok(format!("{output}: kept {kept} entries, density {density}, and {:.2}% of the norm\n", 100.0 * norm_kept))
}

pub fn spy(SpyOptions { files, output, magnitudes, size, reading }: &SpyOptions) -> CommandResult<String> {
    let has_extension = |extension: &str| {
        output.as_ref().and_then(|path| path.extension()).is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
    };
    let panel_size = match (output, size.map(usize::from)) {
        (Some(path), _) if !has_extension("png") && !has_extension("svg") => {
            return Err(CommandError::new(format!(
                "{}: unknown file extension; expected .png or .svg",
                path.display()
            )));
        }
        (Some(_), size) => PanelSize::Pixels(size.unwrap_or(DEFAULT_PIXELS)),
        (None, size) => {
            let width = usize::from(console::Term::stdout().size().1);
            PanelSize::Characters(
                size.unwrap_or((width / files.len()).saturating_sub(FRAME_CHARACTERS).clamp(8, MAX_CHARACTERS)),
            )
        }
    };
    let mut picture = Picture::new(if *magnitudes { Shading::Magnitudes } else { Shading::Pattern }, panel_size);
    for path in files {
        picture.add(&path.display().to_string(), &reading.read(path)?).map_err(|error| error.at(path.display()))?;
    }
    let Some(path) = output else { return Ok(picture.text()) };
    let staged = Staged::write(path, |out| match has_extension("png") {
        true => picture.write_png(out),
        false => Ok(out.write_all(picture.svg().as_bytes())?),
    });
    staged.map_err(|error| error.at(path.display()))?.commit()?;
    Ok(String::new())
}
