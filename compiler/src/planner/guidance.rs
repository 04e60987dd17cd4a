//! What a caller may tell the planner: which optimisations to leave out (`--disable`), which loops to use
//! (`--schedule`), and whether to choose at random.
//!
//! These serve testing as much as tuning. Every plan must give the same result, and a random choice runs the plans that
//! the cost model would never pick. Guidance reaches the planner as attributes of the function.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use sparsec_dialects::{Diagnostic, Function, FunctionAttributes};

use super::{Optimisation, Outline, Schedule};

#[derive(Clone, Debug, Default)]
pub struct Guidance {
    pub disabled: Vec<Optimisation>,
    /// The loops that some statements must have.
    pub outlines: Vec<Outline>,
    /// A seed for random noise on every estimate, so that tests meet the plans that would otherwise lose.
    pub shuffle: Option<u64>,
    /// Whether sizes may be far above their estimates, so that each position and coordinate whose width the program
    /// leaves open needs 64 bits.
    pub needs_wide_indices: bool,
}

impl Guidance {
    /// Reads the attributes `disable = ["vectors", ...]`, `schedule = ["y: i, j", ...]`, `shuffle = SEED` and `wide =
    /// 1`.
    pub fn of(function: &Function) -> Result<Guidance, Diagnostic> {
        let attributes = &function.attributes;
        let disabled: Option<_> = attributes.disabled_optimisations.iter().map(|name| name.parse().ok()).collect();
        let malformed =
            || Diagnostic::new(function.location, "`disable` must list the names of optimisations, in quotes");
        Ok(Guidance {
            disabled: disabled.ok_or_else(malformed)?,
            outlines: (attributes.outlines.iter().map(|line| line.parse()).collect::<Result<_, String>>())
                .map_err(|cause| Diagnostic::new(function.location, format!("in `schedule`, {cause}")))?,
            shuffle: attributes.shuffle_seed.map(|seed| seed as u64),
            needs_wide_indices: attributes.needs_wide_indices,
        })
    }

    /// Writes the guidance into `attributes`. Whatever it leaves unset stays as it is there.
    pub fn apply_to(&self, attributes: &mut FunctionAttributes) {
        if !self.disabled.is_empty() {
            attributes.disabled_optimisations = self.disabled.iter().map(|disabled| disabled.name().into()).collect();
        }
        attributes.outlines.extend(self.outlines.iter().map(|outline| outline.to_string().as_str().into()));
        attributes.shuffle_seed = self.shuffle.map(|seed| seed as i64).or(attributes.shuffle_seed);
        attributes.needs_wide_indices |= self.needs_wide_indices;
    }

    /// This guidance, and `schedule` too.
    pub fn with(mut self, schedule: &Schedule) -> Guidance {
        self.disabled.extend(&schedule.disabled);
        Guidance { outlines: schedule.outlines.clone(), ..self }
    }

    pub fn allows(&self, optimisation: Optimisation) -> bool {
        !self.disabled.contains(&optimisation)
    }

    /// The factor by which to multiply a cost: 1, or a random number from 1 to 256 when shuffling.
    pub fn noise(&mut self) -> f64 {
        let Some(state) = &mut self.shuffle else { return 1.0 };
        *state = FxBuildHasher.hash_one((*state, 1u8));
        (f64::from((*state >> 32) as u8) / 32.0).exp2()
    }

    /// Whether to apply an optimisation that a rule says `pays` or not. When shuffling, the answer is random instead.
    pub fn decide(&mut self, pays: bool) -> bool {
        if self.shuffle.is_some() { self.noise() >= 16.0 } else { pays }
    }
}

/// `attributes`, without those that only the planner reads.
pub fn without_guidance(attributes: FunctionAttributes) -> FunctionAttributes {
    FunctionAttributes {
        size_bounds: Vec::new(),
        entry_estimates: Vec::new(),
        longest_rows: Vec::new(),
        longest_columns: Vec::new(),
        regular_params: Vec::new(),
        disabled_optimisations: Vec::new(),
        outlines: Vec::new(),
        lists_alternatives: false,
        shuffle_seed: None,
        needs_wide_indices: false,
        ..attributes
    }
}
