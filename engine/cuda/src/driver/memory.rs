//! Memory on the card, and host memory that the card reaches.

use super::{Address, Attribute, Context, Event, Handle};
use cudarc::driver::sys::{self, CUresult};
use hunch_core::{Error, Result};
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The most that an allocation takes: the driver hands out pages of 2 MiB, which only small allocations share.
pub fn allocated_bytes(bytes: usize) -> u64 {
    (bytes as u64).next_multiple_of(2 << 20)
}

impl Context {
    fn explain_shortage(&self, error: Error) -> Error {
        if self.device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED) != Ok(1) {
            return error;
        }
        Error(format!(
            "{error}.\nThis card shares the host's memory, and a full page cache can be the cause: run `sync; echo 1 | \
             sudo tee /proc/sys/vm/drop_caches`, and start again."
        ))
    }

    /// Bounds all later allocations together, so that a fault in a plan is an error and not a broken budget.
    pub fn allow(&self, bytes: u64) {
        self.allowed_bytes.store(bytes, Relaxed);
    }
}

/// Device memory, zeroed. An empty one has the null address.
pub struct Memory {
    context: Arc<Context>,
    pub address: Address,
    pub bytes: usize,
}

impl Memory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let mut address = 0;
        let doing = format!("allocating {bytes} bytes");
        let taken =
            context.allowed_bytes.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(allocated_bytes(bytes)));
        taken.map_err(|left| {
            Error(format!("{doing} would go over the memory budget, of which {left} bytes are left"))
        })?;
        let mut this = Self { context: context.clone(), address: 0, bytes };
        if bytes == 0 {
            return Ok(this);
        }
        // SAFETY: `address` is a live local.
        let allocated = context.call(&doing, || unsafe { sys::cuMemAlloc_v2(&mut address, bytes) });
        allocated.map_err(|error| context.explain_shortage(error))?;
        this.address = address;
        // SAFETY: the range was just allocated.
        context.call("clearing memory", || unsafe { sys::cuMemsetD8Async(address, 0, bytes, context.stream) })?;
        Ok(this)
    }

    pub fn at(&self, offset: usize) -> Address {
        assert!(offset <= self.bytes, "byte {offset} is outside a buffer of {}", self.bytes);
        self.address + offset as u64
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.address != 0 {
            // SAFETY: allocated in `new` and freed once.
            self.context.release(|| unsafe { sys::cuMemFree_v2(self.address) });
        }
        self.context.allowed_bytes.fetch_add(allocated_bytes(self.bytes), Relaxed);
    }
}

/// Bytes of a mapped file that kernels read in place.
pub struct Shared<T: Deref<Target = [u8]> = memmap2::Mmap> {
    context: Arc<Context>,
    map: T,
    registered: bool,
    pub address: Address,
}

impl<T: Deref<Target = [u8]>> Shared<T> {
    /// Pins the bytes. If that fails, they come back unpinned, at their address on the host.
    pub fn pinned(context: &Arc<Context>, map: T) -> (Self, Result<()>) {
        let start = map.as_ptr().cast_mut().cast();
        let flags = sys::CU_MEMHOSTREGISTER_DEVICEMAP | sys::CU_MEMHOSTREGISTER_READ_ONLY;
        // SAFETY: the range is a mapping, which stays until `drop` has unregistered it, and is only read.
        let register = || unsafe { sys::cuMemHostRegister_v2(start, map.len(), flags) };
        let outcome = context.call("sharing the weights' file with the card", register);
        let mut this = Self { context: context.clone(), registered: outcome.is_ok(), address: start as u64, map };
        // SAFETY: `start` is registered, and the address is a live field.
        let find = || unsafe { sys::cuMemHostGetDevicePointer_v2(&mut this.address, start, 0) };
        let outcome = outcome.and_then(|()| context.call("finding the weights' file on the card", find));
        (this, outcome)
    }
}

impl Shared {
    pub fn new(context: &Arc<Context>, map: memmap2::Mmap) -> Result<Self> {
        let (this, outcome) = Self::pinned(context, map);
        let walks_host_tables = Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES;
        if context.device.attribute(walks_host_tables)? != 0 {
            // Such a card needs no registering, may refuse it, and does not pin for it. Locking may exceed a limit.
            // Either way the page tables are filled here, since the card would take minutes to fault the pages in.
            let populated = this.map.lock().or_else(|_| this.map.advise(memmap2::Advice::PopulateRead));
            populated.map_err(|error| {
                Error(format!("cannot map the tiled weights: {error}.\nKeep them in device memory instead."))
            })?;
            return Ok(this);
        }
        outcome.map_err(|error| {
            Error(format!("{error}.\nKeep the weights in device memory, or map them from another cache folder."))
        })?;
        Ok(this)
    }
}

impl<T: Deref<Target = [u8]>> Drop for Shared<T> {
    fn drop(&mut self) {
        self.context.release(|| match self.registered {
            // SAFETY: registered in `pinned`, and still mapped.
            true => unsafe { sys::cuMemHostUnregister(self.map.as_ptr().cast_mut().cast()) },
            false => CUresult::CUDA_SUCCESS,
        });
    }
}

/// Pinned host memory, from which copies run at full speed and in the background.
pub struct Staging {
    start: Handle<u8>,
    bytes: usize,
    sent: Event,
    context: Arc<Context>,
}

impl Staging {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let sent = Event::new(context)?;
        let mut start = null_mut();
        // SAFETY: `start` is a live local.
        context.call("pinning memory", || unsafe { sys::cuMemHostAlloc(&mut start, bytes, 0) })?;
        // SAFETY: the range was just allocated; this makes its bytes initialised.
        unsafe { start.write_bytes(0, bytes) };
        Ok(Self { start: Handle(start.cast()), bytes, sent, context: context.clone() })
    }

    /// Has `fill` write `bytes` bytes, and queues their copy.
    pub fn send(&mut self, to: Address, bytes: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        self.sent.wait()?;
        // SAFETY: the memory is initialised and ours, and the previous copy from it has ended.
        let buffer = &mut (unsafe { std::slice::from_raw_parts_mut(self.start.0, self.bytes) })[..bytes];
        fill(buffer);
        self.context.write(to, buffer)?;
        self.sent.record()
    }

    /// Waits for all queued work, and copies `bytes` bytes back.
    pub fn receive(&mut self, from: Address, bytes: usize) -> Result<&[u8]> {
        assert!(bytes <= self.bytes, "{bytes} bytes do not fit a buffer of {}", self.bytes);
        let context = &self.context;
        let start = self.start.0;
        // SAFETY: the buffer holds that many bytes, nothing borrows it, and the stream puts this after any copy from it.
        context.call("running kernels", || unsafe {
            sys::cuMemcpyDtoHAsync_v2(start.cast(), from, bytes, context.stream)
        })?;
        context.finish()?;
        // SAFETY: the memory is initialised and ours, and the copy has ended.
        Ok(unsafe { std::slice::from_raw_parts(start, bytes) })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` and freed once.
        self.context.release(|| unsafe { sys::cuMemFreeHost(self.start.0.cast()) });
    }
}
