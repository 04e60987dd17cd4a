//! The Flexagon simulator: its products against the CPU's, its cycle counts, and its cache of results.

use std::fs;
use std::time::{Duration, SystemTime};

use sparsec::{Element, ErrorKind, Kernel, Options, Profile, Target, Tensor};

use crate::errors::assert_fails;

const DATAFLOWS: [&str; 3] = ["inner", "outer", "gustavson"];
const PRODUCT: &str = "kernel k(a: f32[M, K] csr, b: f32[K, N] csr) -> (c: f32[M, N] csr) { c = a @ b }";

fn on(machine: &str, dataflow: &str) -> Options {
    Options::new().target(Target::Flexagon).machine(machine).set("dataflow", dataflow)
}

/// Options for the `reference` machine, whose cycles are meant to match the STONNE simulator's.
fn reference(dataflow: &str, multipliers: usize, bandwidth: usize) -> Options {
    on("reference", dataflow).set("multipliers", multipliers).set("dn_bw", bandwidth).set("rn_bw", bandwidth)
}

/// A CSR matrix that stores about `percent` of its elements. The values are small whole numbers, so every order of
/// summing is exact.
fn matrix([rows, columns]: [usize; 2], percent: usize, seed: usize) -> Tensor<'static> {
    let mixed = |at: usize| {
        ((at + 7919 * seed + 1) as u64)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
            >> 40
    };
    let kept = (0..rows * columns).filter(|&at| mixed(at) % 100 < percent as u64);
    let entries = kept.map(|at| ([at / columns, at % columns], (mixed(at) / 100 % 4) as f32));
    Tensor::from_entries(&[rows, columns], "csr", entries).unwrap()
}

/// Simulates the product, asserts that its pattern and values equal the CPU's, and returns the profile.
fn simulate(source: &str, options: &Options, factors: [&Tensor; 2]) -> Profile {
    let (cpu, kernel) = (
        Kernel::compile_with(source, &Options::new().target(Target::Interpreter)).unwrap(),
        Kernel::compile_with(source, options).unwrap(),
    );
    let [a, b] = [0, 1].map(|side| cpu.parameters()[side].convert(factors[side]).unwrap());
    let (expected, (results, profile)) = (cpu.call(&[&a, &b]).unwrap(), kernel.simulate(&[&a, &b]).unwrap());
    let entries = |tensor: &Tensor| {
        let wide = tensor.to_element(Element::C128).unwrap();
        (tensor.shape().to_vec(), tensor.format(), wide.entries::<sparsec::Complex<f64>>().unwrap().collect::<Vec<_>>())
    };
    assert!(entries(&results[0]) == entries(&expected), "{source} with {options:?} on {a:?} and {b:?}");
    profile
}

#[test]
fn every_dataflow_gives_the_product_at_any_shape_and_density() {
    let (sizes, percents) = ([0, 1, 2, 7, 19, 40], [0, 3, 20, 60, 100]);
    for seed in 0..400 {
        let [m, k, n] = [1, 6, 36].map(|period| sizes[(seed / period + seed / 216) % 6]);
        let (a, b) = (matrix([m, k], percents[seed % 5], seed), matrix([k, n], percents[seed / 7 % 5], seed + 1));
        for dataflow in DATAFLOWS {
            // With two or four multipliers, a row takes several rounds of merging.
            let options = on(["reference", "flexagon"][seed % 2], dataflow)
                .set("multipliers", 2 << (seed / 2 % 5))
                .set("dn_bw", 1 + seed % 7);
            let options = if seed % 4 == 1 { options.set("psum_kib", 0).set("fifo_bytes", 8) } else { options };
            simulate(PRODUCT, &options, [&a, &b]);
        }
    }
}

