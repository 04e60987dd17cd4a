//! A kernel as C sees it. This depends on the declaration alone, so a header fits an object however that was planned.

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, Part, Scalar};

use crate::exec::call::Signature;

/// What an exported function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Call = 0,
    Prepare = 1,
}

/// One argument of an exported function, with the number of what it stands for in the signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// What `Prepare` makes and `Call` takes.
    Prepared,
    /// A dimension that no parameter has.
    Size(usize),
    Param(usize),
    Result(usize),
    /// A dense `inout`, which changes where it lies.
    Updated {
        param: usize,
        result: usize,
    },
}

impl Action {
    /// The one that an object has asked for. `None` if it has found the header of another signature.
    pub fn from_word(word: u64) -> Option<Action> {
        [Action::Call, Action::Prepare].into_iter().find(|&action| action as u64 == word)
    }

    /// Those that a kernel has.
    pub fn all(signature: &Signature) -> &'static [Action] {
        if signature.statics.is_empty() { &[Action::Call] } else { &[Action::Prepare, Action::Call] }
    }

    pub fn function_name(self, symbol: &str) -> String {
        format!("{symbol}_{}", if self == Action::Call { "call" } else { "prepare" })
    }

    pub fn arguments(self, signature: &Signature) -> Vec<Argument> {
        let Signature { params, results, statics, dimensions, .. } = signature;
        if self == Action::Prepare {
            return statics.iter().copied().map(Argument::Param).chain([Argument::Prepared]).collect();
        }
        let bound: Vec<_> = params.iter().flat_map(|param| &param.ty.shape).flat_map(|size| size.names()).collect();
        let sizes = (0..dimensions.len()).filter(|&number| !bound.contains(&&dimensions[number])).map(Argument::Size);
        let in_place = |result: usize| signature.updated_by(result).filter(|_| results[result].ty.encoding.is_dense());
        let given = (0..params.len()).filter(|&param| !params[param].is_static).map(|param| {
            let result = (0..results.len()).find(|&result| in_place(result) == Some(param));
            result.map_or(Argument::Param(param), |result| Argument::Updated { param, result })
        });
        let made = (0..results.len()).filter(|&result| in_place(result).is_none()).map(Argument::Result);
        statics.first().map(|_| Argument::Prepared).into_iter().chain(sizes).chain(given).chain(made).collect()
    }
}

/// A member of a tensor's struct, with the number of its level. All but the shape take one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Shape,
    /// How many coordinates the level has.
    Count(usize),
    Positions(usize),
    Coordinates(usize),
    Values,
    /// Not zero where the arrays need no checking.
    Trusted,
    /// What keeps a result's arrays alive.
    Owner,
}

impl Field {
    /// The type of an index in C. Wide ones are signed, as other libraries' are.
    pub fn index_type(width: Option<IndexWidth>) -> Scalar {
        match width.expect("a format has a width for each of its arrays") {
            IndexWidth::U32 => Scalar::I32,
            IndexWidth::U64 => Scalar::I64,
            narrow => narrow.scalar(),
        }
    }
}

/// The members of the struct for a format, in order. A first level that is compressed has only one range, which its
/// count gives.
pub fn fields(encoding: &Encoding) -> Vec<Field> {
    let of_level = |(number, level): (usize, &Level)| {
        let is_one_range = number == 0 && level.kind == LevelKind::Compressed;
        [
            level.has_positions().then_some(Field::Count(number)),
            (level.has_positions() && !is_one_range).then_some(Field::Positions(number)),
            level.has_coordinates().then_some(Field::Coordinates(number)),
        ]
    };
    let of_levels = encoding.levels().iter().enumerate().flat_map(of_level).flatten();
    let last: &[Field] =
        if encoding.is_dense() { &[Field::Values] } else { &[Field::Values, Field::Trusted, Field::Owner] };
    [Field::Shape].into_iter().chain(of_levels).chain(last.iter().copied()).collect()
}

/// `declared`, with a width for just those kinds of array that it has. An open one is 32 bits, or 8 within small groups.
pub fn c_encoding(declared: &Encoding) -> Encoding {
    let (levels, mut encoding) = (declared.levels(), declared.clone());
    let is_a_small_group =
        |level: &Level| matches!((level.kind, level.part), (LevelKind::Structured(_), Part::Remainder(..=256)));
    let has_bytes = levels.iter().all(|level| level.is_full() || is_a_small_group(level));
    let usual = if has_bytes { IndexWidth::U8 } else { IndexWidth::U32 };
    encoding.position_width =
        levels.iter().any(Level::has_positions).then(|| declared.position_width.unwrap_or(IndexWidth::U32));
    encoding.coordinate_width = (!declared.is_dense()).then(|| declared.coordinate_width.unwrap_or(usual));
    encoding
}

macro_rules! statuses {
    ($($variant:ident = $code:literal $name:literal $meaning:literal;)*) => {
        /// What an exported function returns.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Status { $($variant = $code,)* }

        impl Status {
            /// Each, with its name in C and its meaning.
            pub const ALL: &[(Status, &str, &str)] = &[$((Status::$variant, $name, $meaning),)*];
        }
    };
}

statuses! {
    Ok = 0 "SPARSEC_OK" "The results are written.";
    BadArgument = 1 "SPARSEC_BAD_ARGUMENT" "A pointer is null or misaligned, or a result overlaps another array.";
    BadShape = 2 "SPARSEC_BAD_SHAPE" "A size is negative or too large, or disagrees with another.";
    BadData = 3 "SPARSEC_BAD_DATA" "The arrays are malformed, or an index is out of range or too wide.";
    OutOfMemory = 4 "SPARSEC_OUT_OF_MEMORY" "The call needs more memory than there is.";
    WrongCpu = 5 "SPARSEC_WRONG_CPU" "This processor lacks instructions that the object uses.";
    Internal = 6 "SPARSEC_INTERNAL_ERROR" "A fault in sparsec itself.";
}
