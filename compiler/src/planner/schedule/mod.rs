//! What a schedule is: the loops of one statement, and the questions that the search and the cost model both ask of them.

pub mod lanes;
