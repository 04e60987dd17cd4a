//! What a plan and a schedule are, and the questions about a schedule that both the search and the cost model ask.
//!
//! A *schedule* is the loops of one statement, outermost first. It is stored in the statement itself, as
//! `Statement::loops` and as the loops of each reduction in the body. Each loop has an index and a `LoopRole`:
//!
//! ```text
//! thread(m, 32)        split m into 32 tasks
//! block(n, 64)         walk n in blocks of 64: a cache tile
//! serial(m)            visit each m
//! vector(n, 8, 4)      visit each n of the block, 4 vectors of 8 lanes at a time
//! ```
//!
//! Each index has exactly one `Visit` loop, which binds it. A *path* is a list of the indices that enclosing loops have
//! bound, outermost first.
//!
//! - `plan` and `candidate` are the data: the planner's result, and one schedule with its cost.
//! - `loops` and `lanes` answer questions, such as whether the loops follow an operand's storage order.
//! - `operand_formats` and `assembly` derive what follows from a schedule without any search: the format in which each
//!   operand must be read, and how a sparse result is put together.

mod assembly;
pub mod candidate;
pub mod lanes;
pub mod loops;
pub mod operand_formats;
pub mod outline;
pub mod plan;
