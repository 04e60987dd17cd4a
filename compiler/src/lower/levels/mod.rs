//! Lowers the `sparse` dialect to `loop`: tensors become their arrays, and level operations loads and loops.
//!
//! The function gets the flat signature that [`sparsec_runtime::exec::call::Layout`] describes.

mod assembly;
mod counting;
mod iteration;
mod memory;
mod pieces;
mod storage;
mod workspace;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use sparsec_dialects::arrays::{arrays, buffer};
use sparsec_dialects::{
    Attribute, Attributes, Builder, Diagnostic, Dim, Function, LARGEST_SPREAD, Number, OpData, Opcode, Predicate,
    Rewrite, Rewriter, TensorType, Type, Value, Values,
};

use self::memory::{allocate_filled, fill_all, load_value};
use self::storage::Storage;
use super::insert_polls;

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let mut lowering = Lowering {
        rewriter: Rewriter::new(function),
        sizes: FxHashMap::default(),
        destinations: FxHashMap::default(),
        assembled: "",
    };
    let tensor_type = |&value: &Value| function.ty(value).as_tensor().expect("verified");
    for name in function.dimensions() {
        let size = lowering.builder().param(Type::INDEX);
        let size = lowering.builder().named(size, &name);
        lowering.sizes.insert(name, size);
    }
    for &param in function.params() {
        lowering.copy_params(&[param]);
        lowering.name_arrays(param);
    }
    let (dense, sparse): (Vec<Value>, Vec<Value>) =
        function.results().iter().partition(|result| tensor_type(result).encoding.is_dense());
    let updated: Vec<Value> = function
        .updated()
        .into_iter()
        .map(|number| function.params()[number])
        .filter(|param| dense.contains(param))
        .collect();
    let slot = |&param: &Value| {
        lowering.rewriter.new.function().params().iter().position(|&own| own == lowering.rewriter.get(param))
    };
    let slots: Vec<Attribute> = updated.iter().filter_map(slot).map(|slot| Attribute::Integer(slot as i64)).collect();
    for result in dense.into_iter().filter(|result| !updated.contains(result)) {
        let destination = lowering.builder().param(buffer(function.ty(result).element()));
        let is_made_once = function[function.body]
            .ops
            .iter()
            .any(|&op| function[op].opcode == Opcode::Empty && function[op].results[0] == result);
        if lowering.destinations.insert(result, destination).is_some() || !is_made_once {
            return Err(Diagnostic::new(
                function.location,
                "each dense result must be a tensor of its own, made in the function",
            ));
        }
    }
    lowering.ops(function.body);
    let results = lowering.rewriter.all(&sparse);
    let mut lowered = lowering.rewriter.finish_with(&results);
    lowered.attributes =
        insert_polls::inherited(function).with_integer("destinations", lowering.destinations.len() as i64, 0);
    if !slots.is_empty() {
        lowered.attributes = lowered.attributes.with("inout", Attribute::List(slots));
    }
    Ok(lowered)
}

struct Lowering<'a> {
    rewriter: Rewriter<'a>,
    sizes: FxHashMap<Arc<str>, Value>,
    /// The caller's buffer for each dense result.
    destinations: FxHashMap<Value, Value>,
    /// The name of the builder that was begun last.
    assembled: &'a str,
}

