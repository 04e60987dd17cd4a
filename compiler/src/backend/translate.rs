//! What the native back ends share: structured control flow as blocks, the calling convention, and requests to the
//! context. An [`Emitter`] supplies the instructions.

use std::sync::Arc;

use super::complex_vectors::Pairs;
use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    BufferAllocation, ClearOp, CompareOp, ForOp, FreeOp, Function, IfOp, LaunchOp, LoadWordOp, MathOp, MemoryAccess,
    Module, OpData, OpKind, OpView, Opcode, Predicate, RangeCheckOp, Region, RequireOp, Scalar, SortOp, Type, Value,
    WhileOp, ZipHighOp, ZipLowOp,
};
use sparsec_runtime::{CallContext, Service};

pub const POINTER: Type = Type::Buffer(Scalar::U8);

/// `buffer + index * element bytes + displacement`
#[derive(Clone, Copy)]
pub struct Address<V> {
    pub buffer: V,
    /// With the type of the elements that it counts.
    pub index: Option<(V, Scalar)>,
    pub displacement: i32,
}

impl<V> Address<V> {
    pub fn at(buffer: V, bytes: usize) -> Address<V> {
        Address { buffer, index: None, displacement: bytes as i32 }
    }
}

/// One operation with no effect, as an emitter sees it.
pub struct Arithmetic<'a, V> {
    pub opcode: Opcode,
    pub operands: &'a [V],
    pub predicate: Option<Predicate>,
    /// The type of the last operand.
    pub from: &'a Type,
    pub to: &'a Type,
    /// The last operand, if it is a constant integer.
    pub constant: Option<i64>,
}

/// Builds one function, which takes words and returns one.
pub trait Emitter {
    type Value: Copy;
    type Block: Copy;

    /// Starts the function.
    fn arguments(&mut self) -> Vec<Self::Value>;
    fn block(&mut self, params: &[Type]) -> (Self::Block, Vec<Self::Value>);
    fn enter(&mut self, block: Self::Block);
    fn jump(&mut self, to: Self::Block, arguments: &[Self::Value]);
    /// Ends the current block. Neither target takes parameters.
    fn branch(&mut self, condition: Self::Value, then: Self::Block, otherwise: Self::Block);
    /// The same in the header of a loop.
    fn repeat_if(&mut self, condition: Self::Value, body: Self::Block, exit: Self::Block) {
        self.branch(condition, body, exit);
    }
    /// A copy of `value` for an innermost loop to read, where that helps it into a register.
    fn renewed(&mut self, value: Self::Value) -> Self::Value {
        value
    }
    /// Marks a block that seldom runs, before anything branches to it.
    fn make_cold(&mut self, block: Self::Block);
    fn finish(&mut self, status: Self::Value);

    fn integer(&mut self, value: i64, ty: &Type) -> Self::Value;
    fn float(&mut self, value: f64, ty: &Type) -> Self::Value;
    fn arithmetic(&mut self, op: Arithmetic<Self::Value>) -> Self::Value;
    /// A vector of the `lanes` with these numbers, which count through two vectors of its type.
    fn pick(&mut self, vectors: [Self::Value; 2], ty: &Type, lanes: impl Iterator<Item = u32>) -> Self::Value;
    fn load(&mut self, ty: &Type, address: Address<Self::Value>, count: Option<Self::Value>) -> Self::Value;
    fn store(&mut self, value: Self::Value, ty: &Type, address: Address<Self::Value>, count: Option<Self::Value>);
    /// Stores a whole vector past the caches, where the machine can. Other threads see it after a [`Emitter::fence`].
    fn stream(&mut self, value: Self::Value, ty: &Type, address: Address<Self::Value>);
    fn fence(&mut self);
    fn prefetch(&mut self, address: Address<Self::Value>);

    /// The address of this many fresh bytes in the function's frame.
    fn frame(&mut self, bytes: u32) -> Self::Value;
    /// The address of the module's function with this number.
    fn function(&mut self, number: usize) -> Self::Value;
    /// Calls a [`sparsec_runtime::Entry`].
    fn call(&mut self, entry: Self::Value, arguments: [Self::Value; 3]) -> Self::Value;
    /// Calls the module's function that [`emit_poller`] has made.
    fn call_poller(&mut self, word: Self::Value);
}

/// Whether `module` needs a function from [`emit_poller`].
pub fn polls(module: &Module) -> bool {
    let mut polls = false;
    module.functions.iter().for_each(|own| own.walk(own.body, &mut |op| polls |= op.opcode == Opcode::Poll));
    polls
}

