//! MLIR functions whose meaning is easy to get wrong. Each must give the values written here, both in our interpreter
//! and on upstream.

use sparsec::{Kernel, Options, Target, Tensor};

use crate::support;

const ENCODINGS: &str = "
    #sv = #sparse_tensor.encoding<{ map = (i) -> (i : compressed) }>
    #csr = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
    #csc = #sparse_tensor.encoding<{ map = (i, j) -> (j : dense, i : compressed) }>
    #dcsr = #sparse_tensor.encoding<{ map = (i, j) -> (i : compressed, j : compressed) }>
    #csf = #sparse_tensor.encoding<{ map = (i, j, k) -> (i : compressed, j : compressed, k : compressed) }>
    #threes = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed), explicitVal = 3.0 : f64 }>";

/// A 3 x 2 matrix with an empty row.
const A: [f64; 6] = [3.0, 4.0, 0.0, 0.0, 0.0, 5.0];

/// Calls `kernel` on arguments with these shapes and row-major elements. Returns every element of its `f64` result.
fn run(kernel: &Kernel, elements: &[(&[usize], &[f64])]) -> Result<Vec<f64>, String> {
    let dense = Vec::from_iter(elements.iter().map(|(shape, values)| Tensor::dense(shape, values.to_vec()).unwrap()));
    let arguments =
        Vec::from_iter(kernel.parameters().iter().zip(&dense).map(|(param, dense)| param.convert(dense).unwrap()));
    let result = kernel.call(&Vec::from_iter(&arguments)).map_err(|error| error.to_string())?;
    Ok(result.to_format("dense").unwrap().values::<f64>().unwrap().into())
}

fn import(function: &str, target: Target) -> Result<Kernel, String> {
    Kernel::from_mlir(&format!("{ENCODINGS}\n{function}"), &Options::new().target(target))
        .map_err(|error| error.to_string())
}

fn has_mlir() -> bool {
    support::part_or_skip(std::thread::current().name().unwrap_or_default(), "sparsec-mlir")
}

#[track_caller]
fn check(function: &str, arguments: &[(&[usize], &[f64])], expected: &[f64]) {
    if !has_mlir() {
        return;
    }
    for target in [Target::Interpreter, Target::Mlir] {
        let found = import(function, target).and_then(|kernel| run(&kernel, arguments));
        assert_eq!(found, Ok(expected.into()), "on {target:?}: {function}");
    }
}

/// An MLIR function that is one `linalg.generic`, with the input `%a` and the output `%outs`. In its `body`, their
/// elements are `%x` and `%y`, and the value that it yields is `%z`.
struct Generic<'a> {
    input: &'a str,
    output: &'a str,
    /// All the loop indices, and then those that index the output.
    maps: [&'a str; 2],
    /// The text of the parameters after `%a`.
    params: &'a str,
    /// The operations before the `linalg.generic`.
    before: &'a str,
    body: &'a str,
}

impl Generic<'_> {
    fn text(&self) -> String {
        let Generic { input, output, maps: [loops, kept], params, before, body } = self;
        let kind = |index| if kept.contains(index) { "\"parallel\"" } else { "\"reduction\"" };
        let kinds = Vec::from_iter(loops.split(", ").map(kind)).join(", ");
        format!(
            "func.func @f(%a: {input}{params}) -> {output} {{
               {before}
               %result = linalg.generic {{
                 indexing_maps = [affine_map<({loops}) -> ({loops})>, affine_map<({loops}) -> ({kept})>],
                 iterator_types = [{kinds}]
               }} ins(%a : {input}) outs(%outs : {output}) {{
               ^bb0(%x: f64, %y: f64):
                 {body}
                 linalg.yield %z : f64
               }} -> {output}
               return %result : {output}
             }}"
        )
    }
}

