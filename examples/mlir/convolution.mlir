// A 2-D convolution of a sparse image with a dense filter.

#DCSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : compressed, j : compressed) }>

func.func @convolution(%image: tensor<12x14xi32, #DCSR>, %filter: tensor<3x3xi32>, %out: tensor<10x12xi32>)
    -> tensor<10x12xi32> {
  %0 = linalg.conv_2d ins(%image, %filter : tensor<12x14xi32, #DCSR>, tensor<3x3xi32>)
      outs(%out : tensor<10x12xi32>) -> tensor<10x12xi32>
  return %0 : tensor<10x12xi32>
}
