//! Decides whether upstream's sparsifier would give an imported function the same meaning as sparsec does.
//!
//! The two agree on plain sums and products, and on the semiring operations of the `sparse_tensor` dialect. Some other
//! forms upstream compiles to wrong values, without any message. So `--target mlir` passes a function on unchanged only
//! if all of it is known to be safe. Otherwise it passes on the function as `export` writes it, which uses none of
//! those forms.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{MathFunction, Part};
use sparsec_mlir_messages::{LineColumn, MapResult, ParsedAttribute, ParsedBasicBlock, ParsedOp, ParsedValue};

use super::original::yielded;
use super::types::{encoding_of, is_a_division};

/// The operations, besides those of `sparse_tensor`, that upstream sparsifies correctly. The names have no dialect
/// prefix. Where one of them would need the value of an absent operand, upstream reports an error.
const SPARSIFIED: &str = "constant index yield addf addi add subf subi sub mulf muli mul divf divsi divui div negf neg \
    andi ori xori shli shrsi shrui absf absi abs ceil floor sqrt sin tanh log1p expm1 re im \
    extf truncf extsi extui trunci sitofp uitofp fptosi fptoui index_cast";

/// Returns the first reason not to run `function` unchanged, as a clause that names the operation and its line. Returns
/// `None` if the function is safe.
pub fn find(function: &ParsedOp) -> Option<String> {
    let mut ops = Vec::new();
    collect_ops(&function.regions[0][0], &mut ops);
    let checker = DivergenceChecker {
        has_sparse_tensors: ops.iter().flat_map(|op| &op.operands).any(is_sparse),
        fused: fused_results(&ops),
        keeps_loop_order: ops.iter().filter(|op| op.name == "linalg.generic").all(|op| keeps_loop_order(op)),
        definitions: ops.iter().flat_map(|&op| op.results.iter().map(move |result| (result.id, op))).collect(),
    };
    let (op, why) = ops.iter().find_map(|op| checker.check(op))?;
    let place = op.place.map_or(String::new(), |LineColumn(line, column)| format!(" at line {line}, column {column}"));
    Some(format!("`{}`{place} {why}", op.name))
}

/// Appends the operations of `block` to `ops`, including those in nested regions.
fn collect_ops<'f>(block: &'f ParsedBasicBlock, ops: &mut Vec<&'f ParsedOp>) {
    for op in &block.operations {
        ops.push(op);
        op.regions.iter().flatten().for_each(|inner| collect_ops(inner, ops));
    }
}

fn is_sparse(value: &ParsedValue) -> bool {
    value.ty.encoding.is_some()
}

/// The name of `op` without its dialect prefix.
fn short_name(op: &ParsedOp) -> &str {
    op.name.split_once('.').map_or("", |(_, name)| name)
}

/// Whether every tensor of a `linalg.generic` is stored in the order of the loops, so that upstream has no reason to
/// reorder them.
fn keeps_loop_order(generic: &ParsedOp) -> bool {
    let is_identity = |map: &ParsedAttribute| {
        let ParsedAttribute::Map { dimensions, results } = map else { return false };
        let is_loop = |(axis, form): (usize, &MapResult)| form.only_dimension() == Some(axis);
        results.is_empty() || results.len() == *dimensions && results.iter().enumerate().all(is_loop)
    };
    let is_in_order = |value: &ParsedValue| {
        encoding_of(&value.ty).is_ok_and(|encoding| {
            encoding
                .levels()
                .iter()
                .enumerate()
                .all(|(depth, level)| level.dimension == depth && level.part == Part::Whole)
        })
    };
    generic.attribute("indexing_maps").is_some_and(|maps| maps.as_list().iter().all(is_identity))
        && generic.operands.iter().all(is_in_order)
}

