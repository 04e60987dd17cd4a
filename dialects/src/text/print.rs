//! Prints the IR in the form that the parser reads. Values keep their names where they have any, and are otherwise
//! numbered.

use std::fmt;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::attribute::{AttributeValue, AttributeWriter, set_to_syntax};
use crate::{CoordinateSet, Function, Immediate, Module, OpData, Opcode, Region, Value};

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = |position| if position > 0 { "\n" } else { "" };
        self.functions
            .iter()
            .enumerate()
            .try_for_each(|(position, function)| write!(f, "{}{function}", separator(position)))
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer =
            Printer { function: self, names: SecondaryMap::new(), taken: FxHashMap::default(), unnamed_count: 0 };
        let mut attributes = AttributeWriter::default();
        self.attributes.write(&mut attributes);
        write!(f, "func @{}({}){attributes} ", self.name, printer.params(self.body))?;
        printer.block(f, self.body, 0)?;
        writeln!(f)
    }
}

impl fmt::Display for Immediate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_syntax().fmt(f)
    }
}

impl fmt::Display for CoordinateSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        set_to_syntax(self).fmt(f)
    }
}

struct Printer<'a> {
    function: &'a Function,
    names: SecondaryMap<Value, String>,
    /// How many values have had each name.
    taken: FxHashMap<String, usize>,
    unnamed_count: usize,
}

impl Printer<'_> {
    /// Chooses a unique name for `value`, and returns it. A constant such as 4 is called `%c4`.
    fn define(&mut self, value: Value) -> &str {
        let data = &self.function[value];
        let is_constant = self.function.defined_by(value, Opcode::Const).is_some();
        let hint = match self.function.integer_constant(value) {
            Some(constant) if constant >= 0 => Some(format!("c{constant}")),
            _ => data.name.as_deref().filter(|_| !is_constant).map(String::from),
        };
        self.names[value] = match hint {
            Some(hint) => match self.taken.entry(hint.clone()).and_modify(|count| *count += 1).or_default() {
                0 => format!("%{hint}"),
                count => format!("%{hint}.{count}"),
            },
            None => {
                self.unnamed_count += 1;
                format!("%{}", self.unnamed_count - 1)
            }
        };
        &self.names[value]
    }

    fn list(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.names[value].as_str()).collect::<Vec<_>>().join(", ")
    }

    fn params(&mut self, region: Region) -> String {
        let function = self.function;
        let param = |&value: &Value| format!("{}: {}", self.define(value), function.ty(value));
        function[region].params.iter().map(param).collect::<Vec<_>>().join(", ")
    }

    fn block(&mut self, f: &mut fmt::Formatter<'_>, region: Region, indent: usize) -> fmt::Result {
        let function = self.function;
        writeln!(f, "{{")?;
        function[region].ops.iter().try_for_each(|&op| self.op(f, &function[op], indent + 2))?;
        if !function[region].yields.is_empty() {
            writeln!(f, "{:indent$}  yield {}", "", self.list(&function[region].yields))?;
        }
        write!(f, "{:indent$}}}", "")
    }

    fn op(&mut self, f: &mut fmt::Formatter<'_>, op: &OpData, indent: usize) -> fmt::Result {
        write!(f, "{:indent$}", "")?;
        if !op.results.is_empty() {
            op.results.iter().for_each(|&result| _ = self.define(result));
            write!(f, "{} = ", self.list(&op.results))?;
        }
        f.write_str(op.opcode.name())?;
        if !op.operands.is_empty() {
            write!(f, " {}", self.list(&op.operands))?;
        }
        let mut attributes = AttributeWriter::default();
        op.kind.write(&mut attributes);
        write!(f, "{attributes}")?;
        for (position, &result) in op.results.iter().enumerate() {
            write!(f, "{}{}", if position > 0 { ", " } else { " : " }, self.function.ty(result))?;
        }
        for &region in &op.regions {
            if !self.function[region].params.is_empty() {
                write!(f, " ({})", self.params(region))?;
            }
            f.write_str(" ")?;
            self.block(f, region, indent)?;
        }
        writeln!(f)
    }
}
