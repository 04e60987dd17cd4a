//! A statement as a `linalg.generic`.
//!
//! Sums and products of sparse operands are plain arithmetic, which upstream's sparsifier reads as we do. Anything else
//! that has one becomes a `sparse_tensor.unary` or `binary`, with a region for each way in which it can be present.

use sparsec_dialects::{Number, NumberKind, Opcode, Reduction, Scalar, TensorType};

use super::range::is_an_operand;
use super::text::{Ssa, Writer};
use super::value::Flag;
use crate::interop::mlir::types::{element_text, is_a_division};
use crate::tensor::*;

pub fn sparse_accesses(expr: &Expr) -> Vec<&Access> {
    Vec::from_iter(expr.accesses().into_iter().filter(|access| !access.is_dense()))
}

/// Whether upstream gives this operation our meaning when it is written plainly, and has a sparse operand.
pub fn is_native(expr: &Expr) -> bool {
    let Expr::Apply(operator, operands) = expr else { return false };
    let from = operands[0].element();
    let is_known = match *operator {
        Operator::ADD | Operator::SUB | Operator::OR => {
            operands.iter().all(|own| !matches!(own.fill(), Fill::Constant(_)))
        }
        Operator::MUL | Operator::AND | Operator::NEG => true,
        Operator::Cast(to) => is_one_step(from, to),
        _ => false,
    };
    let fits = |operand: &Expr| match sparse_accesses(operand).is_empty() {
        true => is_plain(operand),
        false => matches!(operand.fill(), Fill::Full | Fill::ZERO) && !is_tested(operand),
    };
    is_known && !sparse_accesses(expr).is_empty() && operands.iter().all(fits)
}

/// Whether this reduction of `body` is written as a `sparse_tensor.reduce`.
pub fn is_a_custom_reduction(reduction: Reduction, body: &Expr) -> bool {
    !matches!(reduction, Reduction::Sum | Reduction::Any) && !sparse_accesses(body).is_empty()
}

/// Whether one operation makes this cast, and keeps 0.
fn is_one_step(from: Scalar, to: Scalar) -> bool {
    match (from.kind(), to.kind()) {
        (NumberKind::Bool | NumberKind::Integer, NumberKind::Integer | NumberKind::Float) => true,
        (NumberKind::Float, NumberKind::Float) => from.bytes() != to.bytes(),
        _ => false,
    }
}

/// Whether anything but a sparse operand may make a part of it absent.
fn is_tested(expr: &Expr) -> bool {
    expr.any(&mut |node| node.is_test() || matches!(node, Expr::Read(own) if !own.is_full() && !is_an_operand(own)))
}

/// Outside a region, upstream takes no operation with three operands.
fn is_plain(expr: &Expr) -> bool {
    let has_a_choice = |node: &Expr| match node {
        Expr::Read(access) => !is_an_operand(access),
        Expr::Apply(Operator::Cast(to), from) => {
            from[0].element().kind() >= NumberKind::Float && to.kind() == NumberKind::Integer
        }
        Expr::Apply(Operator::Arith(Opcode::Pow), _) => node.element().kind() == NumberKind::Integer,
        Expr::Apply(Operator::Call(function), _) => is_a_division(*function),
        _ => matches!(node, Expr::Apply(Operator::WHERE, _)),
    };
    !is_tested(expr) && !expr.any(&mut |node| has_a_choice(node))
}

/// A region whose block has these arguments, and yields `value`.
fn region_text(arguments: &[(&Ssa, Scalar)], (lines, value): (String, Ssa), ty: Scalar) -> String {
    let arguments =
        Vec::from_iter(arguments.iter().map(|(name, ty)| format!("{name}: {}", element_text(*ty)))).join(", ");
    let label = if arguments.is_empty() { arguments } else { format!("^bb0({arguments}):\n") };
    format!("{{\n{label}{lines}  sparse_tensor.yield {value} : {}\n}}", element_text(ty))
}

const MISSING: &str = "{}";

