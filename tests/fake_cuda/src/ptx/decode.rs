//! Reads one instruction: its modifiers, in the order in which the ISA lists them, and then its operands.

use std::collections::VecDeque;

use super::scope::{KernelSymbols, WidthRule};
use super::tokens::PtxTokens;
use super::versions::ModuleHeader;
use super::{
    AddressOperand, AluOperation, Collective, CvtTypes, DecodedAction, IsaType, IsaTypeKind, RegisterSlot, StateSpace,
    invalid,
};
use crate::error::{CuResultCode, Result};

const BITS: &str = "b16 b32 b64";
const INTEGERS: &str = "u16 u32 u64 s16 s32 s64";
const FLOATS: &str = "f32 f64";
const BYTES: &str = "u8 s8";

pub(super) fn instruction(
    word: &str,
    tokens: &mut PtxTokens,
    scope: &mut KernelSymbols,
    header: ModuleHeader,
) -> Result<DecodedAction> {
    let mut modifiers: VecDeque<&str> = word.split('.').collect();
    let name = modifiers.pop_front().unwrap_or_default();
    let mut decoder = Decoder { modifiers, tokens, scope, header, has_operand: false };
    let action = decoder.action(name)?;
    if let Some(modifier) = decoder.modifiers.front() {
        return invalid(format!("unknown modifier `.{modifier}`"));
    }
    tokens.expect(";").map(|()| action)
}

struct Decoder<'a, 'text> {
    modifiers: VecDeque<&'a str>,
    tokens: &'a mut PtxTokens<'text>,
    scope: &'a mut KernelSymbols,
    header: ModuleHeader,
    /// Whether an operand has been read, so that a comma must come before the next.
    has_operand: bool,
}

/// The methods that decode each instruction.
impl Decoder<'_, '_> {
    fn action(&mut self, name: &str) -> Result<DecodedAction> {
        use AluOperation::*;
        match name {
            "mov" => self.mov(),
            "add" => self.arithmetic(Add, 2),
            "sub" => self.arithmetic(Subtract, 2),
            "mul" | "mad" => self.multiply(name == "mad"),
            "fma" => self.rounded(MultiplyAdd, 3),
            "sqrt" => self.rounded(SquareRoot, 1),
            "div" if self.modifiers.len() > 1 => self.rounded(Divide, 2),
            "div" => self.uniform(Divide, &[INTEGERS], 2),
            "rem" => self.uniform(Remainder, &[INTEGERS], 2),
            "neg" => self.uniform(Negate, &["s16 s32 s64", FLOATS], 1),
            "abs" => self.uniform(Absolute, &["s16 s32 s64", FLOATS], 1),
            "min" => self.min_or_max(|keeps_nan| Min { keeps_nan }),
            "max" => self.min_or_max(|keeps_nan| Max { keeps_nan }),
            "and" => self.uniform(And, &["pred", BITS], 2),
            "or" => self.uniform(Or, &["pred", BITS], 2),
            "xor" => self.uniform(Xor, &["pred", BITS], 2),
            "not" => self.uniform(Not, &["pred", BITS], 1),
            "brev" => self.uniform(ReverseBits, &["b32 b64"], 1),
            "shl" => self.ty(&[BITS]).and_then(|ty| self.compute(ShiftLeft, ty, ty, &[ty, IsaType::U32])),
            "shr" => self.ty(&[BITS, INTEGERS]).and_then(|ty| self.compute(ShiftRight, ty, ty, &[ty, IsaType::U32])),
            "clz" => self.ty(&["b32 b64"]).and_then(|ty| self.compute(LeadingZeros, ty, IsaType::U32, &[ty])),
            "popc" => self.ty(&["b32 b64"]).and_then(|ty| self.compute(CountOnes, ty, IsaType::U32, &[ty])),
            "selp" => self
                .ty(&[BITS, INTEGERS, FLOATS])
                .and_then(|ty| self.compute(Select, ty, ty, &[ty, ty, IsaType::PREDICATE])),
            "setp" => self.compare(),
            "cvt" => self.convert(),
            "cvta" => self.expect("to.global").and_then(|()| self.uniform(Move, &["u64"], 1)),
            "ld" if self.eat("param") => self.load_parameter(),
            "ld" => self.load(),
            "st" if self.eat("relaxed") => self.relaxed_store(),
            "st" => self.store(),
            "red" | "atom" => self.atomic(name == "atom"),
            "bra" => Ok(DecodedAction::Branch { label: self.scope.label(self.tokens.name()?) }),
            "ret" => Ok(DecodedAction::Return),
            "bar" => self.barrier().map(DecodedAction::Collective),
            "shfl" => self.shuffle().map(DecodedAction::Collective),
            _ => invalid(format!("unknown instruction `{name}`")),
        }
    }