/// Sums each row's entries, starting from `%identity`.
const ROW_SUMS: Generic = Generic {
    input: "tensor<3x2xf64, #csr>",
    output: "tensor<3xf64>",
    maps: ["i, j", "i"],
    params: ", %outs: tensor<3xf64>",
    before: "%identity = arith.constant 100.0 : f64",
    body: "%z = sparse_tensor.reduce %x, %y, %identity : f64 {
           ^bb0(%p: f64, %q: f64):
             %sum = arith.addf %p, %q : f64
             sparse_tensor.yield %sum : f64
           }",
};

const ELEMENTWISE: Generic = Generic {
    output: "tensor<3x2xf64>",
    maps: ["i, j", "i, j"],
    params: ", %outs: tensor<3x2xf64>",
    before: "",
    ..ROW_SUMS
};

const MATRIX: (&[usize], &[f64]) = (&[3, 2], &A);
const ONES: (&[usize], &[f64]) = (&[3, 2], &[1.0; 6]);
const STARTS: (&[usize], &[f64]) = (&[3], &[10.0, 20.0, 30.0]);

#[test]
fn a_reduction_starts_from_its_identity() {
    check(&ROW_SUMS.text(), &[MATRIX, STARTS], &[107.0, 100.0, 105.0]);
    let all = Generic { output: "tensor<f64>", maps: ["i, j", ""], params: ", %outs: tensor<f64>", ..ROW_SUMS };
    check(&Generic { input: "tensor<3x2xf64, #dcsr>", ..all }.text(), &[MATRIX, (&[], &[0.0])], &[112.0]);
    let given = Generic { params: ", %outs: tensor<3xf64>, %identity: f64", before: "", ..ROW_SUMS }.text();
    check(&given, &[MATRIX, STARTS, (&[], &[100.0])], &[107.0, 100.0, 105.0]);
    check(&given, &[MATRIX, STARTS, (&[], &[0.0])], &[17.0, 20.0, 35.0]);
}

#[test]
fn an_identity_that_outs_is_filled_with_counts_once() {
    let before = "%identity = arith.constant 100.0 : f64
        %empty = tensor.empty() : tensor<3xf64>
        %outs = linalg.fill ins(%identity : f64) outs(%empty : tensor<3xf64>) -> tensor<3xf64>";
    for input in ["tensor<3x2xf64, #csr>", "tensor<3x2xf64, #csc>", "tensor<3x2xf64, #dcsr>"] {
        check(&Generic { input, params: "", before, ..ROW_SUMS }.text(), &[MATRIX], &[107.0, 100.0, 105.0]);
    }
}

#[test]
fn an_identity_alone_makes_no_entry() {
    let before = "%outs = tensor.empty() : tensor<3xf64, #sv>";
    let sparse = Generic { output: "tensor<3xf64, #sv>", params: ", %identity: f64", before, ..ROW_SUMS };
    check(&sparse.text(), &[MATRIX, (&[], &[100.0])], &[107.0, 0.0, 105.0]);
}

#[test]
fn an_identity_that_the_order_of_loops_would_decide_is_refused() {
    if !has_mlir() {
        return;
    }
    for input in ["tensor<3x2xf64, #csc>", "tensor<3x2xf64, #dcsr>"] {
        let error = import(&Generic { input, ..ROW_SUMS }.text(), Target::Interpreter).err().unwrap();
        assert!(error.contains("`sparse_tensor.reduce` cannot be imported with this identity"), "{error}");
    }
}

#[test]
fn a_neutral_identity_keeps_outs_and_what_outer_loops_have_reduced() {
    let neutral = Generic { before: "%identity = arith.constant 0.0 : f64", ..ROW_SUMS };
    check(&neutral.text(), &[MATRIX, STARTS], &[17.0, 20.0, 35.0]);
    let around = Generic { input: "tensor<2x3x1xf64, #csf>", maps: ["i, j, k", "j"], ..neutral };
    check(&around.text(), &[(&[2, 3, 1], &[1.0, 0.0, 2.0, 4.0, 0.0, 0.0]), STARTS], &[15.0, 20.0, 32.0]);
}

