// Block SDDMM: the dense product A B, computed only in the blocks that S stores.

#BSR = #sparse_tensor.encoding<{ map = (i, j) -> (i floordiv 2 : dense, j floordiv 2 : compressed, i mod 2 : dense, j mod 2 : dense) }>

#each = {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
#trait = {
  indexing_maps = [
    affine_map<(i, j, k) -> (i, k)>,
    affine_map<(i, j, k) -> (k, j)>,
    affine_map<(i, j, k) -> (i, j)>
  ],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @block_sddmm(%s: tensor<?x?xf32, #BSR>, %a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32, #BSR> {
  %zero = arith.constant 0.0 : f32
  %cleared = linalg.generic #each outs(%s : tensor<?x?xf32, #BSR>) {
    ^bb0(%entry: f32):
      %value = sparse_tensor.unary %entry : f32 to f32
        present = {
          ^bb0(%x: f32):
            %none = arith.subf %x, %x : f32
            sparse_tensor.yield %none : f32
        }
        absent = {}
      linalg.yield %value : f32
  } -> tensor<?x?xf32, #BSR>
  %0 = linalg.generic #trait ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%cleared : tensor<?x?xf32, #BSR>) {
    ^bb0(%left: f32, %right: f32, %total: f32):
      %term = sparse_tensor.unary %total : f32 to f32
        present = {
          ^bb0(%unused: f32):
            %product = arith.mulf %left, %right : f32
            sparse_tensor.yield %product : f32
        }
        absent = {}
      %next = sparse_tensor.reduce %total, %term, %zero : f32 {
        ^bb0(%p: f32, %q: f32):
          %sum = arith.addf %p, %q : f32
          sparse_tensor.yield %sum : f32
      }
      linalg.yield %next : f32
  } -> tensor<?x?xf32, #BSR>
  return %0 : tensor<?x?xf32, #BSR>
}
