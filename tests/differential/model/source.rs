//! Writes a case as `.sparse` source text.

use super::{Case, Dimension, Expr, GatherMode, Id, Op, Role, Subscript};

pub fn comma_separated(items: impl IntoIterator<Item = String>) -> String {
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
            Op::DropZeros => return format!("drop_zeros({})", operands[0]),
            Op::Cast(element) => return format!("{}({})", element.name(), operands[0]),
            function => return format!("{}({})", format!("{function:?}").to_lowercase(), operands.join(", ")),
        };
        format!("({} {symbol} {})", operands[0], operands[1])
    }
}

pub fn constant_name(statement: usize, value: f64) -> String {
    format!("c{statement}_{value}").replace('.', "_")
}

impl Case {
    /// Returns the kernel's source, or `None` if a statement cannot be written in its notation.
    pub fn source(&self) -> Option<String> {
        let mut text = String::new();
        for tensor in self.with_roles(&[Role::Param, Role::Inout, Role::Result, Role::Var]) {
            let format = &self.tensors[tensor].format;
            if format.short_text().is_none() {
                text += &format!("format layout{tensor} = {}\n", format.text());
            }
        }
        let declared = |tensors: Vec<Id>| comma_separated(tensors.into_iter().map(|tensor| self.declaration(tensor)));
        text += &format!("kernel generated({})", declared(self.inputs()));
        let results = declared(self.with_roles(&[Role::Result]));
        text += &if results.is_empty() { " {\n".into() } else { format!(" -> ({results}) {{\n") };
        Some(text + &self.body_text()? + "}\n")
    }

    pub fn dimension_text(&self, dimension: Id) -> String {
        match self.dimensions[dimension] {
            Dimension::Named(_) | Dimension::Inferred(_) => format!("D{dimension}"),
            Dimension::Literal(size) => size.to_string(),
            Dimension::Windows { input, window, stride } => {
                format!("({} - {}) / {stride} + 1", self.dimension_text(input), self.dimension_text(window))
            }
            Dimension::Spread { base, factor } => format!("{factor} * {} + 1", self.dimension_text(base)),
        }
    }

    pub(super) fn declaration(&self, id: Id) -> String {
        let tensor = &self.tensors[id];
        // `static` does not change a kernel's results, so an arbitrary third of the parameters get it.
        let keyword = match tensor.role {
            Role::Inout => "inout ",
            Role::Param if (id + self.tensors.len()).is_multiple_of(3) => "static ",
            _ => "",
        };
        let sizes = comma_separated(tensor.dimensions.iter().map(|&dimension| self.dimension_text(dimension)));
        let shape = if sizes.is_empty() { sizes } else { format!("[{sizes}]") };
        let format = match tensor.format.short_text() {
            Some("dense") => String::new(),
            Some(name) => format!(" {name}"),
            None => format!(" layout{id}"),
        };
        format!("{keyword}t{id}: {}{shape}{format}", tensor.element.name())
    }

    pub(super) fn element_text(&self, tensor: Id, subscripts: &[Subscript]) -> Option<String> {
        let texts: Vec<String> =
            subscripts.iter().map(|subscript| self.subscript_text(subscript)).collect::<Option<_>>()?;
        Some(if texts.is_empty() { format!("t{tensor}") } else { format!("t{tensor}[{}]", comma_separated(texts)) })
    }

    fn subscript_text(&self, subscript: &Subscript) -> Option<String> {
        match subscript {
            Subscript::Index(index) => Some(format!("i{index}")),
            Subscript::Gather { ids, at, mode: GatherMode::Strict } if at.is_empty() => Some(format!("t{ids}[]")),
            Subscript::Gather { ids, at, mode: GatherMode::Strict } => self.element_text(*ids, at),
            Subscript::Gather { .. } | Subscript::Broadcast => None,
            Subscript::Affine { terms, size, offset } => {
                let term = |&(weight, index): &(i64, Id)| match weight {
                    1 => format!("i{index}"),
                    -1 => format!("-i{index}"),
                    _ => format!("{weight} * i{index}"),
                };
                let mut parts: Vec<String> = size.iter().map(|&size| self.dimension_text(size)).collect();
                parts.extend(terms.iter().map(term));
                // A lone index is written as `i + 0`, because a bare `i` would have to have the dimension's size.
                if *offset != 0 || parts.is_empty() || matches!(terms[..], [(1, _)]) {
                    parts.push(offset.to_string());
                }
                Some(parts.join(" + ").replace("+ -", "- "))
            }
        }
    }

    /// If the statement names its literals with `let`s, `constants_of` is the statement's position in the kernel.
    pub(super) fn expr_text(&self, expr: &Expr, constants_of: Option<usize>) -> Option<String> {
        let operands: Vec<String> =
            expr.operands().iter().map(|operand| self.expr_text(operand, constants_of)).collect::<Option<_>>()?;
        Some(match expr {
            Expr::Read(tensor, subscripts) => self.element_text(*tensor, subscripts)?,
            Expr::Literal(value) => {
                constants_of.map_or(value.to_string(), |statement_index| constant_name(statement_index, *value))
            }
            Expr::Index(index) => format!("i{index}"),
            Expr::Size(dimension) => self.dimension_text(*dimension),
            Expr::Call(..) => return None,
            Expr::Apply(op, _) => op.text(&operands),
            Expr::Reduce(reduction, indices, _) => {
                let indices = comma_separated(indices.iter().map(|index| format!("i{index}")));
                format!("{}[{indices}]({})", format!("{reduction:?}").to_lowercase(), operands[0])
            }
        })
    }
}
