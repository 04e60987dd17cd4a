//! Tests the GPU targets against the CPU, with `tests/fake_cuda` standing in for NVIDIA's driver and for cuSPARSE.

mod api;
mod assembly;
mod compare;
mod faults;
mod functions;
mod generated;
mod library;
mod stand_in;
#[path = "../support/mod.rs"]
mod support;
