//! Tests the GPU targets against the CPU, with `tests/fake_cuda` standing in for NVIDIA's driver and for cuSPARSE.

mod api;
mod compare;
mod faults;
mod generated;
mod library;
mod power;
mod stand_in;
#[expect(dead_code, reason = "nothing here needs LLVM")]
#[path = "../support/mod.rs"]
mod support;