#[test]
fn a_reduction_into_an_empty_tensor_starts_from_zero() {
    let before = "%outs = tensor.empty() : tensor<3xf64>";
    let sums = Generic { params: "", before, body: "%z = arith.addf %x, %y : f64", ..ROW_SUMS };
    check(&sums.text(), &[MATRIX], &[7.0, 0.0, 5.0]);
}

#[test]
fn an_index_follows_its_loop() {
    let body = "%i = linalg.index 0 : index
        %whole = arith.index_cast %i : index to i64
        %row = arith.sitofp %whole : i64 to f64
        %z = arith.mulf %x, %row : f64";
    for input in ["tensor<3x2xf64, #csr>", "tensor<3x2xf64, #csc>"] {
        check(&Generic { input, body, ..ELEMENTWISE }.text(), &[MATRIX, ONES], &[0.0, 0.0, 0.0, 0.0, 0.0, 10.0]);
    }
}

#[test]
fn absent_entries_take_part() {
    check(&Generic { body: "%z = arith.mulf %x, %y : f64", ..ELEMENTWISE }.text(), &[MATRIX, ONES], &A);
    let body = "%zero = arith.constant 0.0 : f64
        %is_zero = arith.cmpf oeq, %x, %zero : f64
        %z = arith.uitofp %is_zero : i1 to f64";
    check(&Generic { body, ..ELEMENTWISE }.text(), &[MATRIX, ONES], &[0.0, 0.0, 1.0, 1.0, 1.0, 0.0]);
    let products = Generic { before: "", body: "%z = arith.mulf %x, %y : f64", ..ROW_SUMS };
    check(&products.text(), &[MATRIX, STARTS], &[120.0, 0.0, 0.0]);
}

#[test]
fn small_operands_keep_their_digits() {
    if !has_mlir() {
        return;
    }
    let small = A.map(|value| value * 1e-20);
    for name in ["log1p", "expm1"] {
        let body = format!("%z = math.{name} %x : f64");
        check(&Generic { body: &body, ..ELEMENTWISE }.text(), &[(&[3, 2], &small), ONES], &small);
        // The kernel is named after the C library function that its code calls, to check that the two do not clash.
        let source = format!("kernel {name}(a: f32[3, 2] csr) -> (y: f64[3, 2]) {{ y = f64({name}(a)) }}");
        let kernel = Kernel::compile_with(&source, &Options::new().target(Target::Mlir)).unwrap();
        assert_eq!(run(&kernel, &[(&[3, 2], &small)]), Ok(small.map(|value| f64::from(value as f32)).into()));
    }
}

#[test]
fn a_negative_index_counts_from_the_end_and_a_divisor_of_zero_gives_zero() {
    let dense = Generic { input: "tensor<3x2xf64>", ..ELEMENTWISE };
    let body = "%whole = arith.fptosi %x : f64 to i64
        %at = arith.index_cast %whole : i64 to index
        %z = tensor.extract %table[%at] : tensor<3xf64>";
    let gather = Generic { params: ", %outs: tensor<3x2xf64>, %table: tensor<3xf64>", body, ..dense };
    let ids = [-1.0, 0.0, 1.0, -3.0, 2.0, -2.0];
    check(&gather.text(), &[(&[3, 2], &ids), ONES, STARTS], &[30.0, 10.0, 20.0, 10.0, 30.0, 20.0]);
    let body = "%whole = arith.fptosi %x : f64 to i64
        %sixty = arith.constant 60 : i64
        %quotient = arith.divsi %sixty, %whole : i64
        %z = arith.sitofp %quotient : i64 to f64";
    check(&Generic { body, ..dense }.text(), &[MATRIX, ONES], &[20.0, 15.0, 0.0, 0.0, 0.0, 12.0]);
}