#[test]
fn factors_may_have_any_sparse_format_type_and_orientation() {
    let (a, b) = (matrix([12, 12], 30, 1), matrix([12, 12], 30, 2));
    let cases = [
        ("f64", ["csc", "coo", "csc"], "c = a.T @ b"),
        ("i8", ["dcsr", "bsr<2, 3>", ""], "c = a @ b.T"),
        ("f16", ["bsr<4, 4>", "dcsc", "coo"], "c[i, j] = b[k, j] * a[i, k]"),
        ("c64", ["csr", "csr", "dcsr"], "c = b @ a"),
        ("u64", ["csr", "csc", "csr"], "c[j, i] = a[i, k] * a[k, j]"),
    ];
    for (element, [left, right, result], statement) in cases {
        let source = format!(
            "kernel k(a: {element}[N, N] {left}, b: {element}[N, N] {right}) -> (c: {element}[N, N] {result}) {{ {statement} }}"
        );
        DATAFLOWS.iter().for_each(|dataflow| _ = simulate(&source, &on("flexagon", dataflow), [&a, &b]));
    }
}

#[test]
fn bools_are_multiplied_with_their_stored_falses() {
    let numbers = matrix([12, 12], 40, 1);
    let flags = numbers.entries::<f32>().unwrap().map(|(at, value)| (at, value > 1.0));
    let a = Tensor::from_entries(&[12, 12], "csr", flags).unwrap();
    for dataflow in DATAFLOWS {
        simulate(&PRODUCT.replace("f32", "bool"), &on("flexagon", dataflow), [&a, &a]);
    }
}

/// The expected count is a formula that was fitted to runs of STONNE. At this memory latency it matches all of those
/// runs exactly.
#[test]
fn gustavson_on_the_reference_takes_what_stonne_does() {
    let (a, b) = (matrix([5, 9], 100, 0), matrix([9, 11], 100, 1));
    let (longest, merged, height) = (11, 11, 7);
    assert_eq!(
        simulate(PRODUCT, &on("reference", "gustavson"), [&a, &b]).cycles(),
        5 * (1 + longest + merged + height + 6)
    );
}

/// The cycles in `runs` were measured with STONNE, on the square of a matrix with five diagonals.
#[test]
fn inner_and_outer_on_the_reference_take_about_what_stonne_does() {
    let points = (0..96usize).flat_map(|row| (row.saturating_sub(2)..96.min(row + 3)).map(move |column| [row, column]));
    let band = Tensor::from_entries(&[96, 96], "csr", points.map(|at| (at, 1f32))).unwrap();
    let runs = [
        ("inner", [128, 128, 1], 815),
        ("inner", [128, 128, 20], 7790),
        ("inner", [64, 64, 1], 1623),
        ("inner", [64, 16, 1], 3192),
        ("outer", [128, 128, 1], 1968),
        ("outer", [128, 128, 20], 2440),
        ("outer", [64, 64, 1], 1931),
    ];
    for (dataflow, [multipliers, bandwidth, latency], measured) in runs {
        let options = reference(dataflow, multipliers, bandwidth).set("mem_latency", latency);
        let cycles = simulate(PRODUCT, &options, [&band, &band]).cycles();
        assert!(cycles.abs_diff(measured) <= measured / 100, "{cycles}, not {measured}, with {options:?}");
    }
}

/// The inner-product dataflow issues its writes long before they are due. They must not delay the cache misses that
/// DRAM should serve first.
#[test]
fn an_ideal_dram_costs_next_to_nothing() {
    let (a, b) = (matrix([16, 64], 50, 0), matrix([64, 2048], 10, 1));
    for dataflow in DATAFLOWS {
        let ideal = on("flexagon", dataflow).set("cache_kib", 8).set("dram_latency_ns", 0).set("dram_gb_per_s", 10000);
        let [with, without] =
            [ideal, reference(dataflow, 64, 16)].map(|options| simulate(PRODUCT, &options, [&a, &b]).cycles());
        assert!((without..=without + without / 100).contains(&with), "{dataflow}: {with} and {without}");
    }
}