    /// Reads a destination of type `result`, and one operand for each type in `sources`. Unused operands are the
    /// constant 0.
    fn compute(
        &mut self,
        operation: AluOperation,
        ty: IsaType,
        result: IsaType,
        sources: &[IsaType],
    ) -> Result<DecodedAction> {
        let (to, mut from) = (self.destination(result)?, [self.scope.constant(0); 3]);
        for (slot, &ty) in from.iter_mut().zip(sources) {
            *slot = self.source(ty)?;
        }
        Ok(DecodedAction::Compute { operation, ty, to, from })
    }

    /// Decodes an instruction whose result and `sources` operands all have the same type, which must be one of `types`.
    fn uniform(&mut self, operation: AluOperation, types: &[&str], sources: usize) -> Result<DecodedAction> {
        let ty = self.ty(types)?;
        self.compute(operation, ty, ty, &[ty; 3][..sources])
    }

    /// Decodes a float instruction that must have the rounding modifier `.rn`.
    fn rounded(&mut self, operation: AluOperation, sources: usize) -> Result<DecodedAction> {
        self.expect("rn")?;
        self.uniform(operation, &[FLOATS], sources)
    }

    fn arithmetic(&mut self, operation: AluOperation, sources: usize) -> Result<DecodedAction> {
        let types: &[&str] = if self.eat("rn") { &[FLOATS] } else { &[INTEGERS, FLOATS] };
        self.uniform(operation, types, sources)
    }

    fn multiply(&mut self, adds: bool) -> Result<DecodedAction> {
        let (operation, sources) = if adds { (AluOperation::MultiplyAdd, 3) } else { (AluOperation::Multiply, 2) };
        if self.eat("lo") {
            self.uniform(operation, &[INTEGERS], sources)
        } else if self.eat("wide") {
            let ty = self.ty(&["u16 u32 s16 s32"])?;
            let wide = IsaType { bits: 2 * ty.bits, ..ty };
            self.compute(AluOperation::WideMultiplyAdd, ty, wide, &[ty, ty, wide][..sources])
        } else if adds {
            self.rounded(operation, sources)
        } else {
            self.eat("rn");
            self.uniform(operation, &[FLOATS], sources)
        }
    }

    fn min_or_max(&mut self, operation: fn(bool) -> AluOperation) -> Result<DecodedAction> {
        if self.eat("NaN") {
            self.header.require(70, 80)?;
            return self.uniform(operation(true), &["f32"], 2);
        }
        self.uniform(operation(false), &[INTEGERS, FLOATS], 2)
    }

    fn compare(&mut self) -> Result<DecodedAction> {
        let name = self.modifiers.pop_front().unwrap_or_default();
        let (relation, unordered) = name.strip_suffix('u').map_or((name, false), |relation| (relation, true));
        let answers = match relation {
            "eq" => [false, true, false, unordered],
            "ne" => [true, false, true, unordered],
            "lt" => [true, false, false, unordered],
            "le" => [true, true, false, unordered],
            "gt" => [false, false, true, unordered],
            "ge" => [false, true, true, unordered],
            "num" if !unordered => [true, true, true, false],
            "nan" if !unordered => [false, false, false, true],
            _ => return invalid(format!("unknown comparison `.{name}`")),
        };
        let ty = self.ty(match name {
            "eq" | "ne" => &[BITS, INTEGERS, FLOATS],
            "lt" | "le" | "gt" | "ge" => &[INTEGERS, FLOATS],
            _ => &[FLOATS],
        })?;
        self.compute(AluOperation::Compare(answers), ty, IsaType::PREDICATE, &[ty, ty])
    }

