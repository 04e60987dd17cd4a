// An infinite real or imaginary part must not turn the other part into NaN, on import or on export.
// REQUIRES: sparsec-mlir
// RUN: sparsec run %s arg0=1 arg1=inf --target %target | FileCheck %s
// RUN: sparsec compile %s --emit mlir -o %t.mlir
// RUN: sparsec run %t.mlir arg0=1 arg1=inf | FileCheck %s

// CHECK: result0: f32
// CHECK-NEXT: {{^}} 1{{$}}
// CHECK: result1: f32
// CHECK-NEXT: {{^}} 1{{$}}
func.func @parts(%finite: f32, %infinite: f32) -> (f32, f32) {
  %upright = complex.create %finite, %infinite : complex<f32>
  %flat = complex.create %infinite, %finite : complex<f32>
  %real = complex.re %upright : complex<f32>
  %imaginary = complex.im %flat : complex<f32>
  return %real, %imaginary : f32, f32
}
