//! Tests the exact contents of the files that are exported for STONNE, and reading matrices back from such files.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha512};
use sparsec_accelerators::simulator::{Accelerator, MachineDescription};
use sparsec_accelerators::stonne;
use sparsec_dialects::{Encoding, Scalar};
use sparsec_runtime::{Buffer, Entries, Tensor};

/// The dense row-major values of the 3 x 2 left factor, and then of the 2 x 3 right factor.
const A: [f32; 6] = [1.0, 2.0, 0.0, 0.0, -2.0, 0.0];
const B: [f32; 6] = [0.0, 0.0, 0.5, 4.0, 0.0, 1.0];
/// The names that files have for the inner product, the outer product and Gustavson's dataflow.
const STEMS: [&str; 3] = ["bitmapSpMSpM", "outerproduct", "gustavsons"];

fn csr(shape: [usize; 2], values: [f32; 6]) -> Tensor<'static> {
    let by_rows = Encoding::built_in("csr", 2).unwrap();
    Tensor::dense(&shape, Buffer::from_vec(values.into())).unwrap().convert(Scalar::F32, &by_rows).unwrap()
}

/// Exports `a` times `B`.
fn export(folder: &Path, prefix: &str, a: &Tensor, dataflow: &str) {
    let changes = [("dataflow".into(), dataflow.into())];
    let machine = MachineDescription::load(Accelerator::Flexagon, Some("reference"), &changes).unwrap();
    stonne::export(folder, prefix, [a, &csr([2, 3], B)], machine.unit().unwrap()).unwrap();
}

/// A folder with `A` times `B` in all three dataflows, under the prefix `k`.
fn exported() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    export(folder.path(), "k", &csr([3, 2], A), "auto");
    folder
}

/// Reads the matrix `place:letter`, and returns its dense values or the error message.
fn read(place: &Path, letter: char) -> Result<Vec<f32>, String> {
    let matrix =
        stonne::read(format!("{}:{letter}", place.display()).as_ref()).unwrap().map_err(|error| error.to_string())?;
    Ok(matrix.convert(Scalar::F32, &Encoding::dense(2)).unwrap().values().as_slice().unwrap().into())
}

