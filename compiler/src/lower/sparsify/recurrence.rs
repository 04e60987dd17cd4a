//! Emits a recurrence. Its result starts as its state, in the same memory if nothing else needs that. The statement's
//! reads of the state go to that memory too, and so see what earlier iterations have stored.

use smallvec::smallvec;
use sparsec_dialects::ForAttributes;

use super::Sparsifier;
use super::reuse::Lifetimes;
use super::scope::LoopScope;
use crate::tensor::{Access, Expr, Loop, Operator, Recurrence, Statement, TensorVar};

impl Sparsifier {
    pub fn write_recurrence(
        &mut self,
        statement: &Statement,
        recurrence: &Recurrence,
        step_index: usize,
        lifetimes: &Lifetimes,
    ) {
        let Recurrence { state, axis, is_reversed } = recurrence;
        let memory = self.overwritable(state, statement, step_index, lifetimes);
        self.define(&statement.result, memory);
        let alias = TensorVar::new(&state.name, state.ty.clone());
        self.tensors.insert(alias.clone(), memory);
        let body = statement
            .body
            .replace_reads(state, &|access| Expr::Read(Access { tensor: alias.clone(), ..access.clone() }));
        let (along, target) = (&statement.indices[*axis], statement.target());
        let (outer, inner) = statement
            .loops
            .split_at(statement.loops.iter().position(|entry| entry.index == *along).expect("each index has a loop"));
        let inner = Vec::<Loop>::from_iter(inner.iter().filter(|entry| entry.index != *along).cloned());
        let everywhere = &Expr::apply(Operator::Everywhere, [body.clone()]);
        let writer = self.begin_writing(statement, 0, false);
        let scope =
            LoopScope { write_only: Some(&target), ..LoopScope::for_body(&mut self.builder, &body, Some(&target)) };
        self.enter_scope(everywhere, scope, &[], &|this, scope, _| {
            this.emit_loops(outer, everywhere, scope, &[], &|this, scope, _| {
                let bounds = this.index_bounds(along, scope);
                this.builder.open();
                let mut coordinate = this.builder.param(sparsec_dialects::Type::INDEX);
                if *is_reversed {
                    let last = this.builder.offset(bounds[1], -1);
                    coordinate = this.builder.sub(last, coordinate);
                }
                let coordinate = this.builder.named(coordinate, &along.name);
                this.enter_point([(along, coordinate)], everywhere, scope.clone(), &[], &|this, scope, _| {
                    this.emit_loops(&inner, everywhere, scope, &[], &|this, scope, _| {
                        this.write_element(&writer, &body, &target, scope);
                        smallvec![]
                    })
                });
                this.builder.close_for(bounds, &[], ForAttributes::default(), &[])
            })
        });
        self.finish_writing(writer);
        self.tensors.remove(&alias);
    }
}
