//! Translates the `loop` dialect to basic blocks, for both native back ends. Control flow, the calling convention and
//! calls to the runtime are handled once, here, and an [`Emitter`] supplies the instructions.
//!
//! Every function has the signature of [`sparsec_runtime::EntryPoint`]. It takes the call context and an array of
//! *slots*, from which it loads its arguments and into which it stores its results, and it returns a status. For
//! anything that needs the runtime, such as memory or threads, it makes a *request*: it fills another array of slots on
//! its stack, and calls the function pointer in the context.
//!
//! ```text
//! %t = loop.allocate %n : buffer<f32>        store 0, 4, 0, 0, n into slots
//!                                            status = context.entry(context, slots, Allocate)
//!                                            if status != 0, return 1
//!                                            t = load slots[0]
//! ```

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    BufferAllocation, ClearOp, CompareOp, ForOp, FreeOp, Function, GatherOp, IfOp, LaunchOp, LoadWordOp, MathOp,
    MemoryAccess, Module, OpData, OpKind, OpView, Opcode, Predicate, RangeCheckOp, ReduceLanesOp, Region, RequireOp,
    Scalar, SortOp, Type, Value, WhileOp, ZipHighOp, ZipLowOp,
};
use sparsec_runtime::{CallContext, Service};

use self::BlockFrequency::{Cold, Normal};
use super::complex_vectors::ComplexVectorAccess;
use super::emitter::{Address, Arithmetic, Emitter, POINTER, emit_index_op};

/// Whether `module` has a `loop.poll`, and so needs the function that [`emit_poller`] emits.
pub fn needs_poller(module: &Module) -> bool {
    module.functions.iter().any(|function| function.contains(Opcode::Poll))
}

/// Emits the body of the *poller*, a function that requests [`Service::Poll`]. The caller must add the return.
///
/// Values that are live across an ordinary call are spilled, which would slow the hot loops around a poll. So the back
/// end gives the poller a calling convention that preserves the registers. Such a function cannot return a result, so
/// it takes the address of a word that holds the context, and overwrites that word with the status.
pub fn emit_poller<E: Emitter>(emitter: &mut E) {
    let cell = Address::at(emitter.start_function()[0], 0);
    let context = emitter.load(&POINTER, cell, None);
    let status = call_context(emitter, context, cell.buffer, Service::Poll.word(0));
    emitter.store(status, &Type::INDEX, cell, None);
}

/// Calls the context's function with a request, which `request_word` encodes as by [`Service::word`]. Returns the
/// status.
fn call_context<E: Emitter>(emitter: &mut E, context: E::Value, slots: E::Value, request_word: u64) -> E::Value {
    let entry = emitter.load(&POINTER, Address::at(context, 0), None);
    let request_word = emitter.integer(request_word as i64, &Type::INDEX);
    emitter.call_entry(entry, [context, slots, request_word])
}

/// Emits `function` as a [`sparsec_runtime::EntryPoint`]. The message of each `loop.require` is appended to `messages`.
pub fn emit_function<E: Emitter>(emitter: &mut E, module: &Module, function: &Function, messages: &mut Vec<Arc<str>>) {
    let [context, slots, word] = emitter.start_function()[..] else { unreachable!("an entry has three arguments") };
    let (failure_block, _) = emitter.create_block(&[]);
    emitter.set_cold(failure_block);
    let environment = Environment::Cpu(CpuCall { context, failure_block });
    let mut translator =
        FunctionTranslator { emitter, module, function, messages, values: SecondaryMap::new(), environment };

    // Every function but the kernel is the body of a parallel task. Its first parameter, the task's number, arrives in
    // `word` and not in a slot.
    let is_task = function.name != module.functions[0].name;
    let (task, params) = function.params().split_at(is_task.into());
    translator.bind(task, &[word]);
    translator.load_slots(slots, params);
    let results = translator.emit_region(function.body);
    translator.store_slots(slots, &results, &function.types(function.results()));
    translator.return_status(0);
    translator.emitter.switch_to_block(failure_block);
    translator.return_status(1);
}

/// Emits an operation that only a GPU's back end knows, given its operands. Returns its results.
pub type EmitGpuOp<'a, E> = &'a mut dyn FnMut(&mut E, &OpData, &[<E as Emitter>::Value]) -> Vec<<E as Emitter>::Value>;

