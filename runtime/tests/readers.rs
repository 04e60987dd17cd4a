//! Tests the readers on files as other programs write them: long, compressed, ambiguous, or with several tensors.

mod common;

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use common::{assert_holds, assert_refused, read, read_with, stored};
use flate2::Compression;
use flate2::write::GzEncoder;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec_dialects::Scalar;
use sparsec_runtime::io::files::{self, ReadOptions};

const BANNER: &str = "%%MatrixMarket matrix coordinate real general";

/// Enough entries that a file spans several of the blocks that are parsed in parallel.
const MANY: usize = 100_000;

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

#[test]
fn a_long_file_reads_the_same_however_it_is_saved() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for rows in [3, 700, 5_000_000_000u64] {
        let (mut text, mut expected) = (format!("{BANNER}\n{rows} 500 {MANY}\n"), BTreeMap::new());
        for entry in 0..MANY {
            // Only late entries are too wide for 32 bits.
            let row = random.random_range(0..if entry < MANY / 2 { rows.min(700) } else { rows });
            // Sums of so few digits are exact in any order.
            let (column, value) = (random.random_range(0..500), f64::from(random.random::<f32>()));
            text +=
                &format!("{} {} {value}\n{}", row + 1, column + 1, if entry % 999 == 0 { "% note\n\n" } else { "" });
            *expected.entry(vec![row, column]).or_insert(0.0) += value;
        }
        let (first, second) = text.as_bytes().split_at(1000);
        let wide = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
        for (name, bytes) in [
            ("a.mtx", text.clone().into_bytes()),
            ("a.mtx", text.replace('\n', "\r\n").into()),
            ("a.mtx", text.replace('\n', "\r").into()),
            ("a.mtx", wide),
            ("a.MTX.GZ", [gzipped(first), gzipped(second)].concat()),
        ] {
            assert!(stored(&read(name, bytes).unwrap()) == expected, "{name} with {rows} rows");
        }
    }
}

#[test]
fn a_late_fault_has_its_line() {
    let lines = "1 1 0.12345\r\n".repeat(MANY);
    let file = |count: usize, last: &str| read("a.mtx", format!("{BANNER}\n1 1 {count}\n{lines}{last}\n{lines}"));
    assert_refused(file(2 * MANY + 1, "1 2 3"), "line 100003: coordinate `2`");
    assert_refused(file(MANY + 7, "1 1 1"), "line 100010: there are more entries than the 100007");
    assert_refused(file(3 * MANY, ""), "ends after 200000");
    assert_refused(file(3 * MANY, &"1".repeat(5 << 20)), "after line 100002: a line is longer than the limit");
    let packed = gzipped(format!("{BANNER}\n1 1 {MANY}\n{lines}").as_bytes());
    assert_refused(read("a.mtx.gz", &packed[..packed.len() - 4]), "cannot unpack it");
}

#[test]
fn one_late_value_decides_the_type_of_all() {
    let lines = String::from_iter((2..MANY).map(|coordinate| format!("{coordinate} 1\n")));
    let file = |first: &str, last: &str| read("a.tns", format!("1 {first}\n{lines}{MANY} {last}\n"));
    for (first, last, scalar, value) in [
        ("1", "9007199254740993", Scalar::I64, "9007199254740993"),
        ("0.5", "9007199254740993", Scalar::F64, "9007199254740992.0"),
        ("9007199254740993", "18446744073709551615", Scalar::U64, "18446744073709551615"),
        ("1e18", "9007199254740993", Scalar::I64, "9007199254740993"),
        ("1", "9000000000000000000", Scalar::F64, "9e18"),
        ("0", "True", Scalar::Bool, "1"),
        ("0.5", "2j", Scalar::C128, "0.0+2.0j"),
    ] {
        let tensor = file(first, last).unwrap();
        assert_eq!((tensor.element(), &tensor.values().value(MANY - 1).to_string()[..]), (scalar, value));
        assert_eq!(tensor.values().value(1).to_complex().re, 1.0);
    }
    assert_refused(file("7", "True"), "entry 1: 7.0 is not true or false");
}

#[test]
fn large_integers_neither_round_nor_wrap() {
    assert_eq!(read("a.tns", "1 1e18\n2 9007199254740993").unwrap().element(), Scalar::I64);
    assert_holds(read("a.tns", "1 9000000000000000000\n1 9000000000000000000"), &[1], &[1.8e19]);
    assert_refused(
        read("a.tns", "1 1\n2 9223372036854775807\n2 1"),
        "[1], counting from 0, sum to 9223372036854775808",
    );
    let back = read("a.tns", "1 1 9223372036854775807\n1 1 1\n1 1 -2").unwrap();
    assert_eq!(back.values().as_slice(), Some(&[i64::MAX - 1][..]));
}

