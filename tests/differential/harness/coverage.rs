//! Counts the checked kernels that have each part of the language, and the plans that use each optimisation.
//!
//! Random tests can quietly stop reaching a feature when the generator or the planner changes. The tests assert on
//! these counts, so that such a change fails.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use sparsec_compiler::CompileSettings;

use super::{constructs, plans};
use crate::model::{
    Case, Element, Expr, Id, Notation, Op, Part, Role, Statement, Subscript, flatten_subscripts, indices_in,
};
use crate::reference::{Expected, Presence, Value};

const FORMATS: &str = "dense csr csc dcsr dcsc csf coo bsr nm dia ell declared blocks ragged implicitVal";
const LEVELS: &str = "dense batch compressed loose_compressed padded singleton structured nonunique nonordered";
const OPERATIONS: &str = "add sub mul div neg less lessequal greater greaterequal equal notequal and or not where min max \
                          abs sqrt exp log tanh pow conj stored cast keep dropzeros";
const SYNTAX: &str = "let inout += -= @ .T axis einsum take";
const READS: &str = "literal index size affine repeated gather";

/// What the plans must cover. Each feature must occur in at least one kernel of this many.
const PLANS: [(&str, &str, usize); 11] = [
    ("large plan", "any", 3),
    ("large plan", "exact-widths", 20),
    ("large plan", "vectors", 15),
    ("large plan", "register-tiles", 15),
    ("large plan", "cache-tiles", 200),
    ("large plan", "threads", 50),
    ("small plan", "any", 3),
    ("small plan", "vectors", 15),
    ("small plan", "register-tiles", 15),
    ("small plan", "cache-tiles", 200),
    ("small plan", "threads", 50),
];

