//! The value of an expression, once it is known which sparse operands are present.
//!
//! Any other reason for an entry to be absent, such as a subscript out of range, is tested at run time.

use sparsec_dialects::{GatherMode, Number, Predicate, Scalar};

use super::range::is_an_operand;
use super::text::{Ssa, Writer};
use crate::tensor::*;

const INDEX: Scalar = Scalar::Index;

/// Where an expression is present.
#[derive(Clone, PartialEq)]
pub enum Flag {
    Never,
    Always,
    Where(Expr),
}

impl Presence for Flag {
    fn everywhere() -> Flag {
        Flag::Always
    }

    fn both(self, other: Flag) -> Flag {
        match (self, other) {
            (Flag::Where(a), Flag::Where(b)) => Flag::Where(Expr::apply(Operator::AND, [a, b])),
            (Flag::Always, other) | (other, Flag::Always) => other,
            _ => Flag::Never,
        }
    }

    fn either(self, other: Flag) -> Flag {
        match (self, other) {
            (Flag::Where(a), Flag::Where(b)) => Flag::Where(Expr::apply(Operator::OR, [a, b])),
            (Flag::Never, other) | (other, Flag::Never) => other,
            _ => Flag::Always,
        }
    }
}

fn inside(access: &Access) -> Flag {
    let tests = access.constraints().filter(|_| !is_an_operand(access));
    tests.map(|constraint| Flag::Where(Expr::Within(constraint).made_full())).fold(Flag::Always, Flag::both)
}

impl Writer {
    pub fn flag(&self, expr: &Expr) -> Flag {
        expr.presence(&mut |leaf| match leaf {
            Leaf::Access(access) if access.is_dense() => inside(access),
            Leaf::Access(access) if self.present.iter().any(|own| own.0 == *access) => Flag::Always,
            Leaf::Access(_) => Flag::Never,
            Leaf::Test(Expr::Apply(Operator::Without(dropped), tested)) => {
                let wide = tested[0].element().widened();
                let operands = [tested[0].clone().made_full().cast(wide), Expr::literal(*dropped, wide)];
                Flag::Where(Expr::apply(Operator::Compare(Predicate::NotEqual), operands))
            }
            Leaf::Test(within) => Flag::Where(within.clone().made_full()),
        })
    }

    fn truth(&mut self, flag: &Flag) -> Ssa {
        match flag {
            Flag::Where(test) => self.value(test),
            _ => self.literal(Number::integer((*flag == Flag::Always).into()), Scalar::Bool),
        }
    }

    pub fn value(&mut self, expr: &Expr) -> Ssa {
        let (ty, fill) = (expr.element(), expr.fill());
        let flag = if fill.is_sparse() { self.flag(expr) } else { Flag::Always };
        if let (Fill::Absent(number), Flag::Never) = (fill, &flag) {
            return self.literal(number, ty);
        }
        let (operator, operands) = match expr {
            Expr::Literal(number, _) => return self.literal(*number, ty),
            Expr::Coordinate(form) => return self.affine(form),
            Expr::Within(Constraint { form, size, .. }) => {
                let (form, size) = (self.affine(form), self.size(size));
                return self.uniform("arith.cmpi ult,", &[&form, &size], INDEX);
            }
            Expr::Read(access) if access.is_dense() => return self.read(access),
            Expr::Read(access) => {
                return self.present.iter().find(|own| own.0 == *access).expect("it is present").1.clone();
            }
            Expr::Apply(Operator::Stored, operands) => return self.truth(&self.flag(&operands[0])),
            Expr::Apply(operator, operands) => (*operator, operands),
            Expr::Reduce(..) => unreachable!("it has become a temporary"),
        };
        let (values, last) =
            (Vec::from_iter(operands.iter().map(|own| self.value(own))), operands[operands.len() - 1].element());
        let value = match operator {
            Operator::Otherwise(_) | Operator::Without(_) | Operator::Everywhere => values[0].clone(),
            _ => self.apply(operator, &Vec::from_iter(&values), last),
        };
        match (fill, &flag) {
            (Fill::Absent(number), Flag::Where(test))
                if operator.rule(&Vec::from_iter(operands.iter().map(Expr::fill)), last).overrides =>
            {
                let (is_present, fill) = (self.value(test), self.literal(number, ty));
                self.select(&is_present, &value, &fill, ty)
            }
            _ => value,
        }
    }

