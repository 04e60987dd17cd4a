//! The value of an expression at one point, and whether it is present there.

use smallvec::smallvec;
use sparsec_dialects::{
    CoordinateSet, LoopRole, Number, Opcode, Predicate, Reduction, Scalar, SparseProductOp, Value, Values,
};

use super::Sparsifier;
use super::scope::Scope;
use crate::tensor::{Expr, Fill, Loop, Operator, TwoOfFour};

#[derive(Clone, Copy)]
pub struct Entry {
    /// Where the entry is absent, what it stands for. So most operations need no flags.
    pub value: Value,
    /// `None` where it is certainly present.
    pub present: Option<Value>,
    fill: Fill,
}

impl Sparsifier {
    pub fn entry(&mut self, expr: &Expr, scope: &Scope) -> Entry {
        // A reduction is too dear to compute only to find that another operand rules it out.
        let can_skip = !matches!(expr, Expr::Apply(Operator::ADD | Operator::SUB, _)) && expr.has_reduction();
        if !can_skip || scope.possible(expr) == CoordinateSet::All {
            return self.operation(expr, scope);
        }
        let fill = expr.fill();
        let absent = [
            self.builder.number(fill.number().expect("it may be absent"), expr.element().into()),
            self.builder.bool(false),
        ];
        let entry = self.where_possible(expr, scope.clone(), &absent, |this, scope| {
            let Entry { value, present, .. } = this.operation(expr, &scope);
            smallvec![value, this.or_true(present)]
        });
        Entry { value: entry[0], present: Some(entry[1]), fill }
    }

    fn or_true(&mut self, flag: Option<Value>) -> Value {
        flag.unwrap_or_else(|| self.builder.bool(true))
    }

    fn operation(&mut self, expr: &Expr, scope: &Scope) -> Entry {
        let (value, present) = match expr {
            Expr::Within(_) | Expr::Apply(Operator::Without(Number::ZERO), _)
                if let Some(test) = scope.tests.iter().find(|test| test.is_decided && test.expr == expr)
                    && expr.element() == Scalar::Bool =>
            {
                (self.or_true(test.holds), test.holds)
            }
            Expr::Within(_) => unreachable!("every index is bound"),
            Expr::Read(access) => (self.read(scope.cursor(access)), scope.cursor(access).found),
            Expr::Literal(number, element) => (self.builder.number(*number, (*element).into()), None),
            Expr::Coordinate(form) => (self.affine(form, scope), None),
            Expr::Apply(operator, operands) => {
                let entries: Vec<Entry> = operands.iter().map(|operand| self.entry(operand, scope)).collect();
                return self.apply(*operator, &entries);
            }
            Expr::Reduce(reduction, loops, body) => self.reduce(*reduction, loops, body, scope),
        };
        Entry { value, present, fill: expr.fill() }
    }

    fn apply(&mut self, operator: Operator, operands: &[Entry]) -> Entry {
        let (values, fills): (Values, Vec<Fill>) = operands.iter().map(|operand| (operand.value, operand.fill)).unzip();
        let last = self.builder.ty(values[values.len() - 1]).element();
        let (rule, element) = (operator.rule(&fills, last), operator.element(|| last));
        let all_of = |&term: &u8| {
            let members = operands.iter().enumerate().filter(|(number, _)| term >> number & 1 == 1);
            members.fold(None, |all, (_, operand)| self.both(all, operand.present))
        };
        let terms: Option<Values> = rule.terms.iter().map(all_of).collect();
        let mut present = terms
            .and_then(|terms| terms.into_iter().reduce(|left, right| self.builder.arith(Opcode::Or, &[left, right])));
        let mut value = match operator {
            Operator::Stored => self.or_true(present),
            Operator::Otherwise(_) | Operator::Everywhere => values[0],
            Operator::Without(dropped) => {
                present = Some(self.differs(values[0], dropped));
                values[0]
            }
            _ => self.builder.append(operator.to_op_kind(element), &values, &[], &[element.into()])[0],
        };
        if let (true, Some(present), Fill::Absent(fill)) = (rule.overrides, present, rule.fill) {
            let fill = self.builder.number(fill, element.into());
            value = self.builder.select(present, value, fill);
        }
        Entry { value, present, fill: rule.fill }
    }

    /// Whether `value` is not `number`, with NaN as a number like any other.
    fn differs(&mut self, value: Value, number: Number) -> Value {
        let element = self.builder.ty(value).element();
        if element == Scalar::Bool {
            return if number == Number::ZERO { value } else { self.builder.arith(Opcode::Not, &[value]) };
        }
        let (value, other) =
            (self.builder.cast(value, element.widened()), self.builder.number(number, element.widened().into()));
        if number.to_f64().is_nan() {
            self.builder.compare(Predicate::Equal, value, value)
        } else {
            self.builder.compare(Predicate::NotEqual, value, other)
        }
    }

    fn on_tensor_cores(&mut self, reduction: Reduction, loops: &[Loop], term: &Expr, scope: &Scope) -> Option<Value> {
        let product =
            (reduction == Reduction::Sum && loops[0].role == LoopRole::Mma).then(|| TwoOfFour::of(loops, term))??;
        let ([left, right], [row, column]) = (
            [product.left, product.right].map(|own| self.tensors[&own.tensor]),
            [scope.coordinate(product.rows)?, scope.coordinate(product.columns)?],
        );
        let [rows, depth, columns] = [product.rows, product.depth, product.columns].map(|index| self.size(&index.size));
        let is_right_transposed = product.is_transposed();
        let product = SparseProductOp { left, right, rows, depth, columns, row, column, is_right_transposed };
        Some(self.builder.value(product, term.element().into()))
    }

    /// A reduction that skips absent terms is present where any term is.
    fn reduce(&mut self, reduction: Reduction, loops: &[Loop], body: &Expr, scope: &Scope) -> (Value, Option<Value>) {
        if let Some(product) = self.on_tensor_cores(reduction, loops, body, scope) {
            return (product, None);
        }
        let (element, everywhere) = (body.element(), Expr::Literal(Number::ONE, Scalar::Bool));
        let scope = &Scope { reduction: Some(reduction).filter(|own| own.can_be_spread(element)), ..scope.clone() };
        let skips = body.fill().reduced(reduction, element).is_sparse();
        let mut initial: Values = smallvec![self.builder.number(reduction.identity(element), element.into())];
        if skips && !scope.decides(body) {
            initial.push(self.builder.bool(false));
        }
        let total =
            self.nest(loops, if skips { body } else { &everywhere }, scope, &initial, &|this, scope, carried| {
                let term = this.entry(body, scope);
                let mut next: Values =
                    smallvec![this.builder.arith(Opcode::combining(reduction), &[carried[0], term.value])];
                next.extend(carried.get(1).map(|&any| {
                    let present = this.or_true(term.present);
                    this.builder.arith(Opcode::Or, &[any, present])
                }));
                next
            });
        (total[0], total.get(1).copied())
    }
}