impl<'a> Rewrite<'a> for Lowering<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        let buffers = |tensor: &TensorType| arrays(tensor).map(|array| array.buffer()).collect::<Vec<_>>();
        match self.rewriter.old.ty(old) {
            Type::Tensor(tensor) => buffers(tensor),
            Type::Builder(tensor) => [buffers(tensor), vec![Type::INDEX; assembly::counters(tensor)]].concat(),
            Type::Workspace(ty) => workspace::types(ty),
            other => vec![other.clone()],
        }
    }

    fn op(&mut self, op: &'a OpData) {
        let results = match op.opcode {
            Opcode::Extent => {
                [self.size(&op.attributes.get("size").and_then(|size| size.as_dim()).expect("verified"))][..].into()
            }
            Opcode::Empty => self.empty(op),
            Opcode::Get | Opcode::Set | Opcode::Combine | Opcode::Expect => self.move_value(op),
            Opcode::SparseProduct => self.on_values(op, Opcode::GpuProduct),
            Opcode::Length | Opcode::Coordinate => self.peek(op),
            Opcode::Position | Opcode::Children | Opcode::Seek | Opcode::Locate => self.level_query(op),
            Opcode::Split => self.split(op),
            Opcode::Iterate => self.iterate(op),
            Opcode::Coiterate => self.coiterate(op),
            Opcode::Begin => self.begin(op),
            Opcode::Insert => self.insert(op),
            Opcode::Finish => self.finish(op),
            Opcode::Count => self.count(op),
            Opcode::Reserve => self.reserve(op),
            Opcode::Place => self.place(op),
            Opcode::Assemble => self.assemble(op),
            Opcode::Release => self.release(op),
            Opcode::Workspace => self.workspace(op),
            Opcode::Scatter => self.scatter(op),
            Opcode::Drain => self.drain(op),
            _ => return self.copy(op),
        };
        self.distribute(&op.results, &results);
    }
}