#[test]
fn a_long_sum_keeps_its_digits() {
    if !has_mlir() {
        return;
    }
    // In f32, adding 1 to 2^24 changes nothing.
    let mut row = vec![1.0; 8193];
    row[0] = 16_777_216.0;
    let (source, options) = (
        "kernel k(a: f32[M, N] csr) -> (y: f64[M]) { let t[i] = a[i, j]\n y = t }",
        Options::new().target(Target::Mlir),
    );
    let written = Kernel::compile_with(source, &options).unwrap();
    for kernel in [&written, &Kernel::from_mlir(&written.to_mlir().unwrap(), &options).unwrap()] {
        assert_eq!(run(kernel, &[(&[1, 8193], &row)]), Ok(vec![16_777_216.0 + 8192.0]));
    }
}

#[test]
fn a_refusal_of_the_rewritten_function_says_why_it_was_rewritten() {
    if !has_mlir() {
        return;
    }
    let blocks = "tensor<3x2xf64, #sparse_tensor.encoding<{
        map = (i, j) -> (i floordiv 2 : dense, j floordiv 2 : compressed, i mod 2 : dense, j mod 2 : dense) }>>";
    let function = Generic { input: blocks, body: "%z = arith.mulf %x, %y : f64", ..ELEMENTWISE }.text();
    let error = run(&import(&function, Target::Mlir).unwrap(), &[MATRIX, ONES]).unwrap_err();
    assert!(
        error.contains("as given `arith.mulf` at line ") && error.contains("would leave `outs` unchanged"),
        "{error}"
    );
}

#[test]
fn a_dense_tensor_loses_its_zeros_as_it_becomes_sparse() {
    if !has_mlir() {
        return;
    }
    let (a, options) = (Tensor::dense(&[3, 2], &A).unwrap(), Options::new().target(Target::Mlir));
    let function = "func.func @f(%a: tensor<3x2xf64>) -> tensor<3x2xf64, #csr> {
          %empty = tensor.empty() : tensor<3x2xf64>
          %squares = linalg.mul ins(%a, %a : tensor<3x2xf64>, tensor<3x2xf64>) outs(%empty : tensor<3x2xf64>) -> tensor<3x2xf64>
          %sparse = sparse_tensor.convert %squares : tensor<3x2xf64> to tensor<3x2xf64, #csr>
          return %sparse : tensor<3x2xf64, #csr>
        }";
    let written = Kernel::compile_with("kernel k(a: f64[3, 2]) -> (y: f64[3, 2] csr) { y = a * a }", &options).unwrap();
    for kernel in [written, import(function, Target::Mlir).unwrap()] {
        assert_eq!(kernel.call(&[&a]).unwrap().values::<f64>().unwrap(), [9.0, 16.0, 25.0]);
    }
}

#[test]
fn an_explicit_value_stands_for_each_stored_one() {
    let sums = Generic { input: "tensor<3x2xf64, #threes>", body: "%z = arith.addf %x, %y : f64", ..ROW_SUMS };
    check(&sums.text(), &[MATRIX, STARTS], &[16.0, 20.0, 33.0]);
}

#[test]
fn a_bit_converts_as_a_signed_integer() {
    let function = "func.func @f(%a: tensor<3xi32, #sv>) -> tensor<3xf64, #sv> {
          %bits = sparse_tensor.convert %a : tensor<3xi32, #sv> to tensor<3xi1, #sv>
          %reals = sparse_tensor.convert %bits : tensor<3xi1, #sv> to tensor<3xf64, #sv>
          return %reals : tensor<3xf64, #sv>
        }";
    check(function, &[(&[3], &[2.0, 0.0, 3.0])], &[0.0, 0.0, -1.0]);
}

#[test]
fn only_rounding_to_the_nearest_is_imported() {
    if !has_mlir() {
        return;
    }
    let function = |mode| {
        let body = format!("%short = arith.truncf %x {mode} : f64 to f32\n%z = arith.extf %short : f32 to f64");
        import(&Generic { body: &body, ..ELEMENTWISE }.text(), Target::Interpreter)
    };
    assert!(function("to_nearest_even").is_ok());
    assert!(function("toward_zero").err().unwrap().contains("`arith.truncf` cannot be imported with a rounding mode"));
}
