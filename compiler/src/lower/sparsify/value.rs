//! Evaluates an expression at the current point of the loops, giving its value and its presence flag.
//!
//! An absent operand has its fill value, so an operation is computed in the same way whichever of its operands are
//! present. [`Operator::rule`] says how their flags combine: with `and` for a product, and with `or` for a sum. A flag
//! that nothing uses is removed later, by `dce`.

use smallvec::smallvec;
use sparsec_dialects::{CoordinateSet, Number, Opcode, Predicate, Reduction, Scalar, Value, Values};

use super::Sparsifier;
use super::scope::{FlaggedValue, LoopScope};
use crate::tensor::{Expr, Fill, Loop, Operator};

impl Sparsifier {
    /// Emits the code for `expr`, all of whose free indices must be bound.
    pub fn evaluate(&mut self, expr: &Expr, scope: &LoopScope) -> FlaggedValue {
        if let Some((_, total)) = scope.known_total.filter(|(sum, _)| *sum == expr) {
            return total;
        }
        // An expression that contains a reduction is expensive, so a branch skips it if the flags show that it is
        // absent. A sum or a difference needs no such branch, because each of its operands gets one.
        let is_worth_skipping = !matches!(expr, Expr::Apply(Operator::ADD | Operator::SUB, _)) && expr.has_reduction();
        if !is_worth_skipping || scope.presence_condition(expr) == CoordinateSet::All {
            return self.evaluate_unguarded(expr, scope);
        }
        let fill = expr.fill();
        let absent = [
            self.builder.number(fill.number().expect("an absent expression has a fill value"), expr.element().into()),
            self.builder.bool(false),
        ];
        let results = self.if_may_be_present(expr, scope.clone(), &absent, |this, scope| {
            let FlaggedValue { value, present, .. } = this.evaluate_unguarded(expr, &scope);
            smallvec![value, this.flag_as_value(present)]
        });
        FlaggedValue { value: results[0], present: Some(results[1]), fill }
    }

    /// A presence flag as a `bool` value, which is the constant true for `None`.
    fn flag_as_value(&mut self, flag: Option<Value>) -> Value {
        flag.unwrap_or_else(|| self.builder.bool(true))
    }

    /// Emits the code for `expr`, with no branch around its outermost operation.
    fn evaluate_unguarded(&mut self, expr: &Expr, scope: &LoopScope) -> FlaggedValue {
        let (value, present) = match expr {
            // A `bool` test is true exactly where it is present, so a flag that has been computed is also its value.
            Expr::Within(_) | Expr::Apply(Operator::Without(Number::ZERO), _)
                if let Some(test) = scope.tests.iter().find(|test| test.is_evaluated && test.expr == expr)
                    && expr.element() == Scalar::Bool =>
            {
                (self.flag_as_value(test.holds), test.holds)
            }
            Expr::Within(_) => unreachable!("every index is bound"),
            Expr::Read(access) => (self.cursor_value(scope.cursor(access)), scope.cursor(access).found),
            Expr::Literal(number, element) => (self.builder.number(*number, (*element).into()), None),
            Expr::Coordinate(form) => (self.evaluate_affine(form, scope), None),
            _ if let Some((base, exponent)) = expr.as_small_power() => {
                let FlaggedValue { value, present, .. } = self.evaluate(base, scope);
                let power = (1..exponent).fold(value, |power, _| self.builder.mul(power, value));
                (power, present.filter(|_| !expr.is_full()))
            }
            Expr::Apply(operator, operands) => {
                let operands: Vec<FlaggedValue> =
                    operands.iter().map(|operand| self.evaluate(operand, scope)).collect();
                return self.apply_operator(*operator, &operands);
            }
            Expr::Reduce(reduction, loops, body) => self.emit_reduction(*reduction, loops, body, scope),
        };
        FlaggedValue { value, present, fill: expr.fill() }
    }

