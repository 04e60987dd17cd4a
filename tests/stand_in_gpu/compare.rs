//! Compares what a kernel gives on a GPU target with what it gives on the CPU.

use std::collections::BTreeSet;

use regex::Regex;
use sparsec::{Complex, Element, Kernel, Options, Parameter, Tensor};

use crate::stand_in::StandIn;

/// The values of a result and, if it is sparse, the coordinates of its entries.
type ResultContents = (Vec<Complex<f64>>, Vec<Vec<usize>>);

/// A kernel and its command-line arguments. Parameters without an argument get random values.
pub struct KernelRun<'a> {
    source: &'a str,
    kernel: Kernel,
    /// The size of each dimension, by name. Names that the kernel lacks are ignored.
    sizes: &'a [(&'a str, usize)],
    arguments: Vec<String>,
    is_exact: bool,
}

impl<'a> KernelRun<'a> {
    pub fn new(source: &'a str, sizes: &'a [(&'a str, usize)]) -> KernelRun<'a> {
        KernelRun::named(source, "k", sizes)
    }

    pub fn named(source: &'a str, name: &str, sizes: &'a [(&'a str, usize)]) -> KernelRun<'a> {
        let kernel = Kernel::compile_with(source, &Options::new().kernel(name)).unwrap();
        KernelRun { source, kernel, sizes, arguments: Vec::new(), is_exact: false }
    }

    /// Sets the arguments, which are separated by spaces, as in `a=random:0.5 x=x.npy`.
    pub fn with_arguments(self, arguments: &str) -> KernelRun<'a> {
        KernelRun { arguments: arguments.split_whitespace().map(String::from).collect(), ..self }
    }

    /// Requires results to be exactly equal. Use it for operands whose sums are the same in any order.
    pub fn exact(self) -> KernelRun<'a> {
        KernelRun { is_exact: true, ..self }
    }

    /// The arguments of `sparsec` that run `subcommand` on this kernel, without the source file.
    pub fn command_line(&self, subcommand: &str, target: &str) -> String {
        let (params, mut arguments) = (self.kernel.parameters(), self.arguments.clone());
        for param in &params {
            if !arguments.iter().any(|word| word.starts_with(&format!("{}=", param.name()))) {
                arguments.push(format!("{}=random{}", param.name(), if is_sparse(param) { ":0.3" } else { "" }));
            }
        }
        let types = format!("{params:?} {:?}", self.kernel.results());
        let names: BTreeSet<&str> =
            Regex::new(r"\b[A-Z]\b").unwrap().find_iter(&types).map(|name| name.as_str()).collect();
        let sizes = self.sizes.iter().filter(|(name, _)| names.contains(name));
        arguments.extend(sizes.map(|(name, size)| format!("--dim {name}={size}")));
        format!("{subcommand} --target {target} --kernel {} {}", self.kernel.name(), arguments.join(" "))
    }

    fn results(&self, gpu: &StandIn, target: &str) -> Vec<ResultContents> {
        let (results, mut command_line) = (self.kernel.results(), self.command_line("run", target));
        for name in results.iter().map(Parameter::name) {
            command_line += &format!(" -o {name}={target}-{name}.npy -o {name}={target}-{name}.tns");
        }
        gpu.sparsec(self.source, &command_line)
            .unwrap_or_else(|error| panic!("{}\n{command_line}\n{error}", self.source));
        let result = |result: &Parameter| {
            let read = |extension| {
                let path = gpu.path(&format!("{target}-{}.{extension}", result.name()));
                Tensor::read(path).unwrap().to_element(Element::C128).unwrap()
            };
            let pattern = is_sparse(result).then(|| read("tns"));
            let entries = pattern.iter().flat_map(|tensor| tensor.entries::<Complex<f64>>().unwrap());
            (read("npy").values().unwrap().to_vec(), entries.map(|(coordinates, _)| coordinates).collect())
        };
        results.iter().map(result).collect()
    }

    #[track_caller]
    pub fn assert_agrees(&self, gpu: &StandIn, target: &str) {
        let pairs = self.results(gpu, target).into_iter().zip(self.results(gpu, "cranelift"));
        for (result, ((found, pattern), (expected, expected_pattern))) in self.kernel.results().iter().zip(pairs) {
            let context = format!("{}\n{}\n`{}`", self.source, self.command_line("run", target), result.name());
            assert_eq!((found.len(), pattern), (expected.len(), expected_pattern), "{context}");
            let finite = expected.iter().filter(|value| value.is_finite());
            let largest = finite.map(|value| value.l1_norm()).fold(0.0, f64::max);
            let allowed = if self.is_exact { 0.0 } else { largest * tolerance(result.element()) };
            for (position, (found, expected)) in found.iter().zip(expected).enumerate() {
                let is_close = *found == expected || (found - expected).l1_norm() <= allowed;
                assert!(is_close, "{context} has {found} at {position}, where the CPU has {expected}");
            }
        }
    }
}

/// Whether a parameter has a level that is not dense, judged from the format that is printed after its shape.
fn is_sparse(param: &Parameter) -> bool {
    let printed = param.to_string();
    let format = printed.split_once("] ").map_or("", |(_, format)| format);
    !format.is_empty() && format.matches(" : ").count() != format.matches(" : dense").count().max(1)
}

/// The allowed error, relative to the result's largest value. For 16-bit floats it is one rounding, which may go either
/// way.
fn tolerance(element: Element) -> f64 {
    match element {
        Element::BF16 => 2f64.powi(-7),
        Element::F16 => 2f64.powi(-10),
        Element::F32 | Element::C64 => 1e-5,
        Element::F64 | Element::C128 => 1e-13,
        _ => 0.0,
    }
}
