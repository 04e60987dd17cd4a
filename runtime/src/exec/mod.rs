//! Running compiled code: how a call passes its tensors, the services that the code calls back, and what object files record.

pub mod call;
pub mod context;
pub mod object;
