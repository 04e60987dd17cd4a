//! Makes a well-typed kernel and its arguments from a seed.
//!
//! The generator only aims at the language's rules. The evaluator has the last word, and what it refuses is drawn again.

mod arrays;
mod expressions;
mod formats;
mod operands;
mod statements;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::model::{Case, Dimension, Element, Id, Kind};
use crate::reference::{self, Expected};

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Sums of products, as most real kernels are.
    Algebraic,
    General,
    /// A product whose dense operand is large enough for the compiler to specialise on its width.
    Large,
    Hypersparse,
}

struct Generator {
    random: Xoshiro256PlusPlus,
    case: Case,
    style: Style,
    /// The type of most tensors.
    element: Element,
    mixes_types: bool,
    /// The dimensions that indices are drawn from.
    common: Vec<Id>,
    /// The most points that nested indices may span.
    budget: usize,
    /// A `let` or a result that the next statement should read.
    unread: Option<Id>,
}

pub fn case(seed: u64) -> (Case, Expected) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    loop {
        if let Some(found) = Generator::new(random.random()).kernel() {
            return found;
        }
    }
}

impl Generator {
    fn new(seed: u64) -> Generator {
        let mut generator = Generator {
            random: SeedableRng::seed_from_u64(seed),
            case: Case::default(),
            style: Style::General,
            element: Element::F32,
            mixes_types: false,
            common: Vec::new(),
            budget: 6000,
            unread: None,
        };
        generator.choose_character();
        generator
    }

    fn choose_character(&mut self) {
        self.style = self.weighted(&[
            (130, Style::Algebraic),
            (260, Style::General),
            (2, Style::Large),
            (8, Style::Hypersparse),
        ]);
        let any = self.pick(&Element::ALL);
        self.element = self.weighted(&[(3, Element::F32), (2, Element::F64), (5, any)]);
        if self.element == Element::Bool {
            self.style = Style::General;
        }
        self.mixes_types = self.chance(0.2);
        self.case.is_hypersparse = self.style == Style::Hypersparse;
        for _ in 0..self.between(2, 4) {
            let [small, long, longer] = [self.between(2, 7), self.between(8, 40), self.between(41, 330)];
            let size = match self.style {
                Style::Hypersparse => small,
                _ => self.weighted(&[(3, 0), (7, 1), (64, small), (21, long), (5, longer)]),
            };
            let dimension = self.dimension(size);
            self.common.push(dimension);
        }
    }

    fn kernel(mut self) -> Option<(Case, Expected)> {
        let steps = if self.style == Style::Large { 1 } else { self.weighted(&[(14, 1), (5, 2), (1, 3)]) };
        let mut expected = None;
        for _ in 0..steps {
            let before = self.case.clone();
            let attempt = |_| {
                (self.case, self.unread) = (before.clone(), None);
                self.step();
                self.case.source().and_then(|_| reference::expected(&self.case))
            };
            expected = Some((0..12).find_map(attempt)?);
            if expected.as_ref()?.outputs.is_none() {
                break;
            }
        }
        Some((self.case, expected?))
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn between(&mut self, least: usize, most: usize) -> usize {
        self.random.random_range(least..=most)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).expect("there are choices")
    }

    fn weighted<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        choices.choose_weighted(&mut self.random, |choice| choice.0).expect("there are choices").1
    }

    fn dimension(&mut self, size: usize) -> Id {
        let is_literal = self.style != Style::Hypersparse && self.chance(0.2);
        self.add_dimension(if is_literal { Dimension::Literal(size) } else { Dimension::Named(size) })
    }

    fn add_dimension(&mut self, dimension: Dimension) -> Id {
        self.case.dimensions.push(dimension);
        self.case.dimensions.len() - 1
    }

    fn index_over(&mut self, dimension: Id) -> Id {
        self.case.indices.push(dimension);
        self.case.indices.len() - 1
    }

    /// A new index that keeps the loops within the budget when it is nested in `outer`.
    fn index_inside(&mut self, outer: &[Id]) -> Id {
        let span: usize = outer.iter().map(|&index| self.case.extent(index).max(1)).product();
        let mut fitting = self.common.clone();
        fitting.retain(|&dimension| span * self.case.size(dimension) <= self.budget);
        let dimension = if fitting.is_empty() { self.dimension(2) } else { self.pick(&fitting) };
        self.index_over(dimension)
    }

    fn indices_inside(&mut self, outer: &[Id], count: usize) -> Vec<Id> {
        let mut all = outer.to_vec();
        for _ in 0..count {
            let index = self.index_inside(&all);
            all.push(index);
        }
        all.split_off(outer.len())
    }

    /// A type that a statement of this kind can read without a cast.
    fn element_up_to(&mut self, kind: Kind) -> Element {
        let is_mixed = self.mixes_types && self.chance(0.5);
        if self.element.kind() <= kind && !is_mixed {
            return self.element;
        }
        let mut allowed = Element::ALL.to_vec();
        let is_exact = self.chance(0.6);
        allowed.retain(|element| element.kind() == kind || (element.kind() < kind && !is_exact));
        self.pick(&allowed)
    }
}
