// SDDMM: X += S * (A B), where X is dense.

#DCSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : compressed, j : compressed) }>

#trait = {
  indexing_maps = [
    affine_map<(i, j, k) -> (i, j)>,
    affine_map<(i, j, k) -> (i, k)>,
    affine_map<(i, j, k) -> (k, j)>,
    affine_map<(i, j, k) -> (i, j)>
  ],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @sddmm(%s: tensor<?x?xf32, #DCSR>, %a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %x: tensor<?x?xf32>)
    -> tensor<?x?xf32> {
  %0 = linalg.generic #trait
      ins(%s, %a, %b : tensor<?x?xf32, #DCSR>, tensor<?x?xf32>, tensor<?x?xf32>) outs(%x : tensor<?x?xf32>) {
    ^bb0(%sample: f32, %left: f32, %right: f32, %total: f32):
      %product = arith.mulf %left, %right : f32
      %sampled = arith.mulf %sample, %product : f32
      %next = arith.addf %total, %sampled : f32
      linalg.yield %next : f32
  } -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}
