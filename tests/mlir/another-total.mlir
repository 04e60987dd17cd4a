// A compare and select is a maximum only if it selects the same running total that it compared. Here it does not.
// REQUIRES: sparsec-mlir
// RUN: not sparsec explain %s 2>&1 | FileCheck %s

// CHECK: `arith.select` cannot be imported as part of this reduction
func.func @two(%x: tensor<4xf32>, %a: tensor<f32>, %b: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %totals:2 = linalg.generic {
    indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> ()>], iterator_types = ["reduction"]
  } ins(%x : tensor<4xf32>) outs(%a, %b : tensor<f32>, tensor<f32>) {
  ^bb0(%term: f32, %first: f32, %second: f32):
    %is_larger = arith.cmpf ogt, %term, %first : f32
    %chosen = arith.select %is_larger, %term, %second : f32
    linalg.yield %first, %chosen : f32, f32
  } -> (tensor<f32>, tensor<f32>)
  return %totals#0, %totals#1 : tensor<f32>, tensor<f32>
}
