//! Loads kernels and queues them.

use super::{Context, Handle};
use cudarc::driver::sys;
use hunch_core::Result;
use std::ffi::{CString, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;

pub struct Module {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
    /// Whether its kernels wait for their inputs themselves, and so may start early.
    has_dependent_launch: bool,
}

// SAFETY: a module is never changed after it is loaded, and the driver's calls are thread-safe.
unsafe impl Sync for Module {}

impl Module {
    /// `image` is a cubin or PTX that the build made.
    pub fn load(context: &Arc<Context>, image: &[u8], has_dependent_launch: bool) -> Result<Arc<Self>> {
        let mut words = vec![0u64; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        let mut module = null_mut();
        // SAFETY: the copy is aligned, as a cubin must be, and ends in a zero byte, as PTX must.
        context.call("loading kernels", || unsafe { sys::cuModuleLoadData(&mut module, words.as_ptr().cast()) })?;
        Ok(Arc::new(Self { context: context.clone(), module: Handle(module), has_dependent_launch }))
    }

    pub fn kernel<P>(self: &Arc<Self>, name: &str, shared_bytes: i32) -> Result<Kernel<P>> {
        use sys::CUfunction_attribute::*;
        let symbol = CString::new(name).expect("kernel names hold no zero byte");
        let mut function = null_mut();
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
            module: self.clone(),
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
    module: Arc<Module>,
    function: Handle<sys::CUfunc_st>,
    shared_bytes: u32,
    launching: String,
    _params: PhantomData<P>,
}

impl Context {
    /// Queues a kernel. With programmatic dependent launch it may start before the one ahead of it ends: see
    /// `await_previous_kernel`.
    pub fn launch<P>(&self, kernel: &Kernel<P>, grid: [usize; 2], threads: usize, params: P) -> Result<()> {
        self.launch_in_clusters(kernel, grid, 1, threads, params)
    }

    /// Queues a kernel that starts only once the one ahead of it has ended. Its blocks then spread over all the SMs,
    /// where they would crowd onto the first to fall idle.
    pub fn launch_after<P>(&self, kernel: &Kernel<P>, grid: [usize; 2], threads: usize, params: P) -> Result<()> {
        self.queue(kernel, grid, threads, &mut [], params)
    }

    /// Each run of `together` blocks along the grid's first dimension is a cluster. Only cards with dependent launch
    /// have clusters.
    pub fn launch_in_clusters<P>(
        &self,
        kernel: &Kernel<P>,
        grid: [usize; 2],
        together: usize,
        threads: usize,
        params: P,
    ) -> Result<()> {
        use sys::CUlaunchAttributeID::*;
        let attribute = |id, values: [u32; 3]| {
            let mut words = [0; 16];
            words[..3].copy_from_slice(&values);
            sys::CUlaunchAttribute {
                id,
                pad: [0; 4],
                value: sys::CUlaunchAttributeValue { pad: bytemuck::cast(words) },
            }
        };
        let mut attributes = [
            attribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]),
            attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [together as u32, 1, 1]),
        ];
        let count = usize::from(kernel.module.has_dependent_launch) + usize::from(together > 1);
        self.queue(kernel, grid, threads, &mut attributes[..count], params)
    }

    fn queue<P>(
        &self,
        kernel: &Kernel<P>,
        grid: [usize; 2],
        threads: usize,
        attributes: &mut [sys::CUlaunchAttribute],
        mut params: P,
    ) -> Result<()> {
        let config = sys::CUlaunchConfig {
            gridDimX: grid[0] as u32,
            gridDimY: grid[1] as u32,
            gridDimZ: 1,
            blockDimX: threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: kernel.shared_bytes,
            hStream: self.stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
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
