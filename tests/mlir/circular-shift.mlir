// `select(n < 0, n + size, n)` must still wrap around when `n` is affine (here `i - 1`), and so is not a gather.
// REQUIRES: sparsec-mlir
// RUN: sparsec run %s --target %target | FileCheck %s

// CHECK: result0: f32[4]
// CHECK-NEXT: 4 1 2 3
func.func @roll() -> tensor<4xf32> {
  %x = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %size = arith.constant 4 : index
  %empty = tensor.empty() : tensor<4xf32>
  %rolled = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%empty : tensor<4xf32>) {
  ^bb0(%unused: f32):
    %i = linalg.index 0 : index
    %before = arith.subi %i, %one : index
    %is_negative = arith.cmpi slt, %before, %zero : index
    %from_the_end = arith.addi %before, %size : index
    %at = arith.select %is_negative, %from_the_end, %before : index
    %value = tensor.extract %x[%at] : tensor<4xf32>
    linalg.yield %value : f32
  } -> tensor<4xf32>
  return %rolled : tensor<4xf32>
}
