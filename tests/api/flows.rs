//! The builder's loops, scans and functions of shapes, and how a kernel that has them fails.

use sparsec::{Element, ErrorKind, Expr, Kernel, KernelBuilder, Options, Output, Slice, Tensor, Triangle};

use crate::errors::assert_fails;

/// The elements of `value(a, x)`, where `a` is `[[2, 1], [3, 4]]` and `x` is `[6, 8]`.
fn elements(value: impl Fn(&Expr, &Expr) -> Expr) -> sparsec::Result<Vec<f64>> {
    let mut builder = KernelBuilder::new("k");
    let (a, x) = (builder.input("a", "f64[N, N] csr"), builder.input("x", "f64[N]"));
    builder.output("y", "f64[K]", value(&a, &x).reshape([-1]).slice([..99]));
    let a = Tensor::dense(&[2, 2], &[2.0, 1.0, 3.0, 4.0])?.to_format("csr")?;
    Ok(builder.compile()?.call(&[&a, &Tensor::dense(&[2], &[6.0, 8.0])?])?.values()?.into())
}

#[test]
fn each_function_of_the_builder_gives_its_elements() {
    #[track_caller]
    fn check(value: fn(&Expr, &Expr) -> Expr, wanted: &[f64]) {
        assert_eq!(elements(value).unwrap(), wanted);
    }
    check(|a, _| a.slice([Slice::step(.., -1), Slice::at(0)]), &[3.0, 2.0]);
    check(|a, _| a.slice([0..1, 1..2]), &[1.0]);
    check(|_, x| (x + 1).slice([Expr::from("N") / 2..]), &[9.0]);
    check(|a, x| Expr::concat([a.clone(), x.reshape(["N".into(), Expr::from(1)])], 1), &[2.0, 1.0, 6.0, 3.0, 4.0, 8.0]);
    check(|a, x| Expr::stack([&a.diag(), x], -1), &[2.0, 6.0, 4.0, 8.0]);
    check(|a, x| a.diag().kron(x), &[12.0, 16.0, 24.0, 32.0]);
    check(|a, _| a.diag_offset(-1), &[3.0]);
    check(|a, x| a.compress(x.gt(7), 1), &[1.0, 4.0]);
    check(|_, x| x.gt(7).nonzero(), &[1.0]);
    check(|a, _| Expr::stack([a.argmax(), a.argmin()], 0).kron(a.diag()), &[6.0, 12.0, 2.0, 4.0]);
    check(|a, _| Expr::concat([a.argmax_axis(1), a.argmin_axis(1)], 0), &[0.0, 1.0, 1.0, 0.0]);
    check(|a, x| x * a.at(["i", "i"]).argmax_over(["i"]) + x.at(["i"]).argmin_over(["i"]), &[6.0, 8.0]);
    check(|a, _| a.cumsum(), &[2.0, 3.0, 6.0, 10.0]);
    check(|a, _| a.cumsum_axis(0), &[2.0, 1.0, 5.0, 5.0]);
    check(|a, x| a.solve_triangular(x, Triangle::Lower), &[3.0, -0.25]);
    check(|a, x| a.solve_triangular(x, Triangle::Upper), &[2.0, 2.0]);
    check(|a, x| a.solve_triangular(x, Triangle::UnitLower), &[6.0, -10.0]);
    check(|a, x| a.solve_triangular(x, Triangle::UnitUpper), &[-2.0, 8.0]);
    check(|a, x| Expr::from_coordinates(x, [(a.argmin_axis(1), "N")]), &[8.0, 6.0]);
}

#[test]
fn the_builder_nests_loops_and_scans() {
    let mut builder = KernelBuilder::new("k");
    let (x, y) = (builder.input("x", "i64[N]"), builder.result("y", "i64[N]"));
    let [best, _] = builder.define_each(["best", "at"], x.top_k(1));
    let left = builder.variable("left", best.sum());
    let total = builder.typed_variable("total", "i64[N] csf", 0);
    builder.while_loop(left.gt(0), |builder| {
        builder.for_loop("k", 1, &left, |builder, k| builder.add_assign(total.slice([1..]), k));
        builder.sub_assign(&left, 1);
    });
    builder.scan_reversed("i", y.at(["i"]), y.at([Expr::from("i") + 1]) + total.at(["i"]));
    assert!(
        builder.source().unwrap().contains("\n        for k in 1 .. left {\n            total[1:] += k\n        }\n")
    );
    let y = builder.compile().unwrap().call(&[&Tensor::dense(&[3], &[1i64, 3, 2]).unwrap()]).unwrap();
    assert_eq!(y.values::<i64>().unwrap(), [8, 8, 4]);
}

#[test]
fn no_string_adds_code_to_a_loop_or_a_slice() {
    const CODE: &str = "x\n    y = 1\n    var z";
    let attempts: [fn(&mut KernelBuilder, Expr); 9] = [
        |builder, _| drop(builder.variable(CODE, 0)),
        |builder, _| drop(builder.typed_variable(CODE, "f64", 0)),
        |builder, _| drop(builder.typed_variable("v", "f64 = 0\n    var w: f64", 0)),
        |builder, _| builder.while_loop("0 {}\n    while 0", |_| {}),
        |builder, _| builder.for_loop("i in 0..1 {}\n    for j", 0, 1, |_, _| {}),
        |builder, y| builder.scan("i: y[i] = 1\n    scan i", y.at(["i"]), 0),
        |builder, y| builder.assign(y.slice([..CODE]), 0),
        |builder, y| builder.assign(&y, y.reshape([CODE])),
        |builder, y| builder.assign(&y, Expr::from_coordinates(&y, [(y.cast(Element::I32), CODE)])),
    ];
    for attempt in attempts {
        let mut builder = KernelBuilder::new("k");
        let y = builder.inout("y", "f64[N]");
        attempt(&mut builder, y);
        assert_fails(builder.source(), ErrorKind::Source, &[]);
    }
    assert_fails(elements(|_, x| x.slice([Slice::at(-1)])), ErrorKind::Source, &["needs a range"]);
    assert_fails(elements(|_, x| x.slice([Slice::step(Slice::at(0), 2)])), ErrorKind::Source, &["takes no step"]);
}

#[test]
fn the_options_can_select_a_builders_callee() {
    let (mut inner, mut outer) = (KernelBuilder::new("inner"), KernelBuilder::new("outer"));
    inner.output("y", "i32", 1);
    let value = outer.call(&inner, [""; 0]);
    outer.output("y", "i32", value + 1);
    assert_eq!(outer.compile().unwrap().name(), "outer");
    assert_eq!(outer.compile_with(&Options::new().kernel("inner")).unwrap().name(), "inner");
    assert_fails(outer.compile_with(&Options::new().kernel("other")), ErrorKind::Source, &["other"]);
}

#[test]
fn a_call_that_fails_in_a_loop_leaves_its_inout_unchanged() {
    let source = "kernel k(steps: i32, inout y: f64[N]) {
        for k in 0..steps { y[k[]] += 1 }
    }";
    let (kernel, mut y) = (Kernel::compile(source).unwrap(), [0.0; 2]);
    let mut call =
        |steps: i32| kernel.call_into(&[&Tensor::scalar(steps)], [Output::updating(&[2], &mut y[..])]).map(drop);
    call(1).unwrap();
    assert_fails(call(3), ErrorKind::Data, &["out of range"]);
    assert_eq!(y, [1.0, 0.0]);
}
