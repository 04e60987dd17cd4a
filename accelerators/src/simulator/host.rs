//! The host's side of a program: it places tensors, starts the grids one after another, and takes the results back.
//! None of its own work takes cycles.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::tile::Space;
use sparsec_dialects::{
    Function, Module, Op, OpData, OpView, Opcode, Scalar, TileBucketsOp, TileEmptyOp, TileFetchOp, TileHostOp,
    TileNumberOp, TilePutOp, Value,
};
use sparsec_runtime::Tensor;

use super::buckets::{Dealing, number};
use super::grid::{Launch, World};
use super::layout::name;
use super::store::Store;
use super::tile::{Datum, Root, View, calculate};
use super::{Bodies, Call, Fault, MachineDescription, Trouble, trouble};
use crate::profile::{Footprint, HbmUse, Profile, TileProfile};

/// Runs the first function of a verified `program`, on arguments of its parameters' types.
pub fn simulate(
    program: &Module,
    machine: &MachineDescription,
    bodies: &dyn Bodies,
    arguments: &[&Tensor],
    threads: usize,
) -> Result<(Vec<Tensor<'static>>, Profile), Fault> {
    let function = &program.functions[0];
    let given = function.params().iter().zip(arguments).map(|(&param, tensor)| Ok((param, tensor.to_static()?)));
    let mut host = Host {
        launch: Launch { function, machine, bodies, threads },
        tensors: given.collect::<sparsec_runtime::Result<_>>()?,
        values: SecondaryMap::new(),
        world: World::default(),
        profile: Profile {
            kernel: function.name.clone(),
            machine: machine.settings.name.clone(),
            settings: machine.settings.all(),
            clock_hz: machine.clock_ghz * 1e9,
            tile_memory: machine.tile_memory(),
            tiles: vec![TileProfile::default(); machine.tiles as usize],
            notes: missing_types(function, machine),
            ..Profile::default()
        },
    };
    let (ops, mut last_uses) = (&function[function.body].ops, SecondaryMap::new());
    for (at, op) in ops.iter().map(|&op| &function[op]).enumerate() {
        op.operands.iter().for_each(|&value| last_uses[value] = at);
        op.regions.iter().for_each(|&region| function.walk_uses(region, &mut |value| last_uses[value] = at));
    }
    for (at, &op) in ops.iter().enumerate() {
        host.step(op, |value| last_uses[value] >= at)?;
    }
    let results: Vec<Tensor> = function.results().iter().map(|result| host.tensors[result].clone()).collect();
    let (result_bytes, World { moved_bytes, hbm_bytes, products, .. }) = (host.result_bytes(), host.world);
    let hbm = machine.streams().map(|streams| HbmUse { bytes: hbm_bytes, peak_gb_per_s: streams.hbm_gb_per_s });
    Ok((results, Profile { result_bytes, moved_bytes, hbm, products, ..host.profile }))
}

/// A note for each element type in the tiles' buffers that the machine lacks.
fn missing_types(function: &Function, machine: &MachineDescription) -> Vec<String> {
    let mut held = Vec::new();
    function.walk(function.body, &mut |op| {
        let values = match op.opcode {
            Opcode::TileAllocate => &op.results[..],
            Opcode::TileSpgemm => &op.operands,
            _ => &[],
        };
        held.extend(values.iter().map(|&value| function.ty(value).element()));
    });
    let note = |element: &Scalar| {
        format!(
            "{} has no {element}: it is simulated, so its values are right and its cycles are assumed.",
            machine.settings.name
        )
    };
    Scalar::ALL.iter().filter(|own| held.contains(own) && !machine.processor.has(**own)).map(note).collect()
}

struct Host<'p> {
    launch: Launch<'p>,
    tensors: FxHashMap<Value, Tensor<'static>>,
    /// What tiles can name.
    values: SecondaryMap<Value, Datum>,
    world: World,
    profile: Profile,
}

