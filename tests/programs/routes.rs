//! The ways to run a program.

use std::process::Command;

use sparsec::{Element, Kernel, Options, Parameter, Tensor};
use sparsec_compiler::CompileSettings;
use sparsec_dialects::Scalar;
use sparsec_runtime::{Buffer, Entries};

use crate::array::Array;
use crate::{c, from_c, support};

/// A call of the last kernel in a file of `examples/programs`.
pub struct Call<'a> {
    pub file: &'a str,
    pub arguments: &'a [Array],
    /// The sizes of the dimensions that no argument has.
    pub sizes: &'a [(&'a str, usize)],
}

fn tensor_for(param: &Parameter, array: &Array) -> Tensor<'static> {
    let entries = array.entries.iter().map(|(at, &value)| (at, value));
    Tensor::from_entries(&array.shape, &param.format(), entries).unwrap().to_element(param.element()).unwrap()
}

fn arrays(results: sparsec::Result<Vec<Tensor>>) -> Vec<Array> {
    results.unwrap().iter().map(Array::of).collect()
}

impl Call<'_> {
    /// Makes the call in each way, and passes its results to `check`.
    pub fn check(&self, check: impl Fn(&[Array])) {
        let path = format!("{}/examples/programs/{}.sparse", env!("CARGO_MANIFEST_DIR"), self.file);
        let source = std::fs::read_to_string(&path).unwrap();
        let name = source.rsplit_once("\nkernel ").and_then(|(_, rest)| rest.split_once('(')).unwrap().0;
        let options =
            self.sizes.iter().fold(Options::new().kernel(name), |options, &(name, size)| options.dim(name, size));
        let kernel = Kernel::compile_with(&source, &options).unwrap();
        let tensors =
            Vec::from_iter(kernel.parameters().iter().zip(self.arguments).map(|(it, array)| tensor_for(it, array)));
        let check = |route: &str, results: Vec<Array>| {
            println!("{} on {:?}, {route}", self.file, self.arguments[0].shape);
            check(&results);
        };
        check("called", arrays(kernel.call_all(&Vec::from_iter(&tensors))));
        let (statics, dynamic): (Vec<_>, Vec<_>) =
            kernel.parameters().into_iter().zip(&tensors).partition(|(param, _)| param.is_static());
        let dynamic = Vec::from_iter(dynamic.into_iter().map(|(_, tensor)| tensor));
        let prepared = kernel.prepare(&Vec::from_iter(&tensors)).unwrap();
        check("prepared", arrays(prepared.call_all(&dynamic)));
        check("prepared, and called again", arrays(prepared.call_all(&dynamic)));
        if !statics.is_empty() {
            check("with new values", self.after_set_values(&kernel, &statics, &dynamic));
        }
        check("by the command", self.by_the_command(&path, &kernel, &tensors));
        if support::found_or_skip(self.file, "cc", c::has("cc")) {
            check("from C", self.in_an_object(&source, name));
        }
    }

    /// Prepares and calls the kernel with other values in its `statics`, and then calls it with the right ones.
    fn after_set_values(&self, kernel: &Kernel, statics: &[(Parameter, &Tensor)], dynamic: &[&Tensor]) -> Vec<Array> {
        let at_first = |(param, array): (&Parameter, &Array)| match param.element() {
            _ if !param.is_static() => tensor_for(param, array),
            Element::F64 => tensor_for(param, &array.map(|value| value * value)),
            _ => tensor_for(param, &array.map(|_| 0.0)),
        };
        let others = Vec::from_iter(kernel.parameters().iter().zip(self.arguments).map(at_first));
        let mut prepared = kernel.prepare(&Vec::from_iter(&others)).unwrap();
        prepared.call_all(dynamic).unwrap();
        for (param, tensor) in statics {
            let replaced = match param.element() {
                Element::Bool => prepared.set_values(param.name(), tensor.values::<bool>().unwrap()),
                Element::I32 => prepared.set_values(param.name(), tensor.values::<i32>().unwrap()),
                _ => prepared.set_values(param.name(), tensor.values::<f64>().unwrap()),
            };
            replaced.unwrap();
        }
        arrays(prepared.call_all(dynamic))
    }

    fn by_the_command(&self, path: &str, kernel: &Kernel, tensors: &[Tensor]) -> Vec<Array> {
        let folder = tempfile::tempdir().unwrap();
        let file = |it: &Parameter| format!("{}.{}", it.name(), if it.format() == "dense" { "npy" } else { "mtx" });
        let mut command = Command::new(env!("CARGO_BIN_EXE_sparsec"));
        command.args(["run", path, "--kernel", kernel.name()]);
        for ((param, tensor), array) in kernel.parameters().iter().zip(tensors).zip(self.arguments) {
            // A file has no fill value.
            let plain = Tensor::from_entries(&array.shape, "coo", array.entries.iter().map(|(at, &value)| (at, value)));
            let written = if tensor.is_dense() { tensor } else { &plain.unwrap() };
            written.write(folder.path().join(file(param))).unwrap();
            command.arg(format!("{}={}", param.name(), file(param)));
        }
        command.args(self.sizes.iter().map(|(name, size)| format!("--dim={name}={size}")));
        command.args(
            kernel.results().iter().flat_map(|result| ["-o".into(), format!("{}={}", result.name(), file(result))]),
        );
        c::succeed(folder.path(), &mut command);
        arrays(kernel.results().iter().map(|result| Tensor::read(folder.path().join(file(result)))).collect())
    }

    fn in_an_object(&self, source: &str, name: &str) -> Vec<Array> {
        let sizes = self.sizes.iter().map(|&(name, size)| (name.into(), size as u64)).collect();
        let settings = CompileSettings { kernel: Some(name.into()), sizes, ..CompileSettings::default() };
        let kernel = sparsec_compiler::Kernel::compile(source, &settings).unwrap();
        let pack = |(param, array): (&sparsec_compiler::Parameter, &Array)| {
            let along = |axis: usize| array.entries.keys().map(|at| at[axis] as u64).collect();
            let coordinates = (0..array.shape.len()).map(along).collect();
            let entries = Entries { shape: array.shape.clone(), coordinates, values: Buffer::from_vec(array.values()) };
            entries.pack(&param.ty.encoding).unwrap().convert(param.ty.element, &param.ty.encoding).unwrap()
        };
        let unpack = |result: &sparsec_runtime::Tensor| {
            let Entries { shape, coordinates, values } =
                result.convert(Scalar::F64, result.encoding()).unwrap().entries().unwrap();
            let point = |entry: usize| Vec::from_iter(coordinates.iter().map(|axis| axis[entry] as usize));
            Array {
                shape,
                entries: values
                    .as_slice::<f64>()
                    .unwrap()
                    .iter()
                    .enumerate()
                    .map(|(at, &value)| (point(at), value))
                    .collect(),
            }
        };
        let arguments = Vec::from_iter(kernel.signature().params.iter().zip(self.arguments).map(pack));
        from_c::run(source, &settings, &arguments).unwrap().iter().map(unpack).collect()
    }
}
