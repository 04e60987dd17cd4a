//! Matches directives against the input.

use std::ops::Range;

use super::directive::{Directive, Kind};
use super::pattern::Variables;
use crate::failure::{Failure, Result};

const LINES_BEFORE: usize = 4;
const LINES_AFTER: usize = 12;

/// Checks `input` against `directives`. Each LABEL is found first, so that the directives before it cannot match past
/// it.
pub fn scan(directives: &[Directive], input: &str) -> Result<()> {
    let mut scanner = Scanner { input, variables: Variables::new() };
    let mut start = 0;
    for block in directives.split_inclusive(|directive| directive.kind == Kind::Label) {
        let end = match block.last() {
            Some(label) if label.kind == Kind::Label => scanner.require(label, start..input.len())?.end,
            _ => input.len(),
        };
        scanner.match_block(block, start..end)?;
        start = end;
    }
    Ok(())
}

struct Scanner<'a> {
    input: &'a str,
    variables: Variables,
}

impl Scanner<'_> {
    fn match_block(&mut self, block: &[Directive], mut region: Range<usize>) -> Result<()> {
        // A group of NOTs is checked once the next directive has matched, since that match ends the text that they
        // apply to.
        let mut nots: &[Directive] = &[];
        for group in block.chunk_by(|left, right| left.kind == right.kind && !left.kind.is_ordered()) {
            let matched = match group[0].kind {
                Kind::Not => {
                    nots = group;
                    continue;
                }
                Kind::Dag => self.match_dags(group, region.clone())?,
                _ => self.match_ordered(&group[0], region.clone())?,
            };
            self.forbid(std::mem::take(&mut nots), region.start..matched.start)?;
            region.start = matched.end;
        }
        self.forbid(nots, region)
    }

    fn match_ordered(&mut self, directive: &Directive, region: Range<usize>) -> Result<Range<usize>> {
        let mut matched = self.require(directive, region.clone())?;
        if directive.kind == Kind::Empty {
            matched.start = matched.end;
        }
        let line_breaks = self.input[region.start..matched.start].matches('\n').count();
        let misplaced = |wanted| {
            let message = format!("the first match, on line {}, is not on the {wanted}", self.line_of(matched.start));
            Err(self.failure(directive, &message, region.start))
        };
        match directive.kind {
            Kind::Next | Kind::Empty if line_breaks != 1 => return misplaced("next line"),
            Kind::Same if line_breaks != 0 => return misplaced("same line"),
            Kind::Count(count) => {
                for found in 1..count {
                    let too_few = |failure: Failure| failure.with_note(&format!("found {found} of {count}"));
                    matched.end = self.require(directive, matched.end..region.end).map_err(too_few)?.end;
                }
            }
            _ => {}
        }
        Ok(matched)
    }

    /// Gives each DAG its first match that overlaps no earlier DAG's match. Returns the span from the first match to
    /// the last.
    fn match_dags(&mut self, dags: &[Directive], region: Range<usize>) -> Result<Range<usize>> {
        let mut taken: Vec<Range<usize>> = Vec::new();
        for dag in dags {
            let mut matched = self.require(dag, region.clone())?;
            while let Some(other) = taken.iter().find(|other| matched.start < other.end && other.start < matched.end) {
                matched = self.require(dag, other.end..region.end)?;
            }
            taken.insert(taken.partition_point(|other| other.end <= matched.start), matched);
        }
        Ok(taken[0].start..taken[taken.len() - 1].end)
    }

    fn forbid(&mut self, nots: &[Directive], region: Range<usize>) -> Result<()> {
        for not in nots {
            if let Some(matched) = self.find(not, region.clone())? {
                return Err(self.failure(not, "the input has this forbidden text", matched.start));
            }
        }
        Ok(())
    }

    fn require(&mut self, directive: &Directive, region: Range<usize>) -> Result<Range<usize>> {
        self.find(directive, region.clone())?.ok_or_else(|| {
            let message = format!("no match from line {} to {}", self.line_of(region.start), self.line_of(region.end));
            self.failure(directive, &message, region.start)
        })
    }

    fn find(&mut self, directive: &Directive, region: Range<usize>) -> Result<Option<Range<usize>>> {
        match directive.pattern.find(&self.input[region.clone()], &mut self.variables) {
            Ok(found) => Ok(found.map(|found| region.start + found.start..region.start + found.end)),
            Err(message) => Err(self.failure(directive, &message, region.start)),
        }
    }

    fn line_of(&self, offset: usize) -> usize {
        self.input[..offset].matches('\n').count() + 1
    }

    fn failure(&self, directive: &Directive, message: &str, offset: usize) -> Failure {
        let mut report = format!("{}\n{message}\n", directive.text);
        for (name, value) in self.variables.iter().filter(|(name, _)| directive.text.contains(&format!("[[{name}]]"))) {
            report += &format!("with {name} = `{value}`\n");
        }
        let here = self.line_of(offset);
        let shown = here.saturating_sub(LINES_BEFORE)..=here + LINES_AFTER;
        for (line, text) in (1..).zip(self.input.lines()).filter(|(line, _)| shown.contains(line)) {
            report += &format!("{} {line:4} | {text}\n", if line == here { '>' } else { ' ' });
        }
        Failure::at(directive.line, report)
    }
}
