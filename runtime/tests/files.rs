//! Tests reading and writing each file format: valid files, malformed ones, round trips, and how outputs replace
//! existing files.

mod common;

use std::fs;
use std::io::{Cursor, Write};

use common::{assert_holds, assert_refused, dense, entries, named, read, spelled, stored};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec_dialects::{Encoding, Scalar};
use sparsec_runtime::io::files;
use sparsec_runtime::{Buffer, ErrorKind, Result, Tensor, random};

/// The bytes of `tensor` when it is written to a file with this `name`.
fn written(name: &str, tensor: &Tensor) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    files::stage(&folder.path().join(name), tensor).unwrap().commit().unwrap();
    fs::read(folder.path().join(name)).unwrap()
}

fn mtx(kind: &str, body: &str) -> Result<Tensor<'static>> {
    read("a.mtx", format!("%%MatrixMarket matrix {kind}\n{body}"))
}

fn npy(dtype: &str, order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let fortran = if order == "F" { "True" } else { "False" };
    let header = format!("{{'descr': '{dtype}', 'fortran_order': {fortran}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// Builds and reads a compressed `.npz` archive of `i8` arrays, each given as its name, its shape and its values. If
/// `format` is empty, the archive has no such member.
fn npz(format: &str, arrays: &[(&str, &str, &[i8])]) -> Result<Tensor<'static>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let members = arrays.iter().map(|&(name, shape, data)| (name, npy("|i1", "C", shape, bytemuck::cast_slice(data))));
    let format =
        (!format.is_empty()).then(|| ("format", npy(&format!("|S{}", format.len()), "C", "", format.as_bytes())));
    for (name, bytes) in members.chain(format) {
        archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    read("a.npz", archive.finish().unwrap().into_inner())
}

#[test]
fn matrix_market_layouts_and_symmetries() {
    assert_holds(mtx("coordinate real general", "2 2 3\n2 1 1\n1 2 5\n2 1 2"), &[2, 2], &[0.0, 5.0, 3.0, 0.0]);
    assert_holds(mtx("coordinate pattern symmetric", "2 2 2\n1 1\n2 1"), &[2, 2], &[1.0, 1.0, 1.0, 0.0]);
    assert_holds(mtx("coordinate real hermitian", "2 2 1\n1 2 7"), &[2, 2], &[0.0, 7.0, 7.0, 0.0]);
    assert_holds(mtx("coordinate integer skew-symmetric", "2 2 1\n2 1 4.0"), &[2, 2], &[0.0, -4.0, 4.0, 0.0]);
    assert_holds(mtx("coordinate real general", "0 3 0"), &[0, 3], &[]);
    assert_holds(mtx("array integer general", "2 3\n1\n2\n3\n4\n5\n6"), &[2, 3], &[1.0, 3.0, 5.0, 2.0, 4.0, 6.0]);
    assert_holds(mtx("array real symmetric", "2 2\n1\n2\n3"), &[2, 2], &[1.0, 2.0, 2.0, 3.0]);
    assert_holds(mtx("array real skew-symmetric", "2 2\n2"), &[2, 2], &[0.0, -2.0, 2.0, 0.0]);
    assert_holds(read("a.mm", "%%MatrixMarket vector coordinate real general\n2 1\n2 9"), &[2], &[0.0, 9.0]);
    assert_holds(read("a.ttx", "%%MatrixMarket tensor array real general\n1 1 1\n9"), &[1, 1, 1], &[9.0]);
}

#[test]
fn matrix_market_spellings() {
    let text = "\u{feff}%%MATRIXMARKET Matrix ARRAY Real General\r\n\
                % é\r\n\r\n5\t1\r\n+1.5\r1.5D+02\n .5 \n-Inf\n1e2";
    assert_holds(read("A.MTX", text), &[5, 1], &[1.5, 150.0, 0.5, f64::NEG_INFINITY, 100.0]);
    assert!(dense(&mtx("array real general", "1 1\nNaN").unwrap())[0].is_nan());
}

#[test]
fn malformed_matrix_market() {
    let general = |body| mtx("coordinate real general", body);
    assert_refused(general("3 3 1\r\n\r\n4711 1 2"), "a.mtx: line 4: coordinate `4711` is out of range");
    assert_refused(general("3 3 1\n1 -2 2"), "coordinate `-2`");
    assert_refused(general("3 3 1\n0 1 2"), "0-based");
    assert_refused(general("3 3 1\n1 1 2x"), "line 3: `2x` is not a number");
    assert_refused(general("3 3 1\n1 1 1e310"), "`1e310`");
    assert_refused(general("3 3 1\n1 1"), "expected 2 coordinates and a value, found `1 1`");
    assert_refused(general("3 3 1\n1 1 1 1"), "found `1 1 1 1`");
    assert_refused(general("3 3 1\n1 1 1\n2 2 2"), "line 4: there are more entries than the 1");
    assert_refused(
        general("3 3 999999999999999\n1 1 1"),
        "declares 999999999999999 entries, but the file ends after 1",
    );
    assert_refused(general("3 -3 1"), "`-3` is not a size");
    assert_refused(general("3 3"), "2 sizes and a count");
    assert_refused(general(""), "ends before");
    assert_refused(mtx("array real general", "1000000 1000000\n1"), "ends after 1");
    assert_refused(mtx("array real symmetric", "2 3"), "square");
    assert_refused(mtx("array integer general", "1 1\n2.5"), "`2.5` is not an integer");
    assert_refused(mtx("coordinate reel general", "1 1 0"), "`reel`");
    assert_refused(read("a.mtx", "1 1 0"), "expected a banner");
}

#[test]
fn tns_headers() {
    let tns = |text: &str| read("a.tns", text);
    for header in ["", "# note\n", "2\n2 2\n", "2 2\n2 2\n", "# note\n2 2\n2 2\n"] {
        assert_holds(tns(&format!("{header}1 2 3\n2 1 4.5")), &[2, 2], &[0.0, 3.0, 4.5, 0.0]);
    }
    assert_holds(tns("# x\n1 1\n3\n2 7"), &[3], &[0.0, 7.0, 0.0]);
    assert_holds(tns("# x\n1 0\n2"), &[2], &[0.0, 0.0]);
    assert_holds(tns("# x\n2 0\n1 2"), &[1, 2], &[0.0, 0.0]);
    assert_holds(tns("# x\n0 1\n\n2.5"), &[], &[2.5]);
    assert_holds(tns("# x\n0 0\n"), &[], &[0.0]);
    assert_holds(tns("2 1\n3 4\n1 5"), &[3], &[5.0, 1.0, 4.0]);
    assert_refused(tns("2 0\n3 4"), "ambiguous");
    assert_holds(tns("1 1 2\n0 1 3"), &[2, 2], &[0.0, 3.0, 0.0, 2.0]);
    assert_holds(tns("2\n1 2\n0 1 3"), &[1, 2], &[0.0, 3.0]);
    assert_holds(tns("1.0e0 2.0e0 3.0e0"), &[1, 2], &[0.0, 3.0]);
    assert_refused(tns("2\n2 2\n1 1 1\n0 1 3\n1 2 1"), "entry 2 has 0, so the file is not 1-based, and entry 3 has 2");
    assert_refused(tns("# x\n3 2\n2 2 2\n1 1 1 1"), "declares 2 entries");
    assert_refused(tns("# x\n3 2"), "ends before the sizes");
    assert_refused(tns("3\n2 2\n"), "3 sizes");
    assert_refused(tns("99999999999 1\n1"), "rank 99999999999");
    assert_refused(tns("# x\n"), "no entries");
}

#[test]
fn npy_orders_and_types() {
    let array = |dtype, order, shape, data: &[u8]| read("a.npy", npy(dtype, order, shape, data));
    assert_holds(array("|u1", "F", "2, 3", &[1, 2, 3, 4, 5, 255]), &[2, 3], &[1.0, 3.0, 5.0, 2.0, 4.0, 255.0]);
    assert_holds(array(">i2", "C", "2,", &[255, 254, 1, 0]), &[2], &[-2.0, 256.0]);
    assert_holds(array(">f8", "C", "", &1.5f64.to_be_bytes()), &[], &[1.5]);
    assert_holds(array("<f2", "C", "1,", &[0, 0xc1]), &[1], &[-2.5]);
    assert_holds(array("<u4", "C", "1,", &[255; 4]), &[1], &[4294967295.0]);
    assert_holds(array("|b1", "C", "2,", &[7, 0]), &[2], &[1.0, 0.0]);
    assert_eq!(array("<u8", "C", "1,", &[255; 8]).unwrap().values().as_slice(), Some(&[u64::MAX][..]));
    assert_eq!(array(">c8", "C", "", &[63, 128, 0, 0, 64, 0, 0, 0]).unwrap().values().value(0).to_string(), "1.0+2.0j");
    assert_refused(array("<f4", "C", "2,", &[0; 7]), "truncated");
    assert_refused(array("<f4", "C", "1000000000000000,", &[0; 8]), "truncated");
    assert_refused(array("<f4", "C", "4294967296, 4294967296", &[]), "too many");
    assert_refused(array("<f4", "C", "1,", &[0; 8]), "more data");
    assert_refused(array("<f16", "C", "1,", &[0; 16]), "`<f16` is not supported");
    assert_refused(array("|O", "C", "1,", &[]), "pickled");
    assert_refused(array("<f4", "C", &"[".repeat(99), &[]), "nested data");
    assert_refused(read("a.npy", b"\x93NUMPY\x02\0\xff\xff\xff\xff{"), "the limit of 10000 bytes");
    assert_refused(read("a.npy", "plain text"), "not a valid .npy header");
}

#[test]
fn npz_formats() {
    let (shape, data) = (("shape", "2,", &[2, 2][..]), ("data", "2,", &[5, 7][..]));
    let compressed =
        |format, indptr, indices| npz(format, &[shape, data, ("indptr", "3,", indptr), ("indices", "2,", indices)]);
    assert_holds(compressed("csr", &[0, 2, 2], &[1, 0]), &[2, 2], &[7.0, 5.0, 0.0, 0.0]);
    assert_holds(compressed("csc", &[0, 2, 2], &[0, 1]), &[2, 2], &[5.0, 0.0, 7.0, 0.0]);
    assert_holds(
        npz("coo", &[shape, data, ("row", "2,", &[1, 1]), ("col", "2,", &[0, 0])]),
        &[2, 2],
        &[0.0, 0.0, 12.0, 0.0],
    );
    assert_holds(npz("coo", &[shape, data, ("coords", "2, 2", &[1, 0, 1, 1])]), &[2, 2], &[0.0, 7.0, 0.0, 5.0]);
    let blocks = [shape, ("data", "1, 2, 1", &[5, 7]), ("indptr", "2,", &[0, 1]), ("indices", "1,", &[1])];
    assert_holds(npz("bsr", &blocks), &[2, 2], &[0.0, 5.0, 0.0, 7.0]);
    let diagonals = [shape, ("data", "2, 2", &[1, 2, 3, 4]), ("offsets", "2,", &[1, -1])];
    assert_holds(npz("dia", &diagonals), &[2, 2], &[0.0, 2.0, 3.0, 0.0]);

    let blocks = random(&[4, 6], Scalar::F32, &Encoding::sized("bsr", &[2, 3], 2).unwrap(), 0.5, 0, 0).unwrap();
    assert!(read("a.npz", written("a.npz", &blocks)).unwrap().has_pattern_of(&blocks));

    assert_refused(compressed("csr", &[0, 1, 2], &[0, 9]), "array `indices`: coordinate 9 at index 1");
    assert_refused(compressed("csr", &[0, -1, 2], &[0, 1]), "array `indptr`: position -1 at index 1");
    assert_refused(compressed("csr", &[0, 3, 2], &[0, 1]), "decrease from 3 to 2");
    assert_refused(compressed("lil", &[0, 1, 2], &[0, 1]), "no format `lil`");
    assert_refused(npz("csr", &[shape, data]), "array `indptr`: missing");
}

#[test]
fn npz_room_after_the_last_entry_is_ignored() {
    let (shape, indices) = (("shape", "2,", &[2, 2][..]), ("indices", "3,", &[1, -9, 9][..]));
    let arrays = [shape, indices, ("indptr", "3,", &[0, 1, 1]), ("data", "3,", &[5, 9, 9])];
    assert_holds(npz("csr", &arrays), &[2, 2], &[0.0, 5.0, 0.0, 0.0]);
    assert_holds(npz("csc", &arrays), &[2, 2], &[0.0, 0.0, 5.0, 0.0]);
    let blocks = [shape, indices, ("indptr", "2,", &[0, 1]), ("data", "3, 2, 1", &[5, 7, 9, 9, 9, 9])];
    assert_holds(npz("bsr", &blocks), &[2, 2], &[0.0, 5.0, 0.0, 7.0]);
}

#[test]
fn npz_duplicates_widen_only_where_their_sum_needs_it() {
    let shape = ("shape", "2,", &[1, 1][..]);
    for (data, element, sum) in [([100, 70], Scalar::I64, 170.0), ([100, 7], Scalar::I8, 107.0)] {
        let data = ("data", "2,", &data[..]);
        let listed = npz("coo", &[shape, data, ("row", "2,", &[0, 0]), ("col", "2,", &[0, 0])]);
        let compressed = npz("csr", &[shape, data, ("indptr", "2,", &[0, 2]), ("indices", "2,", &[0, 0])]);
        for tensor in [listed, compressed].map(Result::unwrap) {
            assert_eq!((tensor.element(), dense(&tensor)), (element, vec![sum]));
        }
    }
}

#[test]
fn npz_of_pydata_keeps_its_fill_value() {
    let (data, fill) = (("data", "2,", &[0, 5][..]), ("fill_value", "", &[7][..]));
    for format in ["coo", ""] {
        let listed = |fill| npz(format, &[("shape", "2,", &[1, 3]), data, ("coords", "2, 2", &[0, 0, 0, 2]), fill]);
        assert_holds(listed(fill), &[1, 3], &[0.0, 7.0, 5.0]);
        assert_eq!(listed(("fill_value", "", &[0])).unwrap().stored(), 2);
    }
    for format in ["gcxs", ""] {
        let compressed = |shape, axes, indices| {
            npz(format, &[shape, axes, data, fill, ("indptr", "3,", &[0, 1, 2]), ("indices", "2,", indices)])
        };
        let (matrix, second) = (("shape", "2,", &[3, 2][..]), ("compressed_axes", "1,", &[1][..]));
        assert_holds(compressed(matrix, second, &[2, 0]), &[3, 2], &[7.0, 5.0, 7.0, 7.0, 0.0, 7.0]);
        let cube = compressed(("shape", "3,", &[2, 2, 2]), second, &[1, 2]);
        assert_holds(cube, &[2, 2, 2], &[7.0, 0.0, 7.0, 7.0, 7.0, 7.0, 5.0, 7.0]);
        assert_refused(compressed(matrix, ("compressed_axes", "1,", &[2]), &[0, 0]), "`compressed_axes`");
    }
    let huge = [("shape", "8,", &[127; 8][..]), ("data", "0,", &[]), ("coords", "8, 0", &[]), fill];
    assert_refused(npz("coo", &huge), "the `fill_value` 7 makes the array dense");
}

#[test]
fn text_is_written_as_documented() {
    let text = |name, tensor: &Tensor| String::from_utf8(written(name, tensor)).unwrap();
    let vector = entries([3], &[([2], 0.1), ([0], 0.0)]).pack(&named("coo", 1)).unwrap();
    assert_eq!(text("a.tns", &vector), "# extended FROSTT format\n1 2\n3\n1 0.0\n3 0.1\n");
    assert_eq!(text("a.mtx", &vector), "%%MatrixMarket matrix coordinate real general\n3 1 2\n1 1 0.0\n3 1 0.1\n");
    let matrix = Tensor::dense(&[2, 2], Buffer::borrowed(&[1, 0, 3, 4])).unwrap();
    assert_eq!(text("a.mtx", &matrix), "%%MatrixMarket matrix array integer general\n2 2\n1\n3\n0\n4\n");
    assert_eq!(text("a.tns", &matrix), "# extended FROSTT format\n2 3\n2 2\n1 1 1\n2 1 3\n2 2 4\n");
}

#[test]
fn every_format_round_trips() {
    let encodings = ["dense", "csr", "csc", "dcsc", "coo"].map(|name| named(name, 2));
    let others =
        [named("dense", 0), named("coo", 1), named("csr", 3), spelled("dd", &[1, 0]), spelled("cdc", &[2, 0, 1])];
    for (seed, encoding) in encodings.iter().chain(&others).enumerate() {
        for element in [Scalar::F32, Scalar::F64, Scalar::I32, Scalar::I64] {
            for (sizes, density) in [([5, 7, 3], 0.6), ([2, 2, 2], 0.0), ([0, 4, 1], 1.0)] {
                let shape = &sizes[..encoding.rank()];
                let tensor = random(shape, element, encoding, density, u64::MAX, seed as u64).unwrap();
                for name in ["a.npy", "a.tns", "a.npz", "a.mtx", "a.tns.gz"] {
                    if files::check_writable(name.as_ref(), shape.len()).is_err() {
                        continue;
                    }
                    let mut back = read(name, written(name, &tensor)).unwrap();
                    if back.shape().len() > shape.len() {
                        back = back.reshaped_to_vector().unwrap();
                    }
                    assert_eq!(back.shape(), shape);
                    assert!(encoding.is_dense() || name == "a.npy" || back.stored() == tensor.stored());
                    let bits = |tensor: &Tensor| written("b.npy", &tensor.convert(element, tensor.encoding()).unwrap());
                    assert_eq!(bits(&back), bits(&tensor), "{name}: {element} {shape:?} {encoding}");
                }
            }
        }
    }
}

#[test]
fn awkward_values_and_sizes_survive() {
    // The first value's shortest text rounds to a neighbouring `f32` if it is parsed as an `f64` and then narrowed.
    let values = [7.038531e-26f32, f32::MAX, f32::MIN_POSITIVE / 8.0, -0.0, f32::INFINITY];
    let tensor = Tensor::dense(&[5, 1], Buffer::borrowed(&values)).unwrap();
    let back = read("a.mtx", written("a.mtx", &tensor)).unwrap().convert(Scalar::F32, &Encoding::dense(2)).unwrap();
    let bits = |values: &[f32]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
    assert_eq!(bits(back.values().as_slice().unwrap()), bits(&values));

    let huge = entries([5_000_000_000; 2], &[([4_999_999_999, 1], 1e300)]).pack(&named("dcsr", 2)).unwrap();
    for name in ["a.mtx", "a.tns", "a.npz"] {
        assert_eq!(stored(&read(name, written(name, &huge)).unwrap()), stored(&huge));
    }
}

#[test]
fn damaged_files_give_an_error_or_a_valid_tensor() {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(3);
    let tensor = random(&[4, 5], Scalar::F32, &named("csr", 2), 0.4, 0, 0).unwrap();
    for name in ["a.npy", "a.tns", "a.npz", "a.mtx", "a.mtx.gz"] {
        let whole = written(name, &tensor);
        for _ in 0..500 {
            let mut bytes = whole.clone();
            let position = generator.random_range(0..bytes.len());
            match generator.random_range(0..3) {
                0 => bytes.truncate(position),
                1 => bytes[position] = generator.random(),
                _ => bytes[position] = b"09 -\n"[generator.random_range(0..5)],
            }
            match read(name, bytes) {
                Ok(tensor) => tensor.validate().unwrap(),
                Err(error) => assert!(error.message.contains(name), "{error}"),
            }
        }
    }
}

#[test]
fn paths_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    let scalar = Tensor::dense(&[], Buffer::borrowed(&[1.0])).unwrap();
    assert_refused(files::check_writable("a.csv".as_ref(), 2), "a.csv: unknown file extension");
    assert_refused(files::check_writable("a.mtx".as_ref(), 3), "rank 3");
    assert_refused(files::stage(&folder.path().join("a.npz"), &scalar), "rank 0");
    assert_eq!(files::read(&folder.path().join("absent.mtx")).unwrap_err().kind, ErrorKind::Io);
    assert_refused(files::stage(&folder.path().join("absent/a.npy"), &scalar), "a.npy");
    fs::create_dir(folder.path().join("taken.npy")).unwrap();
    assert_refused(files::stage(&folder.path().join("taken.npy"), &scalar), "is a directory");
}

#[test]
fn nothing_changes_before_commit() {
    let folder = tempfile::tempdir().unwrap();
    let (path, scalar) = (folder.path().join("a.npy"), Tensor::dense(&[], Buffer::borrowed(&[1.0])).unwrap());
    fs::write(&path, "old").unwrap();
    drop(files::stage(&path, &scalar).unwrap());
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"old".to_vec(), 1));
}

#[cfg(unix)]
#[test]
fn links_and_permissions_are_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [link, target, plain] = ["link.npy", "target.npy", "plain"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let save = |value: f64| files::stage(&link, &Tensor::dense(&[], Buffer::borrowed(&[value]))?)?.commit();
    symlink("target.npy", &link).unwrap();
    fs::write(&plain, "").unwrap();
    save(1.0).unwrap();
    assert_eq!(mode(&target), mode(&plain));

    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    save(2.0).unwrap();
    assert!(link.is_symlink());
    assert_eq!(mode(&target), 0o640);
    assert_holds(files::read(&target), &[], &[2.0]);
}
