//! Prints a flow as pseudocode, for `explain` and ahead of the IR of its sections.

use std::fmt::{self, Display, Formatter};

use super::{Action, Flow, Ranking, Repetition, SectionCall, Slot, Trips};

impl Flow {
    fn names(&self, slots: &[Slot]) -> String {
        Vec::from_iter(slots.iter().map(|&slot| &*self.slots[slot])).join(", ")
    }

    fn call_text(&self, SectionCall { section, inputs, outputs, .. }: &SectionCall) -> String {
        let assigned = if outputs.is_empty() { String::new() } else { format!("{} = ", self.names(outputs)) };
        format!("{assigned}section {section} ({})", self.names(inputs))
    }

    /// The lines of `action`, without indentation of their own.
    fn lines(&self, action: &Action) -> Vec<String> {
        let (name, indented) = (|slot: &Slot| &self.slots[*slot], |line: String| format!("  {line}"));
        match action {
            Action::Call(call) => vec![self.call_text(call)],
            Action::PushOrPull { frontier, push, pull, .. } => vec![
                format!("if few elements of {} are true, push", name(frontier)),
                indented(self.call_text(push)),
                "else pull".into(),
                indented(self.call_text(pull)),
            ],
            Action::Repeat(Repetition { trips, body, .. }) => {
                let head = match trips {
                    Trips::While(condition) => format!("while {}", name(condition)),
                    Trips::Counted { bounds: [first, end], counter } => {
                        format!(
                            "for {} in {}..{}",
                            counter.as_ref().map_or("_", |slot| name(slot)),
                            name(first),
                            name(end)
                        )
                    }
                };
                [head].into_iter().chain(body.iter().flat_map(|action| self.lines(action)).map(indented)).collect()
            }
            Action::Rank(Ranking { scores, blocks, count, prefers_largest, values, indices }) => {
                let (results, best) =
                    (self.names(&[*values, *indices]), if *prefers_largest { "largest" } else { "least" });
                let ranking = format!("{results} = the {count} {best} in each row of {}", name(scores));
                let Some(blocks) = blocks else { return vec![ranking] };
                let sparse =
                    blocks.sparse.iter().map(|call| format!("or, while few are present, {}", self.call_text(call)));
                let steps = [self.call_text(&blocks.dense)].into_iter().chain(sparse).chain([ranking]);
                [format!("for each block of {}", name(&blocks.listed))].into_iter().chain(steps.map(indented)).collect()
            }
            Action::Nonzero { mask, coordinates, .. } => {
                vec![format!("{} = nonzero({})", name(coordinates), name(mask))]
            }
            Action::Release(_) => Vec::new(),
        }
    }
}

impl Display for Flow {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.actions.iter().flat_map(|action| self.lines(action)).try_for_each(|line| writeln!(f, "{line}"))
    }
}
