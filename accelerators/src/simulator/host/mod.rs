//! Runs the top level of a tile program, which belongs to the *host*: the computer that the accelerator is attached to.
//! The host places tensors on the machine, launches the grids one after another, and fetches the results. Its own work
//! costs no cycles.

mod buckets;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::tile::Space;
use sparsec_dialects::{
    Function, Module, Op, OpData, OpView, Opcode, Scalar, TileBucketsOp, TileEmptyOp, TileFetchOp, TileHostOp,
    TileNumberOp, TilePutOp, Value,
};
use sparsec_runtime::{Error, Result, Tensor};

pub use self::buckets::bucket_bytes;
use self::buckets::{BucketLayout, number_entries};
use crate::profile::{HbmUse, Profile, TileFootprint, TileProfile};
use crate::simulator::body::{BodyCall, BodyRunner};
use crate::simulator::error::SimulationError;
use crate::simulator::grid::GridRunner;
use crate::simulator::layout::name;
use crate::simulator::machine::MachineDescription;
use crate::simulator::memory::Store;
use crate::simulator::value::{TileValue, View, ViewRoot, evaluate_value};
use crate::simulator::world::World;

/// Runs the first function of a verified `program`, and returns its results and its profile. `arguments` must have the
/// types of the function's parameters. Compute bodies run on up to `threads` threads.
pub fn simulate(
    program: &Module,
    machine: &MachineDescription,
    bodies: &dyn BodyRunner,
    arguments: &[&Tensor],
    threads: usize,
) -> std::result::Result<(Vec<Tensor<'static>>, Profile), SimulationError> {
    let function = &program.functions[0];
    let tensors = function.params().iter().zip(arguments).map(|(&param, tensor)| Ok((param, tensor.to_static()?)));
    let mut host = SimulatedHost {
        runner: GridRunner { function, machine, bodies, threads },
        tensors: tensors.collect::<Result<_>>()?,
        values: SecondaryMap::new(),
        world: World::default(),
        profile: Profile {
            kernel: function.name.clone(),
            machine: machine.settings.name.clone(),
            settings: machine.settings.all(),
            clock_hz: machine.clock_ghz * 1e9,
            tile_memory: machine.tile_memory(),
            tiles: vec![TileProfile::default(); machine.tiles as usize],
            notes: missing_type_notes(function, machine),
            ..Profile::default()
        },
    };
    let (ops, mut last_uses) = (&function[function.body].ops, SecondaryMap::new());
    for (position, op) in ops.iter().map(|&op| &function[op]).enumerate() {
        op.operands.iter().for_each(|&value| last_uses[value] = position);
        op.regions.iter().for_each(|&region| function.walk_uses(region, &mut |value| last_uses[value] = position));
    }
    for (position, &op) in ops.iter().enumerate() {
        host.step(op, |value| last_uses[value] >= position)?;
    }
    let results: Vec<Tensor> = function.results().iter().map(|result| host.tensors[result].clone()).collect();
    let (result_bytes, World { moved_bytes, hbm_bytes, products, .. }) = (host.result_bytes(), host.world);
    let hbm = machine.streams().map(|streams| HbmUse { bytes: hbm_bytes, peak_gb_per_s: streams.hbm_gb_per_s });
    Ok((results, Profile { result_bytes, moved_bytes, hbm, products, ..host.profile }))
}

/// A note for the profile about each element type that the tiles work with but the machine lacks.
fn missing_type_notes(function: &Function, machine: &MachineDescription) -> Vec<String> {
    let mut used = Vec::new();
    function.walk(function.body, &mut |op| {
        let values = match op.opcode {
            Opcode::TileAllocate => &op.results[..],
            Opcode::TileSpgemm => &op.operands,
            _ => &[],
        };
        used.extend(values.iter().map(|&value| function.ty(value).element()));
    });
    let note = |element: &Scalar| {
        format!(
            "{} has no {element}: it is simulated, so its values are right and its cycles are assumed.",
            machine.settings.name
        )
    };
    Scalar::ALL.iter().filter(|element| used.contains(element) && !machine.processor.has(**element)).map(note).collect()
}

struct SimulatedHost<'p> {
    runner: GridRunner<'p>,
    /// The tensors in the host's own memory.
    tensors: FxHashMap<Value, Tensor<'static>>,
    /// The host's values that tiles can use too: numbers, and views of stores.
    values: SecondaryMap<Value, TileValue>,
    world: World,
    profile: Profile,
}

