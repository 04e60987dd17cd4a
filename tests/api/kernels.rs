//! Compiling, building and calling kernels.

use sparsec::{Element, ErrorKind, Expr, Kernel, KernelBuilder, Options, Output, TakeMode, Target, Tensor};

use crate::errors::assert_fails;

const SPMM: &str = include_str!("../../examples/spmm.sparse");
const SDDMM: &str = include_str!("../../examples/sddmm.sparse");
const GATHER: &str = include_str!("../../examples/gather.sparse");

/// Twice the identity matrix, as CSR.
fn doubler(size: usize) -> Tensor<'static> {
    Tensor::from_entries(&[size, size], "csr", (0..size).map(|i| ([i, i], 2f32))).unwrap()
}

/// A dense matrix whose elements count up from 0 in steps of `step`.
fn ramp(shape: [usize; 2], step: f32) -> Tensor<'static> {
    Tensor::dense(&shape, (0..shape[0] * shape[1]).map(|at| step * at as f32).collect::<Vec<_>>()).unwrap()
}

fn assert_doubles(spmm: &Kernel, shape: [usize; 2]) {
    let product = spmm.call(&[&doubler(shape[0]), &ramp(shape, 1.0)]).unwrap();
    assert_eq!(product.shape(), shape);
    assert!(product.values::<f32>().unwrap() == ramp(shape, 2.0).values::<f32>().unwrap(), "shape {shape:?}");
}

#[test]
fn one_kernel_takes_any_shapes() {
    let spmm = Kernel::compile(SPMM).unwrap();
    for shape in [[3, 5], [0, 4], [4, 0], [1000, 64], [1000, 63], [700, 300], [3, 5]] {
        assert_doubles(&spmm, shape);
    }
}

#[test]
fn threads_share_a_kernel() {
    let spmm = Kernel::compile_with(SPMM, &Options::new().threads(3)).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let spmm = &spmm;
            scope.spawn(move || (0..20).for_each(|call| assert_doubles(spmm, [2000 + call, 200 + thread])));
        }
    });
}

/// Together, the threads use more size classes than a kernel's code cache holds. The cache therefore evicts code that
/// other threads are still running.
#[test]
fn threads_compile_forget_and_fail_side_by_side() {
    let source =
        "kernel k(static a: f32[M, M] csr, x: f32[M, N], ids: i32[I]) -> (y: f32[I, N]) { y = take(a @ x, ids) }";
    let kernel = Kernel::compile_with(source, &Options::new().target(Target::Cranelift).threads(3)).unwrap();
    let (a, first) = (doubler(1024), Tensor::dense(&[1], &[0]).unwrap());
    let prepared = kernel.prepare(&[&a, &ramp([1024, 1], 1.0), &first]).unwrap();
    let rounds = std::env::var("SPARSEC_ROUNDS").map_or(1, |rounds| rounds.parse().expect("a number"));
    let call = |width: usize, ids: &[i32], is_prepared: bool| {
        let (x, ids) = (ramp([1024, width], 1.0), Tensor::dense(&[ids.len()], ids).unwrap());
        if is_prepared { prepared.call(&[&x, &ids]) } else { kernel.call(&[&a, &x, &ids]) }
    };
    std::thread::scope(|scope| {
        for thread in 0..16 {
            scope.spawn(move || {
                for step in 0..20 * rounds {
                    let (width, count) = (32 + (thread * 20 + step) % 80, 1 << (thread / 4));
                    let y = call(width, &vec![3; count], step % 2 == 0).unwrap();
                    let row = Vec::from_iter((3 * width..4 * width).map(|at| 2.0 * at as f32));
                    assert_eq!(y.values::<f32>().unwrap(), row.repeat(count));
                    assert_fails(call(width, &vec![1024; count], step % 2 == 0), ErrorKind::Data, &["1024"]);
                }
            });
        }
    });
}

#[test]
fn a_tensor_borrows_sorted_arrays_and_copies_unsorted_ones() {
    let (positions, values) = ([0i32, 2], [1f32, 2.0]);
    let (sorted, unsorted) = ([0i32, 1], [1i32, 0]);
    let borrowed = Tensor::csr([1, 2], &positions, &sorted, &values).unwrap();
    assert_eq!(borrowed.values::<f32>().unwrap().as_ptr(), values.as_ptr());
    assert_eq!(borrowed.coordinates::<u32>(1).unwrap().as_ptr().cast(), sorted.as_ptr());
    assert_eq!(Tensor::csr([1, 2], &positions, &unsorted, &values).unwrap().values::<f32>().unwrap(), [2.0, 1.0]);
}

