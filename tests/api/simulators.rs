//! The IPU and SparseCore simulators: their values against the CPU's, and how their cycle counts respond to the data
//! and the machine.

use sparsec::{ErrorKind, Kernel, Options, Output, Profile, Target, Tensor, f16};
use sparsec_accelerators::simulator::{Accelerator, MachineDescription};
use sparsec_accelerators::{TileProgram, partition};
use sparsec_compiler::CompileSettings;
use sparsec_compiler::backend::Backend;
use sparsec_dialects::{Encoding, Scalar};

use crate::errors::assert_fails;

const GATHER: &str = "kernel k(table: f32[V, E], ids: i32[N]) -> (rows: f32[N, E]) { rows = take(table, ids) }";

fn on(target: Target) -> Options {
    Options::new().target(target)
}

fn spmm(weights: &str, element: &str) -> String {
    format!("kernel k({weights}, x: {element}[K, N]) -> (y: {element}[M, N]) {{ y = w @ x }}")
}

/// A dense matrix that is 0 where `keeps` is false. The values are small whole numbers, so every order of summing is
/// exact.
fn dense(shape: &[usize], keeps: impl Fn(usize, usize) -> bool) -> Tensor<'static> {
    let value = |at: usize| if keeps(at / shape[1], at % shape[1]) { (at * 7 % 5) as f32 - 2.0 } else { 0.0 };
    Tensor::dense(shape, (0..shape[0] * shape[1]).map(value).collect::<Vec<_>>()).unwrap()
}

/// Simulates the kernel, asserts that its result equals the CPU's, and returns the profile.
fn simulate(source: &str, options: &Options, arguments: &[&Tensor]) -> Profile {
    let (cpu, kernel) = (Kernel::compile(source).unwrap(), Kernel::compile_with(source, options).unwrap());
    let converted: Vec<Tensor> =
        cpu.parameters().iter().zip(arguments).map(|(param, argument)| param.convert(argument).unwrap()).collect();
    let arguments: Vec<&Tensor> = converted.iter().collect();
    let (expected, (results, profile)) = (cpu.call(&arguments).unwrap(), kernel.simulate(&arguments).unwrap());
    match expected.values::<f32>() {
        Ok(values) => assert!(results[0].values::<f32>().unwrap() == values, "{source}"),
        Err(_) => assert!(results[0].values::<f16>().unwrap() == expected.values::<f16>().unwrap(), "{source}"),
    }
    profile
}

#[test]
fn a_gather_keeps_every_bit_and_may_end_in_a_short_window() {
    for width in [4, 8, 64, 128] {
        let table: Vec<f32> =
            (0..1000 * width).map(|at| f32::from_bits((at as u32).wrapping_mul(0x9e37_79b9))).collect();
        let ids: Vec<i32> = (0..9001).map(|at| at * 37 % 2000 - 1000).collect();
        let kernel =
            Kernel::compile_with(GATHER, &on(Target::SparseCore).set("tiles", 2).set("tile_memory_kib", 64)).unwrap();
        let rows = kernel
            .call(&[&Tensor::dense(&[1000, width], &table).unwrap(), &Tensor::dense(&[9001], &ids).unwrap()])
            .unwrap();
        let expected = ids.iter().flat_map(|&id| &table[id.rem_euclid(1000) as usize * width..][..width]);
        assert!(
            rows.values::<f32>().unwrap().iter().map(|value| value.to_bits()).eq(expected.map(|value| value.to_bits()))
        );
    }
}

#[test]
fn products_are_right_for_every_block_size_and_static_beats_dynamic() {
    let x = dense(&[250, 70], |_, _| true);
    for (side, format) in [(1, "csr"), (4, "bsr<4, 4>"), (8, "bsr<8, 8>"), (16, "bsr<16, 16>")] {
        let w = dense(&[200, 250], |row, column| (row / side * 5 + column / side * 3) % 7 == 0);
        for element in ["f32", "f16"] {
            let cycles = |kind: &str| {
                let source = spmm(&format!("{kind} w: {element}[M, K] {format}"), element);
                simulate(&source, &on(Target::Ipu).set("tiles", 48), &[&w, &x]).cycles()
            };
            assert!(cycles("static") < cycles(""), "{element} {format}");
        }
    }
}

