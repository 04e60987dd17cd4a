// Selects the entries of a sparse matrix that lie above the diagonal.

#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>

#trait = {
  indexing_maps = [
    affine_map<(i, j) -> (i, j)>,
    affine_map<(i, j) -> (i, j)>
  ],
  iterator_types = ["parallel", "parallel"]
}

func.func @upper_triangle(%a: tensor<18x18xf64, #CSR>) -> tensor<18x18xf64, #CSR> {
  %empty = tensor.empty() : tensor<18x18xf64, #CSR>
  %0 = linalg.generic #trait ins(%a : tensor<18x18xf64, #CSR>) outs(%empty : tensor<18x18xf64, #CSR>) {
    ^bb0(%entry: f64, %unused: f64):
      %i = linalg.index 0 : index
      %j = linalg.index 1 : index
      %kept = sparse_tensor.select %entry : f64 {
        ^bb0(%x: f64):
          %is_above = arith.cmpi ugt, %j, %i : index
          sparse_tensor.yield %is_above : i1
      }
      linalg.yield %kept : f64
  } -> tensor<18x18xf64, #CSR>
  return %0 : tensor<18x18xf64, #CSR>
}
