//! The value of an expression at one point, and whether it is present there.

use smallvec::smallvec;
use sparsec_dialects::{Opcode, Value, Values};

use super::Sparsifier;
use super::cursor::Scope;
use crate::algebra::{Expr, Loop, Operator};

#[derive(Clone, Copy)]
pub struct Entry {
    /// Zero where the entry is absent, so that adding needs no flags.
    pub value: Value,
    /// `None` where it is certainly present.
    pub present: Option<Value>,
}

impl Sparsifier {
    pub fn entry(&mut self, expr: &Expr, scope: &Scope) -> Entry {
        // A sum is too dear to compute only to find that another factor is absent.
        let can_skip_a_sum =
            matches!(expr, Expr::Sum(..) | Expr::Binary(Operator::Mul | Operator::Div, ..)) && expr.has_sum();
        if !can_skip_a_sum || scope.possible(expr) == sparsec_dialects::CoordinateSet::All {
            return self.operation(expr, scope);
        }
        let absent = [self.zero(expr.element()), self.builder.bool(false)];
        let entry = self.where_possible(expr, scope.clone(), &absent, |this, scope| {
            let Entry { value, present } = this.operation(expr, &scope);
            smallvec![value, present.unwrap_or_else(|| this.builder.bool(true))]
        });
        Entry { value: entry[0], present: Some(entry[1]) }
    }

    fn operation(&mut self, expr: &Expr, scope: &Scope) -> Entry {
        let certain = |value| Entry { value, present: None };
        match expr {
            Expr::Read(access) => {
                let cursor = scope.cursor(access);
                Entry { value: cursor.value.expect("every index is bound"), present: cursor.found }
            }
            Expr::Literal(value, element) => certain(self.builder.float(*value, *element)),
            Expr::Coordinate(subscript, _) => certain(self.coordinate(subscript, scope)),
            Expr::Size(size) => certain(self.size(size)),
            Expr::Cast(to, operand) => {
                let operand = self.entry(operand, scope);
                Entry { value: self.builder.cast(operand.value, *to), ..operand }
            }
            Expr::Neg(operand) => {
                let operand = self.entry(operand, scope);
                Entry { value: self.builder.arith(Opcode::Neg, &[operand.value]), ..operand }
            }
            Expr::Binary(operator, left, right) => {
                let (left, right) = (self.entry(left, scope), self.entry(right, scope));
                self.binary(*operator, left, right)
            }
            Expr::Sum(loops, body) => self.sum(loops, body, scope),
        }
    }

    fn binary(&mut self, operator: Operator, left: Entry, right: Entry) -> Entry {
        let value = self.builder.arith(operator.opcode(), &[left.value, right.value]);
        let present = match (operator, left.present, right.present) {
            (Operator::Add | Operator::Sub, left, right) => {
                return Entry {
                    value,
                    present: left.zip(right).map(|flags| self.builder.arith(Opcode::Or, &<[_; 2]>::from(flags))),
                };
            }
            (Operator::Mul, Some(left), Some(right)) => Some(self.builder.arith(Opcode::And, &[left, right])),
            (Operator::Mul, left, right) => left.or(right),
            (Operator::Div, left, _) => left,
        };
        // Zero times infinity is not zero.
        let zero = self.builder.constant(0, self.builder.ty(value).clone());
        Entry { value: present.map_or(value, |present| self.builder.select(present, value, zero)), present }
    }

    /// A sum is present where any term is. If no term can differ from the others in that, it is present as they are,
    /// even over an empty range: `s * (a @ b)` has the pattern of `s` whatever the inner size.
    fn sum(&mut self, loops: &[Loop], body: &Expr, scope: &Scope) -> Entry {
        let mut initial: Values = smallvec![self.zero(body.element())];
        if !body.is_full() && !body.accesses().iter().all(|access| scope.cursor(access).is_decided()) {
            initial.push(self.builder.bool(false));
        }
        let total = self.nest(loops, body, scope, &initial, &|this, scope, carried| {
            let term = this.entry(body, scope);
            let mut next: Values = smallvec![this.builder.add(carried[0], term.value)];
            next.extend(carried.get(1).map(|&any| match term.present {
                Some(present) => this.builder.arith(Opcode::Or, &[any, present]),
                None => this.builder.bool(true),
            }));
            next
        });
        Entry { value: total[0], present: total.get(1).copied() }
    }
}