#[test]
fn a_result_outlives_the_pattern_that_it_borrowed_and_its_kernel() {
    let (mut positions, mut columns) = (vec![0u32, 1, 2], vec![1u32, 0]);
    let s = Tensor::csr([2, 2], &positions, &columns, vec![1f32, 10.0]).unwrap();
    let out = Kernel::compile(SDDMM).unwrap().call(&[&s, &ramp([2, 2], 1.0), &ramp([2, 2], 1.0)]).unwrap();
    drop(s);
    positions.fill(9);
    columns.fill(9);
    assert_eq!(out.entries::<f32>().unwrap().collect::<Vec<_>>(), [(vec![0, 1], 3.0), (vec![1, 0], 60.0)]);
}

#[test]
fn malformed_arrays_are_errors() {
    assert_fails(Tensor::csr([1, 2], &[0u32, 1], &[7u32], &[1f32]), ErrorKind::Data, &["7"]);
    assert_fails(Tensor::csr([1, 2], &[0u32, 5], &[1u32], &[1f32]), ErrorKind::Data, &["5"]);
    assert_fails(Tensor::csr([1, 2], &[0i32, 1], &[-1i32], &[1f32]), ErrorKind::Data, &["-1"]);
    assert_fails(Tensor::dense(&[2, 3], &[1f32; 5]), ErrorKind::Data, &["5", "6"]);
    assert_fails(Tensor::from_entries(&[2, 2], "csr", [([0], 1f32)]), ErrorKind::Data, &["entry 0"]);
    assert_fails(Tensor::from_entries(&[2, 2], "crs", [([0, 0], 1f32)]), ErrorKind::Source, &["crs"]);
    assert_fails(Tensor::read("absent.mtx"), ErrorKind::Io, &["absent.mtx"]);
}

#[test]
fn arguments_that_do_not_fit_are_errors() {
    let (spmm, a, x) = (Kernel::compile(SPMM).unwrap(), doubler(2), ramp([2, 3], 1.0));
    assert_fails(spmm.call(&[&a]), ErrorKind::Arguments, &["2 arguments"]);
    assert_fails(spmm.call(&[&a, &ramp([3, 3], 1.0)]), ErrorKind::Arguments, &["K is 2", "[3, 3]"]);
    assert_fails(spmm.call(&[&a.to_format("coo").unwrap(), &x]), ErrorKind::Arguments, &["`a`", "csr", "coo"]);
    assert_fails(spmm.call(&[&a, &x.to_element(Element::F64).unwrap()]), ErrorKind::Arguments, &["`x`", "f64"]);
    assert_fails(Kernel::compile_with(SPMM, &Options::new().threads(0)), ErrorKind::Arguments, &["threads"]);
}

#[test]
fn wrong_arguments_leave_a_buffer_as_it_was() {
    let (gather, table) = (Kernel::compile(GATHER).unwrap(), ramp([3, 2], 1.0));
    let call = |ids: [i32; 2], rows: Output| gather.call_into(&[&table, &Tensor::dense(&[2], &ids)?], [rows]);
    let mut rows = [-1f32; 4];
    assert_fails(call([0, 3], Output::new(&mut rows)), ErrorKind::Data, &["ids[1]", "3"]);
    assert_fails(call([0, 1], Output::new(&mut rows[..3])), ErrorKind::Arguments, &["`rows`", "4", "3"]);
    assert_fails(call([0, 1], Output::new(&mut [0f64; 4])), ErrorKind::Arguments, &["f32", "f64"]);
    assert_eq!(rows, [-1.0; 4]);
    assert!(call([2, -3], Output::new(&mut rows)).unwrap().is_empty());
    assert_eq!(rows, [4.0, 5.0, 0.0, 1.0]);
}

#[test]
fn nesting_past_the_limits_is_an_error() {
    for (open, close, limit) in [("(", ")", "limit of 1024"), ("-", "", "limit of 256")] {
        let (open, close) = (open.repeat(100_000), close.repeat(100_000));
        let error = Kernel::compile(&format!("kernel deep(x: f32[N]) -> (y: f32[N]) {{ y = {open}x{close} }}")).err();
        assert!(error.is_some_and(|error| error.kind() == ErrorKind::Source && error.to_string().contains(limit)));
    }
}

