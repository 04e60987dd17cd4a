//! Converts a verified function of the `tensor` dialect to a [`Program`], so that a pass can work on trees. `write.rs`
//! is the inverse.
//!
//! An IR value with several uses is copied into the tree at each of them.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    ConstOp, Diagnostic, Dim, Function, Immediate, OpData, OpView, Scalar, Span, TensorAffineOp, TensorCheckOp,
    TensorComputeOp, TensorGatherOp, TensorReadOp, TensorReduceOp, TensorSizeOp, TensorWithinOp, Type, Value,
};

use super::*;

impl Program {
    /// Fails only if a statement is past the limits on size and nesting.
    pub fn read(function: &Function) -> Result<Program, Diagnostic> {
        let mut reader = ProgramReader {
            function,
            tensors: FxHashMap::default(),
            indices: FxHashMap::default(),
            nodes: 0,
            location: function.location,
        };
        let params = function.params().iter().map(|&param| reader.define_tensor(param, None)).collect();
        let steps =
            function[function.body].ops.iter().map(|&op| reader.step(&function[op])).collect::<Result<_, _>>()?;
        let results = function.results().iter().map(|result| reader.tensors[result].clone()).collect();
        Ok(Program {
            name: function.name.clone(),
            params,
            steps,
            results,
            attributes: function.attributes.clone(),
            location: function.location,
        })
    }
}

struct ProgramReader<'a> {
    function: &'a Function,
    tensors: FxHashMap<Value, TensorVar>,
    indices: FxHashMap<Value, IndexVar>,
    /// The number of nodes read so far in the current statement. A value counts once for each use, so a short text can
    /// make a huge tree.
    nodes: usize,
    location: Span,
}