impl Host<'_> {
    /// `is_live` says of a value whether this or a later operation uses it.
    fn step(&mut self, id: Op, is_live: impl Fn(Value) -> bool) -> Result<(), Fault> {
        let (function, op) = (self.launch.function, &self.launch.function[id]);
        let fault = |error| Fault::at("the host", op, error);
        match op.opcode {
            Opcode::TileGrid => {
                let taken = self.footprint(is_live).map_err(fault)?;
                self.launch.run(id, &self.values, taken, &mut self.world, &mut self.profile)
            }
            Opcode::TileHost => Ok(self.check(op)?),
            Opcode::TileFetch => {
                let TileFetchOp { tensor } = op.cast();
                let (store, result, held) = (self.store(tensor), op.results[0], function.ty(tensor).expect_placed());
                let (tensor, ty) =
                    (self.world.stores[store].fetch(held).map_err(fault)?, function.ty(result).expect_tensor());
                let at_result =
                    |error: sparsec_runtime::Error| error.at(format_args!("the result `{}`", name(function, result)));
                self.tensors.insert(result, tensor.convert(ty.element, &ty.encoding).map_err(at_result)?);
                Ok(())
            }
            opcode if opcode.is_pure() => {
                let number = |&value: &Value| {
                    if let Datum::Number(own) = self.values[value] {
                        own
                    } else {
                        unreachable!("arithmetic takes numbers")
                    }
                };
                self.values[op.results[0]] =
                    calculate(op, &op.operands.iter().map(number).collect::<Vec<_>>()).map_err(fault)?;
                Ok(())
            }
            _ => self.prepare(op).map_err(fault),
        }
    }

    fn check(&self, op: &OpData) -> sparsec_runtime::Result<()> {
        let (TileHostOp { tensors, callee, .. }, mut inputs) = (op.cast(), Vec::new());
        for value in tensors {
            let encoding = &self.launch.function.ty(*value).expect_tensor().encoding;
            inputs.extend(self.tensors[value].with_widths(&encoding.with_settled_widths())?.arrays().cloned());
        }
        self.launch
            .bodies
            .run(Call { callee: &callee, numbers: &[], inputs: &inputs, output: None, room: None })
            .map(drop)
    }

    fn prepare(&mut self, op: &OpData) -> Trouble {
        let (function, made) = (self.launch.function, op.results[0]);
        let name = name(function, made);
        let store = match (op.view(), function.ty(made).as_placed()) {
            (OpView::TileNumber(TileNumberOp { matrix }), _) => {
                let numbered = number(&self.tensors[&matrix], function.ty(made).expect_tensor())?;
                self.tensors.extend(op.results.iter().copied().zip(numbered));
                return Ok(());
            }
            (_, None) => unreachable!("every other operation of the host places a tensor"),
            (_, Some((space, _))) if (space == Space::Spread) != self.launch.machine.exchange().is_some() => {
                return trouble(format!("the machine `{}` has no `{}` memory", self.profile.machine, space.name()));
            }
            (OpView::TileEmpty(TileEmptyOp { is_zeroed }), Some((space, ty))) => {
                Store::blank(name, space, ty, is_zeroed)?
            }
            (OpView::TilePut(TilePutOp { tensor }), Some((space, ty))) => {
                Store::given(name, space, self.tensors[&tensor].convert(ty.element, &ty.encoding)?)
            }
            (_, Some((space, ty))) => {
                let TileBucketsOp { matrix, part_shape, buckets_per_part, capacity } = op.cast();
                let dealing = Dealing {
                    size: part_shape.map(|size| size as u64),
                    each: buckets_per_part as u64,
                    capacity: capacity as u64,
                };
                let (buckets, distance) = dealing.deal(&self.tensors[&matrix], ty)?;
                self.values[op.results[1]] = Datum::Number(distance as i64);
                let passes = distance * dealing.each;
                self.profile.bucket_passes += passes;
                let plural = if passes == 1 { "" } else { "s" };
                let note =
                    || format!("The buckets of {name} overflowed, and had to be passed on {passes} time{plural}.");
                self.profile.notes.extend((passes > 0).then(note));
                let mut store = Store::given(name, space, buckets);
                store.bucket_bytes = Some(dealing.bucket_bytes(ty));
                store
            }
        };
        self.values[made] = Datum::View(View { root: Root::Store(self.world.stores.len()), bounds: None });
        self.world.stores.push(store);
        Ok(())
    }

    /// The bytes of the results that the machine has written. The host's conversions add none.
    fn result_bytes(&self) -> u64 {
        // A Flexagon writes values, and no coordinates.
        if self.launch.machine.unit().is_some() {
            return self.world.product_bytes;
        }
        let function = self.launch.function;
        let fetches = function.results().iter().filter_map(|&result| function.defining_op::<TileFetchOp>(result));
        let stores: FxHashSet<usize> = fetches.map(|fetch| self.store(fetch.tensor)).collect();
        stores.into_iter().map(|store| self.world.stores[store].made_bytes()).sum()
    }

    /// The number of the store that `value` is.
    fn store(&self, value: Value) -> usize {
        let Datum::View(View { root: Root::Store(store), .. }) = self.values[value] else {
            unreachable!("the host fetches only from the machine's global memory")
        };
        store
    }

    /// What each tile holds before a grid starts.
    fn footprint(&self, is_live: impl Fn(Value) -> bool) -> Trouble<Footprint> {
        let bytes = |(value, datum): (Value, &Datum)| match datum {
            Datum::View(View { root: Root::Store(store), .. }) if is_live(value) => self.world.stores[*store].bytes(),
            _ => 0,
        };
        let (machine, total) = (self.launch.machine, self.values.iter().map(bytes).fold(0, u64::saturating_add));
        let (spread, size) = (machine.exchange().map_or(0, |_| total.div_ceil(machine.tiles)), machine.capacity());
        match total <= size {
            true => Ok(Footprint { code: machine.code_bytes(), spread, ..Footprint::default() }),
            false => trouble(format!("memory overflow: the tensors take {total} bytes, but the machine has {size}")),
        }
    }
}
