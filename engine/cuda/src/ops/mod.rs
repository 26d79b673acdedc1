//! The operations. Each owns its kernels and launches them on a [`workspace::Workspace`].

pub mod attention;
pub mod delta;
pub mod experts;
pub mod gemm;
pub mod inspect;
pub mod joint;
pub mod readout;
pub mod rows;
pub mod tower_attention;
pub mod work;
pub mod workspace;