#[test]
fn each_dataflow_wins_somewhere_and_is_then_chosen() {
    let cases = [
        ("inner", [32, 32, 128], [50, 50]),
        ("outer", [128, 256, 128], [2, 10]),
        ("gustavson", [300, 600, 600], [8, 3]),
    ];
    for (winner, [m, k, n], [left, right]) in cases {
        let (a, b) = (matrix([m, k], left, 0), matrix([k, n], right, 1));
        let cycles = |dataflow| simulate(PRODUCT, &on("flexagon", dataflow), [&a, &b]).cycles();
        let results = DATAFLOWS.map(|dataflow| (cycles(dataflow), dataflow));
        assert_eq!(results.into_iter().min(), Some((cycles("auto"), winner)), "{results:?}");
    }
}

#[test]
fn each_memory_costs_cycles_when_it_is_too_small_or_slow() {
    let (a, b) = (matrix([48, 64], 30, 0), matrix([64, 96], 30, 1));
    let changes = [
        ("outer", "psum_kib", 1),
        ("gustavson", "cache_kib", 1),
        ("outer", "fifo_bytes", 0),
        ("inner", "dram_gb_per_s", 1),
        ("inner", "dn_bw", 2),
        ("outer", "rn_bw", 1),
    ];
    for (dataflow, key, value) in changes {
        let [before, after] = [on("flexagon", dataflow), on("flexagon", dataflow).set(key, value)]
            .map(|options| simulate(PRODUCT, &options, [&a, &b]).cycles());
        assert!(after > before + before / 10, "{key}: {before} and then {after}");
    }
}

#[test]
fn a_run_comes_from_the_cache_unless_anything_differs_or_it_is_damaged() {
    let (folder, a, b) = (tempfile::tempdir().unwrap(), matrix([20, 20], 30, 0), matrix([20, 20], 30, 1));
    let options = on("flexagon", "outer").cache(folder.path());
    let run = |options: &Options, factors| {
        let profile = simulate(PRODUCT, options, factors);
        (profile.to_string().contains("from the cache"), profile.cycles())
    };
    let (is_cached, cycles) = run(&options, [&a, &b]);
    assert!(!is_cached && run(&options, [&a, &b]) == (true, cycles));

    let entry = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let whole = fs::read(&entry).unwrap();
    let flipped = whole.iter().enumerate().map(|(at, &byte)| byte ^ u8::from(at == whole.len() / 2)).collect();
    for damaged in [Vec::new(), whole[..whole.len() - 1].to_vec(), flipped] {
        fs::write(&entry, damaged).unwrap();
        assert_eq!([run(&options, [&a, &b]), run(&options, [&a, &b])], [(false, cycles), (true, cycles)]);
    }

    let doubled =
        Tensor::from_entries(&[20, 20], "csr", a.entries::<f32>().unwrap().map(|(at, value)| (at, 2.0 * value)))
            .unwrap();
    assert!(!run(&options, [&doubled, &b]).0 && !run(&options, [&b, &a]).0);
    assert!(!run(&options.clone().set("mem_latency", 2), [&a, &b]).0);
}

#[test]
fn a_comparison_fills_the_cache_for_every_dataflow_and_only_auto_adds_estimates() {
    let (folder, a, b) = (tempfile::tempdir().unwrap(), matrix([20, 30], 30, 0), matrix([30, 10], 30, 1));
    let run = |dataflow| {
        let profile = simulate(PRODUCT, &on("flexagon", dataflow).set("compare", true).cache(folder.path()), [&a, &b]);
        (profile.to_string().contains("from the cache"), fs::read_dir(folder.path()).unwrap().count())
    };
    let runs = ["outer", "inner", "gustavson", "auto", "auto"].map(run);
    assert_eq!(runs, [(false, 3), (true, 3), (true, 3), (true, 4), (true, 4)]);
}

