//! Where a statement's entries go: into values that are already laid out, or into a tensor that is being assembled.

use smallvec::smallvec;
use sparsec_dialects::{Attributes, Diagnostic, Opcode, Predicate, Role, Scalar, Type, Value, Values};

use super::Sparsifier;
use super::cursor::Scope;
use super::nest::Body;
use super::value::Entry;
use crate::algebra::{Access, Expr, Index, Loop, Operator, Statement, View};

impl Sparsifier {
    pub fn statement(&mut self, statement: &Statement) -> Result<(), Diagnostic> {
        self.builder.location = statement.location;
        match statement.is_assembled() {
            false => self.fill(statement),
            true if statement.result.ty.encoding.can_be_appended_to() => self.assemble(statement),
            true => {
                return Err(Diagnostic::unsupported(
                    statement.location,
                    "a result with a singleton level under a unique one",
                ));
            }
        }
        Ok(())
    }

    /// The result is dense, or has another tensor's pattern, so each entry has its place.
    fn fill(&mut self, statement: &Statement) {
        let Statement { result, body, .. } = statement;
        let (summed, one) = (statement.summed(), Expr::Literal(1.0, result.ty.element));
        let target = statement.target();
        // The lender's own access in the body, if it has one, so that its levels are not walked twice.
        let lender = statement.pattern.as_ref().map(|lender| statement.aligned(lender));
        let lender = lender.map(|lender| {
            let is_same = |own: &&Access| {
                own.view != View::Nonzero && (&own.tensor, &own.subscripts) == (&lender.tensor, &lender.subscripts)
            };
            body.accesses().into_iter().find(is_same).cloned().unwrap_or(lender)
        });
        let laid_out = lender.clone().map_or(one, Expr::Read);

        // Visiting every stored entry is no dearer than visiting the present ones, unless a sparse level picks them.
        let picks = |access: &&Access| {
            Some(*access) != lender.as_ref()
                && access.levels().any(|(level, subscript)| {
                    !level.is_full() && statement.indices.iter().any(|index| subscript.is(index))
                })
        };
        let writes_all = summed.is_empty() && (body.is_full() || !body.accesses().iter().any(picks));
        let domain = if writes_all { laid_out } else { Expr::binary(Operator::Mul, laid_out, body.clone()) };

        let operands: Values = lender.iter().map(|lender| self.tensors[&lender.tensor]).collect();
        let zeroed = Attributes::NONE.with_integer("zeroed", (!writes_all).into(), 0);
        let tensor = self.builder.value(Opcode::Empty, &operands, zeroed, Type::Tensor(result.ty.clone()));
        self.define(result, tensor);

        let place = lender.as_ref().unwrap_or(&target);
        let mut accesses = body.accesses();
        accesses.extend(Some(place).filter(|place| !accesses.contains(place)));
        let mut scope = Scope::new(&mut self.builder, accesses);
        scope.unread = Some(&target);
        self.enter(&domain, scope, &[], &|this, scope, _| {
            this.nest(&statement.loops, &domain, scope, &[], &|this, scope, _| {
                let (mut value, position) = (this.entry(body, scope).value, scope.cursor(place).position);
                if !summed.is_empty() {
                    let before = this.builder.value(
                        Opcode::Get,
                        &[tensor, position],
                        Attributes::NONE,
                        result.ty.element.into(),
                    );
                    value = this.builder.add(before, value);
                }
                this.builder.effect(Opcode::Set, &[value, tensor, position], Attributes::NONE);
                smallvec![]
            })
        });
    }

