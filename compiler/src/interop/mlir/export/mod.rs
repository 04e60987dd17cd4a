//! From a function of the `tensor` stage to the text of an MLIR module.
//!
//! [`lower`] cuts each statement into pieces that one `linalg.generic` or `sparse_tensor.convert` can hold, and the other
//! files write those out.

mod arithmetic;
mod generic;
mod lower;
mod range;
mod text;
mod value;

use std::fmt::Write;
use std::sync::Arc;

use sparsec_dialects::{Diagnostic, Dim, Function, Number, TensorType};

use self::lower::{Piece, lower};
use self::text::{Ssa, Writer};
use super::types::{ELEMENT, FORMAT, STATIC, signless, stand_in, symbol};
use crate::tensor::{Program, TensorVar};

pub fn export(function: &Function) -> Result<String, Diagnostic> {
    let program = Program::read(function)?;
    if let Some(tensor) = program.params.iter().chain(&program.results).find(|own| own.ty.fill() != Number::ZERO) {
        let message = format!("MLIR cannot express `{}`, whose `implicitVal` is {}", tensor.name, tensor.ty.fill());
        return Err(Diagnostic::new(program.location, message)
            .help("its absent entries are always 0; write `where(stored(...), ..., VALUE)` on a plain format"));
    }
    let (lowered, statics, mut writer) = (lower(&program)?, &function.attributes.static_params, Writer::default());
    let made = lowered.pieces.iter().map(|piece| match piece {
        Piece::Generic(statement) => &statement.result,
        Piece::Convert { to, .. } => to,
    });
    writer.has_sparse_tensors = lowered.params.iter().chain(made).any(|tensor| !tensor.ty.encoding.is_dense());
    let (mut header, mut params) = (String::new(), Vec::new());
    for (number, (declared, param)) in program.params.iter().zip(&lowered.params).enumerate() {
        _ = writeln!(header, "// arg{number} is {}: {}", declared.name, declared.ty);
        let marks = marks(&declared.ty, statics.contains(&number));
        params.push(format!("%arg{number}: {}{marks}", writer.tensor_type(&param.ty)));
        writer.tensors.insert(param.clone(), Ssa::invariant(format!("%arg{number}")));
        for (axis, size) in param.ty.shape.iter().enumerate() {
            writer.axes.entry(size.clone()).or_insert((param.clone(), axis));
        }
    }
    for name in size_arguments(function) {
        _ = writeln!(header, "// arg{} is the size {name}", params.len());
        writer.sizes.insert(name, Ssa::invariant(format!("%arg{}", params.len())));
        params.push(format!("%arg{}: index", params.len()));
    }
    for piece in &lowered.pieces {
        match piece {
            Piece::Generic(statement) => writer.generic(statement),
            Piece::Convert { from, to } => writer.convert(from, to),
        }
    }
    let types: Vec<String> = lowered.results.iter().map(|result| writer.tensor_type(&result.ty)).collect();
    let mut results = Vec::new();
    for (number, (declared, ty)) in program.results.iter().zip(&types).enumerate() {
        _ = writeln!(header, "// result{number} is {}: {}", declared.name, declared.ty);
        results.push(format!("{ty}{}", marks(&declared.ty, false)));
    }
    let values = Vec::from_iter(lowered.results.iter().map(|result| writer.tensors[result].name.clone())).join(", ");
    writer.line(if types.is_empty() { "return".into() } else { format!("return {values} : {}", types.join(", ")) });
    let (aliases, body) = writer.finish();
    let (name, params, results) = (symbol(&program.name), params.join(", "), results.join(", "));
    Ok(format!("{header}{aliases}func.func {name}({params}) -> ({results}) {{\n{body}}}\n"))
}

/// The sizes that no parameter has. They are the last arguments.
pub fn size_arguments(function: &Function) -> Vec<Arc<str>> {
    let sizes =
        || function.params().iter().filter_map(|&param| function.ty(param).as_tensor()).flat_map(|ty| &ty.shape);
    Vec::from_iter(
        function.dimensions().into_iter().filter(|name| sizes().all(|size| *size != Dim::Named(name.clone()))),
    )
}

/// The attributes that say what MLIR's type leaves out.
fn marks(ty: &TensorType, is_static: bool) -> String {
    let marks = [
        (signless(ty.element) != ty.element).then(|| format!("{ELEMENT} = \"{}\"", ty.element)),
        (stand_in(&ty.encoding) != ty.encoding).then(|| format!("{FORMAT} = \"{}\"", ty.encoding)),
        is_static.then(|| STATIC.into()),
    ];
    let marks = Vec::from_iter(marks.into_iter().flatten()).join(", ");
    if marks.is_empty() { marks } else { format!(" {{{marks}}}") }
}

impl Writer {
    fn convert(&mut self, from: &TensorVar, to: &TensorVar) {
        let types = [from, to].map(|tensor| self.tensor_type(&tensor.ty));
        let mut source = self.tensors[from].clone();
        // Upstream would fold the conversion into the `linalg.generic` that makes the source, and so keep its zeros.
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