#[test]
fn each_dataflow_has_its_own_order() {
    let folder = exported();
    let text = |name: &str| fs::read_to_string(folder.path().join(format!("k_{name}"))).unwrap();
    let image = |values: [f32; 6]| values.map(|value| format!("{},", value.to_bits())).concat() + "0";
    assert_eq!(text("outerproduct_gemm_mem.ini"), image([1.0, -2.0, 2.0, 0.5, 4.0, 1.0]));
    assert_eq!(text("gustavsons_gemm_mem.ini"), image([1.0, 2.0, -2.0, 0.5, 4.0, 1.0]));
    assert_eq!(text("bitmapSpMSpM_gemm_mem.ini"), image([1.0, 2.0, -2.0, 4.0, 0.5, 1.0]));
    let pointers = |stem: &str| {
        ["rowpointerA", "colpointerA", "rowpointerB", "colpointerB"]
            .map(|array| text(&format!("{stem}_gemm_{array}.in")))
    };
    assert_eq!(pointers("outerproduct"), ["0,2,3", "0,2,0", "0,1,3", "2,0,2"]);
    assert_eq!(pointers("gustavsons"), ["0,2,2,3", "0,1,0", "0,1,3", "2,0,2"]);
    assert_eq!(
        ["A", "B"].map(|letter| text(&format!("bitmapSpMSpM_gemm_bitmap{letter}.in"))),
        ["1,1,0,0,1,0", "0,0,1,1,0,1"]
    );
    let graph = text("outerproduct_gemm_graph.py");
    assert!(
        graph.contains(r#""stonne_matrix_b_dram_address": 12"#)
            && graph.contains(r#""stonne_matrix_c_dram_address": 24"#)
    );
    for (key, dense) in [("a_hash", A), ("b_hash", B)] {
        let hash = Sha512::digest(dense.map(f32::to_ne_bytes).concat());
        let digits: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        assert!(graph.contains(&format!(r#""{key}": "{digits}""#)), "{graph}");
    }
    assert!(text("gustavsons_gemm_config.cfg").contains(r#"controller_type = "GUSTAVSONS_GEMM""#));
}

#[test]
fn a_moved_folder_gives_its_factors_and_each_result() {
    let (old, parent) = (exported(), tempfile::tempdir().unwrap());
    let folder = parent.path().join("moved");
    fs::rename(old.path(), &folder).unwrap();
    for (stem, result) in
        STEMS.into_iter().zip(["8.0,0.0,2.5,0.0,0.0,0.0,0.0,0.0,-1.0,", "8.0,2.5,-1.0,", "8,\r\n2.5,-1,0,0,-nan,7,0,0"])
    {
        let graph = folder.join(format!("k_{stem}_gemm_graph.py"));
        fs::write(folder.join(format!("k_{stem}_gemm_result.out")), result).unwrap();
        assert_eq!([read(&graph, 'A'), read(&graph, 'B')], [Ok(A.into()), Ok(B.into())]);
        assert_eq!(read(&graph, 'C'), Ok(vec![8.0, 0.0, 2.5, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0]));
    }
    assert_eq!(read(&folder, 'A'), Ok(A.into()));
    assert!(read(&folder, 'C').unwrap_err().contains("it could mean any of"));
}

#[test]
fn exporting_other_factors_sets_the_old_graphs_and_results_aside() {
    let (coordinates, values) =
        (vec![vec![0, 0, 1, 2], vec![0, 1, 0, 0]], Buffer::from_vec(vec![1f32, 2.0, 0.0, -2.0]));
    let stored_zero =
        Entries { shape: vec![3, 2], coordinates, values }.into_tensor(&Encoding::built_in("csr", 2).unwrap());
    let cases = [
        ("k", csr([3, 2], A), true),
        ("other", csr([3, 2], B), true),
        ("k", csr([3, 2], A.map(|value| 2.0 * value)), false),
        ("k", stored_zero.unwrap(), false),
    ];
    for (prefix, a, is_kept) in cases {
        let folder = exported();
        let paths = |end: &str| STEMS.map(|stem| folder.path().join(format!("k_{stem}_gemm_{end}")));
        paths("result.out").iter().for_each(|path| fs::write(path, "8,2.5,-1").unwrap());
        export(folder.path(), prefix, &a, "outer");
        assert_eq!(paths("result.out").map(|path| path.exists()), [is_kept; 3]);
        assert_eq!(paths("graph.py").map(|path| path.exists()), [is_kept, true, is_kept]);
        let old = folder.path().join(if is_kept { "" } else { "earlier-1" }).join("k_gustavsons_gemm_graph.py");
        assert_eq!(
            [read(&old, 'A'), read(&old, 'C').map(|product| product[..3].into())],
            [Ok(A.into()), Ok(vec![8.0, 0.0, 2.5])]
        );
    }
}

#[test]
fn an_edited_graph_may_have_comments_but_must_not_contradict_itself() {
    let folder = exported();
    let path = folder.path().join("k_gustavsons_gemm_graph.py");
    let (graph, line) = (fs::read_to_string(&path).unwrap(), r#""stonne_matrix_b_dram_address": 12"#);
    let edited = |new: &str| {
        fs::write(&path, graph.replace(line, new)).unwrap();
        read(&path, 'B')
    };
    let (expected, old) = (edited(line), line.replace("12", "8"));
    assert!(expected.is_ok());
    for new in [format!("# {old},\n{line}"), format!("{line} # bytes\n"), line.replace('"', "'")] {
        assert_eq!(edited(&new), expected, "{new}");
    }
    let error = edited(&format!("{old},\n{line}")).unwrap_err();
    assert!(error.contains("`stonne_matrix_b_dram_address` as both `8` and `12`"), "{error}");
    let error = edited(&line.replace("12", "16")).unwrap_err();
    assert!(error.contains("3 values from `stonne_matrix_b_dram_address` on would pass"), "{error}");
}

#[test]
fn a_result_must_fit_the_pattern_of_its_factors() {
    let product = |stem: &str, result: &str| {
        let folder = exported();
        fs::write(folder.path().join(format!("k_{stem}_gemm_result.out")), result).unwrap();
        read(folder.path(), 'C')
    };
    let misfits = [
        ("bitmapSpMSpM", "8,0,2.5,0,7,0,0,0,-1", "item 5 is 7, but their product has no entry at (1, 1)"),
        ("bitmapSpMSpM", "8,2.5,-1,0,0,0,0,0,0", "item 2 is 2.5, but their product has no entry at (0, 1)"),
        // These three results have a dense layout, a duplicated entry and a missing entry, in that order.
        ("outerproduct", "8,0,2.5,0,0,0,0,0,-1", "item 2 is 0, where their product has 2.5 at (0, 2)"),
        ("gustavsons", "8,2,0.5,-1,0,0,0,0,0", "the non-zeros run to item 4, where it has 3 entries"),
        ("gustavsons", "8,-1,0,0,0,0,0,0,0", "item 2 is -1"),
    ];
    for (stem, result, reason) in misfits {
        let error = product(stem, result).unwrap_err();
        assert!(error.contains("result.out does not fit the factors' pattern") && error.contains(reason), "{error}");
    }
    // A result that fits the pattern is accepted even if a value is wrong. Comparing the values is up to the user.
    for (stem, result) in STEMS.into_iter().zip(["9,0,2.5,0,-0.0,0,0,0,-1", "9,2.5,-1", "9,2.5,-1,0,0,0,0,0,0"]) {
        assert_eq!(product(stem, result), Ok(vec![9.0, 0.0, 2.5, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0]));
    }
}

#[test]
fn a_damaged_file_is_named() {
    let damages = [
        ("gustavsons", "mem.ini", "1,2", "has 2 numbers, but needs 7"),
        ("gustavsons", "mem.ini", "1,,3,4,5,6,0", "has 6 numbers, but needs 7"),
        ("gustavsons", "mem.ini", "1;2", "item 1 is `1;2`, but it must list `u32`s with commas between"),
        ("gustavsons", "colpointerA.in", "0,x,0", "item 2 is `x`"),
        ("gustavsons", "colpointerA.in", "0,1", "colpointerA.in has 2 numbers, but needs 3"),
        ("outerproduct", "rowpointerB.in", "0,1", "rowpointerB.in has 2 numbers, but needs 3"),
        ("outerproduct", "result.out", "8,2.5,-1,4", "has 4 numbers, but needs 9, or just the product's 3 entries"),
        ("bitmapSpMSpM", "result.out", "0,0,0,0,0,0,0,0,0,0", "has 10 numbers, but needs 9"),
        ("outerproduct", "colpointerA.in", "0,9,0", "9"),
        ("bitmapSpMSpM", "bitmapA.in", "1,1,0", "must hold 3 x 2 numbers"),
    ];
    for (stem, end, contents, reason) in damages {
        let folder = exported();
        fs::write(folder.path().join(format!("k_{stem}_gemm_{end}")), contents).unwrap();
        let error = read(&folder.path().join(format!("k_{stem}_gemm_graph.py")), 'C').unwrap_err();
        assert!(error.contains(reason) && error.contains(stem), "{error}");
    }
}
