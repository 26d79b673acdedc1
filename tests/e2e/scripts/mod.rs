//! start.sh, the toolchain's setup and the `gpu` step, with stand-ins for the programs that they call.

mod gpu_step;
mod setup;
mod start;
