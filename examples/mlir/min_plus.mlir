// The min-plus (tropical) matrix product, written with a custom `sparse_tensor.reduce`.

#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
#CSC = #sparse_tensor.encoding<{ map = (i, j) -> (j : dense, i : compressed) }>

#trait = {
  indexing_maps = [
    affine_map<(i, j, k) -> (i, k)>,
    affine_map<(i, j, k) -> (k, j)>,
    affine_map<(i, j, k) -> (i, j)>
  ],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @min_plus(%a: tensor<?x?xf64, #CSR>, %b: tensor<?x?xf64, #CSC>) -> tensor<?x?xf64, #CSR> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %far = arith.constant 1.0e999 : f64
  %m = tensor.dim %a, %c0 : tensor<?x?xf64, #CSR>
  %n = tensor.dim %b, %c1 : tensor<?x?xf64, #CSC>
  %empty = tensor.empty(%m, %n) : tensor<?x?xf64, #CSR>
  %0 = linalg.generic #trait
      ins(%a, %b : tensor<?x?xf64, #CSR>, tensor<?x?xf64, #CSC>) outs(%empty : tensor<?x?xf64, #CSR>) {
    ^bb0(%left: f64, %right: f64, %best: f64):
      %path = sparse_tensor.binary %left, %right : f64, f64 to f64
        overlap = {
          ^bb0(%x: f64, %y: f64):
            %length = arith.addf %x, %y : f64
            sparse_tensor.yield %length : f64
        }
        left = {}
        right = {}
      %next = sparse_tensor.reduce %path, %best, %far : f64 {
        ^bb0(%x: f64, %y: f64):
          %is_less = arith.cmpf olt, %x, %y : f64
          %least = arith.select %is_less, %x, %y : f64
          sparse_tensor.yield %least : f64
      }
      linalg.yield %next : f64
  } -> tensor<?x?xf64, #CSR>
  return %0 : tensor<?x?xf64, #CSR>
}
