//! Writes the value of an expression at a point where it is known which sparse operands are present: in a semiring
//! region, or where the expression has no sparse operand.
//!
//! An entry can also be absent for other reasons, such as a subscript that is out of range. Upstream knows nothing of
//! those, so the exported code tests for them at run time, and selects the fill value.

use sparsec_dialects::{GatherMode, Number, Predicate, Scalar};

use super::range::is_an_operand;
use super::writer::{MlirWriter, SsaValue};
use crate::tensor::*;

const INDEX: Scalar = Scalar::Index;

/// Whether an expression is present, given which sparse operands are.
#[derive(Clone, PartialEq)]
pub enum PresenceTest {
    Never,
    Always,
    /// The expression is present where this boolean test holds at run time.
    Where(Expr),
}

impl Presence for PresenceTest {
    fn everywhere() -> PresenceTest {
        PresenceTest::Always
    }

    fn both(self, other: PresenceTest) -> PresenceTest {
        match (self, other) {
            (PresenceTest::Where(a), PresenceTest::Where(b)) => PresenceTest::Where(Expr::apply(Operator::AND, [a, b])),
            (PresenceTest::Always, other) | (other, PresenceTest::Always) => other,
            _ => PresenceTest::Never,
        }
    }

    fn either(self, other: PresenceTest) -> PresenceTest {
        match (self, other) {
            (PresenceTest::Where(a), PresenceTest::Where(b)) => PresenceTest::Where(Expr::apply(Operator::OR, [a, b])),
            (PresenceTest::Never, other) | (other, PresenceTest::Never) => other,
            _ => PresenceTest::Always,
        }
    }
}

/// The test that the subscripts of a dense `access` are in range.
fn in_range_test(access: &Access) -> PresenceTest {
    let tests = access.constraints().filter(|_| !is_an_operand(access));
    tests
        .map(|constraint| PresenceTest::Where(Expr::Within(constraint).into_full()))
        .fold(PresenceTest::Always, PresenceTest::both)
}

impl MlirWriter {
    /// Works out whether `expr` is present in the current region.
    pub fn presence(&self, expr: &Expr) -> PresenceTest {
        expr.presence(&mut |leaf| match leaf {
            Leaf::Access(access) if access.is_dense() => in_range_test(access),
            Leaf::Access(access) if self.present.iter().any(|(present, _)| present == access) => PresenceTest::Always,
            Leaf::Access(_) => PresenceTest::Never,
            Leaf::Test(Expr::Apply(Operator::Without(dropped), tested)) => {
                let wide = tested[0].element().widened();
                let operands = [tested[0].clone().into_full().cast(wide), Expr::literal(*dropped, wide)];
                PresenceTest::Where(Expr::apply(Operator::Compare(Predicate::NotEqual), operands))
            }
            Leaf::Test(within) => PresenceTest::Where(within.clone().into_full()),
        })
    }

    /// Writes `presence` as an `i1` value.
    fn presence_value(&mut self, presence: &PresenceTest) -> SsaValue {
        match presence {
            PresenceTest::Where(test) => self.value(test),
            _ => self.literal(Number::integer((*presence == PresenceTest::Always).into()), Scalar::Bool),
        }
    }

    /// Writes the value of `expr`, which is its fill value wherever it is absent.
    pub fn value(&mut self, expr: &Expr) -> SsaValue {
        let (ty, fill) = (expr.element(), expr.fill());
        let presence = if fill.is_sparse() { self.presence(expr) } else { PresenceTest::Always };
        if let (Fill::Absent(number), PresenceTest::Never) = (fill, &presence) {
            return self.literal(number, ty);
        }
        let (operator, operands) = match expr {
            Expr::Literal(number, _) => return self.literal(*number, ty),
            Expr::Coordinate(form) => return self.affine(form),
            Expr::Within(Constraint { form, size, .. }) => {
                let (form, size) = (self.affine(form), self.size(size));
                return self.single_type_op("arith.cmpi ult,", &[&form, &size], INDEX);
            }
            Expr::Read(access) if access.is_dense() => return self.read(access),
            Expr::Read(access) => {
                return self.present.iter().find(|(present, _)| present == access).expect("it is present").1.clone();
            }
            Expr::Apply(Operator::Stored, operands) => return self.presence_value(&self.presence(&operands[0])),
            Expr::Apply(operator, operands) => (*operator, operands),
            Expr::Reduce(..) => unreachable!("it has become a temporary"),
        };
        let (values, last) = (
            Vec::from_iter(operands.iter().map(|operand| self.value(operand))),
            operands[operands.len() - 1].element(),
        );
        let value = match operator {
            Operator::Otherwise(_) | Operator::Without(_) | Operator::Everywhere => values[0].clone(),
            _ => self.apply(operator, &Vec::from_iter(&values), last),
        };
        match (fill, &presence) {
            (Fill::Absent(number), PresenceTest::Where(test))
                if operator.rule(&Vec::from_iter(operands.iter().map(Expr::fill)), last).overrides =>
            {
                let (is_present, fill) = (self.value(test), self.literal(number, ty));
                self.select(&is_present, &value, &fill, ty)
            }
            _ => value,
        }
    }

