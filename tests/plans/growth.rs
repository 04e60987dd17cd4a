//! How the estimated work of generated programs grows. They are written as a trace of Python code has them: many small
//! `let`s.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec_compiler::backend::Backend;
use sparsec_compiler::planner::{Guidance, Optimisation, Plan};
use sparsec_compiler::{CompileSettings, Kernel, OperandSummary, Parameter, Stage};
use sparsec_dialects::parse_module;

const SIGNATURE: &str =
    "(a: f64[N, N] csr, b: f64[N, N] csr, u: f64[N, K], v: f64[N, K], x: f64[N], c: f64) -> (y: f64[N, K], s: f64)";
const ENTRIES_OF_A_ROW: f64 = 8.0;

/// Writes a program one `let` at a time.
struct Writer {
    random: Xoshiro256PlusPlus,
    lines: Vec<String>,
}

impl Writer {
    fn new(seed: u64) -> Writer {
        Writer { random: SeedableRng::seed_from_u64(seed), lines: Vec::new() }
    }

    /// Adds a `let` over `indices`, and returns its name.
    fn define(&mut self, indices: &str, value: &str) -> String {
        let name = format!("t{}", self.lines.len());
        self.lines.push(format!("let {name}[{indices}] = {value}"));
        name
    }

    /// One of `templates`, with one of `names` for each `$`, most often the newest.
    fn fill_in(&mut self, templates: &[&str], names: &[String]) -> String {
        let mut text = templates.choose(&mut self.random).unwrap().to_string();
        while text.contains('$') {
            let name = if self.random.random_bool(0.6) { names.last() } else { names.choose(&mut self.random) };
            text = text.replacen('$', name.unwrap(), 1);
        }
        text
    }

    fn finish(mut self, y: &str, s: &str) -> String {
        self.lines.extend([format!("y[i, k] = {y}"), format!("s = {s}")]);
        format!("kernel k{SIGNATURE} {{\n{}\n}}", self.lines.join("\n"))
    }
}

/// Dense N x N values that share subexpressions, and that are read only under the masks `a` and `b`.
fn masked_program(seed: u64) -> String {
    let mut writer = Writer::new(seed);
    let mut dense = vec![writer.define("i, j", "sum[k](u[i, k] * v[j, k])"), writer.define("i, j", "x[i] + x[j]")];
    let masked = ["a[i, j] * $[i, j]", "where(stored(a[i, j]), $[i, j], 0)", "b[i, j] * $[i, j]"];
    for _ in 0..writer.random.random_range(1..7) {
        let value = match writer.random.random_bool(0.3) {
            true => {
                let term = writer.fill_in(&masked, &dense);
                let totals = writer.define("i", &format!("sum[j]({term})"));
                writer.fill_in(&[&format!("$[i, j] - {totals}[i]"), &format!("$[i, j] + {totals}[j]")], &dense)
            }
            false => writer.fill_in(
                &["$[i, j] * $[i, j]", "tanh($[i, j])", "$[i, j] - a[i, j]", "max($[i, j], c * $[i, j])"],
                &dense,
            ),
        };
        dense.push(writer.define("i, j", &value));
    }
    let [first, second] = [(); 2].map(|()| writer.fill_in(&masked, &dense));
    let weights = writer.define("i, j", &first);
    writer.finish(&format!("sum[j]({weights}[i, j] * v[j, k])"), &format!("sum[i, j]({second})"))
}

/// Steps of a solver or of a network, each of which is linear in the data if it is run alone.
fn chain_program(seed: u64) -> String {
    let (mut writer, mut values) = (Writer::new(seed), vec!["u".to_string()]);
    let steps = [
        "sum[j](a[i, j] * $[j, k])",
        "sum[j](a[i, j] * $[j, k])",
        "sum[j](b[j, i] * $[j, k])",
        "sum[r]($[i, r] * sum[j](v[j, r] * $[j, k]))",
        "tanh($[i, k])",
        "c * $[i, k] - $[i, k]",
        "$[i, k] / sum[j](a[i, j])",
    ];
    for _ in 0..writer.random.random_range(2..30) {
        let value = writer.fill_in(&steps, &values);
        values.push(writer.define("i, k", &value));
    }
    let [y, s] = [&["$[i, k]"], &["sum[i, k]($[i, k])"]].map(|templates| writer.fill_in(templates, &values));
    writer.finish(&y, &s)
}

fn plan(source: &str, rows: u64, disabled: &[Optimisation]) -> Plan {
    let guidance = Guidance { disabled: disabled.to_vec(), ..Guidance::default() };
    let settings = CompileSettings {
        backend: Some(Backend::Interpreter),
        threads: Some(1),
        guidance,
        ..CompileSettings::default()
    };
    let (kernel, sizes) = (Kernel::compile(source, &settings).unwrap(), vec![rows, 8]);
    let operand = |param: &Parameter| {
        OperandSummary::with_density(&param.ty, &param.shape(&sizes), ENTRIES_OF_A_ROW / rows as f64)
    };
    let operands = kernel.signature().params.iter().map(operand).collect();
    let call = kernel.expected_call(sizes.clone(), operands, |_| None).unwrap();
    let function = parse_module(&kernel.emit(&call, Stage::Tensor).unwrap()).unwrap().functions.remove(0);
    kernel.pipeline().plan(function).unwrap()
}

fn stored_values(plan: &Plan) -> f64 {
    plan.program
        .steps
        .iter()
        .filter_map(|step| step.as_statement())
        .map(|statement| plan.estimates.entries(&statement.result))
        .sum()
}

#[test]
fn a_masked_program_grows_with_its_entries() {
    for source in (0..40).map(masked_program) {
        // Both sizes are far past the caches, so that an entry costs the same in each.
        let [small, large] = [1 << 22, 10 << 22].map(|rows| plan(&source, rows, &[]));
        let (work, memory) = (large.cycles / small.cycles, stored_values(&large) / stored_values(&small));
        assert!(
            work < 20.0 && memory < 20.0,
            "ten times the rows take {work} times the work and {memory} times the memory:\n{source}"
        );
    }
}

#[test]
fn a_program_costs_little_more_than_its_statements_one_by_one() {
    use Optimisation::{Demand, Fusion, InvertGathers, SplitFill};
    for source in (0..20).flat_map(|seed| [chain_program(seed), masked_program(seed)]) {
        let [whole, one_by_one] =
            [&[][..], &[Demand, SplitFill, InvertGathers, Fusion]].map(|off| plan(&source, 1 << 20, off).cycles);
        assert!(whole < 1.5 * one_by_one, "{whole} cycles, but {one_by_one} one by one:\n{source}");
    }
}