    fn mov(&mut self) -> Result<DecodedAction> {
        let ty = self.ty(&["pred", BITS, INTEGERS, FLOATS])?;
        let part = IsaType { kind: IsaTypeKind::Bits, bits: ty.bits / 2 };
        let splits = ty.kind == IsaTypeKind::Bits && ty.bits >= 32;
        if splits && self.tokens.peek() == "{" {
            let to = self.vector(2, |decoder| decoder.destination(part))?;
            return Ok(DecodedAction::Unpack { part, to, from: self.source(ty)? });
        }
        let to = self.destination(ty)?;
        self.comma()?;
        if splits && self.tokens.peek() == "{" {
            self.has_operand = false;
            return Ok(DecodedAction::Pack {
                bits: part.bits,
                to,
                from: self.vector(2, |decoder| decoder.source(part))?,
            });
        }
        Ok(DecodedAction::Compute {
            operation: AluOperation::Move,
            ty,
            to,
            from: [self.scope.mov_source(self.tokens, ty)?; 3],
        })
    }

    fn convert(&mut self) -> Result<DecodedAction> {
        let rounding = ["rn", "rzi"].into_iter().find(|rounding| self.eat(rounding));
        let (saturates, types) = (self.eat("sat"), [BYTES, INTEGERS, FLOATS, "f16 bf16"]);
        let (to, from) = (self.ty(&types)?, self.ty(&types)?);
        let needed = match (to.is_float(), from.is_float()) {
            (false, false) => None,
            (false, true) => Some("rzi"),
            (true, true) if to.bits >= from.bits => None,
            (true, _) => Some("rn"),
        };
        CuResultCode::InvalidPtx.unless(rounding == needed, "the rounding does not suit the types")?;
        CuResultCode::InvalidPtx.unless(!(saturates && to.is_float()), "`.sat` is known only for integers")?;
        if to.kind == IsaTypeKind::BrainFloat || from.kind == IsaTypeKind::BrainFloat {
            let single = IsaType { kind: IsaTypeKind::Float, bits: 32 };
            CuResultCode::InvalidPtx
                .unless(to == single || from == single, "`bf16` converts only to and from `f32`")?;
            self.header.require(if to == single { 71 } else { 70 }, 80)?;
        }
        let conversion = CvtTypes { to, from, saturates };
        self.comma()?;
        let to = self.scope.register(self.tokens, to, WidthRule::AtLeast)?;
        Ok(DecodedAction::Convert { conversion, to, from: self.wide_source(from)? })
    }

    fn load_parameter(&mut self) -> Result<DecodedAction> {
        let ty = self.ty(&[BITS, INTEGERS, FLOATS])?;
        let to = self.destination(ty)?;
        self.comma()?;
        Ok(DecodedAction::Compute {
            operation: AluOperation::Move,
            ty,
            to,
            from: [self.scope.parameter(self.tokens, ty)?; 3],
        })
    }

    fn load(&mut self) -> Result<DecodedAction> {
        let space = self.space()?;
        let non_coherent = space == StateSpace::Global && self.eat("nc");
        let (count, ty) = self.vector_length_and_type()?;
        let to = self.vector(count, |decoder| {
            decoder.comma().and_then(|()| decoder.scope.register(decoder.tokens, ty, WidthRule::AtLeast))
        })?;
        Ok(DecodedAction::Load { address: self.address(space)?, ty, non_coherent, to })
    }

    fn store(&mut self) -> Result<DecodedAction> {
        let (space, (count, ty)) = (self.space()?, self.vector_length_and_type()?);
        Ok(DecodedAction::Store {
            address: self.address(space)?,
            ty,
            from: self.vector(count, |decoder| decoder.wide_source(ty))?,
        })
    }

    /// Decodes `st.relaxed` as an atomic exchange, since it does not race with other relaxed stores or with atomics.
    fn relaxed_store(&mut self) -> Result<DecodedAction> {
        let ty = self.expect("gpu.global").and_then(|()| self.ty(&["u8 u16 u32 u64"]))?;
        let (address, value) = (self.address(StateSpace::Global)?, self.wide_source(ty)?);
        Ok(DecodedAction::Atomic { address, operation: AluOperation::Exchange, ty, old: None, from: [value; 2] })
    }

