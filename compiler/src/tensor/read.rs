//! From a verified function of the `tensor` stage to a [`Program`].

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Assembly, Diagnostic, Dim, Function, GatherMode, Number, OpData, Opcode, Reduction, Scalar, ScheduledLoop, Span,
    Type, Value,
};

use super::*;

impl Program {
    pub fn read(function: &Function) -> Result<Program, Diagnostic> {
        let mut reader = Reader {
            function,
            tensors: FxHashMap::default(),
            indices: FxHashMap::default(),
            nodes: 0,
            location: function.location,
        };
        let params = function.params().iter().map(|&param| reader.define_tensor(param)).collect();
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

struct Reader<'a> {
    function: &'a Function,
    tensors: FxHashMap<Value, TensorVar>,
    indices: FxHashMap<Value, IndexVar>,
    /// The size of the current statement. A value counts once for each use, so a short text can make a huge tree.
    nodes: usize,
    location: Span,
}

impl Reader<'_> {
    fn define_tensor(&mut self, value: Value) -> TensorVar {
        let data = &self.function[value];
        let tensor =
            TensorVar::new(data.name.as_deref().unwrap_or("t"), data.ty.as_tensor().expect("verified").clone());
        self.tensors.insert(value, tensor.clone());
        tensor
    }

    fn size(&self, coordinate: Value) -> Dim {
        let Type::Coordinate(size) = self.function.ty(coordinate) else { unreachable!("verified") };
        size.clone()
    }

    /// Binds the indices of the region of `op`; returns them, the loops over them, and the value that it yields.
    fn enter(&mut self, op: &OpData) -> (Vec<IndexVar>, Vec<Loop>, Value) {
        let region = &self.function[op.regions[0]];
        let lists = ["long", "sole", "single", "merged"].map(|key| op.attributes.numbers(key));
        let index = |(number, &param): (usize, &Value)| {
            let [is_long, is_sole, is_single, is_merged] = lists.each_ref().map(|own| own.contains(&number));
            let summing = SumFacts { is_long, is_sole, is_single, is_merged };
            IndexVar::new(self.function[param].name.as_deref().unwrap_or("i"), self.size(param)).summed_as(summing)
        };
        let indices: Vec<IndexVar> = region.params.iter().enumerate().map(index).collect();
        self.indices.extend(region.params.iter().copied().zip(indices.iter().cloned()));
        let loops = match op.attributes.get("loops").and_then(ScheduledLoop::from_attribute) {
            Some(plan) => {
                plan.iter().map(|each| Loop { index: indices[each.index].clone(), role: each.role }).collect()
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
        if op.opcode == Opcode::Check {
            let Expr::Read(access) = body else { unreachable!("verified") };
            let place = op.attributes.get("place").and_then(|place| place.as_text()).expect("verified").into();
            return Ok(Step::Check(Check { gather: gather(op, access), place, location: op.location }));
        }
        let result = self.define_tensor(op.results[0]);
        indices.truncate(result.ty.rank());
        let operand = op.operands.first().map(|operand| self.tensors[operand].clone());
        let (onto, pattern) = if result.ty.encoding.is_dense() { (operand, None) } else { (None, operand) };
        let (reduction, assembly) = Reduction::of(&op.attributes).zip(Assembly::of(&op.attributes)).expect("verified");
        Ok(Step::Compute(Statement {
            result,
            indices,
            loops,
            reduction,
            pattern,
            onto,
            assembly,
            local: op.attributes.integer("local").unwrap_or(0) as usize,
            streams: op.attributes.integer("streams") == Some(1),
            is_range_checked: op.attributes.integer("range_checked") == Some(1),
            body,
            location: op.location,
        }))
    }

    fn too_large(&self) -> Diagnostic {
        Diagnostic::new(self.location, "the statement is too large or too deeply nested").help("split it into several")
    }

    /// The limits leave the planner room to grow what the front end accepts.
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
        Ok(match op.opcode {
            Opcode::Const => {
                Expr::literal(op.attributes.get("value").and_then(Number::from_attribute).expect("verified"), element)
            }
            Opcode::Read => Expr::Read(self.access(op, depth)?),
            Opcode::Within => Expr::Within(Constraint {
                form: self.affine(op.operands[0], depth + 1)?,
                size: size(op),
                pads: op.attributes.integer("pads") == Some(1),
            }),
            Opcode::Reduce => {
                let (_, loops, yielded) = self.enter(op);
                let (body, reduction) =
                    (self.expr(yielded, depth + 1)?, Reduction::of(&op.attributes).expect("verified"));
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

    fn access(&mut self, op: &OpData, depth: usize) -> Result<Access, Diagnostic> {
        let subscripts =
            op.operands[1..].iter().map(|&value| self.subscript(value, depth + 1)).collect::<Result<_, _>>()?;
        Ok(Access { tensor: self.tensors[&op.operands[0]].clone(), subscripts })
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
        let integer = |key: &str| op.attributes.integer(key).unwrap_or(0);
        Ok(match op.opcode {
            Opcode::Const => Affine::constant(integer("value")),
            Opcode::Size => Term::Size(size(op)).into(),
            Opcode::Gather => {
                let read = function.defined_by(op.operands[0], Opcode::Read).expect("verified");
                Term::Gather(gather(op, self.access(read, depth)?).into()).into()
            }
            _ => {
                let weights = op.attributes.get("weights").and_then(|weights| weights.as_list()).expect("verified");
                let mut form = Affine::constant(integer("offset"));
                for (weight, &operand) in weights.iter().zip(&op.operands) {
                    form = form.plus(weight.as_integer().expect("verified"), &self.affine(operand, depth + 1)?);
                }
                form
            }
        })
    }
}

fn size(op: &OpData) -> Dim {
    op.attributes.get("size").and_then(|size| size.as_dim()).expect("verified")
}

fn gather(op: &OpData, access: Access) -> Gather {
    Gather { access, size: size(op), mode: GatherMode::of(&op.attributes).expect("verified") }
}
