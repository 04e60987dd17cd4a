//! Writes a statement as a `linalg.generic`.
//!
//! Sums and products of sparse operands are written as plain arithmetic, to which upstream's sparsifier gives the same
//! pattern as sparsec does. Any other expression with a sparse operand becomes a `sparse_tensor.unary` or `binary`,
//! which has a region for each combination of operands that can be present. For sparse `a` and `b`:
//!
//! ```text
//! a * b        =>    arith.mulf %a, %b
//! max(a, b)    =>    sparse_tensor.binary %a, %b
//!                      overlap = { max(%x, %y) }  left = { max(%x, 0) }  right = { max(0, %x) }
//! ```

use sparsec_dialects::{Number, NumberKind, Opcode, Reduction, Scalar, TensorType};

use super::range::is_an_operand;
use super::value::PresenceTest;
use super::writer::{MlirWriter, SsaValue};
use crate::interop::mlir::types::{element_text, is_a_division};
use crate::tensor::*;

pub fn sparse_accesses(expr: &Expr) -> Vec<&Access> {
    Vec::from_iter(expr.accesses().into_iter().filter(|access| !access.is_dense()))
}

/// Whether `expr` is an operation with a sparse operand that can be written as plain arithmetic, because upstream gives
/// it the same pattern and values as sparsec does.
pub fn is_native(expr: &Expr) -> bool {
    let Expr::Apply(operator, operands) = expr else { return false };
    let from = operands[0].element();
    let is_known = match *operator {
        Operator::ADD | Operator::SUB | Operator::OR => {
            operands.iter().all(|operand| !matches!(operand.fill(), Fill::Constant(_)))
        }
        Operator::MUL | Operator::AND | Operator::NEG => true,
        Operator::Cast(to) => is_single_cast(from, to),
        _ => false,
    };
    let fits = |operand: &Expr| match sparse_accesses(operand).is_empty() {
        true => is_select_free(operand),
        false => matches!(operand.fill(), Fill::Full | Fill::ZERO) && !has_presence_test(operand),
    };
    is_known && !sparse_accesses(expr).is_empty() && operands.iter().all(fits)
}

/// Whether this reduction of `body` needs a `sparse_tensor.reduce`, rather than plain arithmetic on the output.
pub fn is_a_custom_reduction(reduction: Reduction, body: &Expr) -> bool {
    !matches!(reduction, Reduction::Sum | Reduction::Any) && !sparse_accesses(body).is_empty()
}

/// Whether this cast is a single MLIR operation that maps 0 to 0.
fn is_single_cast(from: Scalar, to: Scalar) -> bool {
    match (from.kind(), to.kind()) {
        (NumberKind::Bool | NumberKind::Integer, NumberKind::Integer | NumberKind::Float) => true,
        (NumberKind::Float, NumberKind::Float) => from.bytes() != to.bytes(),
        _ => false,
    }
}

/// Whether some part of `expr` can be absent for a reason other than a sparse operand: a test, or a subscript that is
/// out of range.
fn has_presence_test(expr: &Expr) -> bool {
    expr.any(&mut |node| {
        node.is_test() || matches!(node, Expr::Read(access) if !access.is_full() && !is_an_operand(access))
    })
}

/// Whether `expr`, which has no sparse operand, can be written without `arith.select`. Upstream's sparsifier accepts an
/// operation with three operands only inside a semiring region.
fn is_select_free(expr: &Expr) -> bool {
    let needs_select = |node: &Expr| match node {
        Expr::Read(access) => !is_an_operand(access),
        Expr::Apply(Operator::Cast(to), from) => {
            from[0].element().kind() >= NumberKind::Float && to.kind() == NumberKind::Integer
        }
        Expr::Apply(Operator::Arith(Opcode::Pow), _) => node.element().kind() == NumberKind::Integer,
        Expr::Apply(Operator::Call(function), _) => is_a_division(*function),
        _ => matches!(node, Expr::Apply(Operator::WHERE, _)),
    };
    !has_presence_test(expr) && !expr.any(&mut |node| needs_select(node))
}

/// The text of a semiring region whose block takes `arguments`, runs `lines`, and yields `value` of type `ty`.
fn region_text(arguments: &[(&SsaValue, Scalar)], (lines, value): (String, SsaValue), ty: Scalar) -> String {
    let arguments =
        Vec::from_iter(arguments.iter().map(|(name, ty)| format!("{name}: {}", element_text(*ty)))).join(", ");
    let label = if arguments.is_empty() { arguments } else { format!("^bb0({arguments}):\n") };
    format!("{{\n{label}{lines}  sparse_tensor.yield {value} : {}\n}}", element_text(ty))
}

