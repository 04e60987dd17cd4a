//! Prints IR in the form that the parser reads.

use std::fmt;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::{Function, Module, OpData, Opcode, Region, Value};

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = |number| if number > 0 { "\n" } else { "" };
        self.functions
            .iter()
            .enumerate()
            .try_for_each(|(number, function)| write!(f, "{}{function}", separator(number)))
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer =
            Printer { function: self, names: SecondaryMap::new(), taken: FxHashMap::default(), unnamed: 0 };
        write!(f, "func @{}({}){} ", self.name, printer.params(self.body), self.attributes)?;
        printer.block(f, self.body, 0)?;
        writeln!(f)
    }
}

struct Printer<'a> {
    function: &'a Function,
    names: SecondaryMap<Value, String>,
    /// How many values have had each name.
    taken: FxHashMap<String, usize>,
    unnamed: usize,
}

impl Printer<'_> {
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
                self.unnamed += 1;
                format!("%{}", self.unnamed - 1)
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
        write!(f, "{}", op.attributes)?;
        for (number, &result) in op.results.iter().enumerate() {
            write!(f, "{}{}", if number > 0 { ", " } else { " : " }, self.function.ty(result))?;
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
