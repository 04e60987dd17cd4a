//! Other tests rely on the GPU interpreter to catch faulty kernels. These tests check that it does, by giving it some.

use sparsec_dialects::{Scalar, parse_module, verify};
use sparsec_runtime::Buffer;
use sparsec_runtime::gpu::{Device, DeviceArray};

use super::{LaunchArgument, LaunchShape, run};

/// Runs `body` on `blocks` blocks of 64 threads. `%x` holds 0 to 63, `%y` has room for 64 values, and `%local` is the
/// thread's index within its block. Returns `%y`, or the fault.
fn interpret(blocks: u32, body: &str) -> Result<Vec<f32>, String> {
    let text = format!(
        "func @k(%thread: index, %x: buffer<f32>, %y: buffer<f32>) [block = 64, inout = [2]] {{
          %zero = arith.const [value = 0] : index
          %half = arith.const [value = 32] : index
          %last = arith.const [value = 63] : index
          %local = arith.and %thread, %last : index
          %mirror = arith.sub %last, %local : index
          %is_low = arith.compare %local, %half [predicate = lt] : bool
          %value = loop.load %x, %local : f32
          %row = gpu.shared [size = 64] : buffer<f32>
          {}
        }}",
        body.replace("; ", "\n")
    );
    let module = parse_module(&text).unwrap();
    verify(&module).unwrap();
    let x = DeviceArray::constant(Device::Interpreted, &Buffer::from_vec((0..64u8).map(f32::from).collect())).unwrap();
    let y = DeviceArray::new(Device::Interpreted, Scalar::F32, 64).unwrap();
    run(
        &module.functions[0],
        LaunchShape { block_count: blocks, block_size: 64 },
        &[x, y.clone()].map(LaunchArgument::Array),
    )
    .map_err(|error| format!("{error:?}"))?;
    Ok(y.read(0..64).unwrap().as_slice().unwrap().to_vec())
}

/// A body that reverses `%x` into `%y` through shared memory, with the code `between` after the stores and before the
/// loads.
fn reverse_through_shared_memory(between: &str) -> String {
    format!("loop.store %value, %row, %local; {between}; %v = loop.load %row, %mirror : f32; loop.store %v, %y, %local")
}

#[test]
fn threads_exchange_values() {
    assert_eq!(interpret(1, &reverse_through_shared_memory("gpu.barrier [threads = 64]")).unwrap()[..2], [63.0, 62.0]);
    let shuffled = interpret(1, "%v = gpu.shuffle %value [xor = 5, threads = 8] : f32; loop.store %v, %y, %local");
    assert_eq!(shuffled.unwrap()[40..43], [45.0, 44.0, 47.0]);
}

#[test]
fn atomics_do_not_race() {
    let body = "loop.store %value, %y, %local; gpu.barrier [threads = 64]; gpu.atomic %value, %y, %zero";
    assert_eq!(interpret(1, body).unwrap()[..2], [2016.0, 1.0]);
}

#[test]
fn each_kind_of_fault_is_caught() {
    let in_a_branch = "loop.if %is_low {; gpu.barrier [threads = 64]; } {; }";
    for (blocks, body, fault) in [
        (1, "loop.store %value, %y, %local [offset = 1]", "thread 63, `loop.store` reaches past a buffer of 64"),
        (1, "%v = loop.load %row, %local [offset = -1] : f32", "from element -1 on"),
        (1, "loop.store %value, %x, %local", "not `inout`"),
        (1, "%v = loop.load %y, %local : f32", "before it is written"),
        (1, "%v = loop.load %x, %local [aligned = 1] : vector<f32, 4>", "not aligned"),
        (1, "loop.store %value, %y, %zero", "races with thread 0"),
        (2, "loop.store %value, %y, %local; gpu.barrier [threads = 64]", "thread 64, `loop.store` races with thread 0"),
        (1, "loop.store %value, %y, %local; gpu.atomic %value, %y, %zero", "races with thread 0"),
        (1, &reverse_through_shared_memory("gpu.barrier [threads = 32]"), "races with thread"),
        (1, in_a_branch, "waits for a thread that has ended"),
    ] {
        let found = interpret(blocks, body).expect_err(body);
        assert!(found.contains(fault), "{body}: {found}");
    }
}
