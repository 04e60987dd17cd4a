//! Writes a kernel's body: its statements, with their declarations, and the loops around them.

use std::collections::BTreeSet;

use super::source::constant_name;
use super::{Case, Expr, Function, Id, Loop, Notation, Op, Role, Statement, whole_array};

/// Replaces each word `name` in `text` by `value`.
fn substitute(text: &str, name: &str, value: &str) -> String {
    let words = text.split_inclusive(|letter: char| !letter.is_alphanumeric());
    let replace = |word: &str| match word.strip_prefix(name) {
        Some(rest) if !rest.starts_with(char::is_alphanumeric) => format!("{value}{rest}"),
        _ => word.into(),
    };
    words.map(replace).collect()
}

impl Case {
    /// Returns the lines between the kernel's braces, or `None` if a statement cannot be written in its notation.
    pub(super) fn body_text(&self) -> Option<String> {
        let (mut text, mut open, mut inlined) = (String::new(), Vec::new(), Vec::new());
        let mut push = |depth: usize, line: &str| text += &format!("{}{line}\n", "    ".repeat(depth + 1));
        for (position, statement) in self.statements.iter().enumerate() {
            while !statement.within.starts_with(&open) {
                open.pop();
                push(open.len(), "}");
            }
            for &entered in &statement.within[open.len()..] {
                push(open.len(), &self.loop_head(entered)?);
                open.push(entered);
            }
            match self.tensors[statement.target].role {
                Role::Inline => inlined.push((statement.target, self.right_side(position, statement)?)),
                _ => self.statement_lines(position, statement)?.iter().for_each(|line| push(open.len(), line)),
            }
        }
        (0..open.len()).rev().for_each(|depth| push(depth, "}"));
        Some(
            inlined.iter().rfold(text, |text, (id, value)| substitute(&text, &format!("t{id}"), &format!("({value})"))),
        )
    }

    fn loop_head(&self, id: Id) -> Option<String> {
        Some(match &self.loops[id] {
            Loop::While(condition) => format!("while {} {{", self.expr_text(condition, None)?),
            Loop::For { counter, bounds: [first, end] } => {
                let is_used = self.with_roles(&[Role::Counter]).contains(counter);
                let name = if is_used { format!("t{counter}") } else { "_".into() };
                format!("for {name} in {}..{} {{", self.expr_text(first, None)?, self.expr_text(end, None)?)
            }
        })
    }

    fn right_side(&self, position: usize, statement: &Statement) -> Option<String> {
        match &statement.value {
            Expr::Call(Function::TopK { .. }, _) if self.tensors[statement.target].role == Role::Inline => None,
            Expr::Call(function, operands) => Some(self.call_text(function, operands)),
            _ if statement.is_whole_array() => whole_array::text(self, statement),
            _ if statement.slice.is_some() || self.tensors[statement.target].role == Role::Inline => None,
            _ if statement.tensors_read().any(|tensor| self.tensors[tensor].role == Role::Inline) => None,
            value => self.expr_text(value, (statement.notation == Notation::NamedConstants).then_some(position)),
        }
    }

    fn statement_lines(&self, position: usize, statement: &Statement) -> Option<Vec<String>> {
        let definition = |part: &Expr| match part {
            Expr::Literal(value) if statement.notation == Notation::NamedConstants => {
                Some(format!("let {} = {value}", constant_name(position, *value)))
            }
            _ => None,
        };
        let mut lines = Vec::from_iter(BTreeSet::from_iter(statement.value.parts().into_iter().filter_map(definition)));
        let (id, target) = (statement.target, &self.tensors[statement.target]);
        let left = match (&statement.value, &statement.slice) {
            (Expr::Call(Function::TopK { gives_indices: true, .. }, _), _) => format!("unused{id}, t{id}"),
            (Expr::Call(Function::TopK { .. }, _), _) => format!("t{id}, unused{id}"),
            (_, Some(selectors)) => self.slice_text(id, selectors),
            _ if statement.is_whole_array() => format!("t{id}"),
            _ => self.element_text(id, &statement.place)?,
        };
        let is_first = self.statements[..position].iter().all(|earlier| earlier.target != id);
        let is_plain = statement.update.is_none() && statement.covers_its_target() && statement.scan.is_none();
        let left = match target.role {
            Role::Let => format!("let {left}"),
            Role::UntypedVar if is_first => is_plain.then(|| format!("var {left}"))?,
            Role::Var if is_first && is_plain && !left.contains('[') => format!("var {}", self.declaration(id)),
            // A declaration with a type takes no subscripts.
            Role::Var if is_first => {
                lines.push(format!("var {} = {}", self.declaration(id), target.format.fill_value));
                left
            }
            _ => left,
        };
        let scan = match statement.scan {
            Some(_) if statement.is_whole_array() => return None,
            Some(scan) => format!("scan i{}{}: ", scan.index, if scan.is_reversed { " reversed" } else { "" }),
            None => String::new(),
        };
        let sign = match statement.update {
            None => "=",
            Some(Op::Add) => "+=",
            Some(Op::Sub) => "-=",
            Some(Op::Min) => "min=",
            Some(_) => "max=",
        };
        lines.push(format!("{scan}{left} {sign} {}", self.right_side(position, statement)?));
        Some(lines)
    }
}
