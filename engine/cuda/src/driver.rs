//! Owned handles over the driver's C interface.

use cudarc::driver::sys::{self, CUresult};
use hunch_core::{Error, Result};
use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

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
        let (device, mut context) = (Device::new(ordinal)?, null_mut());
        // SAFETY: `context` is a live local; `drop` releases what this retains.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, device.0) }, "opening the card")?;
        let (mut this, mut stream) = (Self { device, context, stream: null_mut() }, null_mut());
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
        let (mut free, mut total) = (0, 0);
        // SAFETY: both are live locals.
        self.call("measuring memory", || unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok(free as u64)
    }

    /// Waits for all queued work. A kernel's fault shows here.
    pub fn finish(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.call("running kernels", || unsafe { sys::cuStreamSynchronize(self.stream) })
    }

    pub fn write<T: bytemuck::Pod>(&self, to: Address, values: &[T]) -> Result<()> {
        // SAFETY: from pageable memory the driver takes its copy before it returns. Pinned memory is only
        // ever lent out by `Staging::send`, which keeps it unchanged until the copy is done.
        self.call("copying to the card", || unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, values.as_ptr().cast(), size_of_val(values), self.stream)
        })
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

    /// Queues a kernel. It may start before the one ahead of it ends: see `await_previous_kernel`.
    pub fn launch<P>(&self, kernel: &Kernel<P>, grid: [usize; 2], threads: usize, mut params: P) -> Result<()> {
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: grid[0] as u32,
            gridDimY: grid[1] as u32,
            gridDimZ: 1,
            blockDimX: threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: kernel.shared_bytes,
            hStream: self.stream,
            attrs: &mut overlap,
            numAttrs: 1,
        };
        let mut arguments = [(&raw mut params).cast::<c_void>()];
        // SAFETY: the kernel's one argument is a `P`, generated from the header that it was compiled with, and
        // the driver copies it during the call. Its addresses are the crate's own device memory, sized for the
        // pass by `Arena::admit`; the kernel holds its module.
        self.call(&kernel.launching, || unsafe {
            sys::cuLaunchKernelEx(&config, kernel.function.0, arguments.as_mut_ptr(), null_mut())
        })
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

/// Device memory, zeroed.
pub struct Memory {
    context: Arc<Context>,
    pub address: Address,
    pub bytes: usize,
}

impl Memory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let mut address = 0;
        let doing = format!("allocating {bytes} bytes");
        // SAFETY: `address` is a live local.
        context.call(&doing, || unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1)) })?;
        let this = Self { context: context.clone(), address, bytes };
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
        // SAFETY: allocated in `new` and freed once.
        self.context.release(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

/// A mapped file that kernels read in place.
pub struct Shared {
    context: Arc<Context>,
    map: memmap2::Mmap,
    registered: bool,
    pub address: Address,
}

impl Shared {
    pub fn new(context: &Arc<Context>, map: memmap2::Mmap) -> Result<Self> {
        let (start, flags) =
            (map.as_ptr().cast_mut().cast(), sys::CU_MEMHOSTREGISTER_DEVICEMAP | sys::CU_MEMHOSTREGISTER_READ_ONLY);
        // SAFETY: the range is the mapping, which stays until `drop` has unregistered it, and is only read.
        let register = || unsafe { sys::cuMemHostRegister_v2(start, map.len(), flags) };
        let outcome = context.call("sharing the weights' file with the card", register);
        let mut this = Self { context: context.clone(), registered: outcome.is_ok(), address: start as u64, map };
        let walks_host_tables = Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES;
        if context.device.attribute(walks_host_tables)? != 0 {
            // Such a card needs no registering, may refuse it, and does not pin for it. Locking may exceed a limit.
            let _ = this.map.lock();
            return Ok(this);
        }
        outcome.map_err(|error| Error(format!("{error}.\nUse --weights device, or another --cache-dir.")))?;
        // SAFETY: `start` is registered, and the address is a live field.
        let find = || unsafe { sys::cuMemHostGetDevicePointer_v2(&mut this.address, start, 0) };
        context.call("finding the weights' file on the card", find)?;
        Ok(this)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.context.release(|| match self.registered {
            // SAFETY: registered in `new`, and still mapped.
            true => unsafe { sys::cuMemHostUnregister(self.map.as_ptr().cast_mut().cast()) },
            false => CUresult::CUDA_SUCCESS,
        });
    }
}

/// A point in the stream.
pub struct Event {
    context: Arc<Context>,
    event: Handle<sys::CUevent_st>,
}

impl Event {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let (mut event, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: `event` is a live local.
        context.call("creating an event", || unsafe { sys::cuEventCreate(&mut event, flags) })?;
        Ok(Self { context: context.clone(), event: Handle(event) })
    }

    pub fn record(&self) -> Result<()> {
        // SAFETY: both handles live as long as `self`.
        self.context.call("recording an event", || unsafe { sys::cuEventRecord(self.event.0, self.context.stream) })
    }

    /// Returns at once if it was never recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        self.context.call("running kernels", || unsafe { sys::cuEventSynchronize(self.event.0) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: created in `new` and destroyed once.
        self.context.release(|| unsafe { sys::cuEventDestroy_v2(self.event.0) });
    }
}

