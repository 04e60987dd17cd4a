//! What the transforms that change a program's growth share: sizes to judge by, and a record of what they did.
//!
//! They all look for *implicit* values: those with many more points than the data that they are made from, such as `u @
//! v.T` or `a + 1` for a sparse `a`. Storing or visiting all of such a value is what makes a program quadratic.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::tensor::estimates::Estimates;
use crate::tensor::{Expr, Indexed, Program, Statement, Step, TensorVar};

/// A value is implicit once it has this many times the entries of its largest operand. Below that, a dense loop over
/// all of it is about as quick as a sparse one over its operands.
pub const IMPLICIT_FROM: f64 = 4.0;

/// One thing that a transform did, for `explain`.
#[derive(Clone)]
pub struct Note {
    /// The name that `--disable` takes.
    pub transform: &'static str,
    pub tensor: Arc<str>,
    pub action: String,
}

pub struct TransformContext {
    pub estimates: Estimates,
    /// The least [`TransformContext::growth`] that counts as implicit. Tests set it to 0, so that small programs are
    /// transformed.
    threshold: f64,
    /// For each implicit `let`, the entries of the largest tensor that it is made from in the end.
    footprints: FxHashMap<TensorVar, f64>,
    /// The temporaries that a transform added in order that they be stored. Inlining one would undo the transform.
    pub must_store: FxHashSet<TensorVar>,
    pub notes: Vec<Note>,
}

impl TransformContext {
    pub fn new(estimates: Estimates, program: &Program, threshold: f64) -> TransformContext {
        let (footprints, must_store, notes) = Default::default();
        let mut context = TransformContext { estimates, threshold, footprints, must_store, notes };
        program.steps.iter().filter_map(Step::as_statement).for_each(|statement| context.record(statement));
        context
    }

    /// Estimates the size of a statement's result, so that those that read it can be judged.
    pub fn record(&mut self, statement: &Statement) {
        let entries = self.estimates.result_entries(statement);
        self.estimates.set_entries(&statement.result, entries);
        let footprint = self.footprint(&statement.body);
        if entries > self.threshold * footprint {
            self.footprints.insert(statement.result.clone(), footprint);
        }
    }

    /// Whether `tensor` is a temporary or a result that is much larger than what it is made from.
    pub fn is_implicit(&self, tensor: &TensorVar) -> bool {
        self.footprints.contains_key(tensor)
    }

    /// How many points `expr` has for each entry of its largest operand.
    pub fn growth(&self, expr: &Expr) -> f64 {
        self.estimates.points_of(&expr.indices()) / self.footprint(expr)
    }

    pub fn has_implicit_size(&self, expr: &Expr) -> bool {
        self.growth(expr) > self.threshold
    }

    /// Whether visiting this share of a value's points, at scattered places, beats visiting them all.
    pub fn is_small_share(&self, share: f64) -> bool {
        share * self.threshold < 1.0
    }

    pub fn note(&mut self, transform: &'static str, tensor: &TensorVar, action: impl Into<String>) {
        self.notes.push(Note { transform, tensor: tensor.name.clone(), action: action.into() });
    }

    /// The entries of the largest tensor that `expr` reads, looking through implicit ones.
    fn footprint(&self, expr: &Expr) -> f64 {
        let mut largest = 1.0f64;
        expr.walk_accesses(&mut |access, _| {
            let entries = self.footprints.get(&access.tensor).copied();
            largest = largest.max(entries.unwrap_or_else(|| self.estimates.entries(&access.tensor)));
        });
        largest
    }
}