#[test]
fn a_dense_product_that_takes_several_steps_is_right() {
    let (w, x) = (dense(&[100, 300], |_, _| true), dense(&[300, 90], |_, _| true));
    let options = on(Target::Ipu).set("tiles", 6).set("planner_share", 0.02);
    assert!(simulate(&spmm("w: f32[M, K]", "f32"), &options, &[&w, &x]).peak_tile_bytes() < 80 << 10);
}

#[test]
fn buckets_that_overflow_are_passed_on_and_cost_cycles() {
    let (source, options, x) = (
        spmm("w: f32[M, K] csr", "f32"),
        on(Target::Ipu).set("tiles", 64).set("max_density", 0.07),
        dense(&[256, 16], |_, _| true),
    );
    let even = simulate(&source, &options, &[&dense(&[256, 256], |row, column| (row + column) % 16 == 0), &x]);
    let corner = simulate(&source, &options, &[&dense(&[256, 256], |row, column| row < 64 && column >= 192), &x]);
    assert!(even.notes().is_empty() && corner.notes()[0].contains("overflowed"), "{even}{corner}");
    assert!(corner.cycles() > 2 * even.cycles(), "{even}{corner}");
    assert!(corner.to_string().contains("Overflowing buckets limit this run"), "{corner}");
}

#[test]
fn a_matrix_whose_absent_entries_are_not_zero_stays_out_of_buckets() {
    let format = "w: f32[M, K] { map = (i, j) -> (i : dense, j : compressed), implicitVal = 1 }";
    let (w, x) = (dense(&[24, 40], |row, column| (row + column) % 5 == 0), dense(&[40, 8], |_, _| true));
    assert!(simulate(&spmm(format, "f32"), &on(Target::Ipu), &[&w, &x]).cycles() > 0);
}

#[test]
fn a_skewed_pattern_is_balanced_by_entries() {
    let (source, x) = (spmm("static w: f32[M, K] csr", "f32"), dense(&[512, 4], |_, _| true));
    let cycles = |w: Tensor| simulate(&source, &on(Target::Ipu).set("tiles", 8), &[&w, &x]).cycles();
    let (even, skewed) = (
        cycles(dense(&[512, 512], |row, column| (row + column) % 8 == 0)),
        cycles(dense(&[512, 512], |row, _| row < 64)),
    );
    assert!(skewed < even * 3 / 2, "{skewed} against {even}");
}

#[test]
fn partial_sums_are_halves_only_on_request() {
    let ones = |shape: &[usize]| Tensor::dense(shape, vec![f16::ONE; shape[0] * shape[1]]).unwrap();
    let first = |options: Options| {
        let kernel = Kernel::compile_with(&spmm("static w: f16[M, K] csr", "f16"), &options.set("tiles", 1)).unwrap();
        let w = kernel.parameters()[0].convert(&ones(&[1, 4096])).unwrap();
        kernel.call(&[&w, &ones(&[4096, 8])]).unwrap().values::<f16>().unwrap()[0].to_f32()
    };
    // From 2048 on, adding 1 to an f16 changes nothing.
    assert_eq!([first(on(Target::Ipu)), first(on(Target::Ipu).set("partials", "f16"))], [4096.0, 2048.0]);
}

#[test]
fn cycles_follow_the_machine() {
    let (source, w, x) = (
        spmm("static w: f32[M, K] csr", "f32"),
        dense(&[256, 256], |row, column| (row + column) % 4 == 0),
        dense(&[256, 64], |_, _| true),
    );
    let run = |options: Options| simulate(&source, &options, &[&w, &x]);
    let (bow, gc200) = (run(on(Target::Ipu).set("tiles", 16)), run(on(Target::Ipu).machine("gc200").set("tiles", 16)));
    assert!(bow.cycles() == gc200.cycles() && bow.seconds() < gc200.seconds());
    assert!(run(on(Target::Ipu).set("tiles", 64)).cycles() < bow.cycles() / 2);
    assert!(run(on(Target::Ipu).set("tiles", 16).set("exchange_bytes", 0.25)).cycles() > bow.cycles());
    assert!(run(on(Target::SparseCore).set("channel_gb_per_s", 1)).cycles() > 2 * run(on(Target::SparseCore)).cycles());
    assert_eq!(
        bow.tflops().map(|rate| (rate * 1e12 * bow.seconds()).round()),
        Some(2.0 * 64.0 * w.values::<f32>().unwrap().iter().filter(|value| **value != 0.0).count() as f64)
    );
}