#[test]
fn a_full_cache_loses_its_oldest_entries_and_any_that_is_oversized() {
    let (folder, a) = (tempfile::tempdir().unwrap(), matrix([4, 4], 50, 0));
    // Each file's name, its size in megabytes, and whether it must survive, from the oldest to the newest. The files
    // are sparse, so they take no disk space.
    let files = [
        ("other.txt", 250, true),
        ("1.flexagon", 250, false),
        ("2.flexagon", 250, true),
        ("3.flexagon", 250, true),
        ("4.flexagon", 250, true),
        ("5.flexagon", 250, true),
        ("6.flexagon", 1100, false),
    ];
    for (age, (name, megabytes, _)) in (1..).zip(files.iter().rev()) {
        let file = fs::File::create(folder.path().join(name)).unwrap();
        file.set_len(megabytes * 1_000_000).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60 * age)).unwrap();
    }
    simulate(PRODUCT, &on("flexagon", "outer").cache(folder.path()), [&a, &a]);
    assert_eq!(files.map(|(name, ..)| folder.path().join(name).exists()), files.map(|(.., survives)| survives));
}

/// Factors that are too slow to simulate with the inner-product dataflow, which would stream a million columns past
/// each of 300 batches.
fn too_wide_for_inner() -> [Tensor<'static>; 2] {
    [matrix([300, 64], 100, 0), Tensor::from_entries(&[64, 1 << 20], "csr", [([3, 5], 1f32)]).unwrap()]
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let full = |m, k, n| [matrix([m, k], 100, 0), matrix([k, n], 100, 1)];
    let long = [[1, (1 << 25) + 1], [(1 << 25) + 1, 1]]
        .map(|shape| Tensor::from_entries(&shape, "dcsr", [([0, 0], 1f32)]).unwrap());
    let cases = [
        ("outer", long, &["sides of up to 2^25, not 33554433"][..]),
        ("inner", too_wide_for_inner(), &["steps, past the simulator's limit of 2^34", "`dataflow=auto`"]),
        ("outer", full(650, 650, 650), &["would keep 274625000 products", "2^28"]),
        ("gustavson", full(40_000, 1, 40_000), &["the result may have 1600000000 entries", "2^27"]),
        ("gustavson", full(4000, 64, 5000), &["would make 1280000000 products", "2^30"]),
        ("auto", full(1100, 1000, 1000), &["no dataflow can be simulated", "2^34", "2^28", "2^30"]),
    ];
    for (dataflow, [a, b], words) in cases {
        let source = PRODUCT.replacen("csr", if a.shape()[0] == 1 { "dcsr" } else { "csr" }, 2);
        let kernel = Kernel::compile_with(&source, &on("flexagon", dataflow)).unwrap();
        let error = kernel.call(&[&a, &b]).unwrap_err().to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
}

#[test]
fn auto_and_a_comparison_say_what_they_left_out() {
    let [a, b] = too_wide_for_inner();
    let profile = simulate(PRODUCT, &on("flexagon", "auto").set("compare", true), [&a, &b]).to_string();
    let remarks = ["`auto` left out `inner`", "`inner` is not compared", "take smaller or sparser factors"];
    assert!(remarks.iter().all(|remark| profile.contains(remark)), "{profile}");
}

#[test]
fn other_kernels_are_told_what_the_unit_does() {
    let a = matrix([4, 4], 50, 0);
    for (statement, reason) in [
        ("c = a + a", "not just a product"),
        ("c = a @ a @ a", "cannot run"),
        ("c = 2 * (a @ a)", "not just a product"),
    ] {
        let source = format!("kernel k(a: f32[N, N] csr) -> (c: f32[N, N] csr) {{ {statement} }}");
        let outcome = Kernel::compile_with(&source, &on("flexagon", "auto")).and_then(|kernel| kernel.call(&[&a]));
        assert_fails(outcome, ErrorKind::Source, &[reason, "one product of two sparse matrices"]);
    }
}
