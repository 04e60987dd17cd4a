//! Makes a well-typed kernel and its arguments from a seed.
//!
//! The generator follows the language's rules only roughly, which keeps it simple. The reference evaluator decides
//! whether a kernel is valid, and a kernel that it refuses is thrown away and drawn again.

mod arrays;
mod expressions;
mod flows;
mod formats;
mod functions;
mod operands;
mod programs;
mod shapes;
mod statements;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::model::{Case, Dimension, Element, ElementKind, Id};
use crate::reference::{self, Expected};

/// The kind of kernel to generate.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Sums of products, as most real kernels are.
    Algebraic,
    /// Any operation, reduction and subscript, with fill values and non-finite numbers.
    General,
    /// A matrix product with a dense operand, long enough in each dimension for register tiles and cache tiles.
    Product,
    /// Such a product, with enough values to reach the compiler's large size classes at their usual threshold.
    Large,
    /// A few entries in dimensions of size 2^40, so that a plan that visits a whole dimension never ends.
    Hypersparse,
    /// Many `let`s that share values and masks.
    Program,
}

struct Generator {
    random: Xoshiro256PlusPlus,
    case: Case,
    style: Style,
    /// The element type of most of the kernel's tensors.
    element: Element,
    mixes_types: bool,
    /// The dimensions that indices are drawn from.
    shared_dimensions: Vec<Id>,
    /// The largest product of the extents of nested indices. It bounds the evaluator's work.
    max_points: usize,
    /// A `let` or a result that the next statement should read.
    unread: Option<Id>,
    /// The tensors that a random read must not choose.
    hidden: Vec<Id>,
    /// The loops around the next statement.
    within: Vec<Id>,
}

/// The seeds from this one on give programs of many statements.
pub const FIRST_PROGRAM_SEED: u64 = 1_000_000;
/// The seeds from this one on give programs with loops, scans, slices or functions of whole arrays.
pub const FIRST_FLOW_SEED: u64 = 2_000_000;

/// Returns the kernel for `seed`, with the results that the reference evaluator expects of it.
pub fn case(seed: u64) -> (Case, Expected) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    // The other styles seldom make a kernel that is worth tiling.
    let style = if seed >= FIRST_PROGRAM_SEED {
        Some(Style::Program)
    } else {
        seed.is_multiple_of(17).then_some(Style::Product)
    };
    loop {
        let found = match seed {
            FIRST_FLOW_SEED.. => Generator::for_a_flow(random.random()).flow(),
            _ => Generator::new(random.random(), style).kernel(),
        };
        if let Some(found) = found {
            return found;
        }
    }
}

impl Generator {
    /// A `style` of `None` is chosen at random.
    fn new(seed: u64, style: Option<Style>) -> Generator {
        let mut generator = Generator {
            random: SeedableRng::seed_from_u64(seed),
            case: Case::default(),
            style: Style::General,
            element: Element::F32,
            mixes_types: false,
            shared_dimensions: Vec::new(),
            max_points: 6000,
            unread: None,
            hidden: Vec::new(),
            within: Vec::new(),
        };
        generator.choose_style_and_dimensions(style);
        generator
    }

    /// A flow evaluates its statements many times, so its tensors are smaller.
    fn for_a_flow(seed: u64) -> Generator {
        let mut generator =
            Generator::new(seed, Some(if seed.is_multiple_of(2) { Style::General } else { Style::Algebraic }));
        generator.max_points = 700;
        for dimension in &mut generator.case.dimensions {
            if let Dimension::Named(size @ 25..) | Dimension::Literal(size @ 25..) = dimension {
                *size = 8 + *size % 17;
            }
        }
        generator
    }

    fn choose_style_and_dimensions(&mut self, style: Option<Style>) {
        let drawn = self.weighted(&[
            (130, Style::Algebraic),
            (260, Style::General),
            (2, Style::Large),
            (8, Style::Hypersparse),
        ]);
        self.style = style.unwrap_or(drawn);
        let any = self.pick(&Element::ALL);
        self.element = self.weighted(&[(3, Element::F32), (2, Element::F64), (5, any)]);
        if self.element == Element::Bool && self.style == Style::Program {
            self.element = Element::F64;
        } else if self.element == Element::Bool {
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
            self.shared_dimensions.push(dimension);
        }
    }

    /// Adds one to three statements that write outputs. Returns `None` if the evaluator refuses twelve tries at one.
    fn kernel(mut self) -> Option<(Case, Expected)> {
        let steps = if matches!(self.style, Style::Product | Style::Large | Style::Program) {
            1
        } else {
            self.weighted(&[(14, 1), (5, 2), (1, 3)])
        };
        let mut expected = None;
        for _ in 0..steps {
            let before = self.case.clone();
            let attempt = |_| {
                (self.case, self.unread) = (before.clone(), None);
                self.add_output_statement();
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

    /// Returns a new index whose loop, nested in the loops over `outer`, stays within `max_points`.
    fn index_inside(&mut self, outer: &[Id]) -> Id {
        let span: usize = outer.iter().map(|&index| self.case.extent(index).max(1)).product();
        let mut fitting = self.shared_dimensions.clone();
        fitting.retain(|&dimension| span * self.case.size(dimension) <= self.max_points);
        let dimension = if fitting.is_empty() { self.dimension(2) } else { self.pick(&fitting) };
        self.index_over(dimension)
    }

    fn indices_inside(&mut self, outer: &[Id], count: usize) -> Vec<Id> {
        let mut nest = outer.to_vec();
        for _ in 0..count {
            let index = self.index_inside(&nest);
            nest.push(index);
        }
        nest.split_off(outer.len())
    }

    /// Returns an element type that a statement which computes in `kind` can read without a cast.
    fn element_up_to(&mut self, kind: ElementKind) -> Element {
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
