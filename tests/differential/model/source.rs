//! A case as `.sparse` text.

use std::collections::BTreeSet;

use super::{Case, Dimension, Expr, Id, Mode, Notation, Op, Role, Statement, Subscript, whole_array};

pub fn joined(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

impl Op {
    pub fn text(self, operands: &[String]) -> String {
        let symbol = match self {
            Op::Add => "+",
            Op::Sub => "-",
            Op::Mul => "*",
            Op::Div => "/",
            Op::Less => "<",
            Op::LessEqual => "<=",
            Op::Greater => ">",
            Op::GreaterEqual => ">=",
            Op::Equal => "==",
            Op::NotEqual => "!=",
            Op::And => "&&",
            Op::Or => "||",
            Op::Neg => return format!("(-{})", operands[0]),
            Op::Not => return format!("(!{})", operands[0]),
            Op::Cast(element) => return format!("{}({})", element.name(), operands[0]),
            function => return format!("{}({})", format!("{function:?}").to_lowercase(), operands.join(", ")),
        };
        format!("({} {symbol} {})", operands[0], operands[1])
    }
}

fn constant_name(statement: usize, value: f64) -> String {
    format!("c{statement}_{value}").replace('.', "_")
}

impl Case {
    /// `None` if a statement cannot be written in its notation.
    pub fn source(&self) -> Option<String> {
        let mut text = String::new();
        for tensor in self.signature() {
            let format = &self.tensors[tensor].format;
            if format.short_text().is_none() {
                text += &format!("format layout{tensor} = {}\n", format.text());
            }
        }
        let declared = |tensors: Vec<Id>| joined(tensors.into_iter().map(|tensor| self.declaration(tensor)));
        text += &format!("kernel generated({})", declared(self.inputs()));
        let results = declared(self.with_roles(&[Role::Result]));
        text += &if results.is_empty() { " {\n".into() } else { format!(" -> ({results}) {{\n") };
        for (number, statement) in self.statements.iter().enumerate() {
            text += &self.statement_text(number, statement)?;
        }
        Some(text + "}\n")
    }

    pub fn dimension_text(&self, dimension: Id) -> String {
        match self.dimensions[dimension] {
            Dimension::Named(_) => format!("D{dimension}"),
            Dimension::Literal(size) => size.to_string(),
            Dimension::Windows { input, window, stride } => {
                format!("({} - {}) / {stride} + 1", self.dimension_text(input), self.dimension_text(window))
            }
            Dimension::Spread { base, factor } => format!("{factor} * {} + 1", self.dimension_text(base)),
        }
    }

    fn declaration(&self, number: Id) -> String {
        let tensor = &self.tensors[number];
        // `static` changes no meaning, so any rule that mixes it in will do.
        let keyword = match tensor.role {
            Role::Inout => "inout ",
            Role::Param if (number + self.tensors.len()).is_multiple_of(3) => "static ",
            _ => "",
        };
        let sizes = joined(tensor.dimensions.iter().map(|&dimension| self.dimension_text(dimension)));
        let shape = if sizes.is_empty() { sizes } else { format!("[{sizes}]") };
        let format = match tensor.format.short_text() {
            Some("dense") => String::new(),
            Some(name) => format!(" {name}"),
            None => format!(" layout{number}"),
        };
        format!("{keyword}t{number}: {}{shape}{format}", tensor.element.name())
    }

    fn statement_text(&self, number: usize, statement: &Statement) -> Option<String> {
        let naming = (statement.notation == Notation::NamedConstants).then_some(number);
        let definition = |part: &Expr| match part {
            Expr::Literal(value) => Some(format!("    let {} = {value}\n", constant_name(naming?, *value))),
            _ => None,
        };
        let definitions: BTreeSet<String> = statement.value.parts().into_iter().filter_map(definition).collect();
        let (left, right) = match statement.is_whole_array() {
            true => (format!("t{}", statement.target), whole_array::text(self, statement)?),
            false => {
                (self.element_text(statement.target, &statement.place)?, self.expr_text(&statement.value, naming)?)
            }
        };
        let keyword = if self.tensors[statement.target].role == Role::Let { "let " } else { "" };
        let sign = statement.update.map_or("=", |op| if op == Op::Add { "+=" } else { "-=" });
        Some(format!("{}    {keyword}{left} {sign} {right}\n", String::from_iter(definitions)))
    }

    fn element_text(&self, tensor: Id, subscripts: &[Subscript]) -> Option<String> {
        let texts: Vec<String> =
            subscripts.iter().map(|subscript| self.subscript_text(subscript)).collect::<Option<_>>()?;
        Some(if texts.is_empty() { format!("t{tensor}") } else { format!("t{tensor}[{}]", joined(texts)) })
    }

    fn subscript_text(&self, subscript: &Subscript) -> Option<String> {
        match subscript {
            Subscript::Index(index) => Some(format!("i{index}")),
            Subscript::Gather { ids, at, mode: Mode::Strict } => self.element_text(*ids, at),
            Subscript::Gather { .. } | Subscript::Broadcast => None,
            Subscript::Affine { terms, size, offset } => {
                let term = |&(weight, index): &(i64, Id)| match weight {
                    1 => format!("i{index}"),
                    -1 => format!("-i{index}"),
                    _ => format!("{weight} * i{index}"),
                };
                let mut parts: Vec<String> = size.iter().map(|&size| self.dimension_text(size)).collect();
                parts.extend(terms.iter().map(term));
                // An index by itself would have to span the dimension.
                if *offset != 0 || parts.is_empty() || matches!(terms[..], [(1, _)]) {
                    parts.push(offset.to_string());
                }
                Some(parts.join(" + ").replace("+ -", "- "))
            }
        }
    }

    /// `naming` is the number of the statement, if it names its literals.
    fn expr_text(&self, expr: &Expr, naming: Option<usize>) -> Option<String> {
        let operands: Vec<String> =
            expr.operands().iter().map(|operand| self.expr_text(operand, naming)).collect::<Option<_>>()?;
        Some(match expr {
            Expr::Read(tensor, subscripts) => self.element_text(*tensor, subscripts)?,
            Expr::Literal(value) => naming.map_or(value.to_string(), |number| constant_name(number, *value)),
            Expr::Index(index) => format!("i{index}"),
            Expr::Size(dimension) => self.dimension_text(*dimension),
            Expr::Apply(op, _) => op.text(&operands),
            Expr::Reduce(reduction, indices, _) => {
                let indices = joined(indices.iter().map(|index| format!("i{index}")));
                format!("{}[{indices}]({})", format!("{reduction:?}").to_lowercase(), operands[0])
            }
        })
    }
}
