//! Gives each section its parameters and results, and writes the flow that hands tensors between them.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{Dim, FunctionAttributes};
use sparsec_runtime::exec::flow::{Action, Carried, Flow, Ranking, Repetition, ScoreBlocks, SectionCall, Slot, Trips};

use super::lifetimes::{update_in_place, with_releases};
use super::placement::SectionDraft;
use super::{LoopNode, LoopTest, NestedProgram, Node, RankNode, Scores, direction};
use crate::tensor::{Program, Step, TensorVar};

pub fn connect(program: &NestedProgram, drafts: Vec<SectionDraft>) -> (Flow, Vec<Program>) {
    let mut wiring = Wiring {
        program,
        drafts: drafts.into_iter(),
        slots: FxHashMap::default(),
        names: Vec::new(),
        sections: Vec::new(),
    };
    program.outline.params.iter().for_each(|param| _ = wiring.slot(param));
    let mut actions = wiring.actions(&program.nodes, None);
    let results = Vec::from_iter(program.outline.results.iter().map(|result| wiring.slot(result)));
    let mut sections = wiring.sections;
    update_in_place(&mut actions, &results, program.outline.params.len(), &mut sections);
    let flow = Flow {
        dimensions: program.dimensions.clone(),
        slots: wiring.names,
        actions: with_releases(actions, &results),
        results,
    };
    (flow, sections)
}

struct Wiring<'p> {
    program: &'p NestedProgram,
    drafts: std::vec::IntoIter<SectionDraft>,
    /// Slots are numbered as they are first met, so those that a loop fills come after all that it only reads.
    slots: FxHashMap<TensorVar, Slot>,
    names: Vec<Arc<str>>,
    sections: Vec<Program>,
}