/// Emits the body of a GPU's `kernel`, whose parameters have the values `params`. The caller must add the return.
/// `emit_gpu_op` is given every operation but arithmetic, control flow, loads and stores.
#[cfg(llvm)]
pub fn emit_kernel<E: Emitter>(
    emitter: &mut E,
    module: &Module,
    kernel: &Function,
    params: &[E::Value],
    emit_gpu_op: EmitGpuOp<E>,
) {
    let (messages, values, environment) = (&mut Vec::new(), SecondaryMap::new(), Environment::Gpu(emit_gpu_op));
    let mut translator = FunctionTranslator { emitter, module, function: kernel, messages, values, environment };
    translator.bind(kernel.params(), params);
    translator.emit_region(kernel.body);
}

/// The size of the slot for a value of type `ty`: one word, or more for a vector that needs it.
fn slot_bytes(ty: &Type) -> u32 {
    if ty.is_numeric() { (ty.lanes() * ty.element().bytes() as u32).max(8) } else { 8 }
}

/// The addresses of consecutive slots for values of these `types`, starting at `buffer`.
fn slot_addresses<V: Copy>(buffer: V, types: &[Type]) -> Vec<Address<V>> {
    let next = |end: &mut u32, ty: &Type| {
        Some(Address { buffer, index: None, displacement: std::mem::replace(end, *end + slot_bytes(ty)) as i32 })
    };
    types.iter().scan(0, next).collect()
}

struct FunctionTranslator<'a, E: Emitter> {
    emitter: &'a mut E,
    module: &'a Module,
    function: &'a Function,
    messages: &'a mut Vec<Arc<str>>,
    /// The back end's value for each IR value that has been translated. Constants are not recorded.
    values: SecondaryMap<Value, Option<E::Value>>,
    environment: Environment<'a, E>,
}

enum Environment<'a, E: Emitter> {
    Cpu(CpuCall<E::Value, E::Block>),
    #[cfg_attr(not(llvm), expect(dead_code))]
    Gpu(EmitGpuOp<'a, E>),
}

/// What a function needs in order to make requests.
#[derive(Clone, Copy)]
struct CpuCall<V, B> {
    context: V,
    /// The block that returns the status 1, to which every failure jumps.
    failure_block: B,
}

/// What is stored in one slot of a request.
#[derive(Clone, Copy)]
enum SlotContent {
    Constant(usize),
    Value(Value),
    /// The address of the function at this position in the module.
    Function(usize),
}

/// Whether a block is expected to run seldom.
#[derive(Clone, Copy, PartialEq)]
enum BlockFrequency {
    Normal,
    Cold,
}

