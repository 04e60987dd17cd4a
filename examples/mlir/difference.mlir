// A `sparse_tensor.binary`: min(A, B) where both have an entry, A where only A has one, and -B where only B has one.

#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
#DCSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : compressed, j : compressed) }>

#trait = {
  indexing_maps = [
    affine_map<(i, j) -> (i, j)>,
    affine_map<(i, j) -> (i, j)>,
    affine_map<(i, j) -> (i, j)>
  ],
  iterator_types = ["parallel", "parallel"]
}

func.func @difference(%a: tensor<16x20xf32, #CSR>, %b: tensor<16x20xf32, #DCSR>) -> tensor<16x20xf32, #DCSR> {
  %empty = tensor.empty() : tensor<16x20xf32, #DCSR>
  %0 = linalg.generic #trait
      ins(%a, %b : tensor<16x20xf32, #CSR>, tensor<16x20xf32, #DCSR>) outs(%empty : tensor<16x20xf32, #DCSR>) {
    ^bb0(%left: f32, %right: f32, %unused: f32):
      %value = sparse_tensor.binary %left, %right : f32, f32 to f32
        overlap = {
          ^bb0(%x: f32, %y: f32):
            %least = arith.minimumf %x, %y : f32
            sparse_tensor.yield %least : f32
        }
        left = identity
        right = {
          ^bb0(%y: f32):
            %negated = arith.negf %y : f32
            sparse_tensor.yield %negated : f32
        }
      linalg.yield %value : f32
  } -> tensor<16x20xf32, #DCSR>
  return %0 : tensor<16x20xf32, #DCSR>
}
