//! Turns parsed text into a function: names become values, opcodes and attribute keys.

use rustc_hash::FxHashMap;

use super::syntax::{self, Name};
use crate::{Attribute, Attributes, Builder, Diagnostic, Function, Opcode, Value, Values};

/// `docs/ir.md` says what these mean.
const FUNCTION_KEYS: &[&str] = &[
    "sizes",
    "entries",
    "regular",
    "disable",
    "shuffle",
    "wide",
    "static",
    "finite",
    "aligned",
    "inout",
    "destinations",
    "longest_loop",
    "gpu",
    "block",
    "offsets",
    "machine",
    "set",
    "matrix_unit",
    "partials",
];

pub fn function(syntax: &syntax::Function) -> Result<Function, Diagnostic> {
    if syntax.keyword.text != "func" {
        return Err(Diagnostic::new(syntax.keyword.span, format!("unexpected `{}`", syntax.keyword.text))
            .help("expected `func`"));
    }
    let mut resolver = Resolver { builder: Builder::new(syntax.name.text), visible: FxHashMap::default() };
    let results = resolver.region(&syntax.body)?;
    let mut function = resolver.builder.finish(&results);
    function.attributes = attributes(&syntax.attributes, FUNCTION_KEYS)?;
    function.location = syntax.name.span;
    Ok(function)
}

fn attributes(written: &[(Name, Attribute)], keys: &[&'static str]) -> Result<Attributes, Diagnostic> {
    written.iter().try_fold(Attributes::NONE, |attributes, (name, value)| {
        match keys.iter().find(|key| **key == name.text) {
            Some(key) if attributes.get(key).is_some() => {
                Err(Diagnostic::new(name.span, format!("`{key}` is given twice")))
            }
            Some(key) => Ok(attributes.with(key, value.clone())),
            None => Err(Diagnostic::new(name.span, format!("unknown attribute `{}`", name.text)).suggest(
                name.text,
                "attributes",
                keys.iter().copied(),
            )),
        }
    })
}

struct Resolver<'s> {
    builder: Builder,
    visible: FxHashMap<&'s str, Value>,
}

impl<'s> Resolver<'s> {
    fn define(&mut self, name: Name<'s>, value: Value) -> Result<(), Diagnostic> {
        // The printer numbers values afresh, and adds `.N` to a name that is taken.
        let hint = name.text.split('.').next().filter(|hint| hint.starts_with(|c: char| !c.is_ascii_digit()));
        self.builder.set_name(value, hint.map(Into::into));
        match self.visible.insert(name.text, value) {
            Some(_) => Err(Diagnostic::new(name.span, format!("`%{}` is defined twice", name.text))),
            None => Ok(()),
        }
    }

    fn uses(&self, names: &[Name]) -> Result<Values, Diagnostic> {
        let undefined = |name: &Name| Diagnostic::new(name.span, format!("`%{}` is not defined here", name.text));
        names.iter().map(|name| self.visible.get(name.text).copied().ok_or_else(|| undefined(name))).collect()
    }

    /// Fills the open region; returns what it yields.
    fn region(&mut self, region: &syntax::Region<'s>) -> Result<Values, Diagnostic> {
        for (name, ty) in &region.params {
            let param = self.builder.param(ty.clone());
            self.define(*name, param)?;
        }
        let is_yield = |op: &syntax::Op| {
            op.name.text == "yield" && op.results.len() + op.attributes.len() + op.types.len() + op.regions.len() == 0
        };
        let (ops, yields) = match region.ops.split_last() {
            Some((last, ops)) if is_yield(last) => (ops, &last.operands[..]),
            _ => (&region.ops[..], &[][..]),
        };
        ops.iter().try_for_each(|op| self.op(op))?;
        let yields = self.uses(yields)?;
        for name in region.params.iter().map(|(name, _)| name).chain(ops.iter().flat_map(|op| &op.results)) {
            self.visible.remove(name.text);
        }
        Ok(yields)
    }

    fn op(&mut self, op: &syntax::Op<'s>) -> Result<(), Diagnostic> {
        let Name { text, span } = op.name;
        let opcode = Opcode::from_name(text).ok_or_else(|| match text {
            "yield" => Diagnostic::new(span, "`yield` takes only operands, and must come last in its region"),
            _ => Diagnostic::new(span, format!("unknown operation `{text}`")).suggest(
                text,
                "operations",
                Opcode::ALL.iter().map(|opcode| opcode.name()),
            ),
        })?;
        if op.results.len() != op.types.len() {
            return Err(Diagnostic::new(span, format!("{} results have {} types", op.results.len(), op.types.len())));
        }
        let operands = self.uses(&op.operands)?;
        let mut regions = Vec::new();
        for region in &op.regions {
            self.builder.open();
            let yields = self.region(region)?;
            regions.push(self.builder.close(&yields));
        }
        self.builder.location = span;
        let results =
            self.builder.op(opcode, &operands, attributes(&op.attributes, opcode.keys())?, &regions, &op.types);
        op.results.iter().zip(results).try_for_each(|(name, value)| self.define(*name, value))
    }
}