/// An empty semiring region, which means that the result has no entry in that case.
const EMPTY_REGION: &str = "{}";

impl MlirWriter {
    pub fn write_generic(&mut self, statement: &Statement) {
        let Statement { result, indices, reduction, body, .. } = statement;
        let (ty, element) = (self.tensor_type(&result.ty), result.ty.element);
        let start = self.write_outs(statement);
        (self.loops, self.operands) = (Loop::indices(&statement.loops), Vec::new());
        let (lines, value) = self.region(|writer| {
            let term = writer.sparse_value(body);
            if statement.accumulates() { writer.combine(*reduction, &term, body) } else { term }
        });

        let mut inputs = Vec::new();
        let mut accesses = std::mem::take(&mut self.operands);
        accesses.iter().for_each(|access| inputs.push(self.tensors[&access.tensor].name.clone()));
        // A `linalg.generic` takes each loop's trip count from an operand. Add an unread one for a loop that has none.
        for index in statement.reduced_indices() {
            if !accesses.iter().any(|access| access.subscripts.iter().any(|subscript| subscript.is(&index))) {
                let range = TensorVar::new("range", TensorType::dense(Scalar::Bool, vec![index.size.clone()]));
                inputs.push(self.empty(&range.ty).name);
                accesses.push(Access::new(&range, &[index]));
            }
        }
        let types = Vec::from_iter(accesses.iter().map(|access| self.tensor_type(&access.tensor.ty))).join(", ");
        let inputs = if inputs.is_empty() { String::new() } else { format!("ins({} : {types}) ", inputs.join(", ")) };
        let argument = |(position, access): (usize, &Access)| {
            format!("%in{position}: {}, ", element_text(access.tensor.ty.element))
        };
        let arguments: String = accesses.iter().enumerate().map(argument).collect();
        let maps = Vec::from_iter(accesses.iter().chain([&statement.target()]).map(|access| self.indexing_map(access)))
            .join(", ");
        let kind = |index| if indices.contains(index) { "\"parallel\"" } else { "\"reduction\"" };
        let (kinds, element) = (Vec::from_iter(self.loops.iter().map(kind)).join(", "), element_text(element));
        let value = self.new_op(format!(
            "linalg.generic {{\n    indexing_maps = [{maps}],\n    iterator_types = [{kinds}]}}\n    \
             {inputs}outs({start} : {ty}) {{\n^bb0({arguments}%out: {element}):\n{lines}  linalg.yield {value} : {element}\n}} -> {ty}"
        ));
        self.tensors.insert(result.clone(), value);
    }

    /// Writes the `outs` operand. For a dense reduction, it holds the values that the reduction starts from.
    fn write_outs(&mut self, statement: &Statement) -> SsaValue {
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
        self.new_op(format!(
            "linalg.fill ins({identity} : {}) outs({empty} : {tensor}) -> {tensor}",
            element_text(ty.element)
        ))
    }

    /// The indexing map of `access`.
    fn indexing_map(&self, access: &Access) -> String {
        let result = |subscript: &Subscript| {
            let form = subscript.to_affine();
            let term = |(weight, term): &(i64, Term)| match (weight, term) {
                (1, Term::Index(index)) => format!("d{}", self.loop_position(index)),
                (_, Term::Index(index)) => format!("d{} * {weight}", self.loop_position(index)),
                _ => unreachable!("an operand has only indices"),
            };
            let offset = (form.offset != 0 || form.terms.is_empty()).then(|| form.offset.to_string());
            Vec::from_iter(form.terms.iter().map(term).chain(offset)).join(" + ")
        };
        let dimensions = Vec::from_iter((0..self.loops.len()).map(|position| format!("d{position}"))).join(", ");
        format!("affine_map<({dimensions}) -> ({})>", Vec::from_iter(access.subscripts.iter().map(result)).join(", "))
    }

    /// Combines `term`, which is the value of `body`, with the reduction's running total.
    fn combine(&mut self, reduction: Reduction, term: &SsaValue, body: &Expr) -> SsaValue {
        let (ty, operator, total) = (body.element(), Operator::combining(reduction), SsaValue::varying("%out"));
        if !is_a_custom_reduction(reduction, body) {
            return self.apply(operator, &[&total, term], ty);
        }
        let ([x, y], identity) = (["%x", "%y"].map(SsaValue::varying), self.literal(reduction.identity(ty), ty));
        let region =
            region_text(&[(&x, ty), (&y, ty)], self.region(|writer| writer.apply(operator, &[&x, &y], ty)), ty);
        self.op_in_place(format!("sparse_tensor.reduce {total}, {term}, {identity} : {} {region}", element_text(ty)))
    }