    fn apply_operator(&mut self, operator: Operator, operands: &[FlaggedValue]) -> FlaggedValue {
        let (values, fills): (Values, Vec<Fill>) = operands.iter().map(|operand| (operand.value, operand.fill)).unzip();
        let last_type = self.builder.ty(values[values.len() - 1]).element();
        let (rule, element) = (operator.rule(&fills, last_type), operator.element(|| last_type));
        // The rule gives presence as an `or` of `and`s. Each `and` is a mask with a bit for each operand.
        let conjunction = |&mask: &u8| {
            let members = operands.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
            members.fold(None, |flag, (_, operand)| self.and_flags(flag, operand.present))
        };
        let conjunctions: Option<Values> = rule.terms.iter().map(conjunction).collect();
        let mut present = conjunctions
            .and_then(|flags| flags.into_iter().reduce(|left, right| self.builder.arith(Opcode::Or, &[left, right])));
        let mut value = match operator {
            Operator::Stored => self.flag_as_value(present),
            Operator::Otherwise(_) | Operator::Everywhere => values[0],
            Operator::Without(dropped) => {
                present = Some(self.differs_from(values[0], dropped));
                values[0]
            }
            _ => self.builder.append(operator.to_op_kind(element), &values, &[], &[element.into()])[0],
        };
        // Computing with fill values does not always give the result's fill value: an absent 0 times infinity gives
        // NaN.
        if let (true, Some(present), Fill::Absent(fill_value)) = (rule.overrides, present, rule.fill) {
            let fill_value = self.builder.number(fill_value, element.into());
            value = self.builder.select(present, value, fill_value);
        }
        FlaggedValue { value, present, fill: rule.fill }
    }

    /// Emits `value != number`, except that NaN counts as equal to NaN.
    fn differs_from(&mut self, value: Value, number: Number) -> Value {
        let element = self.builder.ty(value).element();
        if element == Scalar::Bool {
            return if number == Number::ZERO { value } else { self.builder.arith(Opcode::Not, &[value]) };
        }
        let (value, constant) =
            (self.builder.cast(value, element.widened()), self.builder.number(number, element.widened().into()));
        if number.to_f64().is_nan() {
            self.builder.compare(Predicate::Equal, value, value)
        } else {
            self.builder.compare(Predicate::NotEqual, value, constant)
        }
    }

    /// Emits the loops of a reduction, and returns its total and its presence flag. If the fill value of `body` is the
    /// reduction's identity, the loops skip absent terms, and the total is present if any term is. Otherwise they visit
    /// every point, and the total is always present.
    fn emit_reduction(
        &mut self,
        reduction: Reduction,
        loops: &[Loop],
        body: &Expr,
        scope: &LoopScope,
    ) -> (Value, Option<Value>) {
        let (element, everywhere) = (body.element(), Expr::Literal(Number::ONE, Scalar::Bool));
        let scope = &LoopScope { reduction: reduction.can_be_spread(element).then_some(reduction), ..scope.clone() };
        let skips_absent = body.fill().after_reduction(reduction, element).is_sparse();
        // The loops carry the total and, if it is not known yet, whether any term has been present.
        let mut initial: Values = smallvec![self.builder.number(reduction.identity(element), element.into())];
        if skips_absent && !scope.decides_presence(body) {
            initial.push(self.builder.bool(false));
        }
        let domain = if skips_absent { body } else { &everywhere };
        let results = self.emit_loops(loops, domain, scope, &initial, &|this, scope, carried| {
            let term = this.evaluate(body, scope);
            let mut next: Values =
                smallvec![this.builder.arith(Opcode::combining(reduction), &[carried[0], term.value])];
            next.extend(carried.get(1).map(|&any_present| {
                let present = this.flag_as_value(term.present);
                this.builder.arith(Opcode::Or, &[any_present, present])
            }));
            next
        });
        (results[0], results.get(1).copied())
    }
}
