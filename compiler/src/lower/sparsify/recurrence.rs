//! Emits a recurrence. Its result starts as its state, in the same memory if nothing else needs that. The statement's
//! reads of the state go to that memory too, and so see what earlier iterations have stored.

use smallvec::smallvec;
use sparsec_dialects::{ForAttributes, Number, Type, Value, Values};

use super::reuse::Lifetimes;
use super::scope::LoopScope;
use super::{EmitBody, Sparsifier};
use crate::tensor::{Access, Affine, Expr, IndexVar, Loop, Operator, Recurrence, Statement, Subscript, TensorVar};

/// The loop of a recurrence.
#[derive(Clone, Copy)]
struct ScanLoop<'i> {
    index: &'i IndexVar,
    is_reversed: bool,
}

impl Sparsifier {
    pub fn write_recurrence(
        &mut self,
        statement: &Statement,
        recurrence: &Recurrence,
        step_index: usize,
        lifetimes: &Lifetimes,
    ) {
        let &Recurrence { ref state, axis, is_reversed } = recurrence;
        let memory = self.overwritable(state, statement, step_index, lifetimes);
        self.define(&statement.result, memory);
        let alias = TensorVar::new(&state.name, state.ty.clone());
        self.tensors.insert(alias.clone(), memory);
        let body = statement
            .body
            .replace_reads(state, &|access| Expr::Read(Access { tensor: alias.clone(), ..access.clone() }));
        match (statement.indices.get(axis), &body) {
            (Some(index), _) => self.scan_an_axis(statement, &body, &alias, ScanLoop { index, is_reversed }),
            (None, Expr::Reduce(_, summed, term)) => {
                let loops = [&statement.loops[..], &summed[1..]].concat();
                let adding = Statement { onto: Some(alias.clone()), ..statement.clone() };
                self.scan_a_sum(&adding, &loops, term, ScanLoop { index: &summed[0].index, is_reversed })
            }
            // The sum was empty, and has been dropped.
            (None, _) => {}
        }
        self.tensors.remove(&alias);
    }

    /// Assigns `body` to each element. `state` is the name under which it reads the result.
    fn scan_an_axis(&mut self, statement: &Statement, body: &Expr, state: &TensorVar, scan: ScanLoop) {
        let depth = statement.loops.iter().position(|entry| entry.index == *scan.index).expect("each index has a loop");
        let (outer, inner) = (&statement.loops[..depth], &statement.loops[depth + 1..]);
        let (target, everywhere) = (statement.target(), &Expr::apply(Operator::Everywhere, [body.clone()]));
        // The element that an innermost loop has just stored is carried in a register, and not loaded again.
        let step = Affine::constant(if scan.is_reversed { 1 } else { -1 });
        let previous = Access::new(state, &statement.indices)
            .substitute(&[(scan.index.clone(), Subscript::Affine(step.plus(1, &scan.index.into())))]);
        let writer = self.begin_writing(statement, 0, false);
        let scope =
            LoopScope { write_only: Some(&target), ..LoopScope::for_body(&mut self.builder, body, Some(&target)) };
        let carrier = scope.cursors.iter().position(|cursor| *cursor.access == previous).filter(|_| inner.is_empty());
        self.enter_scope(everywhere, scope, &[], &|this, scope, _| {
            this.emit_loops(outer, everywhere, scope, &[], &|this, scope, _| {
                let before = [this.builder.number(Number::ZERO, state.ty.element.into()), this.builder.bool(false)];
                let before = if carrier.is_some() { &before[..] } else { &[] };
                this.scan_loop(scan, everywhere, scope, (carrier, before), &|this, scope, _| {
                    if carrier.is_none() {
                        return this.emit_loops(inner, everywhere, scope, &[], &|this, scope, _| {
                            this.write_element(&writer, body, &target, scope);
                            smallvec![]
                        });
                    }
                    let value = this.evaluate(body, scope).value;
                    writer.write(&mut this.builder, value, scope.cursor(&target).position);
                    smallvec![value, this.builder.bool(true)]
                });
                smallvec![]
            })
        });
        self.finish_writing(writer);
    }

    /// Adds `term` to the result, in these `loops` inside the scan's.
    fn scan_a_sum(&mut self, statement: &Statement, loops: &[Loop], term: &Expr, scan: ScanLoop) {
        let (target, writer) = (statement.target(), self.begin_writing(statement, 0, false));
        let term = &term.clone().absent_only_as(Number::ZERO);
        let scope =
            LoopScope { write_only: Some(&target), ..LoopScope::for_body(&mut self.builder, term, Some(&target)) };
        self.enter_scope(term, scope, &[], &|this, scope, _| {
            this.scan_loop(scan, term, scope, (None, &[]), &|this, scope, _| {
                this.emit_loops(loops, term, scope, &[], &|this, scope, _| {
                    this.write_element(&writer, term, &target, scope);
                    smallvec![]
                })
            })
        });
        self.finish_writing(writer);
    }

    /// Emits a serial loop over every coordinate. If there is a `carrier`, the cursor at that position gets its value
    /// and its presence flag from the previous iteration, and at first from `before`.
    fn scan_loop<'a>(
        &mut self,
        ScanLoop { index, is_reversed }: ScanLoop,
        domain: &Expr,
        scope: &LoopScope<'a>,
        (carrier, before): (Option<usize>, &[Value]),
        body: EmitBody<'_, 'a>,
    ) -> Values {
        let (bounds, mut scope) = (self.index_bounds(index, scope), scope.clone());
        self.builder.open();
        let (mut coordinate, current) = (self.builder.param(Type::INDEX), self.builder.params_like(before));
        if is_reversed {
            let last = self.builder.offset(bounds[1], -1);
            coordinate = self.builder.sub(last, coordinate);
        }
        if let Some(cursor) = carrier.map(|id| &mut scope.cursors[id]) {
            (cursor.level, cursor.value, cursor.found) =
                (cursor.access.subscripts.len(), Some(current[0]), Some(current[1]));
        }
        let coordinate = self.builder.named(coordinate, &index.name);
        let next = self.enter_point([(index, coordinate)], domain, scope, &current, body);
        self.builder.close_for(bounds, before, ForAttributes::default(), &next)
    }
}