    /// The block's argument for `access`, which becomes an operand.
    pub fn operand(&mut self, access: &Access) -> Ssa {
        let number = self.operands.iter().position(|own| own == access).unwrap_or_else(|| {
            self.operands.push(access.clone());
            self.operands.len() - 1
        });
        Ssa::varying(format!("%in{number}"))
    }

    /// An element of a dense tensor. Out of range, the first is read and then dropped.
    fn read(&mut self, access: &Access) -> Ssa {
        if is_an_operand(access) {
            return self.operand(access);
        }
        let (ty, flag) = (&access.tensor.ty, inside(access));
        let guard = (flag != Flag::Always).then(|| self.truth(&flag));
        let subscript = |subscript: &Subscript| {
            let (wanted, first) = (self.affine(&subscript.to_affine()), self.index(0));
            guard.as_ref().map_or(wanted.clone(), |guard| self.select(guard, &wanted, &first, INDEX)).name
        };
        let (subscripts, tensor) =
            (Vec::from_iter(access.subscripts.iter().map(subscript)).join(", "), self.tensor_type(ty));
        let value = self.pinned(format!("tensor.extract {}[{subscripts}] : {tensor}", self.tensors[&access.tensor]));
        let Some(guard) = guard else { return value };
        let fill = self.literal(ty.fill(), ty.element);
        self.select(&guard, &value, &fill, ty.element)
    }

    /// Upstream reorders the loops over sparse tensors and leaves `linalg.index` behind, and it may first fuse a dense
    /// statement into such loops. So wherever the function has a sparse tensor, an index is read from a ramp.
    fn coordinate(&mut self, index: &IndexVar) -> Ssa {
        if !self.has_sparse_tensors {
            return self.pinned(format!("linalg.index {} : index", self.loop_number(index)));
        }
        let ramp = self.ramp(&index.size);
        self.operand(&Access::new(&ramp, std::slice::from_ref(index)))
    }

    fn affine(&mut self, form: &Affine) -> Ssa {
        let mut total = (form.offset != 0 || form.terms.is_empty()).then(|| self.index(form.offset));
        for (weight, term) in &form.terms {
            let mut value = match term {
                Term::Index(index) => self.coordinate(index),
                Term::Gather(gather) => self.gather(gather),
                Term::Size(size) => self.size(size),
            };
            if *weight != 1 {
                let weight = self.index(*weight);
                value = self.apply(Operator::MUL, &[&value, &weight], INDEX);
            }
            total = Some(total.map_or(value.clone(), |total| self.apply(Operator::ADD, &[&total, &value], INDEX)));
        }
        total.expect("it has an offset or a term")
    }

    fn gather(&mut self, Gather { access, size, mode }: &Gather) -> Ssa {
        let (element, integer) = (access.tensor.ty.element, self.read(access));
        let (mut at, size, zero) = (self.cast(&integer, element, INDEX), self.size(size), self.index(0));
        let sign = if element.is_signed_integer() { "si" } else { "ui" };
        if *mode == GatherMode::Clip {
            let one = self.index(1);
            let last = self.apply(Operator::SUB, &[&size, &one], INDEX);
            at = self.uniform(&format!("arith.min{sign}"), &[&at, &last], INDEX);
            return self.uniform("arith.maxsi", &[&at, &zero], INDEX);
        }
        if *mode == GatherMode::Wrap {
            at = self.pinned(format!("arith.rem{sign} {at}, {size} : index"));
        }
        if element.is_signed_integer() {
            let is_negative = self.apply(Operator::Compare(Predicate::Less), &[&at, &zero], INDEX);
            let from_the_end = self.apply(Operator::ADD, &[&at, &size], INDEX);
            at = self.select(&is_negative, &from_the_end, &at, INDEX);
        }
        match (mode, inside(access)) {
            (GatherMode::Fill, Flag::Where(test)) => {
                let has_an_integer = self.value(&test);
                self.select(&has_an_integer, &at, &size, INDEX)
            }
            _ => at,
        }
    }
}