    fn atomic(&mut self, returns: bool) -> Result<DecodedAction> {
        let space = self.space()?;
        let (operation, types) = match self.modifiers.pop_front() {
            Some("add") => (AluOperation::Add, "u32 s32 u64 f32 f64"),
            Some("min") => (AluOperation::Min { keeps_nan: false }, "u32 s32 u64 s64"),
            Some("max") => (AluOperation::Max { keeps_nan: false }, "u32 s32 u64 s64"),
            Some("or") => (AluOperation::Or, "b32 b64"),
            Some("cas") if returns => (AluOperation::CompareAndSwap, BITS),
            _ => return invalid("unknown atomic operation"),
        };
        let ty = self.ty(&[types])?;
        let old = returns.then(|| self.destination(ty)).transpose()?;
        let (address, first) = (self.address(space)?, self.source(ty)?);
        let second = if operation == AluOperation::CompareAndSwap { self.source(ty)? } else { first };
        Ok(DecodedAction::Atomic { address, operation, ty, old, from: [first, second] })
    }

    fn barrier(&mut self) -> Result<Collective> {
        let of_warp = self.eat("warp");
        self.expect("sync")?;
        if of_warp {
            return Ok(Collective::WarpBarrier { members: self.source(IsaType::B32)? });
        }
        let number = self.tokens.integer()?;
        CuResultCode::InvalidPtx
            .unless(number < 16, "there are 16 barriers")
            .map(|()| Collective::BlockBarrier { number })
    }

    fn shuffle(&mut self) -> Result<Collective> {
        self.expect("sync.bfly.b32")?;
        let (to, mut next) = (self.destination(IsaType::B32)?, || self.source(IsaType::B32));
        Ok(Collective::Butterfly { to, from: next()?, flip: next()?, limits: next()?, members: next()? })
    }
}

/// The methods that read modifiers and operands.
impl Decoder<'_, '_> {
    fn eat(&mut self, modifier: &str) -> bool {
        self.modifiers.pop_front_if(|next| *next == modifier).is_some()
    }

    fn expect(&mut self, modifiers: &str) -> Result<()> {
        match modifiers.split('.').find(|modifier| !self.eat(modifier)) {
            Some(missing) => invalid(format!("expected the modifier `.{missing}`")),
            None => Ok(()),
        }
    }

    /// Reads a type modifier, which must be in one of these space-separated `lists`.
    fn ty(&mut self, lists: &[&str]) -> Result<IsaType> {
        let name = self.modifiers.pop_front().unwrap_or_default();
        let allowed = lists.iter().flat_map(|list| list.split(' ')).find(|&allowed| allowed == name);
        allowed.and_then(IsaType::named).map_or_else(|| invalid(format!("`.{name}` is not allowed here")), Ok)
    }

    fn space(&mut self) -> Result<StateSpace> {
        if self.eat("shared") { Ok(StateSpace::Shared) } else { self.expect("global").map(|()| StateSpace::Global) }
    }

    /// Reads how many values a load or a store moves, and their type.
    fn vector_length_and_type(&mut self) -> Result<(usize, IsaType)> {
        let count = [(2, "v2"), (4, "v4")].into_iter().find(|(_, name)| self.eat(name)).map_or(1, |(count, _)| count);
        let ty = self.ty(&["b8", BYTES, BITS, INTEGERS, FLOATS])?;
        CuResultCode::InvalidPtx
            .unless(count as u32 * ty.bits <= 128, "a vector has at most 128 bits")
            .map(|()| (count, ty))
    }

    fn comma(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_operand, true) { self.tokens.expect(",") } else { Ok(()) }
    }

    fn destination(&mut self, ty: IsaType) -> Result<RegisterSlot> {
        self.comma()?;
        Ok(self.scope.register(self.tokens, ty, WidthRule::Exact)?.slot)
    }

    fn source(&mut self, ty: IsaType) -> Result<RegisterSlot> {
        self.comma()?;
        self.scope.source(self.tokens, ty, WidthRule::Exact)
    }

    /// Reads a source that may be a wider register than `ty`.
    fn wide_source(&mut self, ty: IsaType) -> Result<RegisterSlot> {
        self.comma()?;
        self.scope.source(self.tokens, ty, WidthRule::AtLeast)
    }

    fn address(&mut self, space: StateSpace) -> Result<AddressOperand> {
        self.comma()?;
        self.scope.address(self.tokens, space)
    }

    /// Reads `count` operands in braces. The braces are optional around a single operand.
    fn vector<T>(&mut self, count: usize, operand: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.comma()?;
        self.has_operand = false;
        let braced = self.tokens.eat("{");
        CuResultCode::InvalidPtx.unless(braced || count == 1, "expected `{`")?;
        let operands = (0..count).map(|_| operand(self)).collect::<Result<_>>()?;
        if braced {
            self.tokens.expect("}")?;
        }
        Ok(operands)
    }
}