#[test]
fn coordinates_of_every_length() {
    let coordinates = Vec::from_iter((1..=18).map(|length| "987654321098765432"[..length].parse::<u64>().unwrap()));
    let tensor =
        read("a.tns", String::from_iter(coordinates.iter().map(|coordinate| format!("{coordinate} 1 0.5\n")))).unwrap();
    assert_eq!(Vec::from_iter(stored(&tensor).keys().map(|entry| entry[0] + 1)), coordinates);
}

#[test]
fn a_zero_based_file_with_no_0_gives_a_warning() {
    let (folder, mut warnings) = (tempfile::tempdir().unwrap(), Vec::new());
    for (name, text) in
        [("a.mtx", format!("{BANNER}\n3 3 1\n1 1 5")), ("b.tns", "1 1 5".into()), ("c.tns", "1 0 5".into())]
    {
        let (path, options) =
            (folder.path().join(name), ReadOptions { is_zero_based: Some(true), ..Default::default() });
        std::fs::write(&path, text).unwrap();
        files::read_with(&path, options, &mut |warning| warnings.push((name, warning.contains("no coordinate of 0"))))
            .unwrap();
    }
    assert_eq!(warnings, [("a.mtx", true), ("b.tns", true)]);
}

#[test]
fn options_settle_what_is_ambiguous() {
    let none = ReadOptions::default();
    assert_refused(read("a.tns", "2 0\n1 4"), "`--header no`");
    assert_refused(read("a.tns", "# a vector\n2 5\n3 7"), "`--header no`");
    assert_holds(read_with("a.tns", "2 0\n1 4", ReadOptions { has_header: Some(false), ..none }), &[2], &[4.0, 0.0]);
    assert_holds(read_with("a.tns", "2 0\n1 4", ReadOptions { has_header: Some(true), ..none }), &[1, 4], &[0.0; 4]);

    let zero_based = ReadOptions { is_zero_based: Some(true), ..none };
    assert_holds(read_with("a.tns", "1 1 5", zero_based), &[2, 2], &[0.0, 0.0, 0.0, 5.0]);
    assert_holds(read_with("a.mtx", format!("{BANNER}\n1 2 1\n0 1 5"), zero_based), &[1, 2], &[0.0, 5.0]);
    assert_refused(read_with("a.mtx", format!("{BANNER}\n1 2 1\n0 2 5"), zero_based), "the integers 0 to 1");

    let both = "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 2 3\n2 1 3";
    assert_refused(read("a.mtx", both), "lists both (2, 1) and (1, 2). `--mirror no`");
    for (mirrors, value) in [(false, 3.0), (true, 6.0)] {
        assert_holds(
            read_with("a.mtx", both, ReadOptions { mirrors: Some(mirrors), ..none }),
            &[2, 2],
            &[0.0, value, value, 0.0],
        );
    }
}

#[test]
fn a_header_of_sizes_and_count_is_never_taken_for_an_entry() {
    let with = |text, has_header| read_with("a.tns", text, ReadOptions { has_header, ..Default::default() });
    for (text, shape, entries) in [
        ("4 5 6 2\n1 1 1 0.5\n4 2 6 -3", &[4, 5, 6][..], 2),
        ("% counts\r\n2 3 1\r\n0 2 7\r\n", &[2, 3], 1),
        ("5 2\n1 0.5\n3 2", &[5], 2),
        ("2 2\n1 0.5\n2 2", &[2], 2),
        ("3 4 0", &[3, 4], 0),
    ] {
        assert_refused(with(text, None), "ambiguous");
        let tensor = with(text, Some(true)).unwrap();
        assert_eq!((tensor.shape(), tensor.stored()), (shape, entries));
        assert!(with(text, Some(false)).is_ok());
    }
    let cut_short = format!("9 9 50\n{}", "1 2 0.5\n".repeat(8));
    assert_refused(with(&cut_short, None), "ambiguous");
    assert_refused(with(&cut_short, Some(true)), "declares 50 entries, but the file ends after 8");

    // These first lines cannot be headers: the last field is not an integer, or is not the entry count, or the other
    // fields do not bound the later coordinates.
    assert_holds(with("1 2 1.0\n1 1 5", None), &[1, 2], &[5.0, 1.0]);
    assert_holds(with("1 2 3\n1 1 5", None), &[1, 2], &[5.0, 3.0]);
    assert_holds(with("1 1 1\n1 2 5", None), &[1, 2], &[1.0, 5.0]);
    for other in ["2\n1 2\n1 2 5", "2 1\n1 2\n1 2 5"] {
        assert_holds(with(other, Some(true)), &[1, 2], &[0.0, 5.0]);
    }
}

