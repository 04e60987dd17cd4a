//! Other tests rely on the interpreter to catch faulty code. These tests check that it does, by giving it some.

use sparsec_compiler::backend::Backend;
use sparsec_dialects::{parse_module, verify};
use sparsec_runtime::CallContext;
use sparsec_runtime::exec::call::Code;

/// Runs `body` with an argument `%x` and a result `%y`, each of two elements. Returns the result, or the fault.
fn interpret(body: &str) -> Result<[f32; 2], String> {
    let text = format!(
        "func @f(%x: buffer<f32>, %y: buffer<f32>) [destinations = 1] {{
          %zero = arith.const [value = 0] : index
          %two = arith.const [value = 2] : index
          %first = loop.load %x, %zero : f32
          {}
        }}
        func @disjoint(%task: index, %value: f32, %y: buffer<f32>) {{
          loop.store %value, %y, %task
        }}
        func @shared(%task: index, %value: f32, %y: buffer<f32>, %at: index) {{
          loop.store %value, %y, %at
        }}",
        body.replace("; ", "\n")
    );
    let module = parse_module(&text).unwrap();
    verify(&module).unwrap();
    let (code, x, mut y) = (Backend::Interpreter.compile(module).unwrap(), [3f32, 4.0], [0f32; 2]);
    let mut slots = [x.as_ptr().expose_provenance() as u64, y.as_mut_ptr().expose_provenance() as u64];
    // SAFETY: the slots hold two buffers of the stated lengths, and nothing else uses `y` meanwhile.
    unsafe { code.run(&CallContext::new(1), &mut slots, &[2, 2]) }.map_err(|error| format!("{error:?}"))?;
    Ok(y)
}

#[test]
fn sound_code_runs() {
    assert_eq!(interpret("loop.launch %first, %y [callee = disjoint, tasks = 2]"), Ok([3.0; 2]));
}

#[test]
fn each_kind_of_fault_is_caught() {
    for (body, fault) in [
        ("%v = loop.load %x, %two : f32", "reaches element 2 of a buffer of 2"),
        ("%v = loop.load %x, %zero : vector<f32, 4>", "reaches element 2 of a buffer of 2"),
        ("loop.store %first, %y, %zero [offset = -1]", "reaches element -1"),
        ("loop.store %first, %x, %zero", "writes to an argument"),
        ("%v = loop.load %y, %zero : f32", "reads element 0 before it is written"),
        ("%t = loop.allocate %two : buffer<f32>; %v = loop.load %t, %zero : f32", "before it is written"),
        (
            "%t = loop.allocate %two : buffer<f32>; %u = loop.grow %t, %two : buffer<f32>; loop.store %first, %t, %zero",
            "has been grown",
        ),
        ("loop.launch %first, %y, %zero [callee = shared, tasks = 2]", "another task has written"),
        ("loop.store %first, %y, %zero", "never writes element 1"),
    ] {
        let found = interpret(body).expect_err(body);
        assert!(found.contains(fault), "{body}: {found}");
    }
}