impl SimulatedHost<'_> {
    /// Executes one top-level operation. `is_live` tells whether this operation or a later one uses a value.
    fn step(&mut self, id: Op, is_live: impl Fn(Value) -> bool) -> std::result::Result<(), SimulationError> {
        let (function, op) = (self.runner.function, &self.runner.function[id]);
        let fault = |error| SimulationError::at("the host", op, error);
        match op.opcode {
            Opcode::TileGrid => {
                let reserved = self.footprint(is_live).map_err(fault)?;
                self.runner.run(id, &self.values, reserved, &mut self.world, &mut self.profile)
            }
            Opcode::TileHost => Ok(self.run_host_body(op)?),
            Opcode::TileFetch => {
                let TileFetchOp { tensor } = op.cast();
                let (store, result, stored_type) =
                    (self.store(tensor), op.results[0], function.ty(tensor).expect_placed());
                let (tensor, ty) =
                    (self.world.stores[store].fetch(stored_type).map_err(fault)?, function.ty(result).expect_tensor());
                let at_result = |error: Error| error.at(format_args!("the result `{}`", name(function, result)));
                self.tensors.insert(result, tensor.convert(ty.element, &ty.encoding).map_err(at_result)?);
                Ok(())
            }
            opcode if opcode.is_pure() => {
                let number = |&value: &Value| {
                    if let TileValue::Number(number) = self.values[value] {
                        number
                    } else {
                        unreachable!("arithmetic takes numbers")
                    }
                };
                self.values[op.results[0]] =
                    evaluate_value(op, &op.operands.iter().map(number).collect::<Vec<_>>()).map_err(fault)?;
                Ok(())
            }
            _ => self.place(op).map_err(fault),
        }
    }

    /// Executes a `tile.host`, whose body checks arguments, such as the indices of a gather, before the tiles rely on
    /// them.
    fn run_host_body(&self, op: &OpData) -> Result<()> {
        let (TileHostOp { tensors, callee, .. }, mut inputs) = (op.cast(), Vec::new());
        for value in tensors {
            let encoding = &self.runner.function.ty(*value).expect_tensor().encoding;
            inputs.extend(self.tensors[value].with_widths(&encoding.with_settled_widths())?.arrays().cloned());
        }
        self.runner
            .bodies
            .run(BodyCall { callee: &callee, numbers: &[], inputs: &inputs, output: None, room: None })
            .map(drop)
    }

    /// Executes an operation that prepares a tensor for the tiles. All but `tile.number` create a store.
    fn place(&mut self, op: &OpData) -> Result<()> {
        let (function, result) = (self.runner.function, op.results[0]);
        let name = name(function, result);
        let store = match (op.view(), function.ty(result).as_placed()) {
            (OpView::TileNumber(TileNumberOp { matrix }), _) => {
                let numbered = number_entries(&self.tensors[&matrix], function.ty(result).expect_tensor())?;
                self.tensors.extend(op.results.iter().copied().zip(numbered));
                return Ok(());
            }
            (_, None) => unreachable!("every other operation of the host places a tensor"),
            (_, Some((space, _))) if (space == Space::Spread) != self.runner.machine.exchange().is_some() => {
                return Err(Error::unsupported(format!(
                    "the machine `{}` has no `{}` memory",
                    self.profile.machine,
                    space.name()
                )));
            }
            (OpView::TileEmpty(TileEmptyOp { is_zeroed }), Some((space, ty))) => {
                Store::blank(name, space, ty, is_zeroed)?
            }
            (OpView::TilePut(TilePutOp { tensor }), Some((space, ty))) => {
                Store::placed(name, space, self.tensors[&tensor].convert(ty.element, &ty.encoding)?)
            }
            (_, Some((space, ty))) => {
                let TileBucketsOp { matrix, part_shape, buckets_per_part, capacity } = op.cast();
                let bucket_layout = BucketLayout {
                    part_shape: part_shape.map(|size| size as u64),
                    buckets_per_part: buckets_per_part as u64,
                    capacity: capacity as u64,
                };
                let (buckets, distance) = bucket_layout.fill_buckets(&self.tensors[&matrix], ty)?;
                self.values[op.results[1]] = TileValue::Number(distance as i64);
                let passes = distance * bucket_layout.buckets_per_part;
                self.profile.bucket_passes += passes;
                let plural = if passes == 1 { "" } else { "s" };
                let note =
                    || format!("The buckets of {name} overflowed, and had to be passed on {passes} time{plural}.");
                self.profile.notes.extend((passes > 0).then(note));
                let mut store = Store::placed(name, space, buckets);
                store.bucket_bytes = Some(bucket_layout.bucket_bytes(ty));
                store
            }
        };
        self.values[result] = TileValue::View(View { root: ViewRoot::Store(self.world.stores.len()), bounds: None });
        self.world.stores.push(store);
        Ok(())
    }

    /// The bytes of the results that the machine has written. Bytes that the host adds in converting a format are not
    /// counted.
    fn result_bytes(&self) -> u64 {
        // A Flexagon writes values, and no coordinates.
        if self.runner.machine.unit().is_some() {
            return self.world.product_bytes;
        }
        let function = self.runner.function;
        let fetches = function.results().iter().filter_map(|&result| function.defining_op::<TileFetchOp>(result));
        let stores: FxHashSet<usize> = fetches.map(|fetch| self.store(fetch.tensor)).collect();
        stores.into_iter().map(|store| self.world.stores[store].written_bytes()).sum()
    }

    /// The index of the store that `value` refers to.
    fn store(&self, value: Value) -> usize {
        let TileValue::View(View { root: ViewRoot::Store(store), .. }) = self.values[value] else {
            unreachable!("the host fetches only from the machine's global memory")
        };
        store
    }

    /// What each tile's memory holds before a grid starts: the code, and on an IPU its share of the live stores. Fails
    /// if those stores do not fit the machine.
    fn footprint(&self, is_live: impl Fn(Value) -> bool) -> Result<TileFootprint> {
        let bytes = |(value, tile_value): (Value, &TileValue)| match tile_value {
            TileValue::View(View { root: ViewRoot::Store(store), .. }) if is_live(value) => {
                self.world.stores[*store].bytes()
            }
            _ => 0,
        };
        let (machine, total) = (self.runner.machine, self.values.iter().map(bytes).fold(0, u64::saturating_add));
        let (spread, size) = (machine.exchange().map_or(0, |_| total.div_ceil(machine.tiles)), machine.capacity());
        match total <= size {
            true => Ok(TileFootprint { code: machine.code_bytes(), spread, ..TileFootprint::default() }),
            false => Err(Error::limit(format!(
                "memory overflow: the tensors take {total} bytes, but the machine has {size}"
            ))),
        }
    }
}
