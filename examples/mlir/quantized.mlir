// A quantised matrix product: 8-bit factors with zero points, summed in 32 bits.

#DCSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : compressed, j : compressed) }>

func.func @quantized(%a: tensor<5x12xi8>, %b: tensor<12x6xi8, #DCSR>, %c: tensor<5x6xi32>) -> tensor<5x6xi32> {
  %c0 = arith.constant 0 : i32
  %c3 = arith.constant 3 : i32
  %0 = linalg.quantized_matmul ins(%a, %b, %c3, %c0 : tensor<5x12xi8>, tensor<12x6xi8, #DCSR>, i32, i32)
      outs(%c : tensor<5x6xi32>) -> tensor<5x6xi32>
  return %0 : tensor<5x6xi32>
}
