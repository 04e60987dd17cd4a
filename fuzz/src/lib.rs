//! The checks that the fuzz targets share: any file must give either an error or a valid tensor, and never a panic.

use std::fs;
use std::sync::LazyLock;

use sparsec_runtime::analysis::PatternStatistics;
use sparsec_runtime::io::files;
use sparsec_runtime::io::picture::{PanelSize, Picture, Shading};
use sparsec_runtime::tensor::prune::Pruning;
use sparsec_runtime::{Result, Tensor, set_max_memory};
use tempfile::TempDir;

/// The memory budget, in bytes. A request for more must give an error, and not be allocated.
pub const BUDGET: usize = 256 << 20;

/// Pruning is checked only on tensors with at most this many elements, since it rightly takes time for every row, even
/// an empty one.
const MAX_PRUNED_ELEMENTS: usize = 1 << 12;

fn read(extension: &str, bytes: &[u8]) -> Result<Tensor<'static>> {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("there is a temporary folder"));
    let path = FOLDER.path().join("input").with_extension(extension);
    fs::write(&path, bytes).expect("the folder can be written");
    files::read(&path)
}

/// Checks that reading the file gives an error or a valid tensor, and that the tensor can be analysed, drawn and
/// pruned.
pub fn check_file(extension: &str, bytes: &[u8]) {
    set_max_memory(Some(BUDGET));
    let found = read(extension, bytes);
    // Lines that end in CR bypass the readers' fast path, and must give the same result.
    if bytes.is_ascii() && !bytes.contains(&b'\r') {
        let other =
            read(extension, &Vec::from_iter(bytes.iter().map(|&byte| if byte == b'\n' { b'\r' } else { byte })));
        let parts = |tensor: &Tensor| {
            (tensor.shape().to_vec(), Vec::from_iter(tensor.arrays().map(|array| array.as_bytes().to_vec())))
        };
        assert_eq!(found.as_ref().map(parts), other.as_ref().map(parts));
    }
    let Ok(tensor) = found else { return };
    tensor.validate().expect("a tensor that was read is valid");
    _ = PatternStatistics::of(&tensor);
    let mut picture = Picture::new(Shading::Magnitudes, PanelSize::Characters(8));
    picture.add("", &tensor).into_iter().for_each(|()| drop(picture.text()));
    if tensor.shape().iter().map(|&size| size.max(1) as f64).product::<f64>() <= MAX_PRUNED_ELEMENTS as f64 {
        let share = |block| Pruning::Density { density: 0.4, block };
        for pruning in [share(None), share(Some([2, 3])), Pruning::Groups { kept: 2, group: 4 }] {
            let pruned = pruning.apply(&tensor).and_then(|pruned| pruning.pack(pruned.entries));
            pruned.iter().for_each(|tensor| tensor.validate().expect("a pruned tensor is valid"));
        }
    }
}
