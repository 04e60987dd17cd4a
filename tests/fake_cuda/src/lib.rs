//! A stand-in for NVIDIA's driver and for cuSPARSE, which checks each call and executes PTX on the CPU.
//!
//! It shares no code with sparsec, so that the two do not share mistakes. To use it, link both `libcuda.so` and
//! `libcusparse.so` to `libfake_cuda.so`, in a folder on `LD_LIBRARY_PATH`. It lacks the tensor cores' instructions,
//! so also set `SPARSEC_GPU=sm_75`, which keeps sparsec from using them.
//!
//! | Variable | Sets | Default |
//! |---|---|---|
//! | `FAKE_CUDA_CAPABILITY` | The compute capability, times ten | 90 |
//! | `FAKE_CUDA_DRIVER` | The driver's version, as `CUDA_VERSION` gives it | 12080 |
//! | `FAKE_CUDA_MEMORY` | The bytes of device memory | 4 GiB |
//! | `FAKE_CUDA_NO_DEVICE` | That there is no GPU | |
//! | `FAKE_CUDA_ALLOW_RACES` | That a race is no fault | |
//! | `FAKE_CUDA_PTXAS` | A `ptxas` that must assemble each module too, for `sm_80` and `sm_90` | |
//! | `FAKE_CUSPARSE_VERSION` | The library's version, as `CUSPARSE_VERSION` gives it | 12908 |

mod cusparse;
mod device;
mod driver;
mod error;
mod memory;
mod ptx;
mod settings;
mod simt;
mod streams;