#[test]
fn dialects_of_matrix_market() {
    let floats = "%%MatrixMarket matrix array integer general\n%%GraphBLAS type float\n2 1\n-inf\n0.5";
    assert_holds(read("a.mtx", floats), &[2, 1], &[f64::NEG_INFINITY, 0.5]);
    assert_refused(
        read("a.ttx", "%%MatrixMarket tensor array real general\n2\n1\n2\n3"),
        "line 5: there are more entries",
    );
    assert_refused(read("a.mtx", "%%MatrixMarket matrix array real general\n2 1\n1\n2\n3"), "more entries");
}

#[test]
fn formats_that_are_not_read_say_so() {
    for (name, words) in [("a.mtx.bz2", ".bz2"), ("a.rb", "Rutherford"), ("a.pt", "pickles"), ("a.tar.gz", ".tar")] {
        assert_refused(read(name, ""), words);
    }
}

#[test]
fn smtx() {
    assert_holds(read("a.smtx", "2, 2, 3\r\n0 1 3 \r\n1 1 0 \r\n"), &[2, 2], &[0.0, 1.0, 1.0, 1.0]);
    assert_holds(read("a.smtx", "1,2,0\n0 0\n"), &[1, 2], &[0.0, 0.0]);
    assert_refused(read("a.smtx", "1, 2, 1\n0 1\n2"), "line 3: 2 at index 0 is out of range");
    assert_refused(read("a.smtx", "1, 2, 1000000000000\n0 1\n1"), "line 3: the header calls for 1000000000000 columns");
    assert_refused(read("a.smtx", "2, 2, 1\n0 1 0\n1"), "decrease from 1 to 0");
    assert_refused(read("a.smtx", "2, 2"), "`rows, columns, entries`");
}

#[test]
fn safetensors() {
    let header = r#"{"__metadata__":{"format":"pt"},"h.0:w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},
        "half":{"dtype":"BF16","shape":[],"data_offsets":[8,10]},"mask":{"dtype":"BOOL","shape":[2],"data_offsets":[10,12]},
        "tiny":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[12,13]}}"#;
    // Older writers do not align the data.
    for padding in 0..4 {
        let header = header.to_string() + &" ".repeat(padding);
        let data = [&1.5f32.to_le_bytes()[..], &(-2f32).to_le_bytes(), &[0x40, 0x40, 7, 0, 0]].concat();
        let bytes = [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &data].concat();
        assert_holds(read("a.safetensors:h.0:w", &bytes), &[1, 2], &[1.5, -2.0]);
        assert_holds(read("a.safetensors:half", &bytes), &[], &[3.0]);
        assert_holds(read("a.safetensors:mask", &bytes), &[2], &[1.0, 0.0]);
        assert_refused(read("a.safetensors:tiny", &bytes), "`F8_E4M3` is not supported");
        assert_refused(read("a.safetensors:musk", &bytes), "did you mean `mask`?");
        assert_refused(read("a.safetensors", &bytes), "4 tensors (`h.0:w`, `half`, `mask`, `tiny`); name one");
        assert_refused(read("a.safetensors:half", &bytes[..bytes.len() - 1]), "not a whole, valid");
    }
}

#[test]
fn arrays_of_numpys_savez() {
    let header = "{'descr': '|i1', 'fortran_order': False, 'shape': (1,), }\n";
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, value) in [("x.npy", 3), ("y.npy", 4)] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive
            .write_all(&[b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &[value]].concat())
            .unwrap();
    }
    let bytes = archive.finish().unwrap().into_inner();
    assert_holds(read("a.npz:y", &bytes), &[1], &[4.0]);
    assert_refused(read("a.npz", &bytes), "FILE:TENSOR");

    let file = tempfile::NamedTempFile::with_suffix(".npz").unwrap();
    std::fs::write(&file, &bytes).unwrap();
    assert_eq!(files::contents(file.path()).unwrap().unwrap(), [["x", "i8[1]"], ["y", "i8[1]"]]);
    assert_refused(files::stage(file.path(), &read("a.npz:y", &bytes).unwrap()), "2 arrays, which would be lost");
}

#[test]
fn a_small_file_may_not_unpack_without_end() {
    let mut best = GzEncoder::new(Vec::new(), Compression::best());
    writeln!(best, "%{}", "x".repeat(1 << 20)).unwrap();
    let bomb = [gzipped(b"1 1\n2 1\n3 1\n"), best.finish().unwrap().repeat(1000)].concat();
    assert_refused(read("a.tns.gz", bomb), "unpacks to more than the limit");
}
