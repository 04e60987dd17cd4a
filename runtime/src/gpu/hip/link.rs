//! Links a relocatable object into the shared object that HIP loads, with ROCm's code object manager, comgr.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;

use super::PROCESSOR;
use super::library::{self, Status, call};
use crate::{Error, Result};

/// Each of comgr's objects is a struct of one 64-bit number.
type ComgrHandle = u64;

/// The kinds of data, from `amd_comgr.h`.
const RELOCATABLE: c_int = 7;
const EXECUTABLE: c_int = 8;

/// `AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE`, which version 3 renumbered.
fn link_action(major_version: u32) -> c_int {
    if major_version == 2 { 9 } else { 7 }
}

fn check(status: Result<Status>) -> Result<()> {
    match status? {
        0 => Ok(()),
        status => Err(Error::device(format!("ROCm failed to link a kernel, with status {status}"))),
    }
}

/// The objects of one link, which are 0 until they have been made.
struct LinkObjects<'l> {
    comgr: &'l Library,
    /// The relocatable object and the shared one, and a set to hold each.
    data: [ComgrHandle; 2],
    sets: [ComgrHandle; 2],
    settings: ComgrHandle,
}

impl Drop for LinkObjects<'_> {
    fn drop(&mut self) {
        // SAFETY: each handle came from comgr or is 0, which comgr refuses with a status.
        unsafe {
            _ = self.sets.map(|set| call!(self.comgr, amd_comgr_destroy_data_set(set => ComgrHandle)));
            _ = self.data.map(|data| call!(self.comgr, amd_comgr_release_data(data => ComgrHandle)));
            _ = call!(self.comgr, amd_comgr_destroy_action_info(self.settings => ComgrHandle));
        }
    }
}

pub fn link(object: &[u8]) -> Result<Vec<u8>> {
    static COMGR: OnceLock<Result<(Library, u32)>> = OnceLock::new();
    let (comgr, version) = COMGR.get_or_init(|| library::open("amd_comgr", &[3, 2])).as_ref().map_err(Error::clone)?;
    let mut objects = LinkObjects { comgr, data: [0; 2], sets: [0; 2], settings: 0 };
    let LinkObjects { data: [input, output], sets: [inputs, outputs], settings, .. } = &mut objects;
    let target = CString::new(format!("amdgcn-amd-amdhsa--{PROCESSOR}")).expect("it has no NUL");
    let mut length = 0;
    // SAFETY: the types are those of `amd_comgr.h`. Each handle is made before it is used, each string ends in a NUL,
    // and each buffer is passed with its length.
    unsafe {
        check(call!(comgr, amd_comgr_create_data(RELOCATABLE => c_int, input => *mut ComgrHandle)))?;
        check(
            call!(comgr, amd_comgr_set_data(*input => ComgrHandle, object.len() => usize, object.as_ptr() => *const u8)),
        )?;
        check(call!(comgr, amd_comgr_set_data_name(*input => ComgrHandle, c"kernels.o".as_ptr() => *const c_char)))?;
        check(call!(comgr, amd_comgr_create_data_set(inputs => *mut ComgrHandle)))?;
        check(call!(comgr, amd_comgr_create_data_set(outputs => *mut ComgrHandle)))?;
        check(call!(comgr, amd_comgr_data_set_add(*inputs => ComgrHandle, *input => ComgrHandle)))?;
        check(call!(comgr, amd_comgr_create_action_info(settings => *mut ComgrHandle)))?;
        check(
            call!(comgr, amd_comgr_action_info_set_isa_name(*settings => ComgrHandle, target.as_ptr() => *const c_char)),
        )?;
        check(call!(comgr, amd_comgr_do_action(
            link_action(*version) => c_int, *settings => ComgrHandle, *inputs => ComgrHandle, *outputs => ComgrHandle
        )))?;
        check(call!(comgr, amd_comgr_action_data_get_data(
            *outputs => ComgrHandle, EXECUTABLE => c_int, 0 => usize, output => *mut ComgrHandle
        )))?;
        check(
            call!(comgr, amd_comgr_get_data(*output => ComgrHandle, &mut length => *mut usize, null_mut() => *mut u8)),
        )?;
        let mut linked = vec![0; length];
        check(call!(comgr, amd_comgr_get_data(
            *output => ComgrHandle, &mut length => *mut usize, linked.as_mut_ptr() => *mut u8
        )))?;
        Ok(linked)
    }
}
