//! Liveness of the tensors in a flow's slots, which decides when a section may update one in place, and when one is
//! freed.

use rustc_hash::FxHashSet;
use sparsec_dialects::Opcode;
use sparsec_runtime::exec::flow::{Action, SectionCall, Slot};

use crate::tensor::{Access, Constraint, Expr, Operator, Program, Step, TensorVar};

/// Makes an `inout` of each input that a section changes only in part, and that nothing reads afterwards. The section
/// then costs only what it changes. `kept` is read after the `actions`, and so is every slot below `first_own`.
pub fn update_in_place(actions: &mut [Action], kept: &[Slot], first_own: Slot, sections: &mut [Program]) {
    let mut live = FxHashSet::from_iter(kept.iter().copied());
    for action in actions.iter_mut().rev() {
        let mut update = |call: &mut SectionCall| {
            update_inputs(call, &mut sections[call.section], |slot| slot >= first_own && !live.contains(&slot))
        };
        match action {
            Action::Call(call) => update(call),
            Action::PushOrPull { push, pull, .. } => [push, pull].into_iter().for_each(update),
            Action::Repeat(repetition) => {
                let next = Vec::from_iter(repetition.carried.iter().map(|value| value.next));
                let first_own = repetition.carried.first().map_or(Slot::MAX, |value| value.current);
                update_in_place(&mut repetition.body, &next, first_own, sections);
            }
            _ => {}
        }
        live.extend(action.slots());
    }
}

fn update_inputs(call: &mut SectionCall, section: &mut Program, is_last_use: impl Fn(Slot) -> bool) {
    for result in section.results.clone() {
        let Some(param) = updated_param(section, &result) else { continue };
        if is_last_use(call.inputs[param]) && !section.attributes.inout_params.contains(&param) {
            // The new values of `inout` parameters are a function's last results.
            let position = section.results.iter().position(|other| *other == result).expect("it is a result");
            section.results[position..].rotate_left(1);
            call.outputs[position..].rotate_left(1);
            section.attributes.inout_params.push(param);
        }
    }
}

/// The position of the parameter that `tensor` is made from by scatters, sparse updates and recurrences.
fn updated_param(section: &Program, tensor: &TensorVar) -> Option<usize> {
    let Some(statement) = section.steps.iter().filter_map(Step::as_statement).find(|it| it.result == *tensor) else {
        return section.params.iter().position(|param| param == tensor);
    };
    let is_a_sparse_vector = |access: &&Access| {
        let is_declared = section.params.contains(&access.tensor) || section.results.contains(&access.tensor);
        is_declared && !access.is_dense() && access.subscripts.len() == 1
    };
    let is_partial = |change: &Expr| {
        let is_an_equation = |node: &Expr| matches!(node, Expr::Within(test) if Constraint::is_equation(test));
        !change.is_full()
            && (change.any(&mut |node| is_an_equation(node)) || change.accesses().iter().any(is_a_sparse_vector))
    };
    let before = match (&statement.recurrence, &statement.body) {
        (Some(recurrence), _) => &recurrence.state,
        (_, Expr::Apply(Operator::Arith(Opcode::Add | Opcode::Sub | Opcode::Min | Opcode::Max), operands))
            if let [Expr::Read(before), change] = &operands[..]
                && before.subscripts == statement.target().subscripts
                && is_partial(change) =>
        {
            &before.tensor
        }
        _ => return None,
    };
    (tensor.ty.encoding.is_dense() && before.ty == tensor.ty).then(|| updated_param(section, before))?
}

/// Returns the outermost `actions`, each followed by a release of the slots that it is the last to use. Within a loop
/// nothing is released, since the next iteration reuses the memory.
pub fn with_releases(actions: Vec<Action>, results: &[Slot]) -> Vec<Action> {
    let (mut live, mut reversed) = (FxHashSet::from_iter(results.iter().copied()), Vec::new());
    for action in actions.into_iter().rev() {
        let dead = Vec::from_iter(action.slots().into_iter().filter(|&slot| live.insert(slot)));
        reversed.extend([Action::Release(dead), action]);
    }
    reversed.into_iter().rev().collect()
}
