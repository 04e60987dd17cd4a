// MLIR folds `%so_far || true` to `true`. It must still import as a reduction, so that an empty input gives `false`.
// REQUIRES: sparsec-mlir
// RUN: sparsec run %s arg0=random --dim arg0_0=3 | FileCheck %s --check-prefix=SOME
// RUN: sparsec run %s arg0=random --dim arg0_0=0 | FileCheck %s --check-prefix=NONE

// SOME: {{^}} true{{$}}
// NONE: {{^}} false{{$}}
func.func @any(%x: tensor<?xf32>) -> tensor<i1> {
  %true = arith.constant true
  %start = arith.constant dense<false> : tensor<i1>
  %total = linalg.generic {
    indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]
  } ins(%x : tensor<?xf32>) outs(%start : tensor<i1>) {
  ^bb0(%term: f32, %so_far: i1):
    %next = arith.ori %so_far, %true : i1
    linalg.yield %next : i1
  } -> tensor<i1>
  return %total : tensor<i1>
}