/// Pinned host memory, from which copies run at full speed and in the background.
pub struct Staging {
    start: Handle<u8>,
    bytes: usize,
    sent: Event,
}

impl Staging {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let (sent, mut start) = (Event::new(context)?, null_mut());
        // SAFETY: `start` is a live local.
        context.call("pinning memory", || unsafe { sys::cuMemHostAlloc(&mut start, bytes, 0) })?;
        // SAFETY: the range was just allocated; this makes its bytes initialised.
        unsafe { start.write_bytes(0, bytes) };
        Ok(Self { start: Handle(start.cast()), bytes, sent })
    }

    /// Has `fill` write `bytes` bytes, and queues their copy.
    pub fn send(&mut self, to: Address, bytes: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        self.sent.wait()?;
        // SAFETY: the memory is initialised and ours, and the previous copy from it has ended.
        let buffer = &mut (unsafe { std::slice::from_raw_parts_mut(self.start.0, self.bytes) })[..bytes];
        fill(buffer);
        self.sent.context.write(to, buffer)?;
        self.sent.record()
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` and freed once.
        self.sent.context.release(|| unsafe { sys::cuMemFreeHost(self.start.0.cast()) });
    }
}

pub struct Module {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
}

// SAFETY: a module is never changed after it is loaded, and the driver's calls are thread-safe.
unsafe impl Sync for Module {}

impl Module {
    /// `image` is a cubin or PTX that the build made.
    pub fn load(context: &Arc<Context>, image: &[u8]) -> Result<Arc<Self>> {
        let mut words = vec![0u64; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        let mut module = null_mut();
        // SAFETY: the copy is aligned, as a cubin must be, and ends in a zero byte, as PTX must.
        context.call("loading kernels", || unsafe { sys::cuModuleLoadData(&mut module, words.as_ptr().cast()) })?;
        Ok(Arc::new(Self { context: context.clone(), module: Handle(module) }))
    }

    pub fn kernel<P>(self: &Arc<Self>, name: &str, shared_bytes: i32) -> Result<Kernel<P>> {
        use sys::CUfunction_attribute::*;
        let (symbol, mut function) = (CString::new(name).expect("kernel names hold no zero byte"), null_mut());
        let doing = format!("preparing {name}");
        // SAFETY: `function` is a live local, and `symbol` ends in a zero byte.
        let find = || unsafe { sys::cuModuleGetFunction(&mut function, self.module.0, symbol.as_ptr()) };
        self.context.call(&doing, find)?;
        // One split of shared memory and L1 for all, since an SM must drain before it can change it.
        for (attribute, value) in [
            (CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes),
            (CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100),
        ] {
            // SAFETY: the function lives as long as its module.
            self.context.call(&doing, || unsafe { sys::cuFuncSetAttribute(function, attribute, value) })?;
        }
        Ok(Kernel {
            _module: self.clone(),
            function: Handle(function),
            shared_bytes: shared_bytes as u32,
            launching: format!("launching {name}"),
            _params: PhantomData,
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: loaded in `load` and unloaded once, after the last kernel that holds it.
        self.context.release(|| unsafe { sys::cuModuleUnload(self.module.0) });
    }
}

/// A kernel whose one argument is a `P`.
pub struct Kernel<P> {
    _module: Arc<Module>,
    function: Handle<sys::CUfunc_st>,
    shared_bytes: u32,
    launching: String,
    _params: PhantomData<P>,
}
