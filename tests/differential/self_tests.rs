//! Tests of the generator, the comparison and the shrinker themselves. None of them compiles a kernel.

use crate::generate;
use crate::harness::Coverage;
use crate::harness::compare::{Contents, compare};
use crate::harness::shrink::shrink;
use crate::model::{Case, Dimension, Element, Entry, Expr, Format, Op, Role, Statement, TensorDecl, plain};
use crate::reference::{self, Value};

#[test]
fn every_part_of_the_language_is_in_one_kernel_of_a_hundred() {
    let mut coverage = Coverage::default();
    for seed in crate::chosen_seeds().filter(|seeds| seeds.end - seeds.start >= 4000).unwrap_or(0..4000) {
        let (case, expected) = generate::case(seed);
        coverage.add(&case, &expected);
    }
    println!("{coverage}");
    assert_eq!(coverage.rare_features(100), [""; 0]);
    assert!(coverage.unchecked_shares().iter().all(|&share| share < 0.03));
}

/// `t1[i] = t0[i] - 2 * t0[i]`, where `t0` is `[3, stored 0, absent]`.
fn negation() -> Case {
    let entries = vec![Entry { at: vec![0], re: 3.0, im: 0.0 }, Entry { at: vec![1], re: 0.0, im: 0.0 }];
    let format = Format::built_in("csf", [0, 0], 1);
    let input = TensorDecl { role: Role::Param, element: Element::F32, dimensions: vec![0], format, entries };
    let read = Expr::Read(0, plain(&[0]));
    let value = Op::Sub.of([read.clone(), Op::Mul.of([Expr::Literal(2.0), read])]);
    Case {
        dimensions: vec![Dimension::Named(3)],
        indices: vec![0],
        tensors: vec![input.clone(), TensorDecl { role: Role::Result, ..input }],
        statements: vec![Statement::new(1, plain(&[0]), value)],
        ..Case::default()
    }
}

#[test]
fn the_comparison_catches_wrong_values_and_wrong_patterns() {
    let outputs = reference::expected(&negation()).and_then(|expected| expected.outputs).expect("it is valid");
    let fault = |entries: &[(usize, f64)]| {
        let entries = entries.iter().map(|&(at, value)| (vec![at], Value::real(value))).collect();
        compare(&outputs[0], &Contents { entries, fill_value: Value::ZERO }).err().unwrap_or_default()
    };
    assert_eq!(fault(&[(0, -3.0), (1, -0.0)]), "");
    assert_eq!(fault(&[(0, -3.0000001), (1, 0.0)]), "[0] is -3.0000001, but should be -3");
    assert_eq!(fault(&[(0, f64::NAN), (1, 0.0)]), "[0] is NaN, but should be -3");
    assert_eq!(fault(&[(0, -3.0)]), "[1] is absent, but should be stored as 0");
    assert_eq!(fault(&[(0, -3.0), (1, 0.0), (2, 0.0)]), "[2] is stored as 0, but should be absent");
    assert_eq!(fault(&[(0, -3.0), (1, 0.0), (1, 0.0)]), "[1] is stored twice");
}

#[test]
fn shrinking_leaves_little_but_the_cause() {
    let has_cause = |case: &Case| case.source().is_some_and(|source| source.contains("tanh"));
    let node_count = |case: &Case| case.statements.iter().map(|statement| statement.value.parts().len()).sum::<usize>();
    let is_big = |case: &Case| has_cause(case) && case.statements.len() > 1 && node_count(case) > 12;
    for case in (0..).map(|seed| generate::case(seed).0).filter(is_big).take(3) {
        let small = shrink(case, &mut |case, _| has_cause(case));
        assert!(has_cause(&small) && small.statements.len() == 1 && node_count(&small) <= 6, "{:?}", small.source());
        assert!(small.inputs().iter().all(|&tensor| small.tensors[tensor].entries.is_empty()));
    }
}
