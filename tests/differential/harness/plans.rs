//! Records the plans that the compiler makes for a kernel, and tells which optimisations they use.
//!
//! A test that passes says nothing about vectors or tiles if no plan had any, so the coverage check counts them.

use std::sync::{Arc, Mutex};

use sparsec_compiler::CompileSettings;
use sparsec_compiler::driver::key::LARGE_FROM_VALUES;
use sparsec_compiler::driver::passes::PassObserver;

use crate::model::{Case, Dimension};
use crate::reference::{Expected, Presence, Table};

/// Collects the text of the IR after each run of the planner.
#[derive(Default)]
pub struct PlanRecorder(Arc<Mutex<String>>);

impl PlanRecorder {
    pub fn observer(&self) -> PassObserver {
        let text = self.0.clone();
        Arc::new(move |pass, module, _| {
            if pass == "plan" {
                *text.lock().unwrap() += &module.to_string();
            }
        })
    }

    pub fn text(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}

/// Whether some argument stores enough values for the call to be planned under the large size classes.
pub fn is_large_call(expected: &Expected, settings: &CompileSettings) -> bool {
    let stored = |table: &Table| table.cells.iter().filter(|cell| cell.presence == Presence::Present).count() as u64;
    expected.inputs.iter().any(|table| stored(table) >= settings.large_from_values.unwrap_or(LARGE_FROM_VALUES))
}

/// Each optimisation that is counted, and whether `plan`, the recorded text for `case`, uses it.
pub fn optimisations(case: &Case, plan: &str) -> [(&'static str, bool); 5] {
    // A size that is compiled in takes the place of its dimension's name. A size of 0 always is, so it does not count.
    let is_compiled_in = |dimension: usize| {
        matches!(case.dimensions[dimension], Dimension::Named(1..)) && !plan.contains(&case.dimension_text(dimension))
    };
    // `vector(d0, 8, 4)` is a tile of four vectors.
    let mut vector_counts =
        plan.split("vector(d").skip(1).filter_map(|rest| rest.split(')').next()?.rsplit(' ').next());
    [
        ("exact-widths", !plan.is_empty() && case.dimensions_of(&case.inputs()).into_iter().any(is_compiled_in)),
        ("vectors", plan.contains("vector(d")),
        ("register-tiles", plan.contains("unroll(d") || vector_counts.any(|count| count != "1")),
        ("cache-tiles", plan.contains("block(d")),
        ("threads", plan.contains("thread(d")),
    ]
}
