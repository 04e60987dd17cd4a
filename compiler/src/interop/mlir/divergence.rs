//! Whether upstream's sparsifier gives an imported function the meaning that importing does.
//!
//! It does for plain sums and products, and for its own semiring operations. Some other forms it compiles to wrong values,
//! with no message. So a function runs as it was given only if all of it is known to be safe, and otherwise as `export`
//! writes it, which uses none of those forms.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{MathFunction, Part};
use sparsec_mlir_messages::{Attribute, Block, Linear, Operation, Place, Value};

use super::import::encoding_of;
use super::original::yielded;
use super::types::is_a_division;

/// The operations that upstream sparsifies rightly, beside those of `sparse_tensor`. It refuses the ones among them that
/// would need an absent operand's value.
const SPARSIFIED: &str = "constant index yield addf addi add subf subi sub mulf muli mul divf divsi divui div negf neg \
    andi ori xori shli shrsi shrui absf absi abs ceil floor sqrt sin tanh log1p expm1 re im \
    extf truncf extsi extui trunci sitofp uitofp fptosi fptoui index_cast";

/// The first reason not to run `function` as it was given: a clause that names the operation and its place.
pub fn find(function: &Operation) -> Option<String> {
    let mut ops = Vec::new();
    collect(&function.regions[0][0], &mut ops);
    let survey = Survey {
        has_sparse_tensors: ops.iter().flat_map(|op| &op.operands).any(is_sparse),
        fused: fused_results(&ops),
        keeps_loop_order: ops.iter().filter(|op| op.name == "linalg.generic").all(|op| keeps_loop_order(op)),
        definitions: ops.iter().flat_map(|&op| op.results.iter().map(move |result| (result.id, op))).collect(),
    };
    let (op, why) = ops.iter().find_map(|op| survey.check(op))?;
    let place = op.place.map_or(String::new(), |Place(line, column)| format!(" at line {line}, column {column}"));
    Some(format!("`{}`{place} {why}", op.name))
}

fn collect<'f>(block: &'f Block, ops: &mut Vec<&'f Operation>) {
    for op in &block.operations {
        ops.push(op);
        op.regions.iter().flatten().for_each(|inner| collect(inner, ops));
    }
}

fn is_sparse(value: &Value) -> bool {
    value.ty.encoding.is_some()
}

/// The name without its dialect.
fn short_name(op: &Operation) -> &str {
    op.name.split_once('.').map_or("", |own| own.1)
}

/// Whether every tensor of a `linalg.generic` is stored in the order of its loops, so that upstream has no other to choose.
fn keeps_loop_order(generic: &Operation) -> bool {
    let is_identity = |map: &Attribute| {
        let Attribute::Map { dimensions, results } = map else { return false };
        let is_own = |(axis, form): (usize, &Linear)| form.only_dimension() == Some(axis);
        results.is_empty() || results.len() == *dimensions && results.iter().enumerate().all(is_own)
    };
    let is_in_order = |value: &Value| {
        encoding_of(&value.ty).is_ok_and(|encoding| {
            encoding.levels().iter().enumerate().all(|(at, level)| level.dimension == at && level.part == Part::Whole)
        })
    };
    generic.attribute("indexing_maps").is_some_and(|maps| maps.as_list().iter().all(is_identity))
        && generic.operands.iter().all(is_in_order)
}

/// The dense values that upstream may compute inside their reader, whose loops then run over a sparse tensor. It fuses any
/// `linalg.generic` that reduces nothing.
fn fused_results(ops: &[&Operation]) -> FxHashSet<u64> {
    let mut fused = FxHashSet::default();
    for op in ops.iter().filter(|op| op.name == "tensor.cast" || reduced_loops(op) == Some(0)) {
        if op.operands.iter().any(|own| is_sparse(own) || fused.contains(&own.id)) {
            fused.extend(op.results.iter().map(|result| result.id));
        }
    }
    fused
}

/// How many loops a `linalg.generic` reduces over.
fn reduced_loops(generic: &Operation) -> Option<usize> {
    let Attribute::Map { dimensions, results } = generic.attribute("indexing_maps")?.as_list().last()? else {
        return None;
    };
    Some(dimensions - results.iter().filter_map(Linear::only_dimension).count())
}

struct Survey<'f> {
    has_sparse_tensors: bool,
    fused: FxHashSet<u64>,
    keeps_loop_order: bool,
    definitions: FxHashMap<u64, &'f Operation>,
}

/// An operation, and what upstream would do with it.
type Divergence<'f> = (&'f Operation, &'static str);