#[derive(Default)]
pub struct Coverage {
    /// How many kernels were checked or declined.
    pub kernels: usize,
    /// The seed of each declined kernel, with the reason.
    pub declined: Vec<(u64, String)>,
    /// How many checked kernels have each feature, by its group and its name.
    counts: BTreeMap<(&'static str, String), usize>,
    /// How many elements all the results have.
    elements: usize,
    /// How many of those elements may have any value.
    unchecked_values: usize,
    /// How many of those elements may be either stored or absent.
    unchecked_patterns: usize,
}

/// The features of one kernel, each as a group and a name.
#[derive(Default)]
struct Features(BTreeSet<(&'static str, String)>);

impl Features {
    fn add(&mut self, group: &'static str, name: impl ToString) {
        self.0.insert((group, name.to_string()));
    }

    fn add_if(&mut self, group: &'static str, candidates: &[(&str, bool)]) {
        candidates.iter().filter(|(_, occurs)| *occurs).for_each(|(name, _)| self.add(group, name));
    }

    fn add_debug(&mut self, group: &'static str, value: impl fmt::Debug) {
        self.add(group, format!("{value:?}").to_lowercase());
    }

    fn add_tensor(&mut self, case: &Case, tensor: Id, [formats, levels]: [&'static str; 2]) {
        let (format, shape) = (&case.tensors[tensor].format, case.shape(tensor));
        self.add("element", case.tensors[tensor].element.name());
        self.add(formats, format.name.as_deref().and_then(|name| name.split('<').next()).unwrap_or("declared"));
        self.add_if(formats, &[("implicitVal", format.fill_value != 0.0)]);
        for level in &format.levels {
            level.properties.iter().chain([&level.kind_name()]).for_each(|name| self.add(levels, name));
            if let Part::Quotient(block) = level.part {
                self.add_if(formats, &[("blocks", true), ("ragged", !shape[level.axis].is_multiple_of(block))]);
            }
        }
        [format.position_bits, format.coordinate_bits].into_iter().flatten().for_each(|bits| self.add("width", bits));
        let is_large = shape.iter().product::<usize>() >= 32768;
        let has_formula = case.tensors[tensor].dimensions.iter().any(|&dimension| case.is_formula(dimension));
        let is_long = shape.iter().any(|&size| size > 16);
        let sizes = [("0", shape.contains(&0)), ("1", shape.contains(&1)), ("long", is_long), ("large", is_large)];
        self.add_if("size", &sizes);
        self.add_if("size", &[("formula", has_formula), ("huge", case.is_hypersparse)]);
    }

    fn add_subscripts(&mut self, group: &'static str, subscripts: &[Subscript]) {
        for (axis, subscript) in flatten_subscripts(subscripts).into_iter().enumerate() {
            match subscript {
                Subscript::Index(_) => self
                    .add_if(group, &[("repeated", subscripts.iter().take(axis).any(|earlier| earlier == subscript))]),
                Subscript::Affine { .. } => self.add(group, "affine"),
                Subscript::Broadcast => self.add(group, "broadcast"),
                Subscript::Gather { mode, .. } => {
                    self.add(group, if axis < subscripts.len() { "gather" } else { "nested" });
                    self.add_debug("gather mode", mode);
                }
            }
        }
    }

    fn add_statement(&mut self, statement: &Statement) {
        self.add_subscripts("left side", &statement.place);
        let sums_implicitly = !statement.value.free_indices().is_subset(&indices_in(&statement.place));
        self.add_if("reduction", &[("implicit", sums_implicitly)]);
        self.add_if("read", &[("constant", statement.notation == Notation::NamedConstants)]);
        for part in statement.value.parts() {
            match part {
                Expr::Read(_, subscripts) => self.add_subscripts("read", subscripts),
                Expr::Literal(_) => self.add("read", "literal"),
                Expr::Index(_) => self.add("read", "index"),
                Expr::Call(..) => {}
                Expr::Size(_) => self.add("read", "size"),
                Expr::Apply(Op::Cast(_), _) => self.add("operation", "cast"),
                Expr::Apply(op, _) => self.add_debug("operation", op),
                Expr::Reduce(reduction, ..) => self.add_debug("reduction", reduction),
            }
        }
    }
}

impl Coverage {
    pub fn add(&mut self, case: &Case, expected: &Expected) {
        let mut features = Features::default();
        case.inputs()
            .into_iter()
            .for_each(|tensor| features.add_tensor(case, tensor, ["operand format", "operand level"]));
        case.outputs()
            .into_iter()
            .for_each(|tensor| features.add_tensor(case, tensor, ["result format", "result level"]));
        case.statements.iter().for_each(|statement| features.add_statement(statement));
        let source = case.source().unwrap_or_default();
        SYNTAX
            .split(' ')
            .chain([".mT"])
            .filter(|word| source.contains(word))
            .for_each(|word| features.add("syntax", word));
        let reads =
            |role| case.statements.iter().flat_map(Statement::tensors_read).any(|read| case.tensors[read].role == role);
        features.add_if("kernel", &[("let-read", reads(Role::Let)), ("result-read", reads(Role::Result))]);
        features
            .add_if("kernel", &[("several-results", case.outputs().len() > 1), ("error", expected.outputs.is_none())]);
        constructs::of(case, expected).into_iter().for_each(|name| features.add("construct", name));
        self.count(features);
        self.kernels += 1;
        for cell in expected.outputs.iter().flatten().flat_map(|table| &table.cells) {
            self.elements += 1;
            self.unchecked_values += usize::from(matches!(cell.value, Value::Unknown));
            self.unchecked_patterns += usize::from(cell.presence == Presence::Optional);
        }
    }

    pub fn add_declined(&mut self, seed: u64, reason: String) {
        self.kernels += 1;
        self.declined.push((seed, reason));
    }

    /// Counts the optimisations in `plan`, which is the recorded text for a kernel that has already been added.
    pub fn add_plan(&mut self, case: &Case, expected: &Expected, settings: &CompileSettings, plan: &str) {
        let group = if plans::is_large_call(expected, settings) { "large plan" } else { "small plan" };
        let mut features = Features::default();
        features.add_if(group, &[("any", !plan.is_empty())]);
        features.add_if(group, &plans::optimisations(case, plan));
        self.count(features);
    }

    fn count(&mut self, features: Features) {
        for feature in features.0 {
            *self.counts.entry(feature).or_default() += 1;
        }
    }

    /// The features of plans that fewer kernels have than they should.
    pub fn rare_plans(&self) -> Vec<String> {
        let is_rare =
            |&&(group, name, one_in): &&(&'static str, &str, usize)| self.is_rarer_than((group, name), one_in);
        PLANS.iter().filter(is_rare).map(|(group, name, _)| format!("{group} {name}")).collect()
    }

    fn is_rarer_than(&self, (group, name): (&'static str, &str), one_in: usize) -> bool {
        self.counts.get(&(group, name.into())).is_none_or(|count| count * one_in < self.kernels)
    }

    /// The formats, levels, operations and types that occur in no kernel, or in fewer than one of every `one_in`.
    pub fn rare_features(&self, one_in: usize) -> Vec<String> {
        let elements = Element::ALL.map(Element::name).join(" ");
        let required = [
            ("element", &elements[..]),
            ("operand format", FORMATS),
            ("result format", FORMATS),
            ("operand level", LEVELS),
            ("result level", LEVELS),
            ("width", "8 16 32 64"),
            ("operation", OPERATIONS),
            ("reduction", "sum prod min max any all implicit"),
            ("read", READS),
            ("left side", "affine repeated gather"),
            ("syntax", SYNTAX),
        ];
        let features = required.into_iter().flat_map(|(group, names)| names.split(' ').map(move |name| (group, name)));
        let is_rare = |&feature: &(&'static str, &str)| self.is_rarer_than(feature, one_in);
        features.filter(is_rare).map(|(group, name)| format!("{group} {name}")).collect()
    }

    /// The loops, scans and functions of whole arrays that occur in fewer than one kernel of every `one_in`.
    pub fn rare_constructs(&self, one_in: usize) -> Vec<&'static str> {
        constructs::ALL.split_whitespace().filter(|name| self.is_rarer_than(("construct", name), one_in)).collect()
    }

    /// The shares of result elements whose value, and whose presence, could not be checked.
    pub fn unchecked_shares(&self) -> [f64; 2] {
        [self.unchecked_values, self.unchecked_patterns].map(|count| count as f64 / self.elements.max(1) as f64)
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [values, patterns] = self.unchecked_shares().map(|share| 100.0 * share);
        write!(f, "{} kernels, {} result elements; ", self.kernels, self.elements)?;
        write!(f, "{values:.2}% of values and {patterns:.2}% of patterns unchecked")?;
        let (mut current, mut in_line) = ("", 0);
        for (&(group, ref name), count) in &self.counts {
            if group != current || in_line == 6 {
                write!(f, "\n{:15}", if group == current { "" } else { group })?;
                (current, in_line) = (group, 0);
            }
            write!(f, "{:21}", format!(" {name} {count}"))?;
            in_line += 1;
        }
        Ok(())
    }
}
