// MTTKRP: A[i, j] += B[i, k, l] C[k, j] D[l, j].

#CSF = #sparse_tensor.encoding<{ map = (i, j, k) -> (i : compressed, j : compressed, k : compressed) }>

#trait = {
  indexing_maps = [
    affine_map<(i, j, k, l) -> (i, k, l)>,
    affine_map<(i, j, k, l) -> (k, j)>,
    affine_map<(i, j, k, l) -> (l, j)>,
    affine_map<(i, j, k, l) -> (i, j)>
  ],
  iterator_types = ["parallel", "parallel", "reduction", "reduction"]
}

func.func @mttkrp(%b: tensor<?x?x?xf64, #CSF>, %c: tensor<?x?xf64>, %d: tensor<?x?xf64>, %a: tensor<?x?xf64>)
    -> tensor<?x?xf64> {
  %0 = linalg.generic #trait
      ins(%b, %c, %d : tensor<?x?x?xf64, #CSF>, tensor<?x?xf64>, tensor<?x?xf64>) outs(%a : tensor<?x?xf64>) {
    ^bb0(%entry: f64, %first: f64, %second: f64, %total: f64):
      %partial = arith.mulf %entry, %first : f64
      %product = arith.mulf %second, %partial : f64
      %next = arith.addf %total, %product : f64
      linalg.yield %next : f64
  } -> tensor<?x?xf64>
  return %0 : tensor<?x?xf64>
}
