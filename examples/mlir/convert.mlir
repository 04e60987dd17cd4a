// Converts a CSR matrix to CSC, and to a dense matrix.

#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
#CSC = #sparse_tensor.encoding<{ map = (i, j) -> (j : dense, i : compressed) }>

func.func @convert(%a: tensor<?x?xf64, #CSR>) -> (tensor<?x?xf64, #CSC>, tensor<?x?xf64>) {
  %by_columns = sparse_tensor.convert %a : tensor<?x?xf64, #CSR> to tensor<?x?xf64, #CSC>
  %dense = sparse_tensor.convert %a : tensor<?x?xf64, #CSR> to tensor<?x?xf64>
  return %by_columns, %dense : tensor<?x?xf64, #CSC>, tensor<?x?xf64>
}
