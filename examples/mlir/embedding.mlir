// An embedding look-up: gathers rows of a table by their indices.


#trait = {
  indexing_maps = [
    affine_map<(i, j) -> (i)>,
    affine_map<(i, j) -> (i, j)>
  ],
  iterator_types = ["parallel", "parallel"]
}

func.func @embedding(%table: tensor<50x8xf32>, %ids: tensor<?xi32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %ids, %c0 : tensor<?xi32>
  %empty = tensor.empty(%n) : tensor<?x8xf32>
  %0 = linalg.generic #trait ins(%ids : tensor<?xi32>) outs(%empty : tensor<?x8xf32>) {
    ^bb0(%id: i32, %unused: f32):
      %row = arith.index_cast %id : i32 to index
      %column = linalg.index 1 : index
      %value = tensor.extract %table[%row, %column] : tensor<50x8xf32>
      linalg.yield %value : f32
  } -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}