    /// Makes `access` an input of the current `linalg.generic` unless it already is, and returns its block argument.
    pub fn operand(&mut self, access: &Access) -> SsaValue {
        let position = self.operands.iter().position(|operand| operand == access).unwrap_or_else(|| {
            self.operands.push(access.clone());
            self.operands.len() - 1
        });
        SsaValue::varying(format!("%in{position}"))
    }

    /// Writes a read of a dense tensor. If the subscripts are out of range, the code reads the first element instead,
    /// and then replaces it by the fill value.
    fn read(&mut self, access: &Access) -> SsaValue {
        if is_an_operand(access) {
            return self.operand(access);
        }
        let (ty, presence) = (&access.tensor.ty, in_range_test(access));
        let guard = (presence != PresenceTest::Always).then(|| self.presence_value(&presence));
        let subscript = |subscript: &Subscript| {
            let (wanted, first) = (self.affine(&subscript.to_affine()), self.index(0));
            guard.as_ref().map_or(wanted.clone(), |guard| self.select(guard, &wanted, &first, INDEX)).name
        };
        let (subscripts, tensor) =
            (Vec::from_iter(access.subscripts.iter().map(subscript)).join(", "), self.tensor_type(ty));
        let value =
            self.op_in_place(format!("tensor.extract {}[{subscripts}] : {tensor}", self.tensors[&access.tensor]));
        let Some(guard) = guard else { return value };
        let fill = self.literal(ty.fill(), ty.element);
        self.select(&guard, &value, &fill, ty.element)
    }

    /// Writes the current value of a loop's index. When upstream reorders the loops over sparse tensors, it does not
    /// renumber `linalg.index`, and it may first fuse a dense statement into such loops. So if the function has any
    /// sparse tensor, the index is read from a vector 0, 1, 2, ... instead.
    fn coordinate(&mut self, index: &IndexVar) -> SsaValue {
        if !self.has_sparse_tensors {
            return self.op_in_place(format!("linalg.index {} : index", self.loop_position(index)));
        }
        let ramp = self.ramp(&index.size);
        self.operand(&Access::new(&ramp, std::slice::from_ref(index)))
    }

    fn affine(&mut self, form: &Affine) -> SsaValue {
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

    /// Writes the coordinate that a gather selects. Depending on the mode, the integer is clipped or wrapped, and a
    /// negative one counts from the end.
    fn gather(&mut self, Gather { access, size, mode }: &Gather) -> SsaValue {
        let (element, integer) = (access.tensor.ty.element, self.read(access));
        let (mut coordinate, size, zero) = (self.cast(&integer, element, INDEX), self.size(size), self.index(0));
        let sign = if element.is_signed_integer() { "si" } else { "ui" };
        if *mode == GatherMode::Clip {
            let one = self.index(1);
            let last = self.apply(Operator::SUB, &[&size, &one], INDEX);
            coordinate = self.single_type_op(&format!("arith.min{sign}"), &[&coordinate, &last], INDEX);
            return self.single_type_op("arith.maxsi", &[&coordinate, &zero], INDEX);
        }
        if *mode == GatherMode::Wrap {
            coordinate = self.op_in_place(format!("arith.rem{sign} {coordinate}, {size} : index"));
        }
        if element.is_signed_integer() {
            let is_negative = self.apply(Operator::Compare(Predicate::Less), &[&coordinate, &zero], INDEX);
            let from_the_end = self.apply(Operator::ADD, &[&coordinate, &size], INDEX);
            coordinate = self.select(&is_negative, &from_the_end, &coordinate, INDEX);
        }
        match (mode, in_range_test(access)) {
            (GatherMode::Fill, PresenceTest::Where(test)) => {
                let has_an_integer = self.value(&test);
                self.select(&has_an_integer, &coordinate, &size, INDEX)
            }
            _ => coordinate,
        }
    }
}