impl ProgramReader<'_> {
    fn define_tensor(&mut self, value: Value, pattern_source: Option<&TensorVar>) -> TensorVar {
        let data = &self.function[value];
        let (name, ty) = (data.name.as_deref().unwrap_or("t"), data.ty.expect_tensor().clone());
        let tensor = TensorVar::with_pattern_of(name, ty, pattern_source);
        self.tensors.insert(value, tensor.clone());
        tensor
    }

    fn size(&self, coordinate: Value) -> Dim {
        let Type::Coordinate(size) = self.function.ty(coordinate) else {
            unreachable!("a statement's region takes coordinates")
        };
        size.clone()
    }

    /// Creates an index for each parameter of the region of `op`. Returns the indices, their schedule, and the value
    /// that the region yields.
    fn enter(&mut self, op: &OpData) -> (Vec<IndexVar>, Vec<Loop>, Value) {
        let (body, schedule, lists) = match op.view() {
            OpView::TensorCompute(TensorComputeOp {
                body,
                schedule,
                long_indices,
                sole_indices,
                single_indices,
                merged_indices,
                ..
            })
            | OpView::TensorReduce(TensorReduceOp {
                body,
                schedule,
                long_indices,
                sole_indices,
                single_indices,
                merged_indices,
                ..
            }) => (body, schedule, [long_indices, sole_indices, single_indices, merged_indices]),
            _ => (op.cast::<TensorCheckOp>().body, None, Default::default()),
        };
        let region = &self.function[body];
        let index = |(position, &param): (usize, &Value)| {
            let [is_long, is_sole, is_single, is_merged] = lists.each_ref().map(|list| list.contains(&position));
            let sum_facts = SumFacts { is_long, is_sole, is_single, is_merged };
            IndexVar::new(self.function[param].name.as_deref().unwrap_or("i"), self.size(param))
                .with_sum_facts(sum_facts)
        };
        let indices: Vec<IndexVar> = region.params.iter().enumerate().map(index).collect();
        self.indices.extend(region.params.iter().copied().zip(indices.iter().cloned()));
        let loops = match schedule {
            Some(schedule) => {
                schedule.iter().map(|entry| Loop { index: indices[entry.index].clone(), role: entry.role }).collect()
            }
            None => Loop::serial(&indices),
        };
        (indices, loops, region.yields[0])
    }

    fn step(&mut self, op: &OpData) -> Result<Step, Diagnostic> {
        (self.nodes, self.location) = (0, op.location);
        let (mut indices, loops, yielded) = self.enter(op);
        let body = self.expr(yielded, 0)?;
        if loops.len() + body.loop_depth() > 4 * MAX_LOOPS {
            return Err(self.too_large());
        }
        if let Some(TensorCheckOp { size, source_place, fault, mode, .. }) = op.dyn_cast() {
            let Expr::Read(access) = body else { unreachable!("a `tensor.check` yields a read") };
            return Ok(Step::Check(Check {
                gather: Gather { access, size, mode },
                source_place: source_place.0,
                fault: fault.map(|fault| fault.0),
                location: op.location,
            }));
        }
        let TensorComputeOp {
            source,
            reduction,
            assembly,
            local_levels,
            is_streaming,
            is_range_checked,
            scan_axis,
            is_reversed,
            ..
        } = op.cast();
        let mut operand = source.map(|source| self.tensors[&source].clone());
        let recurrence =
            scan_axis.and_then(|axis| Some(Recurrence { state: operand.take()?, axis: axis as usize, is_reversed }));
        let is_dense = self.function.ty(op.results[0]).expect_tensor().encoding.is_dense();
        let (onto, pattern) = if is_dense { (operand, None) } else { (None, operand) };
        let result = self.define_tensor(op.results[0], pattern.as_ref());
        indices.truncate(result.ty.rank());
        Ok(Step::Compute(Statement {
            result,
            indices,
            loops,
            reduction,
            pattern_source: pattern,
            onto,
            assembly,
            local_levels,
            is_streaming,
            is_range_checked,
            recurrence,
            body,
            location: op.location,
        }))
    }

    fn too_large(&self) -> Diagnostic {
        Diagnostic::limit(self.location, "the statement is too large or too deeply nested")
            .help("split it into several")
    }

    /// Counts one more node, at this `depth`, and fails if the statement has become too large. The limits are several
    /// times the front end's, which leaves the planner room to grow a statement.
    fn count(&mut self, depth: usize) -> Result<(), Diagnostic> {
        self.nodes += 1;
        if self.nodes > 16 * MAX_NODES || depth > 3 * MAX_DEPTH { Err(self.too_large()) } else { Ok(()) }
    }

    fn expr(&mut self, value: Value, depth: usize) -> Result<Expr, Diagnostic> {
        self.count(depth)?;
        let function = self.function;
        let element = function.ty(value).element();
        if element == Scalar::Index {
            return Ok(Expr::Coordinate(self.affine(value, depth)?));
        }
        let op = &function[function[value].definition.expect("only coordinates are parameters")];
        Ok(match op.view() {
            OpView::Const(ConstOp { value }) => Expr::literal(value.to_number(), element),
            OpView::TensorRead(read) => Expr::Read(self.access(read, depth)?),
            OpView::TensorWithin(TensorWithinOp { index, size, fails_only_in_padding }) => {
                Expr::Within(Constraint { form: self.affine(index, depth + 1)?, size, fails_only_in_padding })
            }
            OpView::TensorReduce(TensorReduceOp { reduction, .. }) => {
                let (_, loops, yielded) = self.enter(op);
                let body = self.expr(yielded, depth + 1)?;
                if loops.is_empty() { body } else { Expr::Reduce(reduction, loops, body.into()) }
            }
            _ => {
                let mut operands = Vec::with_capacity(op.operands.len());
                for &operand in &op.operands {
                    operands.push(self.expr(operand, depth + 1)?);
                }
                Expr::Apply(Operator::of(op, element), operands)
            }
        })
    }

    fn access(&mut self, read: TensorReadOp, depth: usize) -> Result<Access, Diagnostic> {
        let subscripts =
            read.subscripts.iter().map(|&value| self.subscript(value, depth + 1)).collect::<Result<_, _>>()?;
        Ok(Access { tensor: self.tensors[&read.tensor].clone(), subscripts })
    }

    fn subscript(&mut self, value: Value, depth: usize) -> Result<Subscript, Diagnostic> {
        let mut form = self.affine(value, depth)?;
        if self.function.ty(value) == &Type::INDEX {
            return Ok(Subscript::Affine(form));
        }
        Ok(match form.terms.pop() {
            Some((_, Term::Index(index))) => Subscript::Index(index),
            Some((_, Term::Gather(gather))) => Subscript::Gather(gather),
            _ => Subscript::Constant(form.offset as u64),
        })
    }

    fn affine(&mut self, value: Value, depth: usize) -> Result<Affine, Diagnostic> {
        let function = self.function;
        let Some(op) = function[value].definition.map(|op| &function[op]) else {
            return Ok((&self.indices[&value]).into());
        };
        self.count(depth)?;
        Ok(match op.view() {
            OpView::Const(ConstOp { value: Immediate::Integer(constant) }) => Affine::constant(constant),
            OpView::TensorSize(TensorSizeOp { size }) => Term::Size(size).into(),
            OpView::TensorGather(TensorGatherOp { integer, size, mode }) => {
                let read = function.defining_op(integer).expect("a gather's integer is read from a tensor");
                Term::Gather(Gather { access: self.access(read, depth)?, size, mode }.into()).into()
            }
            _ => {
                let TensorAffineOp { terms, weights, offset } = op.cast();
                let mut form = Affine::constant(offset);
                for (&weight, &term) in weights.iter().zip(terms) {
                    form = form.plus(weight, &self.affine(term, depth + 1)?);
                }
                form
            }
        })
    }
}