/// Emits all but the return of a function that asks for [`Service::Poll`]. A back end has it keep the registers, since what
/// lives across an ordinary call is spilled, also in the hot loops around. Such a function has no result, so it takes the
/// address of a word that holds the context, and leaves the status there.
pub fn emit_poller<E: Emitter>(emitter: &mut E) {
    let word = Address::at(emitter.arguments()[0], 0);
    let context = emitter.load(&POINTER, word, None);
    let status = ask(emitter, context, word.buffer, Service::Poll.word(0));
    emitter.store(status, &Type::INDEX, word, None);
}

pub fn on_indices<E: Emitter>(
    emitter: &mut E,
    opcode: Opcode,
    predicate: Option<Predicate>,
    operands: [E::Value; 2],
) -> E::Value {
    let to = if predicate.is_some() { &Type::BOOL } else { &Type::INDEX };
    emitter.arithmetic(Arithmetic { opcode, operands: &operands, predicate, from: &Type::INDEX, to, constant: None })
}

/// Calls the context's entry. Returns the status.
fn ask<E: Emitter>(emitter: &mut E, context: E::Value, slots: E::Value, word: u64) -> E::Value {
    let entry = emitter.load(&POINTER, Address::at(context, 0), None);
    let word = emitter.integer(word as i64, &Type::INDEX);
    emitter.call(entry, [context, slots, word])
}

/// Emits `function` as a [`sparsec_runtime::Entry`]. The messages of its checks are added to `messages`.
pub fn emit<E: Emitter>(emitter: &mut E, module: &Module, function: &Function, messages: &mut Vec<Arc<str>>) {
    let [context, slots, word] = emitter.arguments()[..] else { unreachable!("an entry has three arguments") };
    let (failed, _) = emitter.block(&[]);
    emitter.make_cold(failed);
    let mut driver = Driver { emitter, module, function, messages, values: SecondaryMap::new(), context, failed };

    // Every function but the kernel is a task, whose number comes in the word.
    let is_task = function.name != module.functions[0].name;
    let (task, params) = function.params().split_at(is_task.into());
    driver.bind(task, &[word]);
    driver.receive(slots, params);
    let results = driver.region(function.body);
    driver.fill_slots(slots, &results, &function.types(function.results()));
    driver.finish(0);
    driver.emitter.enter(failed);
    driver.finish(1);
}

fn slot_bytes(ty: &Type) -> u32 {
    if ty.is_numeric() { (ty.lanes() * ty.element().bytes() as u32).max(8) } else { 8 }
}

fn slot_addresses<V: Copy>(buffer: V, types: &[Type]) -> Vec<Address<V>> {
    let next = |end: &mut u32, ty: &Type| {
        Some(Address { buffer, index: None, displacement: std::mem::replace(end, *end + slot_bytes(ty)) as i32 })
    };
    types.iter().scan(0, next).collect()
}

struct Driver<'a, E: Emitter> {
    emitter: &'a mut E,
    module: &'a Module,
    function: &'a Function,
    messages: &'a mut Vec<Arc<str>>,
    values: SecondaryMap<Value, Option<E::Value>>,
    context: E::Value,
    /// Returns 1.
    failed: E::Block,
}

/// What goes in a request's slot.
#[derive(Clone, Copy)]
enum Slot {
    Number(usize),
    Value(Value),
    Function(usize),
}