impl<E: Emitter> FunctionTranslator<'_, E> {
    fn call(&self) -> CpuCall<E::Value, E::Block> {
        let Environment::Cpu(call) = self.environment else { unreachable!("a GPU's kernel makes no requests") };
        call
    }

    /// The back end's value for `value`. A constant is emitted again at each use, which is cheaper than keeping it in a
    /// register.
    fn get(&mut self, value: Value) -> E::Value {
        let ty = self.function.ty(value);
        match (self.function.integer_constant(value), self.function.float_constant(value)) {
            (Some(integer), _) => self.emitter.integer(integer, ty),
            (_, Some(float)) => self.emitter.float(float, ty),
            _ => self.values[value].expect("a value is defined before it is used"),
        }
    }

    fn get_all(&mut self, values: &[Value]) -> Vec<E::Value> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn bind(&mut self, values: &[Value], emitted: &[E::Value]) {
        values.iter().zip(emitted).for_each(|(&value, &emitted)| self.values[value] = Some(emitted));
    }

    /// Emits a fence if the function has any streaming store, so that other threads see what it has stored.
    fn fence_if_streaming(&mut self) {
        let mut has_streaming_store = false;
        self.function.walk(self.function.body, &mut |op| {
            has_streaming_store |= matches!(op.kind, OpKind::Store { is_streaming: true, .. })
        });
        if has_streaming_store {
            self.emitter.fence();
        }
    }

    fn return_status(&mut self, status: i64) {
        self.fence_if_streaming();
        let status = self.emitter.integer(status, &Type::INDEX);
        self.emitter.return_status(status);
    }

    fn store_slots(&mut self, slots: E::Value, values: &[E::Value], types: &[Type]) {
        for ((&value, ty), address) in values.iter().zip(types).zip(slot_addresses(slots, types)) {
            self.emitter.store(value, ty, address, None);
        }
    }

    /// Defines `values` by loading them from consecutive `slots`.
    fn load_slots(&mut self, slots: E::Value, values: &[Value]) {
        for (&value, address) in values.iter().zip(slot_addresses(slots, &self.function.types(values))) {
            self.values[value] = Some(self.emitter.load(self.function.ty(value), address, None));
        }
    }

    /// Creates a block, and binds `values` to its parameters.
    fn block_with_params(&mut self, values: &[Value]) -> E::Block {
        let (block, params) = self.emitter.create_block(&self.function.types(values));
        self.bind(values, &params);
        block
    }

    /// Emits the operations of `region`, and returns the values that it yields.
    fn emit_region(&mut self, region: Region) -> Vec<E::Value> {
        let function = self.function;
        function[region].ops.iter().for_each(|&op| self.emit_op(&function[op]));
        self.get_all(&function[region].yields)
    }

    fn new_block(&mut self, frequency: BlockFrequency) -> E::Block {
        let (block, _) = self.emitter.create_block(&[]);
        if frequency == Cold {
            self.emitter.set_cold(block);
        }
        block
    }

    /// Branches on `condition` to two new blocks. Returns the block for true, and then the block for false.
    fn fork(&mut self, condition: E::Value, frequencies: [BlockFrequency; 2]) -> [E::Block; 2] {
        let [then, otherwise] = frequencies.map(|frequency| self.new_block(frequency));
        self.emitter.branch(condition, then, otherwise);
        [then, otherwise]
    }

    fn branch_to_body_or_exit(&mut self, continues: E::Value) -> [E::Block; 2] {
        let [body, exit] = [self.new_block(Normal), self.new_block(Normal)];
        self.emitter.loop_branch(continues, body, exit);
        [body, exit]
    }

    fn emit_op(&mut self, op: &OpData) {
        if matches!(self.environment, Environment::Gpu(_))
            && !op.opcode.is_pure()
            && !matches!(op.opcode, Opcode::For | Opcode::While | Opcode::If | Opcode::Load | Opcode::Store)
            && let operands = self.get_all(&op.operands)
            && let Environment::Gpu(emit_gpu_op) = &mut self.environment
        {
            let results = emit_gpu_op(self.emitter, op, &operands);
            return self.bind(&op.results, &results);
        }
        let function = self.function;
        let element_bytes = |value: Value| SlotContent::Constant(function.ty(value).element().bytes());
        match op.view() {
            OpView::Const(_) => {}
            OpView::For(for_op) => {
                let originals = self.copy_buffers_for_loop(for_op.body);
                self.emit_for(for_op, &op.results);
                originals.into_iter().for_each(|(buffer, value)| self.values[buffer] = Some(value));
            }
            OpView::While(while_op) => self.emit_while(while_op, &op.results),
            OpView::If(if_op) => self.emit_if(if_op, &op.results),
            OpView::Load(_) | OpView::Store(_) | OpView::Prefetch(_) => self.emit_access(op),
            OpView::LoadWord(LoadWordOp { buffer, index }) => {
                let (buffer, index) = (self.get(buffer), Some((self.get(index), Scalar::Index)));
                let word = self.emitter.load(&Type::INDEX, Address { buffer, index, displacement: 0 }, None);
                self.bind(&op.results, &[word]);
            }
            OpView::Allocate(_) | OpView::Grow(_) => {
                let BufferAllocation { replaced, sizes, extra, is_zeroed } = op.cast();
                let old_buffer = replaced.map_or(SlotContent::Constant(0), SlotContent::Value);
                let leading = [
                    old_buffer,
                    element_bytes(op.results[0]),
                    SlotContent::Constant(extra as usize),
                    SlotContent::Constant(is_zeroed.into()),
                ];
                let slots = self.request(Service::Allocate, &leading, sizes);
                self.load_slots(slots, &op.results);
            }
            OpView::Free(FreeOp { buffer }) => _ = self.request(Service::Free, &[], &[buffer]),
            OpView::RangeCheck(RangeCheckOp { is_start }) => {
                _ = self.request(Service::RangeCheck, &[SlotContent::Constant(is_start.into())], &[])
            }
            OpView::Math(MathOp { arguments, function }) => {
                let slots = self.request(Service::Math, &[SlotContent::Constant(function as usize)], arguments);
                self.load_slots(slots, &op.results);
            }
            OpView::Clear(ClearOp { buffer, count }) => {
                _ = self.request(Service::Clear, &[SlotContent::Value(buffer), element_bytes(buffer)], &[count])
            }
            OpView::Sort(SortOp { count, values, keys }) => {
                _ = self.request(
                    Service::Sort,
                    &[SlotContent::Value(count), element_bytes(values)],
                    &[&[values], keys].concat(),
                )
            }
            OpView::Launch(LaunchOp { arguments, tasks, callee }) => {
                self.fence_if_streaming();
                let callee = self.module.callee_position(&callee);
                let leading = [
                    SlotContent::Function(callee),
                    SlotContent::Constant(tasks as usize),
                    SlotContent::Constant(op.results.len()),
                ];
                let leading: Vec<SlotContent> =
                    leading.into_iter().chain(op.results.iter().copied().map(element_bytes)).collect();
                let slots = self.request(Service::Launch, &leading, arguments);
                self.load_slots(slots, &op.results);
            }
            OpView::Require(RequireOp { condition, values, message }) => {
                let condition = self.get(condition);
                let [holds, fails] = self.fork(condition, [Normal, Cold]);
                self.emitter.switch_to_block(fails);
                self.messages.push((*message).into());
                self.request_unchecked(Service::Fail, &[SlotContent::Constant(self.messages.len() - 1)], values);
                self.emitter.jump(self.call().failure_block, &[]);
                self.emitter.switch_to_block(holds);
            }
            OpView::Poll(_) => self.emit_poll(),
            OpView::ZipLow(ZipLowOp { left, right }) | OpView::ZipHigh(ZipHighOp { left, right }) => {
                let (ty, vectors) = (function.ty(op.results[0]), self.get_all(&[left, right]));
                let (lanes, half_offset) = (ty.lanes(), u32::from(op.opcode == Opcode::ZipHigh) * ty.lanes());
                let order = (0..lanes).map(|lane| lane % 2 * lanes + (half_offset + lane) / 2);
                self.values[op.results[0]] = Some(self.emitter.shuffle_lanes([vectors[0], vectors[1]], ty, order));
            }
            OpView::ReduceLanes(ReduceLanesOp { vector, reduction }) => {
                let (ty, vector) = (function.ty(vector), self.get(vector));
                self.values[op.results[0]] = Some(self.emitter.reduce_lanes(Opcode::combining(reduction), vector, ty));
            }
            OpView::Gather(GatherOp { buffer, index, offsets, active_lanes, scale }) => {
                let ty = function.ty(op.results[0]);
                let address =
                    Address { buffer: self.get(buffer), index: Some((self.get(index), ty.element())), displacement: 0 };
                let offsets = (self.get(offsets), function.ty(offsets).element());
                let (stride, active_lanes) =
                    (scale as u32 * ty.element().bytes() as u32, active_lanes.map(|active| self.get(active)));
                self.values[op.results[0]] = Some(self.emitter.gather(ty, address, offsets, stride, active_lanes));
            }
            _ => {
                let (opcode, operands) = (op.opcode, &op.operands[..]);
                assert!(opcode.is_pure(), "`{}` must be lowered before a back end sees it", opcode.name());
                let (last, values) = (*operands.last().unwrap_or(&op.results[0]), self.get_all(operands));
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

    fn emit_access(&mut self, op: &OpData) {
        let access: MemoryAccess = op.cast();
        let stored = access.stored.map(|value| self.get(value));
        let (buffer, index) = (self.get(access.buffer), self.get(access.index));
        let active_lanes = access.active_lanes.map(|active_lanes| self.get(active_lanes));
        let (ty, element) = (self.function.ty(op.accessed_value()), self.function.ty(access.buffer).element());
        let part = access.part.map_or(0, |part| part as i64);
        let displacement = access.offset * element.bytes() as i64 + part * ty.element().bytes() as i64;
        let address = Address { buffer, index: Some((index, element)), displacement: displacement as i32 };
        match stored {
            _ if op.opcode == Opcode::Prefetch => self.emitter.prefetch(address),
            // A vector of the real or imaginary parts of a complex buffer.
            _ if ty.lanes() > 1 && ty.element() != element => {
                let complex = ComplexVectorAccess { address, ty, part: part as u32, active_lanes };
                match stored {
                    Some(value) => complex.store(self.emitter, value),
                    _ => self.values[op.results[0]] = Some(complex.load(self.emitter)),
                }
            }
            Some(value) if access.is_streaming && active_lanes.is_none() => {
                self.emitter.streaming_store(value, ty, address)
            }
            Some(value) => self.emitter.store(value, ty, address, active_lanes),
            _ => self.values[op.results[0]] = Some(self.emitter.load(ty, address, active_lanes)),
        }
        if access.is_aligned && active_lanes.is_none() && ty.element() == element && !access.is_streaming {
            self.emitter.mark_aligned(ty.lanes() * element.bytes() as u32);
        }
    }

    /// If a loop's body is straight-line code that defines no buffer, gives the loop a copy of the address of each
    /// buffer that it uses: see [`Emitter::copy_for_loop`]. Returns those buffers with their original values, for the
    /// caller to restore after the loop.
    fn copy_buffers_for_loop(&mut self, region: Region) -> Vec<(Value, E::Value)> {
        let (function, mut originals) = (self.function, Vec::new());
        let body = || function[region].ops.iter().map(|&op| &function[op]);
        let is_simple =
            |op: &OpData| op.regions.is_empty() && op.results.iter().all(|&result| function.ty(result).is_numeric());
        if body().all(is_simple) {
            for &buffer in body().flat_map(|op| &op.operands) {
                let is_outer_buffer = !function.ty(buffer).is_numeric() && !function[region].params.contains(&buffer);
                if is_outer_buffer && originals.iter().all(|&(known, _)| known != buffer) {
                    let value = self.get(buffer);
                    self.values[buffer] = Some(self.emitter.copy_for_loop(value));
                    originals.push((buffer, value));
                }
            }
        }
        originals
    }

    /// Emits a `loop.for` with its test at the top. Each value that the body passes on then has one use, not one for
    /// the next iteration and one for the exit, which lets Cranelift fold loads into arithmetic. LLVM rotates the loop
    /// itself.
    fn emit_for(&mut self, op: ForOp, results: &[Value]) {
        let params = &self.function[op.body].params;
        let (header, initial) = (self.block_with_params(params), self.get_all(&[&[op.lower], op.carried].concat()));
        self.emitter.jump(header, &initial);
        self.emitter.switch_to_block(header);
        let (current, upper) = (self.get_all(params), self.get(op.upper));
        let continues = emit_index_op(self.emitter, Opcode::Compare, Some(Predicate::Less), [current[0], upper]);
        let [body, exit] = self.branch_to_body_or_exit(continues);
        self.emitter.switch_to_block(body);
        let mut next = self.emit_region(op.body);
        let step = self.emitter.integer(op.step, &Type::INDEX);
        next.insert(0, emit_index_op(self.emitter, Opcode::Add, None, [current[0], step]));
        self.emitter.jump(header, &next);
        self.emitter.switch_to_block(exit);
        self.bind(results, &current[1..]);
    }

    fn emit_while(&mut self, op: WhileOp, results: &[Value]) {
        let function = self.function;
        let (header, initial) = (self.block_with_params(&function[op.header].params), self.get_all(op.carried));
        self.emitter.jump(header, &initial);
        self.emitter.switch_to_block(header);
        let header_yields = self.emit_region(op.header);
        let [body, exit] = self.branch_to_body_or_exit(header_yields[0]);
        self.emitter.switch_to_block(body);
        self.bind(&function[op.body].params, &header_yields[1..]);
        let next = self.emit_region(op.body);
        self.emitter.jump(header, &next);
        self.emitter.switch_to_block(exit);
        self.bind(results, &header_yields[1..]);
    }

    fn emit_if(&mut self, op: IfOp, results: &[Value]) {
        let (condition, join) = (self.get(op.condition), self.block_with_params(results));
        // A buffer seldom needs to grow, so a branch that grows one is cold.
        let grows =
            |region: Region| self.function[region].ops.iter().any(|&inner| self.function[inner].opcode == Opcode::Grow);
        let frequencies =
            [grows(op.then), grows(op.otherwise) || op.is_likely].map(|is_cold| if is_cold { Cold } else { Normal });
        for (block, region) in self.fork(condition, frequencies).into_iter().zip([op.then, op.otherwise]) {
            self.emitter.switch_to_block(block);
            let yields = self.emit_region(region);
            self.emitter.jump(join, &yields);
        }
        self.emitter.switch_to_block(join);
    }

    /// Emits a request for `service`, whose slots hold `leading` and then `values`. The generated function returns at
    /// once if the request fails. Returns the address of the slots, which then hold any results.
    fn request(&mut self, service: Service, leading: &[SlotContent], values: &[Value]) -> E::Value {
        let (slots, status) = self.request_unchecked(service, leading, values);
        let done = self.new_block(Normal);
        self.continue_unless_failed(status, done);
        slots
    }

    fn continue_unless_failed(&mut self, status: E::Value, next: E::Block) {
        let zero = self.emitter.integer(0, &Type::INDEX);
        let succeeded = emit_index_op(self.emitter, Opcode::Compare, Some(Predicate::Equal), [status, zero]);
        self.emitter.branch(succeeded, next, self.call().failure_block);
        self.emitter.switch_to_block(next);
    }

    /// Emits a check for an interrupt. A background thread increments a tick counter, and the poller is called only if
    /// that has changed since the last poll. The loads need not be volatile, since no back end hoists a load out of a
    /// loop that contains a call.
    fn emit_poll(&mut self) {
        let ticks = self.emitter.load(&POINTER, Address::at(self.call().context, CallContext::TICKS_OFFSET), None);
        let counts = [Address::at(ticks, 0), Address::at(self.call().context, CallContext::TICKS_SEEN_OFFSET)]
            .map(|address| self.emitter.load(&Type::INDEX, address, None));
        let is_same = emit_index_op(self.emitter, Opcode::Compare, Some(Predicate::Equal), counts);
        let [done, has_ticked] = self.fork(is_same, [Normal, Cold]);
        self.emitter.switch_to_block(has_ticked);
        let cell = Address::at(self.emitter.stack_allocate(8), 0);
        self.emitter.store(self.call().context, &POINTER, cell, None);
        self.emitter.call_poller(cell.buffer);
        let (status, not_interrupted) = (self.emitter.load(&Type::INDEX, cell, None), self.new_block(Cold));
        self.continue_unless_failed(status, not_interrupted);
        self.emitter.jump(done, &[]);
        self.emitter.switch_to_block(done);
    }

    /// Emits a request for `service` without testing whether it failed. Returns the address of the slots, and the
    /// status.
    fn request_unchecked(
        &mut self,
        service: Service,
        leading: &[SlotContent],
        values: &[Value],
    ) -> (E::Value, E::Value) {
        let contents = |slot| match slot {
            SlotContent::Constant(constant) => (self.emitter.integer(constant as i64, &Type::INDEX), Type::INDEX),
            SlotContent::Value(value) => (self.get(value), self.function.ty(value).clone()),
            SlotContent::Function(index) => (self.emitter.function_address(index), POINTER),
        };
        let (contents, types): (Vec<_>, Vec<_>) =
            leading.iter().copied().chain(values.iter().copied().map(SlotContent::Value)).map(contents).unzip();
        let bytes = types.iter().map(slot_bytes).sum();
        let slots = self.emitter.stack_allocate(bytes);
        // The context reads whole words, so the slot of a narrower value is zeroed first, to leave no byte
        // uninitialised.
        for (ty, address) in types.iter().zip(slot_addresses(slots, &types)) {
            if ty.is_numeric() && ty.lanes() as usize * ty.element().bytes() < 8 {
                let zero = self.emitter.integer(0, &Type::INDEX);
                self.emitter.store(zero, &Type::INDEX, address, None);
            }
        }
        self.store_slots(slots, &contents, &types);
        let context = self.call().context;
        (slots, call_context(self.emitter, context, slots, service.word(bytes as usize / 8)))
    }
}