impl<'a> Lowering<'a> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.rewriter.new
    }

    fn size(&mut self, size: &Dim) -> Value {
        match size {
            Dim::Fixed(size) => self.builder().index(*size as i64),
            Dim::Named(name) => self.sizes[name],
            Dim::Formula(formula) => {
                let operands = [self.size(&formula.1), self.size(&formula.2)];
                match formula.0 {
                    '+' => self.builder().arith(Opcode::Add, &operands),
                    '-' => self.builder().arith(Opcode::Sub, &operands),
                    '*' => self.builder().arith(Opcode::Mul, &operands),
                    _ => floor_divide(self.builder(), operands),
                }
            }
        }
    }

    fn tensor_type(&self, old: Value) -> &'a TensorType {
        let (Type::Tensor(tensor) | Type::Builder(tensor)) = self.rewriter.old.ty(old) else {
            unreachable!("verified")
        };
        tensor
    }

    fn level_sizes(&mut self, tensor: &TensorType) -> Vec<Value> {
        (0..tensor.rank()).map(|level| self.size(&tensor.level_size(level))).collect()
    }

    /// The arrays that stand for a tensor or a builder.
    fn storage(&mut self, old: Value) -> Storage<'a> {
        let tensor = self.tensor_type(old);
        Storage::new(tensor, self.level_sizes(tensor), self.rewriter.parts(old), self.assembled)
    }

    fn name_arrays(&mut self, old: Value) {
        let Some(name) = &self.rewriter.old[old].name else { return };
        for (array, part) in arrays(self.tensor_type(old)).zip(self.rewriter.all(&[old])) {
            self.builder().named(part, &format!("{name}{}", array.kind.suffix()));
        }
    }

    fn empty(&mut self, op: &OpData) -> Values {
        let tensor = self.tensor_type(op.results[0]);
        let mut arrays = self.rewriter.all(&op.operands);
        arrays.pop();
        let factors = match op.operands.first() {
            Some(&lender) => vec![self.storage(lender).count(&mut self.rewriter.new, tensor.rank())],
            None => self.level_sizes(tensor).split_off(op.attributes.integer("local").unwrap_or(0) as usize),
        };
        let (fill, spread) = (op.attributes.get("fill").and_then(Number::from_attribute), self.spread(LARGEST_SPREAD));
        let builder = &mut self.rewriter.new;
        arrays.push(match self.destinations.get(&op.results[0]) {
            Some(&destination) => {
                if let Some(fill) = fill {
                    fill_all(builder, destination, &factors, tensor.element, fill, spread);
                }
                destination
            }
            None => allocate_filled(builder, &factors, tensor.element, fill, spread),
        });
        arrays
    }

    fn release(&mut self, op: &OpData) -> Values {
        let parts = self.rewriter.all(&op.operands);
        let keeps_pattern =
            self.rewriter.old.ty(op.operands[0]).as_tensor().is_some() && op.attributes.integer("pattern") != Some(1);
        for &part in &parts[if keeps_pattern { parts.len() - 1 } else { 0 }..] {
            if matches!(self.builder().ty(part), Type::Buffer(_)) {
                self.builder().effect(Opcode::Free, &[part], Attributes::NONE);
            }
        }
        Values::new()
    }

    /// A tensor's values are the last of its arrays.
    fn move_value(&mut self, op: &OpData) -> Values {
        let operands = self.rewriter.all(&op.operands);
        let [.., values, position] = operands[..] else { unreachable!("verified") };
        if let (Opcode::Get, &[result]) = (op.opcode, &op.results[..]) {
            return smallvec![load_value(
                &mut self.rewriter.new,
                values,
                position,
                self.rewriter.old.ty(result).element()
            )];
        }
        let (types, builder) = (self.rewriter.old.types(&op.results), self.builder());
        if op.opcode == Opcode::Expect {
            return builder.op(Opcode::Prefetch, &[values, position], Attributes::NONE, &[], &types);
        }
        let stored = builder.cast(operands[0], builder.ty(values).element());
        let opcode = if op.opcode == Opcode::Combine { Opcode::GpuAtomic } else { Opcode::Store };
        builder.op(opcode, &[stored, values, position], op.attributes.clone(), &[], &types)
    }

    /// The same operation as `opcode`, on the values of its tensors.
    fn on_values(&mut self, op: &OpData, opcode: Opcode) -> Values {
        let operands: Values = op.operands.iter().filter_map(|&own| self.rewriter.parts(own).last().copied()).collect();
        self.rewriter.new.op(opcode, &operands, op.attributes.clone(), &[], &self.rewriter.old.types(&op.results))
    }

    fn is_for_a_gpu(&self) -> bool {
        self.rewriter.old.attributes.integer("gpu") == Some(1)
    }

    /// What a loop over independent elements asks of a GPU, if the function is for one.
    fn spread(&self, ways: u32) -> Attributes {
        Attributes::NONE.with_integer("ways", if self.is_for_a_gpu() { ways.into() } else { 0 }, 0)
    }

    fn peek(&mut self, op: &OpData) -> Values {
        let (storage, level) =
            (self.storage(op.operands[0]), op.attributes.integer("level").expect("verified") as usize);
        let builder = &mut self.rewriter.new;
        smallvec![match op.operands.get(1) {
            Some(&position) => {
                let position = self.rewriter.get(position);
                storage.coordinate(&mut self.rewriter.new, level, position)
            }
            None => storage.count(builder, level + 1),
        }]
    }
}

fn floor_divide(builder: &mut Builder, [dividend, divisor]: [Value; 2]) -> Value {
    let is_flipped = builder.compare_with(Predicate::Less, divisor, 0);
    let [dividend, divisor] = [dividend, divisor].map(|value| {
        let negated = builder.by_constant(Opcode::Mul, value, -1);
        builder.select(is_flipped, negated, value)
    });
    // A negative number rounds down as its mirror image about -1/2 does.
    let (is_negative, minus_one) = (builder.compare_with(Predicate::Less, dividend, 0), builder.index(-1));
    let mirrored = |builder: &mut Builder, value: Value| {
        let image = builder.sub(minus_one, value);
        builder.select(is_negative, image, value)
    };
    let operands = [mirrored(builder, dividend), builder.by_constant(Opcode::Max, divisor, 1)];
    let quotient = builder.arith(Opcode::Div, &operands);
    mirrored(builder, quotient)
}
