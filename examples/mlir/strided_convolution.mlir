// A dense 2-D convolution with several channels and a stride of 2.


func.func @strided(%image: tensor<2x9x9x3xf32>, %filter: tensor<3x3x3x4xf32>, %out: tensor<2x4x4x4xf32>)
    -> tensor<2x4x4x4xf32> {
  %0 = linalg.conv_2d_nhwc_hwcf {dilations = dense<1> : tensor<2xi64>, strides = dense<2> : tensor<2xi64>}
      ins(%image, %filter : tensor<2x9x9x3xf32>, tensor<3x3x3x4xf32>)
      outs(%out : tensor<2x4x4x4xf32>) -> tensor<2x4x4x4xf32>
  return %0 : tensor<2x4x4x4xf32>
}
