// An `index` argument that gives a tensor its size becomes a dimension, which an argument or `--dim` can set.
// REQUIRES: sparsec-mlir
// RUN: sparsec run %s arg0=5 --target %target | FileCheck %s
// RUN: sparsec run %s --dim arg0=5 --target mlir | FileCheck %s
// RUN: not sparsec run %s 2>&1 | FileCheck %s --check-prefix=UNSET

// CHECK: result0: i64[5]
// CHECK-NEXT: 0 1 2 3 4
// UNSET: nothing gives the dimension arg0 a size
func.func @ramp(%n: index) -> tensor<?xi64> {
  %empty = tensor.empty(%n) : tensor<?xi64>
  %ramp = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%empty : tensor<?xi64>) {
  ^bb0(%unused: i64):
    %i = linalg.index 0 : index
    %wide = arith.index_cast %i : index to i64
    linalg.yield %wide : i64
  } -> tensor<?xi64>
  return %ramp : tensor<?xi64>
}