#[test]
fn a_result_too_large_for_memory_is_an_error() {
    let options = Options::new().dim("N", 1 << 40);
    let ones = Kernel::compile_with("kernel ones() -> (y: f64[N, N]) { y[i, j] = 1 }", &options).unwrap();
    assert_fails(ones.call(&[]), ErrorKind::Memory, &["`y`"]);
}

#[test]
fn the_builder_keeps_rusts_grouping() {
    let mut builder = KernelBuilder::new("mixed");
    let (a, x) = (builder.input("a", "f32[N, N] csr"), builder.input("x", "f32[N, N]"));
    let product = builder.define("product", a.matmul(x.t()));
    builder.output("y", "f32[N]", (1.0 - (-&product - &x) / 2.0).sum_axis(1));
    let y = builder.compile().unwrap().call(&[&doubler(2), &ramp([2, 2], 2.0)]).unwrap();
    assert_eq!(y.values::<f32>().unwrap(), [7.0, 15.0]);
}

#[test]
fn the_builder_writes_the_whole_language() {
    let mut builder = KernelBuilder::new("k");
    let (a, ids) = (builder.static_input("a", "f32[N, N] csr"), builder.input("ids", "i32[N]"));
    let y = builder.inout("y", "f32[N]");
    let (entry, i) = (a.at(["i", "j"]), Expr::from("i"));
    let masked = entry.stored().and(!i.lt("j")).select(entry.exp().min(2), f64::NEG_INFINITY);
    builder.add_assign(y.at([ids.at(["i"])]), masked.max_over(["j"]));
    builder.sub_assign(y.at([2 * &i + 1]), Expr::call("atan2", [i.cast(Element::F32).pow(0.5), 1.into()]));
    builder.assign(&y, Expr::einsum("ij,j->i", [a, y.take_with(ids, TakeMode::Wrap)]));
    let expected = [
        "kernel k(static a: f32[N, N] csr, ids: i32[N], inout y: f32[N]) {",
        "    y[ids[i]] += max[j](where((stored(a[i, j]) && (!(i < j))), min(exp(a[i, j]), 2), (-inf)))",
        "    y[((2 * i) + 1)] -= atan2(pow(f32(i), 0.5), 1)",
        "    y = einsum(\"ij,j->i\", a, take(y, ids, mode=wrap))",
        "}",
    ];
    assert_eq!(builder.source().unwrap().lines().collect::<Vec<_>>(), expected);
    builder.assign(&y, Expr::einsum("i\", y) + (\"", [&y]));
    assert_fails(builder.source(), ErrorKind::Source, &["einsum"]);
}

#[test]
fn an_inout_argument_is_left_alone_and_its_new_value_follows_the_results() {
    let kernel = Kernel::compile("kernel k(inout y: f32[N], x: f32[N]) -> (s: f32) { y += x\ns = sum(x) }").unwrap();
    assert_eq!(kernel.results().iter().map(|result| result.name()).collect::<Vec<_>>(), ["s", "y"]);
    let [y, x] = [&[1f32, 2.0], &[10.0, 20.0]].map(|values| Tensor::dense(&[2], values).unwrap());
    let results = kernel.call_all(&[&y, &x]).unwrap();
    let values = [&results[0], &results[1], &y].map(|tensor| tensor.values::<f32>().unwrap());
    assert_eq!(values, [&[30.0][..], &[11.0, 22.0], &[1.0, 2.0]]);
}

#[test]
fn an_inout_buffer_is_updated_where_it_lies() {
    let source = "kernel k(x: f32[N], inout y: f32[N], ids: i32[N]) -> (s: f32) { y[ids[n]] += x[n]\ns = sum(y) }";
    let kernel = Kernel::compile(source).unwrap();
    let (x, ids) = (Tensor::dense(&[2], &[10f32, 20.0]).unwrap(), Tensor::dense(&[2], &[1, 1]).unwrap());
    let (mut s, mut y) = ([0f32], [1f32, 2.0]);
    kernel.call_into(&[&x, &ids], [Output::new(&mut s), Output::updating(&[2], &mut y)]).unwrap();
    assert_eq!((s, y), ([33.0], [1.0, 32.0]));

    let not_inout = kernel.call_into(&[&x, &ids], [Output::updating(&[], &mut s), Output::new(&mut y)]);
    assert_fails(not_inout, ErrorKind::Arguments, &["`s` is not `inout`"]);
    let too_long = kernel.call_into(&[&x, &ids], [Output::new(&mut s), Output::updating(&[3], &mut y)]);
    assert!(too_long.is_err());
    assert_eq!(y, [1.0, 32.0]);
}

