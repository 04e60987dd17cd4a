// SDDMM in place: S += A B, only at the entries that S stores.

#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>

#trait = {
  indexing_maps = [
    affine_map<(i, j, k) -> (i, k)>,
    affine_map<(i, j, k) -> (k, j)>,
    affine_map<(i, j, k) -> (i, j)>
  ],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @sddmm_in_place(%s: tensor<?x?xf32, #CSR>, %a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32, #CSR> {
  %0 = linalg.generic #trait ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%s : tensor<?x?xf32, #CSR>) {
    ^bb0(%left: f32, %right: f32, %total: f32):
      %zero = arith.constant 0.0 : f32
      %term = sparse_tensor.unary %total : f32 to f32
        present = {
          ^bb0(%unused: f32):
            %product = arith.mulf %left, %right : f32
            sparse_tensor.yield %product : f32
        }
        absent = {}
      %next = sparse_tensor.reduce %total, %term, %zero : f32 {
        ^bb0(%p: f32, %q: f32):
          %sum = arith.addf %p, %q : f32
          sparse_tensor.yield %sum : f32
      }
      linalg.yield %next : f32
  } -> tensor<?x?xf32, #CSR>
  return %0 : tensor<?x?xf32, #CSR>
}
