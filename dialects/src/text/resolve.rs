//! Turns a syntax tree into a function. It looks up the names of values and operations, and gives attributes their
//! types.

use rustc_hash::FxHashMap;

use super::attribute::AttributeReader;
use super::lexer::NameSyntax;
use super::syntax::{FunctionSyntax, OpSyntax, RegionSyntax};
use crate::{Builder, Diagnostic, Function, FunctionAttributes, OpKind, Opcode, Value, Values};

pub fn function(syntax: &FunctionSyntax) -> Result<Function, Diagnostic> {
    if syntax.keyword.text != "func" {
        return Err(Diagnostic::new(syntax.keyword.span, format!("unexpected `{}`", syntax.keyword.text))
            .help("expected `func`"));
    }
    let mut resolver = Resolver { builder: Builder::new(syntax.name.text), visible: FxHashMap::default() };
    let results = resolver.region(&syntax.body)?;
    let mut function = resolver.builder.finish(&results);
    let owner = (&*format!("@{}", syntax.name.text), syntax.name.span);
    function.attributes =
        AttributeReader::read_all(&syntax.attributes, FunctionAttributes::KEYS, owner, FunctionAttributes::read)?;
    function.location = syntax.name.span;
    Ok(function)
}

struct Resolver<'s> {
    builder: Builder,
    /// The values that are in scope, by name.
    visible: FxHashMap<&'s str, Value>,
}

impl<'s> Resolver<'s> {
    fn define(&mut self, name: NameSyntax<'s>, value: Value) -> Result<(), Diagnostic> {
        // Keep only what the printer did not make up: it numbers unnamed values, and adds `.N` to a name that is taken.
        let hint = name.text.split('.').next().filter(|hint| hint.starts_with(|c: char| !c.is_ascii_digit()));
        self.builder.set_name(value, hint.map(Into::into));
        match self.visible.insert(name.text, value) {
            Some(_) => Err(Diagnostic::new(name.span, format!("`%{}` is defined twice", name.text))),
            None => Ok(()),
        }
    }

    fn uses(&self, names: &[NameSyntax]) -> Result<Values, Diagnostic> {
        let undefined = |name: &NameSyntax| Diagnostic::new(name.span, format!("`%{}` is not defined here", name.text));
        names.iter().map(|name| self.visible.get(name.text).copied().ok_or_else(|| undefined(name))).collect()
    }

    /// Builds `region` into the builder's current region, and returns what it yields.
    fn region(&mut self, region: &RegionSyntax<'s>) -> Result<Values, Diagnostic> {
        for (name, ty) in &region.params {
            let param = self.builder.param(ty.clone());
            self.define(*name, param)?;
        }
        let is_yield = |op: &OpSyntax| {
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

    fn op(&mut self, op: &OpSyntax<'s>) -> Result<(), Diagnostic> {
        let NameSyntax { text, span } = op.name;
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
        let kind = AttributeReader::read_all(&op.attributes, opcode.keys(), (text, span), |reader| {
            OpKind::read(opcode, reader)
        })?;
        let results = self.builder.append(kind, &operands, &regions, &op.types);
        op.results.iter().zip(results).try_for_each(|(name, value)| self.define(*name, value))
    }
}