impl Writer {
    pub fn generic(&mut self, statement: &Statement) {
        let Statement { result, indices, reduction, body, .. } = statement;
        let (ty, element) = (self.tensor_type(&result.ty), result.ty.element);
        let start = self.start(statement);
        (self.loops, self.operands) = (Loop::indices(&statement.loops), Vec::new());
        let (lines, value) = self.region(|writer| {
            let term = writer.term(body);
            if statement.accumulates() { writer.combine(*reduction, &term, body) } else { term }
        });

        let mut inputs = Vec::new();
        let mut accesses = std::mem::take(&mut self.operands);
        accesses.iter().for_each(|access| inputs.push(self.tensors[&access.tensor].name.clone()));
        // A loop takes its size from an operand.
        for index in statement.reduced() {
            if !accesses.iter().any(|access| access.subscripts.iter().any(|own| own.is(&index))) {
                let range = TensorVar::new("range", TensorType::dense(Scalar::Bool, vec![index.size.clone()]));
                inputs.push(self.empty(&range.ty).name);
                accesses.push(Access::new(&range, &[index]));
            }
        }
        let types = Vec::from_iter(accesses.iter().map(|access| self.tensor_type(&access.tensor.ty))).join(", ");
        let inputs = if inputs.is_empty() { String::new() } else { format!("ins({} : {types}) ", inputs.join(", ")) };
        let argument =
            |(number, access): (usize, &Access)| format!("%in{number}: {}, ", element_text(access.tensor.ty.element));
        let arguments: String = accesses.iter().enumerate().map(argument).collect();
        let maps =
            Vec::from_iter(accesses.iter().chain([&statement.target()]).map(|access| self.map(access))).join(", ");
        let kind = |index| if indices.contains(index) { "\"parallel\"" } else { "\"reduction\"" };
        let (kinds, element) = (Vec::from_iter(self.loops.iter().map(kind)).join(", "), element_text(element));
        let made = self.fresh(format!(
            "linalg.generic {{\n    indexing_maps = [{maps}],\n    iterator_types = [{kinds}]}}\n    \
             {inputs}outs({start} : {ty}) {{\n^bb0({arguments}%out: {element}):\n{lines}  linalg.yield {value} : {element}\n}} -> {ty}"
        ));
        self.tensors.insert(result.clone(), made);
    }

    /// The `outs` operand.
    fn start(&mut self, statement: &Statement) -> Ssa {
        let ty = &statement.result.ty;
        if let Some(onto) = &statement.onto {
            return self.tensors[onto].clone();
        }
        let empty = self.empty(ty);
        if !statement.accumulates() || !ty.encoding.is_dense() {
            return empty;
        }
        let (identity, tensor) =
            (self.literal(statement.reduction.identity(ty.element), ty.element), self.tensor_type(ty));
        self.fresh(format!(
            "linalg.fill ins({identity} : {}) outs({empty} : {tensor}) -> {tensor}",
            element_text(ty.element)
        ))
    }

    fn map(&self, access: &Access) -> String {
        let result = |subscript: &Subscript| {
            let form = subscript.to_affine();
            let term = |(weight, term): &(i64, Term)| match (weight, term) {
                (1, Term::Index(index)) => format!("d{}", self.loop_number(index)),
                (_, Term::Index(index)) => format!("d{} * {weight}", self.loop_number(index)),
                _ => unreachable!("an operand has only indices"),
            };
            let offset = (form.offset != 0 || form.terms.is_empty()).then(|| form.offset.to_string());
            Vec::from_iter(form.terms.iter().map(term).chain(offset)).join(" + ")
        };
        let dimensions = Vec::from_iter((0..self.loops.len()).map(|number| format!("d{number}"))).join(", ");
        format!("affine_map<({dimensions}) -> ({})>", Vec::from_iter(access.subscripts.iter().map(result)).join(", "))
    }

    /// Adds the `term`, which is the value of `body`, to the reduction so far.
    fn combine(&mut self, reduction: Reduction, term: &Ssa, body: &Expr) -> Ssa {
        let (ty, operator, so_far) = (body.element(), Operator::combining(reduction), Ssa::varying("%out"));
        if !is_a_custom_reduction(reduction, body) {
            return self.apply(operator, &[&so_far, term], ty);
        }
        let ([x, y], identity) = (["%x", "%y"].map(Ssa::varying), self.literal(reduction.identity(ty), ty));
        let region =
            region_text(&[(&x, ty), (&y, ty)], self.region(|writer| writer.apply(operator, &[&x, &y], ty)), ty);
        self.pinned(format!("sparse_tensor.reduce {so_far}, {term}, {identity} : {} {region}", element_text(ty)))
    }