impl<E: Emitter> Driver<'_, E> {
    /// A constant is made at each use, which is cheaper than keeping it in a register.
    fn get(&mut self, value: Value) -> E::Value {
        let ty = self.function.ty(value);
        match (self.function.integer_constant(value), self.function.float_constant(value)) {
            (Some(integer), _) => self.emitter.integer(integer, ty),
            (_, Some(float)) => self.emitter.float(float, ty),
            _ => self.values[value].expect("a value is defined before it is used"),
        }
    }

    fn all(&mut self, values: &[Value]) -> Vec<E::Value> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn bind(&mut self, values: &[Value], to: &[E::Value]) {
        values.iter().zip(to).for_each(|(&value, &to)| self.values[value] = Some(to));
    }

    /// Makes what the function has streamed visible to other threads.
    fn fence(&mut self) {
        let mut streams = false;
        self.function
            .walk(self.function.body, &mut |op| streams |= matches!(op.kind, OpKind::Store { is_streaming: true, .. }));
        if streams {
            self.emitter.fence();
        }
    }

    fn finish(&mut self, status: i64) {
        self.fence();
        let status = self.emitter.integer(status, &Type::INDEX);
        self.emitter.finish(status);
    }

    fn fill_slots(&mut self, slots: E::Value, values: &[E::Value], types: &[Type]) {
        for ((&value, ty), address) in values.iter().zip(types).zip(slot_addresses(slots, types)) {
            self.emitter.store(value, ty, address, None);
        }
    }

    /// Loads `values` from `slots`.
    fn receive(&mut self, slots: E::Value, values: &[Value]) {
        for (&value, address) in values.iter().zip(slot_addresses(slots, &self.function.types(values))) {
            self.values[value] = Some(self.emitter.load(self.function.ty(value), address, None));
        }
    }

    /// A block whose parameters stand for `values`.
    fn block_for(&mut self, values: &[Value]) -> E::Block {
        let (block, params) = self.emitter.block(&self.function.types(values));
        self.bind(values, &params);
        block
    }

    fn region(&mut self, region: Region) -> Vec<E::Value> {
        let function = self.function;
        function[region].ops.iter().for_each(|&op| self.op(&function[op]));
        self.all(&function[region].yields)
    }

    fn new_block(&mut self, is_cold: bool) -> E::Block {
        let (block, _) = self.emitter.block(&[]);
        if is_cold {
            self.emitter.make_cold(block);
        }
        block
    }

    /// Branches, and returns the block for each outcome.
    fn fork(&mut self, condition: E::Value, is_cold: [bool; 2]) -> [E::Block; 2] {
        let [then, otherwise] = is_cold.map(|is_cold| self.new_block(is_cold));
        self.emitter.branch(condition, then, otherwise);
        [then, otherwise]
    }

    fn body_and_exit(&mut self, goes_on: E::Value) -> [E::Block; 2] {
        let [body, exit] = [false; 2].map(|is_cold| self.new_block(is_cold));
        self.emitter.repeat_if(goes_on, body, exit);
        [body, exit]
    }

    fn op(&mut self, op: &OpData) {
        let function = self.function;
        let bytes = |value: Value| Slot::Number(function.ty(value).element().bytes());
        match op.view() {
            OpView::Const(_) => {}
            OpView::For(source) => {
                let outer = self.renew_buffers(source.body);
                self.counted_loop(source, &op.results);
                outer.into_iter().for_each(|(buffer, value)| self.values[buffer] = Some(value));
            }
            OpView::While(source) => self.while_loop(source, &op.results),
            OpView::If(source) => self.branch(source, &op.results),
            OpView::Load(_) | OpView::Store(_) | OpView::Prefetch(_) => self.access(op),
            OpView::LoadWord(LoadWordOp { buffer, index }) => {
                let (buffer, index) = (self.get(buffer), Some((self.get(index), Scalar::Index)));
                let word = self.emitter.load(&Type::INDEX, Address { buffer, index, displacement: 0 }, None);
                self.bind(&op.results, &[word]);
            }
            OpView::Allocate(_) | OpView::Grow(_) => {
                let BufferAllocation { replaced, sizes, extra, is_zeroed } = op.cast();
                let old = replaced.map_or(Slot::Number(0), Slot::Value);
                let leading = [old, bytes(op.results[0]), Slot::Number(extra as usize), Slot::Number(is_zeroed.into())];
                let slots = self.request(Service::Allocate, &leading, sizes);
                self.receive(slots, &op.results);
            }
            OpView::Free(FreeOp { buffer }) => _ = self.request(Service::Free, &[], &[buffer]),
            OpView::RangeCheck(RangeCheckOp { is_start }) => {
                _ = self.request(Service::RangeCheck, &[Slot::Number(is_start.into())], &[])
            }
            OpView::Math(MathOp { arguments, function }) => {
                let slots = self.request(Service::Math, &[Slot::Number(function as usize)], arguments);
                self.receive(slots, &op.results);
            }
            OpView::Clear(ClearOp { buffer, count }) => {
                _ = self.request(Service::Clear, &[Slot::Value(buffer), bytes(buffer)], &[count])
            }
            OpView::Sort(SortOp { count, values, keys }) => {
                _ = self.request(Service::Sort, &[Slot::Value(count), bytes(values)], &[&[values], keys].concat())
            }
            OpView::Launch(LaunchOp { arguments, tasks, callee }) => {
                self.fence();
                let callee = self.module.callee_position(&callee);
                let leading = [Slot::Function(callee), Slot::Number(tasks as usize), Slot::Number(op.results.len())];
                let leading: Vec<Slot> = leading.into_iter().chain(op.results.iter().copied().map(bytes)).collect();
                let slots = self.request(Service::Launch, &leading, arguments);
                self.receive(slots, &op.results);
            }
            OpView::Require(RequireOp { condition, values, message }) => {
                let condition = self.get(condition);
                let [holds, fails] = self.fork(condition, [false, true]);
                self.emitter.enter(fails);
                self.messages.push((*message).into());
                self.call_context(Service::Fail, &[Slot::Number(self.messages.len() - 1)], values);
                self.emitter.jump(self.failed, &[]);
                self.emitter.enter(holds);
            }
            OpView::Poll(_) => self.poll(),
            OpView::ZipLow(ZipLowOp { left, right }) | OpView::ZipHigh(ZipHighOp { left, right }) => {
                let (ty, vectors) = (function.ty(op.results[0]), self.all(&[left, right]));
                let (lanes, skipped) = (ty.lanes(), u32::from(op.opcode == Opcode::ZipHigh) * ty.lanes());
                let order = (0..lanes).map(|lane| lane % 2 * lanes + (skipped + lane) / 2);
                self.values[op.results[0]] = Some(self.emitter.pick([vectors[0], vectors[1]], ty, order));
            }
            _ => {
                let (opcode, operands) = (op.opcode, &op.operands[..]);
                assert!(opcode.is_pure(), "`{}` must be lowered before a back end sees it", opcode.name());
                let (last, values) = (operands[operands.len() - 1], self.all(operands));
                let (from, to, predicate) = (
                    function.ty(last),
                    function.ty(op.results[0]),
                    op.dyn_cast::<CompareOp>().map(|compare| compare.predicate),
                );
                let result = self.emitter.arithmetic(Arithmetic {
                    opcode,
                    operands: &values,
                    predicate,
                    from,
                    to,
                    constant: function.integer_constant(last),
                });
                self.bind(&op.results, &[result]);
            }
        }
    }

    fn access(&mut self, op: &OpData) {
        let access: MemoryAccess = op.cast();
        let stored = access.stored.map(|value| self.get(value));
        let (buffer, index) = (self.get(access.buffer), self.get(access.index));
        let count = access.lane_count.map(|count| self.get(count));
        let (ty, element) = (self.function.ty(op.accessed_value()), self.function.ty(access.buffer).element());
        let part = access.part.map_or(0, |part| part as i64);
        let displacement = access.offset * element.bytes() as i64 + part * ty.element().bytes() as i64;
        let address = Address { buffer, index: Some((index, element)), displacement: displacement as i32 };
        match stored {
            _ if op.opcode == Opcode::Prefetch => self.emitter.prefetch(address),
            _ if ty.lanes() > 1 && ty.element() != element => {
                let pairs = Pairs { address, ty, part: part as u32, count };
                match stored {
                    Some(value) => pairs.store(self.emitter, value),
                    _ => self.values[op.results[0]] = Some(pairs.load(self.emitter)),
                }
            }
            Some(value) if access.is_streaming && count.is_none() => self.emitter.stream(value, ty, address),
            Some(value) => self.emitter.store(value, ty, address, count),
            _ => self.values[op.results[0]] = Some(self.emitter.load(ty, address, count)),
        }
    }

    /// Gives a loop with a straight body its own copy of each buffer that it reaches. Returns what stood for them before.
    fn renew_buffers(&mut self, region: Region) -> Vec<(Value, E::Value)> {
        let (function, mut outer) = (self.function, Vec::new());
        let body = || function[region].ops.iter().map(|&inner| &function[inner]);
        if body()
            .all(|inner| inner.regions.is_empty() && inner.results.iter().all(|&own| function.ty(own).is_numeric()))
        {
            for &buffer in body().flat_map(|inner| &inner.operands) {
                let is_outer = !function.ty(buffer).is_numeric() && !function[region].params.contains(&buffer);
                if is_outer && outer.iter().all(|&(known, _)| known != buffer) {
                    let value = self.get(buffer);
                    self.values[buffer] = Some(self.emitter.renewed(value));
                    outer.push((buffer, value));
                }
            }
        }
        outer
    }

    /// The test is at the top, so that each value that the body makes has one use, which lets Cranelift fold loads
    /// into arithmetic. LLVM rotates the loop itself.
    fn counted_loop(&mut self, op: ForOp, results: &[Value]) {
        let params = &self.function[op.body].params;
        let (header, initial) = (self.block_for(params), self.all(&[&[op.lower], op.carried].concat()));
        self.emitter.jump(header, &initial);
        self.emitter.enter(header);
        let (current, high) = (self.all(params), self.get(op.upper));
        let goes_on = on_indices(self.emitter, Opcode::Compare, Some(Predicate::Less), [current[0], high]);
        let [body, exit] = self.body_and_exit(goes_on);
        self.emitter.enter(body);
        let mut next = self.region(op.body);
        let step = self.emitter.integer(op.step, &Type::INDEX);
        next.insert(0, on_indices(self.emitter, Opcode::Add, None, [current[0], step]));
        self.emitter.jump(header, &next);
        self.emitter.enter(exit);
        self.bind(results, &current[1..]);
    }

    fn while_loop(&mut self, op: WhileOp, results: &[Value]) {
        let function = self.function;
        let (header, initial) = (self.block_for(&function[op.header].params), self.all(op.carried));
        self.emitter.jump(header, &initial);
        self.emitter.enter(header);
        let tested = self.region(op.header);
        let [body, exit] = self.body_and_exit(tested[0]);
        self.emitter.enter(body);
        self.bind(&function[op.body].params, &tested[1..]);
        let next = self.region(op.body);
        self.emitter.jump(header, &next);
        self.emitter.enter(exit);
        self.bind(results, &tested[1..]);
    }

    fn branch(&mut self, op: IfOp, results: &[Value]) {
        let (condition, join) = (self.get(op.condition), self.block_for(results));
        let grows =
            |region: Region| self.function[region].ops.iter().any(|&inner| self.function[inner].opcode == Opcode::Grow);
        let is_cold = [grows(op.then), grows(op.otherwise) || op.is_likely];
        for (block, region) in self.fork(condition, is_cold).into_iter().zip([op.then, op.otherwise]) {
            self.emitter.enter(block);
            let yields = self.region(region);
            self.emitter.jump(join, &yields);
        }
        self.emitter.enter(join);
    }

    /// Asks the context for a service, and leaves the function if that fails. Returns the address of the slots.
    fn request(&mut self, service: Service, leading: &[Slot], values: &[Value]) -> E::Value {
        let (slots, status) = self.call_context(service, leading, values);
        let done = self.new_block(false);
        self.go_on_unless_failed(status, done);
        slots
    }

    fn go_on_unless_failed(&mut self, status: E::Value, next: E::Block) {
        let zero = self.emitter.integer(0, &Type::INDEX);
        let succeeded = on_indices(self.emitter, Opcode::Compare, Some(Predicate::Equal), [status, zero]);
        self.emitter.branch(succeeded, next, self.failed);
        self.emitter.enter(next);
    }

    /// Asks the context whether to stop, if the ticker has moved. No back end takes a load out of a loop that has a call.
    fn poll(&mut self) {
        let ticks = self.emitter.load(&POINTER, Address::at(self.context, CallContext::TICKS_AT), None);
        let counts = [Address::at(ticks, 0), Address::at(self.context, CallContext::TICKS_SEEN_AT)]
            .map(|address| self.emitter.load(&Type::INDEX, address, None));
        let is_same = on_indices(self.emitter, Opcode::Compare, Some(Predicate::Equal), counts);
        let [done, has_moved] = self.fork(is_same, [false, true]);
        self.emitter.enter(has_moved);
        let word = Address::at(self.emitter.frame(8), 0);
        self.emitter.store(self.context, &POINTER, word, None);
        self.emitter.call_poller(word.buffer);
        let (status, goes_on) = (self.emitter.load(&Type::INDEX, word, None), self.new_block(true));
        self.go_on_unless_failed(status, goes_on);
        self.emitter.jump(done, &[]);
        self.emitter.enter(done);
    }

    fn call_context(&mut self, service: Service, leading: &[Slot], values: &[Value]) -> (E::Value, E::Value) {
        let contents = |slot| match slot {
            Slot::Number(number) => (self.emitter.integer(number as i64, &Type::INDEX), Type::INDEX),
            Slot::Value(value) => (self.get(value), self.function.ty(value).clone()),
            Slot::Function(number) => (self.emitter.function(number), POINTER),
        };
        let (contents, types): (Vec<_>, Vec<_>) =
            leading.iter().copied().chain(values.iter().copied().map(Slot::Value)).map(contents).unzip();
        let bytes = types.iter().map(slot_bytes).sum();
        let slots = self.emitter.frame(bytes);
        // The context sees whole words, so a narrow value must not leave part of one uninitialised.
        for (ty, address) in types.iter().zip(slot_addresses(slots, &types)) {
            if ty.is_numeric() && ty.lanes() as usize * ty.element().bytes() < 8 {
                let zero = self.emitter.integer(0, &Type::INDEX);
                self.emitter.store(zero, &Type::INDEX, address, None);
            }
        }
        self.fill_slots(slots, &contents, &types);
        (slots, ask(self.emitter, self.context, slots, service.word(bytes as usize / 8)))
    }
}
