// |A + B|, written with linalg's named operations.

#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>

!matrix = tensor<14x9xf64, #CSR>

func.func @elementwise(%a: !matrix, %b: !matrix) -> !matrix {
  %for_sum = tensor.empty() : !matrix
  %sum = linalg.add ins(%a, %b : !matrix, !matrix) outs(%for_sum : !matrix) -> !matrix
  %for_size = tensor.empty() : !matrix
  %size = linalg.abs ins(%sum : !matrix) outs(%for_size : !matrix) -> !matrix
  return %size : !matrix
}
