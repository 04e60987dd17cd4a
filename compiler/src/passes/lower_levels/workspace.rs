//! Workspaces, as growing lists of entries that are sorted when they are drained.
//!
//! The parts of one are `length, capacity, values, keys...`.

use smallvec::smallvec;
use sparsec_dialects::{Attributes, Builder, OpData, Opcode, Predicate, Rewrite, Scalar, Type, Value, Values};

use super::Lowering;

const FIRST_CAPACITY: i64 = 256;

pub fn types(element: Scalar, rank: u32) -> Vec<Type> {
    [vec![Type::INDEX, Type::INDEX, Type::Buffer(element)], vec![Type::Buffer(Scalar::Index); rank as usize]].concat()
}

impl<'a> Lowering<'a> {
    pub(super) fn workspace(&mut self, op: &OpData) -> Values {
        let types = self.new_types(op.results[0]);
        let builder = self.builder();
        let zero = builder.index(0);
        let lists = types[2..].iter().map(|ty| builder.value(Opcode::Allocate, &[zero], Attributes::NONE, ty.clone()));
        [zero, zero].into_iter().chain(lists).collect()
    }

    pub(super) fn scatter(&mut self, op: &OpData) -> Values {
        let (parts, entry) = (self.rewriter.all(&op.operands[..1]), self.rewriter.all(&op.operands[1..]));
        let builder = self.builder();
        let is_full = builder.compare(Predicate::Equal, parts[0], parts[1]);
        let mut grown = builder.when(is_full, &parts[1..], |builder| {
            let doubled = builder.add(parts[1], parts[1]);
            let capacity = builder.by_constant(Opcode::Max, doubled, FIRST_CAPACITY);
            let grow = |&list: &Value| {
                builder.value(Opcode::Grow, &[list, capacity], Attributes::NONE, builder.ty(list).clone())
            };
            [capacity].into_iter().chain(parts[2..].iter().map(grow)).collect()
        });
        entry.iter().zip(&grown[1..]).for_each(|(&item, &list)| builder.store(item, list, parts[0]));
        grown.insert(0, builder.offset(parts[0], 1));
        grown
    }

    pub(super) fn drain(&mut self, op: &'a OpData) -> Values {
        let (parts, carried) = (self.rewriter.all(&op.operands[..1]), self.rewriter.all(&op.operands[1..]));
        let (length, values, keys) = (parts[0], parts[2], &parts[3..]);
        let builder = self.builder();
        builder.effect(Opcode::Sort, &[&[length], &parts[2..]].concat(), Attributes::NONE);
        let (zero, no) = (builder.index(0), builder.bool(false));
        let initial = [&[zero], &carried[..]].concat();
        let (header, current) = builder
            .open_while(&initial, |builder, state| (builder.compare(Predicate::Less, state[0], length), state.into()));

        let coordinates: Values = keys.iter().map(|&key| builder.load(key, current[0])).collect();
        let repeats = |builder: &mut Builder, run: &[Value]| {
            let inside = builder.compare(Predicate::Less, run[0], length);
            builder.when(inside, &[no], |builder| {
                smallvec![keys.iter().zip(&coordinates).fold(inside, |all, (&key, &coordinate)| {
                    let next = builder.load(key, run[0]);
                    let same = builder.compare(Predicate::Equal, next, coordinate);
                    builder.arith(Opcode::And, &[all, same])
                })]
            })[0]
        };
        let first = [builder.offset(current[0], 1), builder.load(values, current[0])];
        let run = builder.repeat(&first, repeats, |builder, run| {
            let term = builder.load(values, run[0]);
            smallvec![builder.offset(run[0], 1), builder.add(run[1], term)]
        });

        let next = self.inline(op.regions[0], &[&run[1..], &coordinates, &current[1..]].concat());
        let results = self.builder().close_while(&initial, header, &[&run[..1], &next].concat());
        [&[zero], &parts[1..], &results[1..]].concat().into()
    }
}