    /// A value that is missing where the sparse operands of `expr` leave it absent.
    fn term(&mut self, expr: &Expr) -> Ssa {
        match (expr, &sparse_accesses(expr)[..]) {
            (_, []) => self.value(expr),
            (Expr::Read(access), _) => self.operand(access),
            (Expr::Apply(operator, operands), _) if is_native(expr) => {
                let values = Vec::from_iter(operands.iter().map(|operand| self.term(operand)));
                self.apply(*operator, &Vec::from_iter(&values), operands[0].element())
            }
            (_, [only]) => {
                let operand = self.operand(only);
                self.completed(expr, &operand, only.tensor.ty.element, |writer, more| writer.case(expr, &[only], more))
            }
            (_, &[left, right]) => {
                let regions = [&[left, right][..], &[left], &[right]].map(|present| self.case(expr, present, &[]));
                let operands = [left, right].map(|access| (self.operand(access), access.tensor.ty.element));
                let some = self.binary(operands, expr.element(), regions);
                if self.flag(expr) == Flag::Never {
                    return some;
                }
                let (x, ty) = (Ssa::varying("%x"), expr.element());
                self.completed(expr, &some, ty, |_, more| {
                    region_text(&[&[(&x, ty)], more].concat(), (String::new(), x.clone()), ty)
                })
            }
            _ => unreachable!("the other operands have become temporaries"),
        }
    }

    /// The region for where just these sparse operands are `present`. Its block has `more` arguments after theirs.
    fn case(&mut self, expr: &Expr, present: &[&Access], more: &[(&Ssa, Scalar)]) -> String {
        let names = ["%x", "%y"].map(Ssa::varying);
        self.present = present.iter().copied().cloned().zip(names.clone()).collect();
        let arguments = Vec::from_iter(names.iter().zip(present).map(|(name, own)| (name, own.tensor.ty.element)));
        let text = match self.flag(expr) {
            Flag::Never => MISSING.into(),
            _ => region_text(&[&arguments, more].concat(), self.region(|writer| writer.value(expr)), expr.element()),
        };
        self.present.clear();
        text
    }

    /// `expr`, from the region that `present` writes where `operand` is there, and as if no sparse operand were elsewhere.
    fn completed(
        &mut self,
        expr: &Expr,
        operand: &Ssa,
        from: Scalar,
        present: impl Fn(&mut Writer, &[(&Ssa, Scalar)]) -> String,
    ) -> Ssa {
        let ty = expr.element();
        let absent = (self.flag(expr) != Flag::Never).then(|| self.region(|writer| writer.value(expr)));
        match absent {
            // The `absent` region can only be constant, so the operand gets a partner that is always there.
            Some(absent) if !absent.1.is_invariant => {
                let (partner, unused) = (self.literal(Number::ONE, Scalar::Bool), Ssa::varying("%unused"));
                let more = [(&unused, Scalar::Bool)];
                let regions = [present(self, &more), MISSING.into(), region_text(&more, absent, ty)];
                self.binary([(operand.clone(), from), (partner, Scalar::Bool)], ty, regions)
            }
            _ => {
                let absent = absent.map_or(MISSING.into(), |(_, value)| region_text(&[], (String::new(), value), ty));
                let (present, from, to) = (present(self, &[]), element_text(from), element_text(ty));
                self.pinned(format!(
                    "sparse_tensor.unary {operand} : {from} to {to} present = {present} absent = {absent}"
                ))
            }
        }
    }

    fn binary(
        &mut self,
        [(x, first), (y, second)]: [(Ssa, Scalar); 2],
        ty: Scalar,
        [both, left, right]: [String; 3],
    ) -> Ssa {
        let [first, second, ty] = [first, second, ty].map(element_text);
        self.pinned(format!(
            "sparse_tensor.binary {x}, {y} : {first}, {second} to {ty} overlap = {both} left = {left} right = {right}"
        ))
    }
}
