//! Checks that the tensor constructors, given any arrays, return an error or a tensor whose entries are in range and
//! survive a change of format.

#![no_main]

use std::collections::BTreeMap;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use sparsec::{Indices, Level, Result, Tensor};

const FORMATS: [&str; 16] = [
    "dense",
    "csr",
    "csc",
    "dcsr",
    "dcsc",
    "coo",
    "csf",
    "dia",
    "ell",
    "bsr<2, 3>",
    "nm<2, 4>",
    "{ map = csr, posWidth = 8, crdWidth = 8 }",
    "{ map = (i, j) -> (i : dense, j : loose_compressed) }",
    "{ map = (i, j) -> (j : loose_compressed(nonunique), i : singleton) }",
    "{ map = (i, j) -> (i : compressed, j : singleton) }",
    "{ map = (i, j, k) -> (k : compressed, i floordiv 2 : dense, j : loose_compressed, i mod 2 : compressed) }",
];

/// A size or an index. Most values are small, so that the arrays often fit each other, and a few are at the limits of
/// integer types.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct FuzzSize(u8);

impl FuzzSize {
    fn get(self) -> usize {
        let huge = [255, 256, 1 << 32, 1 << 40, 1 << 62, (1 << 62) + 1, usize::MAX];
        huge.get(usize::from(!self.0)).copied().unwrap_or(usize::from(self.0 % 18))
    }
}

#[derive(Arbitrary, Debug)]
enum FuzzIndices {
    Small(Vec<FuzzSize>),
    Signed(Vec<i8>),
    Bytes(Vec<u8>),
}

impl FuzzIndices {
    fn get(self) -> Indices<'static> {
        match self {
            FuzzIndices::Small(sizes) => shape(&sizes).into(),
            FuzzIndices::Signed(elements) => Vec::from_iter(elements.into_iter().map(i32::from)).into(),
            FuzzIndices::Bytes(elements) => elements.into(),
        }
    }
}

#[derive(Arbitrary, Debug)]
enum ConstructorCall {
    Dense(Vec<FuzzSize>),
    Coo(Vec<FuzzSize>, Vec<FuzzIndices>),
    Csr([FuzzSize; 2], FuzzIndices, FuzzIndices),
    Csc([FuzzSize; 2], FuzzIndices, FuzzIndices),
    Bsr([FuzzSize; 2], [FuzzSize; 2], FuzzIndices, FuzzIndices),
    BlockCoo([FuzzSize; 2], [FuzzSize; 2], FuzzIndices, FuzzIndices),
    Bcoo(Vec<FuzzSize>, Vec<FuzzSize>, Vec<FuzzSize>, Vec<i8>),
    Bcsr(Vec<FuzzSize>, Vec<FuzzSize>, [(Vec<FuzzSize>, Vec<i8>); 2]),
    Nm(Vec<FuzzSize>, Vec<FuzzSize>, Vec<u16>, [FuzzSize; 2]),
    Levels(Vec<FuzzSize>, u8, Vec<Option<(Option<FuzzIndices>, FuzzIndices)>>),
    Entries(Vec<FuzzSize>, u8, Vec<Vec<FuzzSize>>),
}

fn shape(sizes: &[FuzzSize]) -> Vec<usize> {
    sizes.iter().map(|size| size.get()).collect()
}

fn format(format_index: u8) -> &'static str {
    FORMATS[usize::from(format_index) % FORMATS.len()]
}

fn make(call: ConstructorCall, values: Vec<f32>) -> Result<Tensor<'static>> {
    let pair = |sizes: [FuzzSize; 2]| sizes.map(FuzzSize::get);
    let integers = |sizes: &[FuzzSize], elements: Vec<i8>| {
        Tensor::dense(&shape(sizes), Vec::from_iter(elements.into_iter().map(i32::from)))
    };
    let level = |arrays: Option<(Option<FuzzIndices>, FuzzIndices)>| match arrays {
        None => Level::dense(),
        Some((None, coordinates)) => Level::singleton(coordinates.get()),
        Some((Some(positions), coordinates)) => Level::compressed(positions.get(), coordinates.get()),
    };
    match call {
        ConstructorCall::Dense(sizes) => Tensor::dense(&shape(&sizes), values),
        ConstructorCall::Coo(sizes, axes) => {
            Tensor::coo(&shape(&sizes), axes.into_iter().map(FuzzIndices::get), values)
        }
        ConstructorCall::Csr(sizes, positions, columns) => {
            Tensor::csr(pair(sizes), positions.get(), columns.get(), values)
        }
        ConstructorCall::Csc(sizes, positions, rows) => Tensor::csc(pair(sizes), positions.get(), rows.get(), values),
        ConstructorCall::Bsr(sizes, block, positions, columns) => {
            Tensor::bsr(pair(sizes), pair(block), positions.get(), columns.get(), values)
        }
        ConstructorCall::BlockCoo(sizes, block, rows, columns) => {
            Tensor::block_coo(pair(sizes), pair(block), rows.get(), columns.get(), values)
        }
        ConstructorCall::Bcoo(sizes, data, table, indices) => {
            Tensor::bcoo(&shape(&sizes), &Tensor::dense(&shape(&data), values)?, &integers(&table, indices)?)?
                .to_static()
        }
        ConstructorCall::Bcsr(sizes, data, arrays) => {
            let [indices, positions] = arrays.map(|(sizes, elements)| integers(&sizes, elements));
            Tensor::bcsr(&shape(&sizes), &Tensor::dense(&shape(&data), values)?, &indices?, &positions?)?.to_static()
        }
        ConstructorCall::Nm(kept, table, words, [n, m]) => Tensor::nm(
            &Tensor::dense(&shape(&kept), values)?,
            &Tensor::dense(&shape(&table), words)?,
            n.get(),
            m.get(),
        )?
        .to_static(),
        ConstructorCall::Levels(sizes, format_index, levels) => {
            Tensor::from_levels(&shape(&sizes), format(format_index), levels.into_iter().map(level), values)
        }
        ConstructorCall::Entries(sizes, format_index, entries) => Tensor::from_entries(
            &shape(&sizes),
            format(format_index),
            entries.iter().map(|coordinates| shape(coordinates)).zip(values),
        ),
    }
}

fn non_zeros(tensor: &Tensor) -> Result<BTreeMap<Vec<usize>, f32>> {
    let mut entries = BTreeMap::new();
    for (coordinates, value) in tensor.entries::<f32>()? {
        assert!(
            coordinates.iter().zip(tensor.shape()).all(|(coordinate, size)| coordinate < size),
            "{coordinates:?} is outside {tensor:?}"
        );
        assert!(value == 0.0 || entries.insert(coordinates, value).is_none(), "{tensor:?} has an entry twice");
    }
    Ok(entries)
}

libfuzzer_sys::fuzz_target!(|input: (u8, u8, ConstructorCall)| {
    let (count, other, call) = input;
    sparsec::set_max_memory(Some(sparsec_fuzz::BUDGET));
    let Ok(tensor) = make(call, (1..=count).map(f32::from).collect()) else { return };
    let is_small = |tensor: &Tensor| tensor.values::<f32>().is_ok_and(|values| values.len() < 1 << 12);
    let entries = is_small(&tensor).then(|| non_zeros(&tensor));
    if let Some((entries, converted)) = entries.zip(tensor.to_format(format(other)).ok().filter(is_small)) {
        assert_eq!(entries.unwrap(), non_zeros(&converted).unwrap());
    }
});
