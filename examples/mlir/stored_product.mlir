// Multiplies a starting value by all the stored entries of a sparse vector.

#SV = #sparse_tensor.encoding<{ map = (i) -> (i : compressed) }>

#trait = {
  indexing_maps = [
    affine_map<(i) -> (i)>,
    affine_map<(i) -> ()>
  ],
  iterator_types = ["reduction"]
}

func.func @stored_product(%v: tensor<?xf64, #SV>, %start: tensor<f64>) -> tensor<f64> {
  %one = tensor.extract %start[] : tensor<f64>
  %0 = linalg.generic #trait ins(%v : tensor<?xf64, #SV>) outs(%start : tensor<f64>) {
    ^bb0(%entry: f64, %total: f64):
      %next = sparse_tensor.reduce %entry, %total, %one : f64 {
        ^bb0(%x: f64, %y: f64):
          %product = arith.mulf %x, %y : f64
          sparse_tensor.yield %product : f64
      }
      linalg.yield %next : f64
  } -> tensor<f64>
  return %0 : tensor<f64>
}
