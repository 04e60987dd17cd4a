//! A kernel's symbol table, which gives each operand a slot, and PTX's rules for which operands fit which types.

use std::collections::HashMap;

use super::tokens::PtxTokens;
use super::{
    AddressOperand, IsaType, IsaTypeKind, RegisterSlot, SPECIAL_REGISTERS, StateSpace, TypedRegister, invalid,
};
use crate::error::{CuResultCode, Result};
use crate::memory::GARBAGE;

#[derive(Clone, Copy)]
enum KernelSymbol {
    TypedRegister(TypedRegister),
    Parameter(TypedRegister),
    Shared { address: u64 },
}

/// How a register's width must compare with the instruction's type. Only `ld`, `st` and `cvt` accept a wider register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WidthRule {
    Exact,
    AtLeast,
}

#[derive(Default)]
pub(super) struct KernelSymbols {
    symbols: HashMap<String, KernelSymbol>,
    constants: HashMap<u64, RegisterSlot>,
    slots: Vec<u64>,
    label_indices: HashMap<String, usize>,
    labels: Vec<Option<usize>>,
}

fn fits(register: IsaType, wanted: IsaType, width: WidthRule) -> bool {
    let is_integer = |ty: IsaType| matches!(ty.kind, IsaTypeKind::Signed | IsaTypeKind::Unsigned);
    let kinds = register.kind == wanted.kind || (is_integer(register) && is_integer(wanted));
    let untyped = register.kind == IsaTypeKind::Bits || wanted.kind == IsaTypeKind::Bits;
    let may_be_wider = width == WidthRule::AtLeast && (untyped || !wanted.is_float());
    (kinds || untyped) && (register.bits == wanted.bits || (may_be_wider && register.bits > wanted.bits))
}

impl KernelSymbols {
    pub fn new() -> KernelSymbols {
        KernelSymbols { slots: vec![0; SPECIAL_REGISTERS.len()], ..KernelSymbols::default() }
    }

    fn declare(&mut self, name: &str, symbol: KernelSymbol) -> Result<()> {
        match self.symbols.insert(name.to_owned(), symbol) {
            Some(_) => invalid(format!("`{name}` is declared twice")),
            None => Ok(()),
        }
    }

    /// Allocates a register, which starts out holding garbage.
    fn new_register(&mut self, ty: IsaType) -> TypedRegister {
        self.slots.push(u64::from_le_bytes([GARBAGE; 8]) & ty.mask());
        TypedRegister { slot: self.slots.len() - 1, ty }
    }

    pub fn declare_register(&mut self, name: &str, ty: IsaType) -> Result<()> {
        let register = self.new_register(ty);
        self.declare(name, KernelSymbol::TypedRegister(register))
    }

    pub fn declare_parameter(&mut self, name: &str, ty: IsaType) -> Result<()> {
        let register = self.new_register(ty);
        self.declare(name, KernelSymbol::Parameter(register))
    }

    pub fn declare_shared(&mut self, name: &str, address: u64) -> Result<()> {
        self.declare(name, KernelSymbol::Shared { address })
    }

    pub fn constant(&mut self, value: u64) -> RegisterSlot {
        *self.constants.entry(value).or_insert_with(|| {
            self.slots.push(value);
            self.slots.len() - 1
        })
    }

    pub fn has_constant(&self, value: u64) -> bool {
        self.constants.contains_key(&value)
    }

    pub fn label(&mut self, name: &str) -> usize {
        *self.label_indices.entry(name.to_owned()).or_insert_with(|| {
            self.labels.push(None);
            self.labels.len() - 1
        })
    }

    pub fn place_label(&mut self, name: &str, instruction_index: usize) -> Result<()> {
        let label_index = self.label(name);
        let is_new = self.labels[label_index].replace(instruction_index).is_none() && !self.symbols.contains_key(name);
        CuResultCode::InvalidPtx.unless(is_new, "the label's name is taken")
    }

    /// Returns the initial value of each slot, and the instruction index of each label. Fails if a label is undefined.
    pub fn finish(self) -> Result<(Vec<u64>, Vec<usize>)> {
        match self.label_indices.iter().find(|&(_, &label_index)| self.labels[label_index].is_none()) {
            Some((name, _)) => invalid(format!("the label `{name}` is not defined")),
            None => Ok((self.slots, self.labels.into_iter().flatten().collect())),
        }
    }