#[test]
fn computed_indices_are_checked_before_anything_is_written() {
    let (x, p) = (Tensor::dense(&[2], &[10f32, 20.0]).unwrap(), Tensor::dense(&[2], &[0, 1]).unwrap());
    for gather in ["y = take(x, p + 1)", "let q = p + 1\nlet r = take(p, p) * q\ny[i] = z[r[i]]"] {
        let source =
            format!("kernel k(x: f32[N], p: i32[N], inout z: f32[N]) -> (y: f32[N]) {{ z = z + 1\n{gather} }}");
        let (mut y, mut z) = ([0f32; 2], [1f32, 2.0]);
        let outputs = [Output::new(&mut y), Output::updating(&[2], &mut z)];
        let outcome = Kernel::compile(&source).unwrap().call_into(&[&x, &p], outputs);
        assert_fails(outcome, ErrorKind::Data, &["the index 2"]);
        assert_eq!((y, z), ([0.0; 2], [1.0, 2.0]));
    }
}

#[test]
fn names_and_types_in_the_builder_never_become_code() {
    let compile = |name: &str, ty: &str, value: Expr| {
        let mut builder = KernelBuilder::new("k");
        builder.input(name, ty);
        builder.output("y", "f32", value);
        builder.compile()
    };
    assert_eq!(compile("a", "f32 // a comment", "a".into()).unwrap().parameters().len(), 1);
    assert_fails(compile("b: f32, a", "f32", "a".into()), ErrorKind::Source, &["not a name"]);
    assert_fails(compile("a", "f32, b: f32", "a".into()), ErrorKind::Source, &[","]);
    assert_fails(compile("a", "f32", "a + a".into()), ErrorKind::Source, &["not a name"]);
    assert_fails(compile("a", "f32", (0..64).fold(Expr::from("a"), |a, _| &a + &a)), ErrorKind::Source, &["limit"]);
}

#[test]
fn an_operand_gives_the_same_wherever_it_lies() -> sparsec::Result<()> {
    let kernel = Kernel::compile_with(include_str!("../../examples/spmm.sparse"), &Options::new().threads(1))?;
    let a = Tensor::from_entries(&[4096, 256], "csr", (0..1 << 15).map(|at| ([at / 8, at * 37 % 256], 1f32)))?;
    let storage = Vec::from_iter((0..256 * 32 + 16).map(|at| at as f32));
    for shift in 0..16 {
        let x = Tensor::dense(&[256, 32], &storage[shift..][..256 * 32])?;
        assert!(kernel.call(&[&a, &x])?.is_identical_to(&kernel.call(&[&a, &x.to_static()?])?));
    }
    Ok(())
}

#[test]
fn a_parameter_tells_how_it_was_declared() {
    let source = "kernel k(static a: f32[M, N] csr, inout y: f32[M], s: f32) { y[i] += s * a[i, j] }";
    let kernel = Kernel::compile(source).unwrap();
    let facts = |parameter: &sparsec::Parameter| {
        (parameter.to_string(), parameter.rank(), parameter.is_static(), parameter.is_inout())
    };
    let expected = [
        ("static a: f32[M, N] csr", 2, true, false),
        ("inout y: f32[M]", 1, false, true),
        ("s: f32[]", 0, false, false),
    ];
    assert_eq!(
        kernel.parameters().iter().map(facts).collect::<Vec<_>>(),
        expected.map(|(text, rank, is_static, is_inout)| (text.to_string(), rank, is_static, is_inout))
    );
}

#[test]
fn a_conversion_never_changes_what_absent_entries_stand_for() {
    let far = "format far = { map = csr, implicitVal = inf }\nkernel k(a: f32[M, M]) -> (y: f32[M, M] far) { y = a }";
    let distances = Kernel::compile(far).unwrap().call(&[&Tensor::dense(&[1, 1], &[f32::INFINITY]).unwrap()]).unwrap();
    let converted = Kernel::compile(SPMM).unwrap().parameters()[0].convert(&distances);
    assert_fails(converted, ErrorKind::Arguments, &["stand for 0", "stand for inf"]);
}
