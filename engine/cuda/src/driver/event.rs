//! Points in the stream.

use super::{Context, Handle};
use cudarc::driver::sys;
use hunch_core::Result;
use std::ptr::null_mut;
use std::sync::Arc;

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
