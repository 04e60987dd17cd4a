//! Reads the directives of a module, and of each kernel in it.

use super::scope::KernelSymbols;
use super::tokens::PtxTokens;
use super::versions::ModuleHeader;
use super::{DecodedAction, DecodedInstruction, DecodedKernel, IsaType, SHARED_SPAN, SharedVariable, decode, invalid};
use crate::error::{CuResultCode, Result};
use crate::settings::FakeSettings;

const MAX_SHARED_BYTES: usize = 48 << 10;
const MAX_PARAMETER_BYTES: u32 = 4096;

/// Parses a module into its kernels. An error's `reason` is what the driver writes to the JIT's error log.
pub(crate) fn parse(text: &str, settings: &FakeSettings) -> Result<Vec<DecodedKernel>> {
    let mut tokens = PtxTokens::new(text);
    module(&mut tokens, settings).map_err(|error| {
        let source = text.lines().nth(tokens.line - 1).unwrap_or_default().trim();
        error.code.because(format!("line {}, `{source}`: {}", tokens.line, error.reason))
    })
}

fn module(tokens: &mut PtxTokens, settings: &FakeSettings) -> Result<Vec<DecodedKernel>> {
    let header = ModuleHeader::parse(tokens, settings)?;
    let (mut kernels, mut shared) = (Vec::<DecodedKernel>::new(), Vec::new());
    while !tokens.peek().is_empty() {
        if tokens.eat(".shared") {
            shared.push(shared_variable(tokens)?);
            continue;
        }
        let kernel = kernel(tokens, header, &shared)?;
        CuResultCode::InvalidPtx
            .unless(kernels.iter().all(|other| other.name != kernel.name), "two kernels have one name")?;
        kernels.push(kernel);
    }
    Ok(kernels)
}

#[derive(Clone, Copy)]
struct SharedDeclaration<'a> {
    name: &'a str,
    alignment: usize,
    length: usize,
}

fn shared_variable<'a>(tokens: &mut PtxTokens<'a>) -> Result<SharedDeclaration<'a>> {
    let alignment = if tokens.eat(".align") { tokens.integer()? as usize } else { 1 };
    CuResultCode::InvalidPtx.unless(alignment.is_power_of_two() && alignment <= 1024, "not an alignment")?;
    tokens.expect(".b8")?;
    let name = tokens.name()?;
    tokens.expect("[")?;
    let length = tokens.integer()? as usize;
    CuResultCode::InvalidPtx
        .unless((1..=MAX_SHARED_BYTES).contains(&length), "a shared variable has 1 byte to 48 KiB")?;
    tokens.expect("]")?;
    tokens.expect(";")?;
    Ok(SharedDeclaration { name, alignment, length })
}

fn declared_type(tokens: &mut PtxTokens) -> Result<IsaType> {
    let word = tokens.take();
    word.strip_prefix('.').and_then(IsaType::named).map_or_else(|| invalid(format!("`{word}` is not a type")), Ok)
}

fn parameters(tokens: &mut PtxTokens, scope: &mut KernelSymbols) -> Result<Vec<IsaType>> {
    let mut types = Vec::new();
    tokens.expect("(")?;
    while !tokens.eat(")") {
        if !types.is_empty() {
            tokens.expect(",")?;
        }
        tokens.expect(".param")?;
        let ty = declared_type(tokens)?;
        scope.declare_parameter(tokens.name()?, ty)?;
        types.push(ty);
    }
    let bytes: u32 = types.iter().map(|ty| ty.bits / 8).sum();
    CuResultCode::InvalidPtx.unless(bytes <= MAX_PARAMETER_BYTES, "the parameters take more than 4 KiB")?;
    Ok(types)
}

fn registers(tokens: &mut PtxTokens, scope: &mut KernelSymbols) -> Result<()> {
    let ty = declared_type(tokens)?;
    loop {
        let name = tokens.name()?;
        if tokens.eat("<") {
            (0..tokens.integer()?).try_for_each(|number| scope.declare_register(&format!("{name}{number}"), ty))?;
            tokens.expect(">")?;
        } else {
            scope.declare_register(name, ty)?;
        }
        if !tokens.eat(",") {
            return tokens.expect(";");
        }
    }
}

fn kernel(tokens: &mut PtxTokens, header: ModuleHeader, outer: &[SharedDeclaration]) -> Result<DecodedKernel> {
    tokens.eat(".visible");
    tokens.expect(".entry")?;
    let (name, mut scope) = (tokens.name()?.to_owned(), KernelSymbols::new());
    let parameters = parameters(tokens, &mut scope)?;
    let mut max_threads = u64::MAX;
    if tokens.eat(".maxntid") {
        max_threads = tokens.integer()?;
        while tokens.eat(",") {
            max_threads = max_threads.saturating_mul(tokens.integer()?);
        }
    }
    if tokens.eat(".minnctapersm") {
        tokens.integer()?;
    }

    let (mut shared, mut code) = (Vec::new(), Vec::new());
    let mut share = |scope: &mut KernelSymbols, declared: SharedDeclaration| {
        // The variable gets no more alignment than it declares, so code that assumes more fails.
        let address = (shared.len() + 1) * SHARED_SPAN + declared.alignment;
        shared.push(SharedVariable { address, length: declared.length });
        scope.declare_shared(declared.name, address as u64)
    };
    outer.iter().try_for_each(|&declared| share(&mut scope, declared))?;
    tokens.expect("{")?;
    while !tokens.eat("}") {
        if tokens.eat(".reg") {
            registers(tokens, &mut scope)?;
        } else if tokens.eat(".shared") {
            share(&mut scope, shared_variable(tokens)?)?;
        } else {
            let guard = scope.guard(tokens)?;
            let (word, line) = (tokens.take(), tokens.line);
            if guard.is_none() && tokens.eat(":") {
                scope.place_label(word, code.len())?;
            } else {
                code.push(DecodedInstruction {
                    guard,
                    action: decode::instruction(word, tokens, &mut scope, header)?,
                    line,
                });
            }
        }
    }
    code.push(DecodedInstruction { guard: None, action: DecodedAction::Return, line: tokens.line });

    let used = shared.iter().filter(|variable| scope.has_constant(variable.address as u64));
    let bytes: usize = used.map(|variable| variable.length).sum();
    CuResultCode::InvalidPtx.unless(bytes <= MAX_SHARED_BYTES, "the kernel uses more than 48 KiB of shared memory")?;
    let (slots, labels) = scope.finish()?;
    Ok(DecodedKernel { name, parameters, max_threads, shared, slots, code, labels })
}