    pub fn guard(&self, tokens: &mut PtxTokens) -> Result<Option<(RegisterSlot, bool)>> {
        if !tokens.eat("@") {
            return Ok(None);
        }
        let runs_if = !tokens.eat("!");
        Ok(Some((self.register(tokens, IsaType::PREDICATE, WidthRule::Exact)?.slot, runs_if)))
    }

    pub fn register(&self, tokens: &mut PtxTokens, ty: IsaType, width: WidthRule) -> Result<TypedRegister> {
        let name = tokens.take();
        match self.symbols.get(name) {
            Some(&KernelSymbol::TypedRegister(register)) if fits(register.ty, ty, width) => Ok(register),
            Some(KernelSymbol::TypedRegister(_)) => invalid(format!("`{name}` has the wrong type")),
            _ => invalid(format!("`{name}` is not a declared register")),
        }
    }

    /// Reads a register or a literal, and returns its slot.
    pub fn source(&mut self, tokens: &mut PtxTokens, ty: IsaType, width: WidthRule) -> Result<RegisterSlot> {
        let word = tokens.peek();
        if !word.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            return Ok(self.register(tokens, ty, width)?.slot);
        }
        let value = match word.split_at_checked(2) {
            Some((prefix @ ("0f" | "0F" | "0d" | "0D"), digits)) => {
                tokens.take();
                let bits = if prefix.ends_with(['f', 'F']) { 32 } else { 64 };
                let suits = fits(IsaType { kind: IsaTypeKind::Float, bits }, ty, WidthRule::Exact)
                    && digits.len() as u32 == bits / 4;
                u64::from_str_radix(digits, 16).ok().filter(|_| suits)
            }
            _ if ty.kind == IsaTypeKind::Predicate => Some(u64::from(tokens.integer()? != 0)),
            _ => Some(tokens.integer()? & ty.mask()).filter(|_| !ty.is_float()),
        };
        value.map_or_else(|| invalid(format!("`{word}` does not suit the type")), |value| Ok(self.constant(value)))
    }

    /// Reads the source of a `mov`, which may also be a special register or the address of a shared variable.
    pub fn mov_source(&mut self, tokens: &mut PtxTokens, ty: IsaType) -> Result<RegisterSlot> {
        let word = tokens.peek();
        let (slot, suits) = match (SPECIAL_REGISTERS.iter().position(|&name| name == word), self.symbols.get(word)) {
            (Some(slot), _) => (slot, ty.bits == 32),
            (_, Some(&KernelSymbol::Shared { address })) => (self.constant(address), ty.bits >= 32),
            _ => return self.source(tokens, ty, WidthRule::Exact),
        };
        tokens.take();
        CuResultCode::InvalidPtx.unless(suits && !ty.is_float(), "the source does not suit the type").map(|()| slot)
    }

    pub fn parameter(&self, tokens: &mut PtxTokens, ty: IsaType) -> Result<RegisterSlot> {
        tokens.expect("[")?;
        match self.symbols.get(tokens.take()) {
            Some(KernelSymbol::Parameter(parameter)) if ty.bits <= parameter.ty.bits => {
                tokens.expect("]").map(|()| parameter.slot)
            }
            _ => invalid("expected a parameter of this size"),
        }
    }

    pub fn address(&mut self, tokens: &mut PtxTokens, space: StateSpace) -> Result<AddressOperand> {
        tokens.expect("[")?;
        let base = match (space, self.symbols.get(tokens.peek())) {
            (StateSpace::Shared, Some(KernelSymbol::Shared { .. })) => {
                TypedRegister { slot: self.mov_source(tokens, IsaType::U32)?, ty: IsaType::U32 }
            }
            (StateSpace::Shared, _) => self.register(tokens, IsaType::U32, WidthRule::AtLeast)?,
            (StateSpace::Global, _) => self.register(tokens, IsaType::U64, WidthRule::Exact)?,
        };
        let offset = if tokens.eat("+") { tokens.integer()? } else { 0 };
        CuResultCode::InvalidPtx.unless(i32::try_from(offset as i64).is_ok(), "an offset has 32 bits")?;
        tokens.expect("]")?;
        Ok(AddressOperand { space, base, offset })
    }
}
