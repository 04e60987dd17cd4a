//! Tests the stand-in itself, on hand-written PTX.

use super::launch;
use crate::error::{CuResultCode, Result};
use crate::memory::FakeDeviceMemory;
use crate::ptx::parse;
use crate::settings::FakeSettings;

const SETTINGS: FakeSettings =
    FakeSettings { capability: 86, driver: 12080, memory: 0, has_device: true, allows_races: false, ptxas: None };

/// The start of every test kernel. It sets `%rd0` to the address of the array of words, `%r0` to the thread's index,
/// and `%rd1` to the address of that thread's word.
const START: &str = "
    .visible .entry k(.param .u64 p0) .maxntid 64, 1, 1 {
    .reg .pred %p<2>; .reg .b16 %h<2>; .reg .b32 %r<16>; .reg .b64 %rd<4>; .reg .f32 %f<2>; .reg .f64 %fd<2>;
    .shared .align 16 .b8 tile[256];
    ld.param.u64 %rd0, [p0]; cvta.to.global.u64 %rd0, %rd0; mov.u32 %r0, %tid.x; mad.wide.u32 %rd1, %r0, 4, %rd0;";

fn run(body: &str, shape: [u32; 2], words: &[u32]) -> Result<Vec<u32>> {
    let kernels = parse(&format!(".version 8.5 .target sm_80 .address_size 64 {START} {body} }}"), &SETTINGS)?;
    let (mut memory, length) = (FakeDeviceMemory::new(1 << 20), 4 * words.len());
    let address = memory.allocate(length)?;
    memory
        .slice_mut(address, length)?
        .copy_from_slice(words.iter().map(|word| word.to_le_bytes()).collect::<Vec<_>>().as_flattened());
    launch(&kernels[0], shape, &[address], &mut memory)?;
    Ok(memory.slice(address, length)?.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect())
}

#[test]
fn instructions_follow_the_isa_at_the_edges() {
    for (body, expected) in [
        ("shl.b32 %r1, 1, 32;", 0),
        ("shr.s32 %r1, -8, 100;", u32::MAX),
        ("div.s32 %r1, -7, 2;", -3i32 as u32),
        ("mul.wide.s32 %rd2, -1, 2; mov.b64 {%r2, %r1}, %rd2;", u32::MAX),
        ("ld.global.s8 %r1, [%rd0+1];", 0xffff_ff80),
        ("ld.global.v2.u8 {%h0, %h1}, [%rd0]; mov.b32 %r1, {%h1, %h0};", 0x0001_0080),
        ("mov.b32 %r2, 0x1ff; cvt.s32.s8 %r1, %r2;", u32::MAX),
        ("cvt.rzi.s32.f32 %r1, 0f7f800000;", 0x7fff_ffff),
        ("cvt.rzi.s32.f32 %r1, 0f7fc00000;", 0),
        ("cvt.rzi.s32.f64 %r1, 0d7ff8000000000000;", 0x8000_0000),
        // The input is just above a tie, and rounding it to `f32` first would make it an exact tie.
        ("cvt.rn.f16.f64 %h0, 0d3ff0020000000001; cvt.u32.u16 %r1, %h0;", 0x3c01),
        ("min.f32 %r1, 0f7fc00000, 0f3f800000;", 0x3f80_0000),
        ("min.NaN.f32 %r1, 0f7fc00000, 0f3f800000;", 0x7fff_ffff),
        ("min.f32 %r1, 0f00000000, 0f80000000;", 0x8000_0000),
        ("setp.ne.f32 %p0, 0f7fc00000, 0f00000000; selp.u32 %r1, 1, 0, %p0;", 0),
        ("setp.neu.f32 %p0, 0f7fc00000, 0f00000000; selp.u32 %r1, 1, 0, %p0;", 1),
        ("red.global.add.f32 [%rd0], 0f00000001; ld.global.u32 %r1, [%rd0];", 0),
    ] {
        assert_eq!(
            run(&format!("{body} st.global.u32 [%rd0], %r1;"), [1, 1], &[0x8001]).unwrap(),
            [expected],
            "{body}"
        );
    }
}

#[test]
fn threads_wait_for_each_other() {
    let body = "
        mov.u32 %r1, tile; mad.lo.u32 %r2, %r0, 4, %r1; st.shared.u32 [%r2], %r0; bar.sync 0;
        mad.lo.s32 %r2, %r0, -4, %r1; ld.shared.u32 %r3, [%r2+252];
        shfl.sync.bfly.b32 %r3, %r3, 5, 31, -1; st.global.u32 [%rd1], %r3;";
    assert_eq!(run(body, [1, 64], &[0; 64]).unwrap(), Vec::from_iter((0..64).map(|thread| 63 - (thread ^ 5))));
    assert_eq!(
        run(&body.replace("bar.sync 0", "bar.warp.sync -1"), [1, 64], &[0; 64]).unwrap_err().code,
        CuResultCode::LaunchFailed
    );
    assert_eq!(run("red.global.add.u32 [%rd0], 1;", [3, 64], &[0]).unwrap(), [192]);
}

#[test]
fn mistakes_are_found() {
    for (body, code, reason) in [
        ("add.sat.u32 %r1, %r0, 1;", CuResultCode::InvalidPtx, "`.sat`"),
        ("add.u32 %r1, %rd0, 1;", CuResultCode::InvalidPtx, "wrong type"),
        ("min.NaN.f64 %fd0, %fd0, %fd1;", CuResultCode::InvalidPtx, "`.f64`"),
        ("cvt.f32.s32 %f0, %r0;", CuResultCode::InvalidPtx, "rounding"),
        ("bra nowhere;", CuResultCode::InvalidPtx, "nowhere"),
        ("ld.global.u32 %r1, [%rd1+4];", CuResultCode::IllegalAddress, "thread 31"),
        ("ld.shared.u32 %r1, [tile+256];", CuResultCode::IllegalAddress, "shared"),
        ("ld.global.v2.u32 {%r1, %r2}, [%rd1];", CuResultCode::MisalignedAddress, "thread 1,"),
        ("ld.global.nc.u32 %r1, [%rd1]; st.global.u32 [%rd1], 0;", CuResultCode::IllegalAddress, "ld.global.nc"),
        (
            "ld.global.u32 %r1, [%rd1]; add.u32 %r1, %r1, 1; st.global.u32 [%rd1], %r1;",
            CuResultCode::LaunchFailed,
            "block 1",
        ),
        ("bar.warp.sync 0xffff;", CuResultCode::IllegalInstruction, "lacks the caller"),
        ("setp.eq.u32 %p0, %r0, 3; @%p0 bar.sync 0; @!%p0 bar.sync 0;", CuResultCode::IllegalInstruction, "diverged"),
        ("setp.eq.u32 %p0, %r0, 3; @%p0 bar.warp.sync -1; bar.sync 0;", CuResultCode::LaunchTimeout, "deadlock"),
    ] {
        let error = run(body, [2, 32], &[0; 32]).unwrap_err();
        assert!(error.code == code && error.reason.contains(reason), "{body}: {error:?}");
    }
}

#[test]
fn headers_must_suit_the_driver_and_the_gpu() {
    let load = |header| parse(&format!("{header} .address_size 64"), &SETTINGS).err().map(|error| error.code);
    assert_eq!(load(".version 8.7 .target sm_86"), None);
    assert_eq!(load(".version 8.8 .target sm_86"), Some(CuResultCode::UnsupportedPtxVersion));
    assert_eq!(load(".version 7.0 .target sm_86"), Some(CuResultCode::InvalidPtx));
    assert_eq!(load(".version 8.7 .target sm_90"), Some(CuResultCode::InvalidPtx));
}