    /// Writes `expr` so that upstream infers its pattern: the value is missing wherever the sparse operands make `expr`
    /// absent.
    fn sparse_value(&mut self, expr: &Expr) -> SsaValue {
        match (expr, &sparse_accesses(expr)[..]) {
            (_, []) => self.value(expr),
            (Expr::Read(access), _) => self.operand(access),
            (Expr::Apply(operator, operands), _) if is_native(expr) => {
                let values = Vec::from_iter(operands.iter().map(|operand| self.sparse_value(operand)));
                self.apply(*operator, &Vec::from_iter(&values), operands[0].element())
            }
            (_, [only]) => {
                let operand = self.operand(only);
                self.branch_on_presence(expr, &operand, only.tensor.ty.element, |writer, extra_arguments| {
                    writer.case_region(expr, &[only], extra_arguments)
                })
            }
            (_, &[left, right]) => {
                let regions =
                    [&[left, right][..], &[left], &[right]].map(|present| self.case_region(expr, present, &[]));
                let operands = [left, right].map(|access| (self.operand(access), access.tensor.ty.element));
                let merged = self.write_binary(operands, expr.element(), regions);
                if self.presence(expr) == PresenceTest::Never {
                    return merged;
                }
                let (x, ty) = (SsaValue::varying("%x"), expr.element());
                self.branch_on_presence(expr, &merged, ty, |_, extra_arguments| {
                    region_text(&[&[(&x, ty)], extra_arguments].concat(), (String::new(), x.clone()), ty)
                })
            }
            _ => unreachable!("the other operands have become temporaries"),
        }
    }

    /// Writes the region that computes `expr` where exactly the sparse operands in `present` have entries. Its block
    /// takes their values, followed by `extra_arguments`.
    fn case_region(&mut self, expr: &Expr, present: &[&Access], extra_arguments: &[(&SsaValue, Scalar)]) -> String {
        let names = ["%x", "%y"].map(SsaValue::varying);
        self.present = present.iter().copied().cloned().zip(names.clone()).collect();
        let arguments =
            Vec::from_iter(names.iter().zip(present).map(|(name, access)| (name, access.tensor.ty.element)));
        let text = match self.presence(expr) {
            PresenceTest::Never => EMPTY_REGION.into(),
            _ => region_text(
                &[&arguments, extra_arguments].concat(),
                self.region(|writer| writer.value(expr)),
                expr.element(),
            ),
        };
        self.present.clear();
        text
    }

    /// Writes `expr` as a choice on whether `operand`, of type `from`, is present. The callback `present` writes the
    /// region for where it is, given any extra block arguments. Elsewhere, `expr` is evaluated with all its sparse
    /// operands absent.
    fn branch_on_presence(
        &mut self,
        expr: &Expr,
        operand: &SsaValue,
        from: Scalar,
        present: impl Fn(&mut MlirWriter, &[(&SsaValue, Scalar)]) -> String,
    ) -> SsaValue {
        let ty = expr.element();
        let absent = (self.presence(expr) != PresenceTest::Never).then(|| self.region(|writer| writer.value(expr)));
        match absent {
            // The `absent` region of a `unary` may yield only an invariant value. So use a `binary` instead, whose
            // second operand is a constant and thus always present. Its `right` region then runs wherever `operand` is
            // absent.
            Some(absent) if !absent.1.is_invariant => {
                let (partner, unused) = (self.literal(Number::ONE, Scalar::Bool), SsaValue::varying("%unused"));
                let extra_arguments = [(&unused, Scalar::Bool)];
                let regions =
                    [present(self, &extra_arguments), EMPTY_REGION.into(), region_text(&extra_arguments, absent, ty)];
                self.write_binary([(operand.clone(), from), (partner, Scalar::Bool)], ty, regions)
            }
            _ => {
                let absent =
                    absent.map_or(EMPTY_REGION.into(), |(_, value)| region_text(&[], (String::new(), value), ty));
                let (present, from, to) = (present(self, &[]), element_text(from), element_text(ty));
                self.op_in_place(format!(
                    "sparse_tensor.unary {operand} : {from} to {to} present = {present} absent = {absent}"
                ))
            }
        }
    }

    fn write_binary(
        &mut self,
        [(x, first), (y, second)]: [(SsaValue, Scalar); 2],
        ty: Scalar,
        [both, left, right]: [String; 3],
    ) -> SsaValue {
        let [first, second, ty] = [first, second, ty].map(element_text);
        self.op_in_place(format!(
            "sparse_tensor.binary {x}, {y} : {first}, {second} to {ty} overlap = {both} left = {left} right = {right}"
        ))
    }
}