/// The ids of the values that depend element-wise on a sparse tensor. Upstream fuses any `linalg.generic` without a
/// reduction into its reader. So the reader of such a value may be sparsified even though the value is dense.
fn fused_results(ops: &[&ParsedOp]) -> FxHashSet<u64> {
    let mut fused = FxHashSet::default();
    for op in ops.iter().filter(|op| op.name == "tensor.cast" || count_reduced_loops(op) == Some(0)) {
        if op.operands.iter().any(|operand| is_sparse(operand) || fused.contains(&operand.id)) {
            fused.extend(op.results.iter().map(|result| result.id));
        }
    }
    fused
}

/// How many loops a `linalg.generic` reduces over. `None` if the operation has no linear indexing maps.
fn count_reduced_loops(generic: &ParsedOp) -> Option<usize> {
    let ParsedAttribute::Map { dimensions, results } = generic.attribute("indexing_maps")?.as_list().last()? else {
        return None;
    };
    Some(dimensions - results.iter().filter_map(MapResult::only_dimension).count())
}

/// The facts about a whole function that are needed to check each of its operations.
struct DivergenceChecker<'f> {
    has_sparse_tensors: bool,
    /// See [`fused_results`].
    fused: FxHashSet<u64>,
    /// Whether [`keeps_loop_order`] holds for every `linalg.generic`.
    keeps_loop_order: bool,
    /// The operation that defines each value, by the value's id.
    definitions: FxHashMap<u64, &'f ParsedOp>,
}

/// An unsafe operation, and a clause that says what upstream would do with it.
type Divergence<'f> = (&'f ParsedOp, &'static str);