impl Wiring<'_> {
    fn slot(&mut self, tensor: &TensorVar) -> Slot {
        *self.slots.entry(tensor.clone()).or_insert_with(|| {
            self.names.push(tensor.name.clone());
            self.names.len() - 1
        })
    }

    fn dimension(&self, size: &Dim) -> usize {
        let position = self.program.dimensions.iter().position(|name| *size == Dim::Named(name.clone()));
        position.expect("the front end lists each dimension that it makes")
    }

    /// `varying_from` is the first slot that the innermost loop around `nodes` fills, if there is such a loop.
    fn actions(&mut self, nodes: &[Node], varying_from: Option<Slot>) -> Vec<Action> {
        let action = |node: &Node| match node {
            Node::Steps(_) => self.next_section().map(|section| self.call_or_push(section, varying_from)),
            Node::Loop(repeated) => Some(Action::Repeat(self.repetition(repeated))),
            Node::Rank(ranked) => Some(Action::Rank(self.ranking(ranked))),
            Node::Nonzero { mask, coordinates } => Some(Action::Nonzero {
                mask: self.slot(mask),
                coordinates: self.slot(coordinates),
                dimension: self.dimension(&coordinates.ty.shape[0]),
            }),
        };
        nodes.iter().filter_map(action).collect()
    }

    fn repetition(&mut self, LoopNode { test, carried, body }: &LoopNode) -> Repetition {
        let varying_from = self.names.len();
        carried.iter().for_each(|value| _ = self.slot(&value.current));
        let mut trips = match test {
            LoopTest::While(condition) => Trips::While(self.slot(condition)),
            LoopTest::Counted { bounds, counter } => Trips::Counted {
                bounds: bounds.each_ref().map(|bound| self.slot(bound)),
                counter: Some(self.slot(counter)),
            },
        };
        let body = self.actions(body, Some(varying_from));
        if let Trips::Counted { counter, .. } = &mut trips {
            counter.take_if(|counter| !body.iter().any(|action| action.slots().contains(counter)));
        }
        let slots = |Carried { initial, current, next }: &Carried<TensorVar>| Carried {
            initial: self.slot(initial),
            current: self.slot(current),
            next: self.slot(next),
        };
        Repetition { trips, carried: carried.iter().map(slots).collect(), body }
    }

    fn ranking(&mut self, ranked: &RankNode) -> Ranking {
        let (scores, blocks) = match &ranked.scores {
            Scores::Whole(scores) => (self.slot(scores), None),
            Scores::Blocks { rows, listed, dense, sparse } => {
                let (height, row_length) =
                    (self.dimension(&listed.ty.shape[0]), Dim::product(dense.result.ty.shape[1..].to_vec()));
                let (listed, scores) = (self.slot(listed), self.slot(&dense.result));
                self.slots.extend(sparse.iter().map(|statement| (statement.result.clone(), scores)));
                let mut next_call = || {
                    let section = self.next_section().expect("it computes the scores");
                    self.call(section, Some(listed))
                };
                let (dense, sparse) = (next_call(), sparse.as_ref().map(|_| next_call()));
                (scores, Some(ScoreBlocks { rows: rows.clone(), row_length, height, listed, dense, sparse }))
            }
        };
        let (values, indices) = (self.slot(&ranked.values), self.slot(&ranked.indices));
        Ranking {
            scores,
            blocks,
            count: ranked.count.clone(),
            prefers_largest: ranked.prefers_largest,
            values,
            indices,
        }
    }

    /// The program of the next draft, or `None` if it has nothing to do.
    fn next_section(&mut self) -> Option<Program> {
        let draft = self.drafts.next().filter(|draft| !draft.steps.is_empty())?;
        let mut params = draft.inputs();
        params.sort_by_key(|param| self.slots[param]);
        Some(Program { params, steps: draft.steps, results: draft.outputs, ..self.program.outline.clone() })
    }

    fn call_or_push(&mut self, section: Program, varying_from: Option<Slot>) -> Action {
        let mut varying =
            section.params.iter().filter(|param| varying_from.is_some_and(|first| self.slots[*param] >= first));
        match varying.find_map(|param| Some((self.slots[param], direction::push_version(&section, param)?))) {
            Some((frontier, (pushed, listed))) => Action::PushOrPull {
                frontier,
                listed: self.slot(&listed),
                push: self.call(pushed, varying_from),
                pull: self.call(section, varying_from),
            },
            None => Action::Call(self.call(section, varying_from)),
        }
    }

    /// Names `section`, gives it its attributes, and returns its call.
    fn call(&mut self, mut section: Program, varying_from: Option<Slot>) -> SectionCall {
        let [inputs, outputs] =
            [&section.params, &section.results].map(|all| Vec::from_iter(all.iter().map(|it| self.slot(it))));
        let is_static = |param: &usize| self.program.outline.attributes.static_params.contains(&inputs[*param]);
        let is_invariant = |param: &usize| varying_from.is_some_and(|first| inputs[*param] < first);
        let (static_params, invariant_params) =
            ((0..inputs.len()).filter(is_static).collect(), (0..inputs.len()).filter(is_invariant).collect());
        let shapes = section.params.iter().chain(&section.results).flat_map(|tensor| tensor.ty.shape.clone());
        let (shapes, used) = (Vec::from_iter(shapes), Vec::from_iter(section.steps.iter().flat_map(Step::sizes)));
        let mut names: Vec<Arc<str>> = Vec::new();
        let mut add_names = |sizes: &[Dim]| {
            sizes
                .iter()
                .flat_map(Dim::names)
                .for_each(|name| names.extend((!names.contains(name)).then(|| name.clone())));
            names.len()
        };
        let (in_shapes, _) = (add_names(&shapes), add_names(&used));
        let offsets = names[in_shapes..].to_vec();
        section.attributes =
            FunctionAttributes { static_params, invariant_params, offsets, ..FunctionAttributes::default() };
        section.name = format!("{}.{}", section.name, self.sections.len());
        self.sections.push(section);
        let dimensions = names.into_iter().map(|name| self.dimension(&Dim::Named(name))).collect();
        SectionCall { section: self.sections.len() - 1, dimensions, inputs, outputs }
    }
}
