//! Tensor maps, which describe matrices to Hopper's TMA, for kernels-ptx/atoms/sm90_tma.cuh.

use super::{Address, Context};
use crate::params::TensorMap;
use cudarc::driver::sys;
use hunch_core::Result;

const _: () = assert!(size_of::<TensorMap>() == size_of::<sys::CUtensorMap>());

/// Rows of BF16 that move a box at a time.
#[derive(Clone, Copy)]
pub struct TmaMatrix {
    pub address: Address,
    pub rows: usize,
    pub columns: usize,
    pub box_rows: usize,
    /// 32 or 64, which is also the width of the swizzle; or 8, which has none.
    pub box_columns: usize,
}

impl Context {
    /// Window `w` holds the `box_rows` rows before row `w`. No box reaches those before the first row.
    pub fn map(&self, matrix: TmaMatrix) -> Result<TensorMap> {
        let row_bytes = 2 * matrix.columns as u64;
        let sizes = [matrix.columns, matrix.box_rows, matrix.rows + 1].map(|size| size as u64);
        let strides = [row_bytes; 2];
        let steps = [1; 3];
        let box_sizes = [matrix.box_columns as u32, matrix.box_rows as u32, 1];
        let swizzle = match matrix.box_columns {
            8 => sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
            32 => sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_64B,
            _ => sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        };
        let mut map = TensorMap { opaque: [0; 16] };
        // SAFETY: `map` has a tensor map's size and the 64-byte alignment that the call asks for, the arrays have the
        // lengths of three dimensions, and the address is only recorded.
        self.call("describing a matrix", || unsafe {
            sys::cuTensorMapEncodeTiled(
                (&raw mut map).cast(),
                sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                3,
                (matrix.address - matrix.box_rows as u64 * row_bytes) as *mut _,
                sizes.as_ptr(),
                strides.as_ptr(),
                box_sizes.as_ptr(),
                steps.as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        })?;
        Ok(map)
    }
}
