//! Checks that any text either compiles as a kernel or gives an error that can be printed.

#![no_main]

use sparsec::{Kernel, Options, Target};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Kernel::compile_with(text, &Options::new().target(Target::Interpreter).threads(1)) {
        Ok(kernel) => drop(format!("{kernel:?}")),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