impl<'f> Survey<'f> {
    fn defined_by(&self, value: &Value, name: &str) -> Option<&'f Operation> {
        self.definitions.get(&value.id).copied().filter(|op| op.name == name)
    }

    /// The number that `value` is, if it is a constant.
    fn constant(&self, value: &Value) -> Option<f64> {
        match self.defined_by(value, "arith.constant")?.attribute("value")? {
            Attribute::Integer(number) => Some(*number as f64),
            Attribute::Float(number) => Some(*number),
            _ => None,
        }
    }

    fn is_sparsified(&self, generic: &Operation) -> bool {
        generic.operands.iter().any(|own| is_sparse(own) || self.fused.contains(&own.id))
    }

    fn check(&self, op: &'f Operation) -> Option<Divergence<'f>> {
        match &*op.name {
            "linalg.generic" => self.check_generic(op),
            "linalg.index" if self.has_sparse_tensors && !self.keeps_loop_order => {
                Some((op, "is not renumbered when loops are reordered"))
            }
            "sparse_tensor.convert"
                if !is_sparse(&op.operands[0]) && self.defined_by(&op.operands[0], "linalg.generic").is_some() =>
            {
                Some((op, "would keep the zeros of a computed tensor"))
            }
            "tensor.extract" if op.operands.len() > 1 => Some((op, "would not count a negative index from the end")),
            _ if MathFunction::from_name(short_name(op)).is_some_and(is_a_division)
                && self.constant(&op.operands[1]).is_none_or(|divisor| divisor == 0.0) =>
            {
                Some((op, "is undefined for a divisor of 0"))
            }
            _ => None,
        }
    }

    fn check_generic(&self, generic: &'f Operation) -> Option<Divergence<'f>> {
        let (block, inputs) = (&generic.regions[0][0], generic.operands.len() - generic.results.len());
        let is_safe = |op: &Operation| match &*op.name {
            "sparse_tensor.select" => generic.operands[inputs..].iter().all(is_sparse) && is_yielded(op, block),
            "tensor.extract" | "tensor.dim" => true,
            name => name.starts_with("sparse_tensor.") || SPARSIFIED.split(' ').any(|own| own == short_name(op)),
        };
        if let Some(op) = block.operations.iter().find(|op| self.is_sparsified(generic) && !is_safe(op)) {
            return Some((op, "may be skipped where a sparse operand is absent"));
        }
        let adds_zero = |op: &&Operation| {
            ["addf", "subf", "subi"].contains(&short_name(op))
                && op.operands.iter().any(|own| self.constant(own) == Some(0.0))
        };
        if let Some(op) = block.operations.iter().find(adds_zero).filter(|_| generic.results.iter().any(is_sparse)) {
            return Some((op, "would store a zero at each absent entry"));
        }
        let mut ops = Vec::new();
        collect(block, &mut ops);
        generic.operands.iter().zip(&block.arguments).skip(inputs).find_map(|(outs, element)| {
            let users =
                Vec::from_iter(ops.iter().copied().filter(|op| op.operands.iter().any(|own| own.id == element.id)));
            self.check_outs(generic, outs, element, &users)
        })
    }

    /// `element` is the block's argument for `outs`, and these are its `users`.
    fn check_outs(
        &self,
        generic: &'f Operation,
        outs: &Value,
        element: &Value,
        users: &[&'f Operation],
    ) -> Option<Divergence<'f>> {
        let (block, &first) = (&generic.regions[0][0], users.first()?);
        if !is_sparse(outs) && self.is_empty(outs) {
            return Some((generic, "reads an `outs` whose values are undefined"));
        }
        if let Some(reduce) = block.operations.iter().find(|op| op.name == "sparse_tensor.reduce") {
            let is_plain = users.len() == 1 && is_yielded(first, block) && std::ptr::eq(first, reduce);
            // Upstream restarts at each run of reduced loops. In these cases there is one, whatever their order.
            let has_one_run = reduced_loops(generic) == Some(1) || outs.ty.shape.as_deref() == Some(&[]);
            let is_safe = is_plain && has_one_run && self.starts_at(outs, &reduce.operands[2]);
            return (!is_safe).then_some((reduce, "may drop the starting value of `outs`, or an outer loop's total"));
        }
        if is_sparse(outs) && self.is_empty(outs) && reduced_loops(generic) > Some(1) {
            return Some((generic, "would store a zero where its inner loop finds nothing"));
        }
        let adds = match short_name(first) {
            "addf" | "addi" | "add" | "ori" | "xori" => first.operands[0].id != first.operands[1].id,
            "subf" | "subi" | "sub" => first.operands[1].id != element.id,
            _ => false,
        };
        // Alone in its `linalg.generic`, a sparse `outs` is updated at just its entries.
        let is_alone = is_sparse(outs) && generic.operands.iter().filter(|own| is_sparse(own)).count() == 1;
        let is_safe = (users.len() == 1 && adds && is_yielded(first, block)) || (is_alone && !self.is_empty(outs));
        (self.is_sparsified(generic) && !is_safe).then_some((first, "would leave `outs` unchanged at absent entries"))
    }

    fn is_empty(&self, tensor: &Value) -> bool {
        self.definitions.get(&tensor.id).is_some_and(|op| match &*op.name {
            "tensor.empty" | "bufferization.alloc_tensor" | "tensor.cast" | "sparse_tensor.convert" => {
                op.operands.first().filter(|own| own.ty.shape.is_some()).is_none_or(|source| self.is_empty(source))
            }
            _ => false,
        })
    }

    /// Whether it is all one whether a reduction starts from `outs` or from its `identity`.
    fn starts_at(&self, outs: &Value, identity: &Value) -> bool {
        let is_extracted = self
            .defined_by(identity, "tensor.extract")
            .is_some_and(|op| matches!(&op.operands[..], [scalar] if scalar.id == outs.id));
        let is_filled = self.defined_by(outs, "linalg.generic").is_some_and(|fill| {
            let block = &fill.regions[0][0];
            let [value] = yielded(block) else { return false };
            let argument = block.arguments.iter().position(|own| own.id == value.id);
            argument.map_or(value.id, |at| fill.operands[at].id) == identity.id
        });
        if is_sparse(outs) { self.is_empty(outs) } else { is_extracted || is_filled }
    }
}

fn is_yielded(op: &Operation, block: &Block) -> bool {
    matches!((&op.results[..], yielded(block)), ([result], [value]) if result.id == value.id)
}