impl<'f> DivergenceChecker<'f> {
    fn defined_by(&self, value: &ParsedValue, name: &str) -> Option<&'f ParsedOp> {
        self.definitions.get(&value.id).copied().filter(|op| op.name == name)
    }

    /// The numeric value of `value`, if an `arith.constant` defines it.
    fn constant(&self, value: &ParsedValue) -> Option<f64> {
        match self.defined_by(value, "arith.constant")?.attribute("value")? {
            ParsedAttribute::Integer(number) => Some(*number as f64),
            ParsedAttribute::Float(number) => Some(*number),
            _ => None,
        }
    }

    /// Whether upstream may make the loops of `generic` skip the absent entries of some sparse tensor.
    fn is_sparsified(&self, generic: &ParsedOp) -> bool {
        generic.operands.iter().any(|operand| is_sparse(operand) || self.fused.contains(&operand.id))
    }

    fn check(&self, op: &'f ParsedOp) -> Option<Divergence<'f>> {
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

    fn check_generic(&self, generic: &'f ParsedOp) -> Option<Divergence<'f>> {
        let (block, inputs) = (&generic.regions[0][0], generic.operands.len() - generic.results.len());
        let is_safe = |op: &ParsedOp| match &*op.name {
            "sparse_tensor.select" => generic.operands[inputs..].iter().all(is_sparse) && is_yielded(op, block),
            "tensor.extract" | "tensor.dim" => true,
            name => name.starts_with("sparse_tensor.") || SPARSIFIED.split(' ').any(|safe| safe == short_name(op)),
        };
        if let Some(op) = block.operations.iter().find(|op| self.is_sparsified(generic) && !is_safe(op)) {
            return Some((op, "may be skipped where a sparse operand is absent"));
        }
        let adds_zero = |op: &&ParsedOp| {
            ["addf", "subf", "subi"].contains(&short_name(op))
                && op.operands.iter().any(|operand| self.constant(operand) == Some(0.0))
        };
        if let Some(op) = block.operations.iter().find(adds_zero).filter(|_| generic.results.iter().any(is_sparse)) {
            return Some((op, "would store a zero at each absent entry"));
        }
        let mut ops = Vec::new();
        collect_ops(block, &mut ops);
        generic.operands.iter().zip(&block.arguments).skip(inputs).find_map(|(outs, element)| {
            let users = Vec::from_iter(
                ops.iter().copied().filter(|op| op.operands.iter().any(|operand| operand.id == element.id)),
            );
            self.check_outs(generic, outs, element, &users)
        })
    }

    /// Checks how `generic` uses the initial values of its output `outs`. `element` is the block argument for `outs`,
    /// and `users` are the operations that use that argument.
    fn check_outs(
        &self,
        generic: &'f ParsedOp,
        outs: &ParsedValue,
        element: &ParsedValue,
        users: &[&'f ParsedOp],
    ) -> Option<Divergence<'f>> {
        let (block, &first_user) = (&generic.regions[0][0], users.first()?);
        if !is_sparse(outs) && self.is_empty(outs) {
            return Some((generic, "reads an `outs` whose values are undefined"));
        }
        if let Some(reduce) = block.operations.iter().find(|op| op.name == "sparse_tensor.reduce") {
            let is_plain = users.len() == 1 && is_yielded(first_user, block) && std::ptr::eq(first_user, reduce);
            // Upstream restarts the reduction at each run of adjacent reduced loops. With one reduced loop, or a scalar
            // result, there is only one such run in any loop order.
            let has_one_run = count_reduced_loops(generic) == Some(1) || outs.ty.shape.as_deref() == Some(&[]);
            let is_safe = is_plain && has_one_run && self.starts_at_identity(outs, &reduce.operands[2]);
            return (!is_safe).then_some((reduce, "may drop the starting value of `outs`, or an outer loop's total"));
        }
        if is_sparse(outs) && self.is_empty(outs) && count_reduced_loops(generic) > Some(1) {
            return Some((generic, "would store a zero where its inner loop finds nothing"));
        }
        let adds_to_outs = match short_name(first_user) {
            "addf" | "addi" | "add" | "ori" | "xori" => first_user.operands[0].id != first_user.operands[1].id,
            "subf" | "subi" | "sub" => first_user.operands[1].id != element.id,
            _ => false,
        };
        // If `outs` is the only sparse operand, upstream updates just its stored entries, in place. That is what the
        // operation means, so it is no divergence.
        let is_alone = is_sparse(outs) && generic.operands.iter().filter(|operand| is_sparse(operand)).count() == 1;
        let is_safe =
            (users.len() == 1 && adds_to_outs && is_yielded(first_user, block)) || (is_alone && !self.is_empty(outs));
        (self.is_sparsified(generic) && !is_safe)
            .then_some((first_user, "would leave `outs` unchanged at absent entries"))
    }

    /// Whether `tensor` is freshly allocated, so that it has undefined values if dense, and no entries if sparse.
    fn is_empty(&self, tensor: &ParsedValue) -> bool {
        self.definitions.get(&tensor.id).is_some_and(|op| match &*op.name {
            "tensor.empty" | "bufferization.alloc_tensor" | "tensor.cast" | "sparse_tensor.convert" => op
                .operands
                .first()
                .filter(|operand| operand.ty.shape.is_some())
                .is_none_or(|source| self.is_empty(source)),
            _ => false,
        })
    }

    /// Whether a reduction gives the same result when it starts from `outs` as when it starts from `identity`.
    fn starts_at_identity(&self, outs: &ParsedValue, identity: &ParsedValue) -> bool {
        let is_extracted = self
            .defined_by(identity, "tensor.extract")
            .is_some_and(|op| matches!(&op.operands[..], [scalar] if scalar.id == outs.id));
        let is_filled = self.defined_by(outs, "linalg.generic").is_some_and(|fill| {
            let block = &fill.regions[0][0];
            let [value] = yielded(block) else { return false };
            let argument = block.arguments.iter().position(|argument| argument.id == value.id);
            argument.map_or(value.id, |position| fill.operands[position].id) == identity.id
        });
        if is_sparse(outs) { self.is_empty(outs) } else { is_extracted || is_filled }
    }
}

fn is_yielded(op: &ParsedOp, block: &ParsedBasicBlock) -> bool {
    matches!((&op.results[..], yielded(block)), ([result], [value]) if result.id == value.id)
}