/// The rate, in GB/s, of moving this many `bytes` in the time of the run.
fn rate(bytes: usize, profile: &Profile) -> f64 {
    bytes as f64 / profile.seconds() / 1e9
}

/// The "GB/s of results" that the profile prints, which has three significant digits.
fn reported_rate(profile: &Profile) -> f64 {
    let summary = profile.to_string();
    let before = summary.split_once(" GB/s of results").unwrap().0;
    before.rsplit(' ').next().unwrap().replace(',', "").parse().unwrap()
}

fn ids(count: usize, rows: i32) -> Tensor<'static> {
    Tensor::dense(&[count], (0..count as i32).map(|at| at * 37 % rows).collect::<Vec<_>>()).unwrap()
}

#[test]
fn tiles_share_the_bandwidth_of_hbm() {
    let (table, ids) = (dense(&[2048, 256], |_, _| true), ids(2048, 2048));
    let scatter = "kernel k(x: f32[N, E], ids: i32[N], inout y: f32[V, E]) { y[ids[n], e] += x[n, e] }";
    let copy = "kernel k(x: f32[N, E]) -> (y: f32[N, E]) { y = x }";
    // Each row is read and written, and a scatter also reads the row that it adds to.
    let cases = [(GATHER, vec![&table, &ids], 2), (scatter, vec![&table, &ids, &table], 3), (copy, vec![&table], 2)];
    for (source, arguments, passes) in cases {
        for tiles in [16, 64, 500] {
            let profile =
                simulate(source, &on(Target::SparseCore).set("tiles", tiles).set("hbm_gb_per_s", 100), &arguments);
            let rate = rate(passes * 2048 * 256 * 4, &profile);
            assert!((80.0..=100.0).contains(&rate), "{source} on {tiles}: {rate}");
            assert!(profile.to_string().contains("HBM limits this run"), "{profile}");
        }
    }
}

#[test]
fn hbm_slows_nothing_until_it_is_full() {
    let (table, ids) = (dense(&[512, 64], |_, _| true), ids(4096, 512));
    let cycles = |limit: f64| {
        let options = on(Target::SparseCore).set("tiles", 4).set("hbm_gb_per_s", limit);
        simulate(GATHER, &options, &[&table, &ids]).cycles()
    };
    // Four channels carry 153.6 GB/s.
    assert!(cycles(154.0) == cycles(1e6) && cycles(100.0) > cycles(154.0));
}

#[test]
fn a_scatter_pays_to_fill_its_result_unless_it_is_in_place() {
    let (x, ids, table) = (dense(&[8, 64], |_, _| true), ids(8, 20_000), dense(&[20_000, 64], |_, _| true));
    let run = |rest: &str, first: &str, arguments: &[&Tensor]| {
        let source = format!("kernel k(x: f32[N, 64], ids: i32[N]{rest} {{ {first}\n y[ids[n], e] += x[n, e] }}");
        simulate(&source, &on(Target::SparseCore).set("hbm_gb_per_s", 100), arguments)
    };
    let (bytes, result) = (20_000 * 64 * 4, "-> (y: f32[20000, 64])");
    assert!(rate(bytes, &run(&format!(") {result}"), "", &[&x, &ids])) <= 100.0);
    assert!(rate(2 * bytes, &run(&format!(", c: f32[20000, 64]) {result}"), "y = c", &[&x, &ids, &table])) <= 100.0);
    let in_place = run(", inout y: f32[20000, 64])", "", &[&x, &ids, &table]);
    assert!(rate(bytes, &in_place) > 1000.0);
    assert!((reported_rate(&in_place) / rate(8 * 64 * 4, &in_place) - 1.0).abs() < 0.01);
}