    /// Appends entries in storage order. Below the loops that follow that order, they pass through a workspace.
    fn assemble(&mut self, statement: &Statement) {
        let ty = &statement.result.ty;
        let (ordered, levels) = statement.ordered_prefix();
        let (outer, inner) = statement.loops.split_at(ordered);
        let (outer, order) = (serial(outer), statement.level_indices());
        let (known, unordered) = order.split_at(levels);
        // Where no sparse operand bounds the pattern, the values do.
        let drops_zeros = statement.body.is_full();
        let (body, inner) = match (unordered, inner) {
            ([], [_, ..]) => (Expr::Sum(inner.to_vec(), statement.body.clone().into()), Vec::new()),
            _ => (statement.body.clone(), serial(inner)),
        };
        let coordinates = |scope: &Scope, indices: &[Index]| -> Values {
            indices.iter().filter_map(|index| scope.coordinate(index)).collect()
        };

        let mut initial: Values =
            smallvec![self.builder.value(Opcode::Begin, &[], Attributes::NONE, Type::Builder(ty.clone()))];
        self.builder.named(initial[0], &statement.result.name);
        if !unordered.is_empty() {
            initial.push(self.builder.value(
                Opcode::Workspace,
                &[],
                Attributes::NONE,
                Type::Workspace(ty.element, unordered.len() as u32),
            ));
        }
        let append: Body = &|this, scope, carried| {
            let entry = this.entry(&body, scope);
            smallvec![this.insert(carried[0], entry, &coordinates(scope, known), drops_zeros)]
        };
        let scatter_and_drain: Body = &|this, scope, carried| {
            let filled = this.nest(&inner, &body, scope, &carried[1..], &|this, scope, workspace| {
                let entry = this.entry(&body, scope);
                smallvec![this.add_entry(Opcode::Scatter, workspace[0], entry, &coordinates(scope, unordered))]
            });
            this.drain(filled[0], carried[0], coordinates(scope, known), unordered, drops_zeros)
        };
        let scope = Scope::new(&mut self.builder, body.accesses());
        let built = self.enter(&body, scope, &initial, &|this, scope, carried| {
            this.nest(&outer, &body, scope, carried, if unordered.is_empty() { append } else { scatter_and_drain })
        });
        let tensor = self.builder.value(Opcode::Finish, &built[..1], Attributes::NONE, Type::Tensor(ty.clone()));
        self.define(&statement.result, tensor);
    }

    /// Moves a workspace's entries to the builder, under the coordinates `known`. Returns the builder and the workspace.
    fn drain(
        &mut self,
        workspace: Value,
        builder: Value,
        mut known: Values,
        unordered: &[Index],
        drops_zeros: bool,
    ) -> Values {
        self.builder.open();
        let value = self.builder.param(self.builder.ty(workspace).element().into());
        for index in unordered {
            let coordinate = self.builder.param(Scalar::Index.into());
            known.push(self.builder.named(coordinate, &index.name));
        }
        let current = self.builder.params_like(&[builder])[0];
        let next = self.insert(current, Entry { value, present: None }, &known, drops_zeros);
        let (region, types) = (self.builder.close(&[next]), self.builder.function().types(&[workspace, builder]));
        let drained = self.builder.op(Opcode::Drain, &[workspace, builder], Attributes::NONE, &[region], &types);
        smallvec![drained[1], drained[0]]
    }

    fn insert(&mut self, builder: Value, mut entry: Entry, coordinates: &[Value], drops_zeros: bool) -> Value {
        if drops_zeros {
            let zero = self.zero(self.builder.ty(entry.value).element());
            entry.present = Some(self.builder.compare(Predicate::NotEqual, entry.value, zero));
        }
        self.add_entry(Opcode::Insert, builder, entry, coordinates)
    }

    fn add_entry(&mut self, opcode: Opcode, container: Value, entry: Entry, coordinates: &[Value]) -> Value {
        let (operands, ty) = ([&[container, entry.value], coordinates].concat(), self.builder.ty(container).clone());
        let add = |builder: &mut sparsec_dialects::Builder| builder.op(opcode, &operands, Attributes::NONE, &[], &[ty]);
        match entry.present {
            Some(present) => self.builder.when(present, &[container], add)[0],
            None => add(&mut self.builder)[0],
        }
    }
}

/// `loops`, with no threads, vectors or unrolling: entries are appended one after another.
fn serial(loops: &[Loop]) -> Vec<Loop> {
    let demote = |each: &Loop| match each.role {
        Role::Thread { .. } => None,
        Role::Visit { .. } => Some(Loop { index: each.index.clone(), role: Role::SERIAL }),
        Role::Block { .. } => Some(each.clone()),
    };
    loops.iter().filter_map(demote).collect()
}
