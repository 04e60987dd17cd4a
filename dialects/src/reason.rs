//! Why something failed, apart from where. It tells a caller whether to fix the input, shrink it, choose another target
//! or report a bug. Every crate's errors carry one.

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The kernel, the data or the call is wrong.
    Invalid,
    /// The input is past a limit on size, nesting or memory. A smaller one would work.
    Limit,
    /// The input is valid, but the chosen target or file format cannot do it.
    Unsupported,
    /// The target needs a library, a program or a device that is not there, or is too old.
    MissingTarget,
    /// Something outside sparsec failed or stopped the work: a file, a device, another program or an interrupt.
    External,
    /// A bug in sparsec itself.
    Bug,
}
