//! Tests that kernel calls reuse freed blocks. Spare blocks are shared by the whole process, so this file must have
//! only one test.

use std::slice;

use sparsec_runtime::{Allocation, CallContext, ErrorKind};

const MIB: u64 = 1 << 20;

/// Sets every byte to `value`, and returns their address.
fn fill(allocation: &Allocation, value: u8) -> *const u8 {
    // SAFETY: the allocation has this many bytes, and nothing else is using them.
    unsafe { allocation.as_ptr().write_bytes(value, allocation.bytes()) };
    allocation.as_ptr()
}

fn contents(allocation: &Allocation) -> Vec<u8> {
    // SAFETY: the test has written or zeroed every byte.
    unsafe { slice::from_raw_parts(allocation.as_ptr(), allocation.bytes()) }.to_vec()
}

#[test]
fn a_freed_block_serves_the_next_call_and_shows_nothing_of_the_last() {
    let context = CallContext::new(1);
    let fixed = fill(&context.allocate(1, &[MIB], 0, false).unwrap(), 7);
    let short = context.allocate(1, &[0], 0, false).unwrap().as_ptr();
    let grown = fill(&context.grow(short, 1, &[8 * MIB], 0, false).unwrap(), 7);
    drop(context);

    let context = CallContext::new(1);
    let zeroed = context.allocate(1, &[MIB - 8], 0, true).unwrap();
    assert_eq!(zeroed.as_ptr().cast_const(), fixed);
    assert!(contents(&zeroed).iter().all(|&byte| byte == 0));
    assert_eq!(context.grow(fixed, 1, &[2 * MIB], 0, false).unwrap_err().kind, ErrorKind::Internal, "it is shared");

    let short = fill(&context.allocate(1, &[3], 0, false).unwrap(), 1);
    let long = context.grow(short, 1, &[MIB], 0, true).unwrap();
    let expected = [vec![1; 3], vec![0; MIB as usize - 3]].concat();
    assert_eq!(long.as_ptr().cast_const(), grown);
    assert!(contents(&long) == expected);

    let result = long.shrink_to(MIB as usize);
    assert_ne!(result.as_ptr().cast_const(), grown, "a result keeps eight times its size");
    assert!(contents(&result) == expected);
    assert_eq!(result.as_ptr(), result.clone().shrink_to(MIB as usize / 2).as_ptr());
}