#[test]
fn a_rate_leaves_out_what_only_the_host_writes() {
    let a = dense(&[64, 64], |row, column| row == column || (row, column) == (0, 63));
    // The accelerator writes only the values of the product's entries. The host fills in the zeros of the dense result.
    let options = on(Target::Flexagon).set("dataflow", "gustavson").set("dram_gb_per_s", 1);
    let profile = simulate("kernel k(a: f32[N, N] csr) -> (y: f32[N, N]) { y = a @ a }", &options, &[&a]);
    assert!((0.01..1.0).contains(&reported_rate(&profile)), "{profile}");
}

#[test]
fn arithmetic_that_is_done_once_counts_once() {
    let x = Tensor::dense(&[32], vec![2f32; 32]).unwrap();
    let operations = |body: &str| {
        let source = format!("kernel k(x: f32[N]) -> (y: f32[N, N]) {{ y[i, j] = {body} }}");
        let profile = simulate(&source, &on(Target::Ipu).set("tiles", 2), &[&x]);
        (profile.tflops().unwrap() * 1e12 * profile.seconds()).round()
    };
    assert_eq!(operations("(x[i] * x[i] + 1) * x[i] + x[j]"), 3.0 * 32.0 + 32.0 * 32.0);
    assert_eq!(operations("(x[i] + x[j]) * (x[i] + x[j])"), 2.0 * 32.0 * 32.0);
}

#[test]
fn a_printed_program_takes_the_same_cycles_on_every_back_end() {
    let random = |format, density| sparsec_runtime::random(&[96, 96], Scalar::F16, &format, density, 1, 3).unwrap();
    let (s, a) = (random(Encoding::built_in("csr", 2).unwrap(), 0.1), random(Encoding::dense(2), 1.0));
    let source =
        "kernel k(s: f16[M, M] csr, a: f16[M, M]) -> (y: f16[M, M], z: f16[M, M] csr) { y = s @ a\n z = s @ s }";
    for accelerator in [Accelerator::Ipu, Accelerator::SparseCore] {
        let machine = MachineDescription::load(accelerator, None, &[("tiles".into(), "6".into())]).unwrap();
        let settings = CompileSettings { simulator: Some(std::sync::Arc::new(machine)), ..CompileSettings::default() };
        let kernel = sparsec_compiler::Kernel::compile(source, &settings).unwrap();
        let (text, expected) = (
            partition(&kernel, &[&s, &a]).unwrap().program.to_string(),
            sparsec_accelerators::simulate(&kernel, &[&s, &a]).unwrap(),
        );
        for backend in [Backend::Interpreter, Backend::Cranelift] {
            let loaded = TileProgram::parse(&text)
                .unwrap()
                .into_kernel(&CompileSettings { backend: Some(backend), ..settings.clone() });
            let found = sparsec_accelerators::simulate(&loaded.unwrap(), &[&s, &a]).unwrap();
            assert_eq!(found.profile.cycles, expected.profile.cycles);
            assert!(
                found
                    .results
                    .iter()
                    .zip(&expected.results)
                    .all(|(result, other)| result.values().as_bytes() == other.values().as_bytes())
            );
        }
    }
}

#[test]
fn prepared_kernels_and_destinations_work_on_a_simulator() {
    let kernel = Kernel::compile_with(&spmm("static w: f32[M, K]", "f32"), &on(Target::SparseCore)).unwrap();
    let (w, x, mut y) =
        (Tensor::dense(&[1, 2], &[1f32, 2.0]).unwrap(), Tensor::dense(&[2, 1], &[3f32, 4.0]).unwrap(), [0f32]);
    kernel.prepare(&[&w, &x]).unwrap().call_into(&[&x], [Output::new(&mut y)]).unwrap();
    assert_eq!((kernel.target(), y), (Target::SparseCore, [11.0]));
}

#[test]
fn a_simulators_options_need_a_simulator() {
    assert_fails(Kernel::compile_with(GATHER, &Options::new().machine("bow")), ErrorKind::Arguments, &["simulator"]);
    assert_fails(
        Kernel::compile_with(GATHER, &on(Target::Ipu).set("partials", "f64")),
        ErrorKind::Data,
        &["f16 or f32"],
    );
    assert_fails(Kernel::compile(GATHER).unwrap().simulate(&[]), ErrorKind::Arguments, &["not a simulator"]);
}
