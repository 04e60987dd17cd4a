//! From a verified function of the `tensor` stage to a [`Program`].

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Dim, Function, OpData, Opcode, PlannedLoop, Span, Type, Value};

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
        Ok(Program { name: function.name.clone(), params, steps, results, location: function.location })
    }
}

struct Reader<'a> {
    function: &'a Function,
    tensors: FxHashMap<Value, Tensor>,
    indices: FxHashMap<Value, Index>,
    /// The size of the current statement. A value counts once for each use, so a short text can make a huge tree.
    nodes: usize,
    location: Span,
}

impl Reader<'_> {
    fn define_tensor(&mut self, value: Value) -> Tensor {
        let data = &self.function[value];
        let tensor = Tensor::new(data.name.as_deref().unwrap_or("t"), data.ty.as_tensor().expect("verified").clone());
        self.tensors.insert(value, tensor.clone());
        tensor
    }

    fn size(&self, coordinate: Value) -> Dim {
        let Type::Coordinate(size) = self.function.ty(coordinate) else { unreachable!("verified") };
        size.clone()
    }

    /// Binds the indices of the region of `op`; returns them, the loops over them, and the value that it yields.
    fn enter(&mut self, op: &OpData) -> (Vec<Index>, Vec<Loop>, Value) {
        let region = &self.function[op.regions[0]];
        let index = |&param: &Value| Index::new(self.function[param].name.as_deref().unwrap_or("i"), self.size(param));
        let indices: Vec<Index> = region.params.iter().map(index).collect();
        self.indices.extend(region.params.iter().copied().zip(indices.iter().cloned()));
        let loops = match op.attributes.get("loops").and_then(PlannedLoop::from_attribute) {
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
        if loops.len() + body.loop_depth() > 2 * MAX_LOOPS {
            return Err(self.too_large());
        }
        if op.opcode == Opcode::Check {
            let Expr::Read(access) = body else { unreachable!("verified") };
            let size = op.attributes.get("size").and_then(|size| size.as_dim()).expect("verified");
            let place = op.attributes.get("place").and_then(|place| place.as_text()).expect("verified").into();
            return Ok(Step::Check(Check { access, size, place, location: op.location }));
        }
        let result = self.define_tensor(op.results[0]);
        indices.truncate(result.ty.rank());
        let pattern = op.operands.first().map(|lender| self.tensors[lender].clone());
        Ok(Step::Compute(Statement { result, indices, loops, pattern, body, location: op.location }))
    }

    fn too_large(&self) -> Diagnostic {
        Diagnostic::new(self.location, "the statement is too large or too deeply nested").help("split it into several")
    }

    /// The limits leave the planner room to grow what the front end accepts.
    fn count(&mut self, depth: usize) -> Result<(), Diagnostic> {
        self.nodes += 1;
        if self.nodes > 4 * MAX_NODES || depth > 2 * MAX_DEPTH { Err(self.too_large()) } else { Ok(()) }
    }

    fn expr(&mut self, value: Value, depth: usize) -> Result<Expr, Diagnostic> {
        self.count(depth)?;
        let function = self.function;
        if let Type::Coordinate(size) = function.ty(value) {
            return Ok(Expr::Coordinate(self.subscript(value, depth)?, size.clone()));
        }
        let op = &function[function[value].definition.expect("only coordinates are parameters")];
        let element = function.ty(value).element();
        let mut operand = |number: usize| self.expr(op.operands[number], depth + 1).map(Box::new);
        if let Some(operator) = Operator::ALL.into_iter().find(|operator| operator.opcode() == op.opcode) {
            return Ok(Expr::Binary(operator, operand(0)?, operand(1)?));
        }
        Ok(match op.opcode {
            Opcode::Const => {
                Expr::Literal(op.attributes.get("value").and_then(|value| value.as_float()).expect("verified"), element)
            }
            Opcode::Size => Expr::Size(op.attributes.get("size").and_then(|size| size.as_dim()).expect("verified")),
            Opcode::Cast => Expr::Cast(element, operand(0)?),
            Opcode::Neg => Expr::Neg(operand(0)?),
            Opcode::Sum => {
                let (_, loops, yielded) = self.enter(op);
                let body = self.expr(yielded, depth + 1)?;
                if loops.is_empty() { body } else { Expr::Sum(loops, body.into()) }
            }
            _ => Expr::Read(self.access(op, depth)?),
        })
    }

    fn access(&mut self, op: &OpData, depth: usize) -> Result<Access, Diagnostic> {
        let (view, _) = View::OPCODES.into_iter().find(|(_, opcode)| *opcode == op.opcode).expect("verified");
        let subscripts =
            op.operands[1..].iter().map(|&value| self.subscript(value, depth + 1)).collect::<Result<_, _>>()?;
        Ok(Access { tensor: self.tensors[&op.operands[0]].clone(), subscripts, view })
    }

    fn subscript(&mut self, value: Value, depth: usize) -> Result<Subscript, Diagnostic> {
        let function = self.function;
        if let Some(gather) = function.defined_by(value, Opcode::Gather) {
            self.count(depth)?;
            let read = function.defined_by(gather.operands[0], Opcode::Read).expect("verified");
            return Ok(Subscript::Gather(self.access(read, depth)?.into(), self.size(value)));
        }
        Ok(match function.integer_constant(value) {
            Some(constant) => Subscript::Constant(constant as u64),
            None => Subscript::Index(self.indices[&value].clone()),
        })
    }
}
