//! Owned handles over the driver's C interface.

mod event;
mod launch;
mod memory;
mod tensor_map;

pub use event::{Event, Pacer};
pub use launch::{Kernel, Module};
pub use memory::{Memory, Shared, Staging, allocated_bytes};
pub use tensor_map::TmaMatrix;

use cudarc::driver::sys::{self, CUresult};
use hunch_core::{Error, Result};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub use sys::CUdevice_attribute as Attribute;

/// An address on the device; 0 is null.
pub type Address = u64;

fn check(result: CUresult, doing: &str) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    Err(Error(format!("the CUDA driver reported {result:?} while {doing}")))
}

/// How many cards there are: none if there is no driver. An error means a driver that does not work.
pub fn count_devices() -> Result<usize> {
    // SAFETY: loading the driver's library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Ok(0);
    }
    // SAFETY: takes no pointer.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY => return Ok(0),
        result => check(result, "starting")?,
    }
    let mut count = 0;
    // SAFETY: `count` is a live local.
    check(unsafe { sys::cuDeviceGetCount(&mut count) }, "counting the cards")?;
    Ok(count as usize)
}

/// A card whose ordinal is below what [`count_devices`] gave.
#[derive(Clone, Copy)]
pub struct Device(sys::CUdevice);

impl Device {
    pub fn new(ordinal: usize) -> Result<Self> {
        let mut device = 0;
        // SAFETY: `device` is a live local.
        check(unsafe { sys::cuDeviceGet(&mut device, ordinal as i32) }, "finding the card")?;
        Ok(Self(device))
    }

    pub fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most the length it is given.
        check(unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.0) }, "naming the card")?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    pub fn attribute(self, attribute: Attribute) -> Result<usize> {
        let mut value = 0;
        // SAFETY: `value` is a live local.
        check(unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, self.0) }, "describing the card")?;
        Ok(value as usize)
    }

    /// The newest CUDA that the driver runs, as 1000 major + 10 minor.
    pub fn cuda_version(self) -> Result<usize> {
        let mut version = 0;
        // SAFETY: `version` is a live local.
        check(unsafe { sys::cuDriverGetVersion(&mut version) }, "asking its version")?;
        Ok(version as usize)
    }
}

static KEEP_CONTEXTS: AtomicBool = AtomicBool::new(false);

/// Keeps each card open from its next use until the process ends, since opening one takes a good part of a second.
/// Not for a process whose children need the card: one in exclusive mode would refuse them.
pub fn keep_cards_open() {
    KEEP_CONTEXTS.store(true, Ordering::Relaxed);
}

/// A card's primary context and one stream, in which all work is ordered.
pub struct Context {
    device: Device,
    context: sys::CUcontext,
    stream: sys::CUstream,
    /// What [`Memory`] may still take.
    allowed_bytes: AtomicU64,
}

/// A handle that only the driver looks into.
#[derive(Clone, Copy)]
struct Handle<T>(*mut T);

// SAFETY: the driver's handles may be used from any thread, and every call first makes the context current.
unsafe impl Send for Context {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Context {}
// SAFETY: as for `Context`.
unsafe impl<T> Send for Handle<T> {}

impl Context {
    pub fn open(ordinal: usize) -> Result<Arc<Self>> {
        let device = Device::new(ordinal)?;
        let mut context = null_mut();
        // SAFETY: `context` is a live local; `drop` releases what this retains.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, device.0) }, "opening the card")?;
        let mut this = Self { device, context, stream: null_mut(), allowed_bytes: u64::MAX.into() };
        let mut stream = null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: `stream` is a live local.
        this.call("creating a stream", || unsafe { sys::cuStreamCreate(&mut stream, flags) })?;
        this.stream = stream;
        Ok(Arc::new(this))
    }

    fn call(&self, doing: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        check(unsafe { sys::cuCtxSetCurrent(self.context) }, doing)?;
        check(call(), doing)
    }

    /// Frees something once the stream is done with it. After a fault both calls fail, and there is nothing to add.
    fn release(&self, free: impl FnOnce() -> CUresult) {
        let _ = self.finish();
        let _ = self.call("freeing", free);
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: both are live locals.
        self.call("measuring memory", || unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok(free as u64)
    }

    /// Waits for all queued work. A kernel's fault shows here.
    pub fn finish(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.call("running kernels", || unsafe { sys::cuStreamSynchronize(self.stream) })
    }

    /// Runs `work` as the range that an attached profiler records.
    pub fn profiled(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: takes no pointer.
        self.call("starting the profiler", || unsafe { sys::cuProfilerStart() })?;
        let outcome = work();
        // SAFETY: takes no pointer.
        self.call("stopping the profiler", || unsafe { sys::cuProfilerStop() }).and(outcome)
    }

    pub fn write<T: bytemuck::Pod>(&self, to: Address, values: &[T]) -> Result<()> {
        // SAFETY: from pageable memory the driver takes its copy before it returns. Pinned memory is only
        // ever lent out by `Staging::send`, which keeps it unchanged until the copy is done.
        self.call("copying to the card", || unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, values.as_ptr().cast(), size_of_val(values), self.stream)
        })
    }

    pub fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: no host memory is involved, and the driver checks both ranges.
        self.call("copying on the card", || unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream) })
    }

    /// Waits for all queued work, and reads `count` values.
    pub fn read<T: bytemuck::Pod>(&self, from: Address, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        // SAFETY: `values` has that many bytes, any of which are valid, and a copy to pageable memory is
        // complete when the call returns.
        self.call("running kernels", || unsafe {
            sys::cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), from, count * size_of::<T>(), self.stream)
        })?;
        self.finish()?;
        Ok(values)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that uses the stream holds the context, so all of it is gone.
        self.release(|| unsafe { sys::cuStreamDestroy_v2(self.stream) });
        if !KEEP_CONTEXTS.load(Ordering::Relaxed) {
            // SAFETY: balances the retain in `open`.
            unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device.0) };
        }
    }
}
