//! Exports a function of the `tensor` stage as the text of an MLIR module, for `--emit mlir` and `--target mlir`.
//!
//! ```text
//! y[i] = sum[j](a[i, j] * x[j])    =>    %y = linalg.generic {iterator_types = ["parallel", "reduction"], ...}
//!                                            ins(%a, %x) outs(%zeros) {
//!                                        ^bb0(%in0: f64, %in1: f64, %out: f64):
//!                                          %5 = arith.mulf %in0, %in1 : f64
//!                                          %6 = arith.addf %out, %5 : f64
//!                                          linalg.yield %6 : f64
//!                                        }
//! ```
//!
//! First, [`mod@lower`] breaks each statement into steps that one `linalg.generic` or `sparse_tensor.convert` can
//! express. Then [`generic`] writes each `linalg.generic`, [`value`] the expressions in its body, and [`arithmetic`]
//! the single scalar operations. The output avoids every form that upstream's sparsifier is known to compile wrongly.

mod arithmetic;
mod flow;
mod generic;
mod lower;
mod range;
mod value;
mod writer;

use std::fmt::Write;
use std::sync::Arc;

use sparsec_dialects::{Diagnostic, Dim, Function, Number, TensorType};

pub use self::flow::export_flow;
use self::lower::{ExportProgram, ExportStep, lower};
use self::writer::{MlirWriter, SsaValue};
use super::types::{ELEMENT, FORMAT, STATIC, nearest_mlir_format, signless, symbol};
use crate::tensor::{Program, Step, TensorVar};

pub fn export(function: &Function) -> Result<String, Diagnostic> {
    let mut writer = MlirWriter::default();
    let ExportedText { header, text, .. } = export_function(function, &mut writer)?;
    Ok(format!("{header}{}{text}", writer.aliases()))
}

/// One function as MLIR.
struct ExportedText {
    /// Comments that name its arguments and results.
    header: String,
    text: String,
    /// The MLIR types of its tensor arguments, and of its results.
    types: [Vec<String>; 2],
}

/// Exports `function`. `writer` keeps only the aliases of the functions that it has written before.
fn export_function(function: &Function, writer: &mut MlirWriter) -> Result<ExportedText, Diagnostic> {
    let program = Program::read(function)?;
    if let Some(scan) = program.steps.iter().filter_map(Step::as_statement).find(|it| it.recurrence.is_some()) {
        return Err(Diagnostic::unsupported(
            scan.location,
            "MLIR cannot express a `scan`, a `cumsum` or a triangular solve",
        ));
    }
    write_function(function, &program, writer, |writer, lowered| {
        let computed = lowered.steps.iter().map(|step| match step {
            ExportStep::Generic(statement) => &statement.result,
            ExportStep::Convert { to, .. } => to,
        });
        writer.has_sparse_tensors = lowered.params.iter().chain(computed).any(|tensor| !tensor.ty.encoding.is_dense());
        for step in &lowered.steps {
            match step {
                ExportStep::Generic(statement) => writer.write_generic(statement),
                ExportStep::Convert { from, to } => writer.write_convert(from, to),
            }
        }
        Ok(lowered.results.iter().map(|result| writer.tensors[result].name.clone()).collect())
    })
}

