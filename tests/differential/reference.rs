//! What a kernel means, worked out one element at a time.

use std::collections::{BTreeMap, HashMap};

use sparsec_dialects::Scalar;
use sparsec_runtime::{Buffer, Entries, Tensor};

use crate::model::{Case, Expr, Index, Role, Subscript};

type Point = Vec<usize>;

/// A tensor's present entries, and whether no sparse operand bounds it. NaN stands for anything that a value that is
/// not finite has touched, since that may depend on the plan.
struct Table {
    entries: BTreeMap<Point, f64>,
    is_full: bool,
}

pub fn points(shape: &[usize]) -> impl Iterator<Item = Point> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut point = vec![0; shape.len()];
        for (coordinate, size) in point.iter_mut().zip(shape).rev() {
            (*coordinate, flat) = (flat % size, flat / size);
        }
        point
    })
}

fn table(tensor: &Tensor) -> Table {
    let Entries { coordinates, values, .. } =
        tensor.convert(Scalar::F64, tensor.encoding()).and_then(|wide| wide.entries()).expect("it is small");
    let values = values.as_slice::<f64>().expect("converted").iter().enumerate();
    let entries =
        values.map(|(entry, &value)| (coordinates.iter().map(|axis| axis[entry] as usize).collect(), value)).collect();
    Table { entries, is_full: tensor.encoding().is_dense() }
}

struct Evaluator<'a> {
    case: &'a Case,
    tables: HashMap<usize, Table>,
    bound: HashMap<Index, usize>,
}

impl Evaluator<'_> {
    fn is_full(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Read(tensor, _) => self.tables[tensor].is_full,
            Expr::Literal(_) | Expr::Coordinate(_) => true,
            Expr::Neg(operand) | Expr::Sum(_, operand) | Expr::Binary('/', operand, _) => self.is_full(operand),
            Expr::Binary('*', left, right) => self.is_full(left) && self.is_full(right),
            Expr::Binary(_, left, right) => self.is_full(left) || self.is_full(right),
        }
    }

    /// `None` is absent.
    fn value(&mut self, expr: &Expr) -> Option<f64> {
        let value = match expr {
            Expr::Read(tensor, subscripts) => {
                let coordinate = |subscript: &Subscript| match *subscript {
                    Subscript::Index(index) => self.bound[&index],
                    Subscript::Gather(ids, index) => self.tables[&ids].entries[&vec![self.bound[&index]]]
                        .rem_euclid(self.case.size(index) as f64)
                        as usize,
                };
                *self.tables[tensor].entries.get(&subscripts.iter().map(coordinate).collect::<Point>())?
            }
            Expr::Literal(value) => *value,
            Expr::Coordinate(index) => self.bound[index] as f64,
            Expr::Neg(operand) => -self.value(operand)?,
            Expr::Binary(operator, left, right) => match (operator, self.value(left), self.value(right)) {
                ('*', left, right) => left? * right?,
                ('/', left, right) => left? / right.unwrap_or(0.0),
                (_, None, None) => return None,
                ('+', left, right) => left.unwrap_or(0.0) + right.unwrap_or(0.0),
                (_, left, right) => left.unwrap_or(0.0) - right.unwrap_or(0.0),
            },
            Expr::Sum(index, body) => {
                let (size, empty) = (self.case.size(*index), self.is_full(body).then_some(0.0));
                let term = |coordinate| {
                    self.bound.insert(*index, coordinate);
                    self.value(body)
                };
                (0..size).filter_map(term).reduce(|total, term| total + term).or(empty)?
            }
        };
        // Past this, `f32` would round.
        Some(if value.abs() < 1e5 { value } else { f64::NAN })
    }
}

/// The kernel's result, and whether its pattern is certain.
fn evaluate(case: &Case) -> (Table, bool) {
    let params = (0..case.tensors.len()).filter(|&number| case.tensors[number].role == Role::Param);
    let mut evaluator =
        Evaluator { case, tables: params.zip(case.arguments.iter().map(table)).collect(), bound: HashMap::new() };
    let mut is_certain = !case.sizes.contains(&0);
    for statement in &case.statements {
        let (declared, shape) = (&case.tensors[statement.target], case.shape(statement.target));
        let before = Expr::Read(statement.target, statement.indices.iter().copied().map(Subscript::Index).collect());
        let value = if statement.adds {
            Expr::Binary('+', before.into(), statement.value.clone().into())
        } else {
            statement.value.clone()
        };
        let is_full = evaluator.is_full(&value);
        let entry = |point: Point| {
            evaluator.bound.extend(statement.indices.iter().copied().zip(point.iter().copied()));
            Some((point, evaluator.value(&value)?))
        };
        let mut result = Table { entries: points(&shape).filter_map(entry).collect(), is_full };
        if declared.role == Role::Result {
            let drops_zeros = is_full && !declared.encoding.is_dense();
            is_certain &= !(drops_zeros && result.entries.values().any(|value| value.is_nan()));
            result.entries.retain(|_, value| !(drops_zeros && *value == 0.0));
            // The format's dense levels store more.
            let coordinates =
                (0..shape.len()).map(|axis| result.entries.keys().map(|point| point[axis] as u64).collect()).collect();
            let values = Buffer::from_vec(result.entries.into_values().collect());
            result = table(&Entries { shape, coordinates, values }.pack(&declared.encoding).expect("it fits"));
        }
        evaluator.tables.insert(statement.target, result);
    }
    (evaluator.tables.remove(&case.statements.last().expect("there is one").target).expect("just made"), is_certain)
}

pub fn compare(case: &Case, result: &Tensor) -> Result<(), String> {
    let ((expected, is_certain), got) = (evaluate(case), table(result));
    for point in points(result.shape()) {
        let (expected, got) = (expected.entries.get(&point), got.entries.get(&point));
        let values = [expected, got].map(|value| value.copied().unwrap_or(0.0));
        if (values[0] != values[1] && !values[0].is_nan()) || (is_certain && expected.is_some() != got.is_some()) {
            return Err(format!("at {point:?}: got {got:?}, expected {expected:?}"));
        }
    }
    Ok(())
}