/// Writes a function with the signature of `program`. `write_body` writes its body, and returns the results' names.
fn write_function(
    function: &Function,
    program: &Program,
    writer: &mut MlirWriter,
    write_body: impl FnOnce(&mut MlirWriter, &ExportProgram) -> Result<Vec<String>, Diagnostic>,
) -> Result<ExportedText, Diagnostic> {
    if let Some(tensor) = program.params.iter().chain(&program.results).find(|tensor| tensor.ty.fill() != Number::ZERO)
    {
        let message = format!("MLIR cannot express `{}`, whose `implicitVal` is {}", tensor.name, tensor.ty.fill());
        return Err(Diagnostic::unsupported(program.location, message)
            .help("its absent entries are always 0; write `where(stored(...), ..., VALUE)` on a plain format"));
    }
    let (lowered, statics) = (lower(program)?, &function.attributes.static_params);
    let (mut header, mut params) = (String::new(), Vec::new());
    for (position, (declared, param)) in program.params.iter().zip(&lowered.params).enumerate() {
        _ = writeln!(header, "// arg{position} is {}: {}", declared.name, declared.ty);
        let attributes = type_attributes(&declared.ty, statics.contains(&position));
        params.push(format!("%arg{position}: {}{attributes}", writer.tensor_type(&param.ty)));
        writer.tensors.insert(param.clone(), SsaValue::invariant(format!("%arg{position}")));
        for (axis, size) in param.ty.shape.iter().enumerate() {
            writer.axes.entry(size.clone()).or_insert((param.clone(), axis));
        }
    }
    for name in size_arguments(function) {
        _ = writeln!(header, "// arg{} is the size {name}", params.len());
        writer.sizes.insert(name, SsaValue::invariant(format!("%arg{}", params.len())));
        params.push(format!("%arg{}: index", params.len()));
    }
    let values = write_body(writer, &lowered)?.join(", ");
    let types =
        [&lowered.params, &lowered.results].map(|all| Vec::from_iter(all.iter().map(|it| writer.tensor_type(&it.ty))));
    let mut results = Vec::new();
    for (position, (declared, ty)) in program.results.iter().zip(&types[1]).enumerate() {
        _ = writeln!(header, "// result{position} is {}: {}", declared.name, declared.ty);
        results.push(format!("{ty}{}", type_attributes(&declared.ty, false)));
    }
    writer.line(if results.is_empty() {
        "return".into()
    } else {
        format!("return {values} : {}", types[1].join(", "))
    });
    let (name, params, results) = (symbol(&program.name), params.join(", "), results.join(", "));
    Ok(ExportedText {
        header,
        text: format!("func.func {name}({params}) -> ({results}) {{\n{}}}\n", writer.take_body()),
        types,
    })
}

/// The dimensions whose sizes cannot be read from the shape of any parameter. The exported function takes them as its
/// last arguments, of type `index`.
pub fn size_arguments(function: &Function) -> Vec<Arc<str>> {
    let sizes =
        || function.params().iter().filter_map(|&param| function.ty(param).as_tensor()).flat_map(|ty| &ty.shape);
    Vec::from_iter(
        function.dimensions().into_iter().filter(|name| sizes().all(|size| *size != Dim::Named(name.clone()))),
    )
}

/// The attribute dictionary of an argument or a result, which records what its MLIR type cannot express. Returns an
/// empty string if there is nothing to record.
fn type_attributes(ty: &TensorType, is_static: bool) -> String {
    let attributes = [
        (signless(ty.element) != ty.element).then(|| format!("{ELEMENT} = \"{}\"", ty.element)),
        (nearest_mlir_format(&ty.encoding) != ty.encoding).then(|| format!("{FORMAT} = \"{}\"", ty.encoding)),
        is_static.then(|| STATIC.into()),
    ];
    let attributes = Vec::from_iter(attributes.into_iter().flatten()).join(", ");
    if attributes.is_empty() { attributes } else { format!(" {{{attributes}}}") }
}

impl MlirWriter {
    fn write_convert(&mut self, from: &TensorVar, to: &TensorVar) {
        let types = [from, to].map(|tensor| self.tensor_type(&tensor.ty));
        let mut source = self.tensors[from].clone();
        // Converting from dense to sparse must drop the zeros. Without a copy in between, upstream would fold the
        // conversion into the `linalg.generic` that computes the source, and so keep them.
        if from.ty.encoding.is_dense() && !to.ty.encoding.is_dense() {
            source = self.copy(&source, &types[0]);
        }
        let converted = match types[0] == types[1] {
            true => source,
            false => self.op(format!("sparse_tensor.convert {source} : {} to {}", types[0], types[1]), &[]),
        };
        self.tensors.insert(to.clone(), converted);
    }
}
