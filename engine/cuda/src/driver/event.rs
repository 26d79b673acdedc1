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
        Self::with(context, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// One that notes when the card reaches it.
    pub fn timed(context: &Arc<Context>) -> Result<Self> {
        Self::with(context, sys::CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn with(context: &Arc<Context>, flags: sys::CUevent_flags) -> Result<Self> {
        let mut event = null_mut();
        // SAFETY: `event` is a live local.
        context.call("creating an event", || unsafe { sys::cuEventCreate(&mut event, flags as u32) })?;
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

    /// Waits for this event. Both must be timed, and recorded.
    pub fn seconds_since(&self, earlier: &Self) -> Result<f64> {
        self.wait()?;
        let mut ms = 0.0;
        // SAFETY: `ms` is a live local, and both events are borrowed.
        let elapsed = || unsafe { sys::cuEventElapsedTime_v2(&mut ms, earlier.event.0, self.event.0) };
        self.context.call("timing kernels", elapsed)?;
        Ok(f64::from(ms) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: created in `with` and destroyed once.
        self.context.release(|| unsafe { sys::cuEventDestroy_v2(self.event.0) });
    }
}

/// Keeps at most two steps of a pass queued, so that another pass need not wait long to start.
pub struct Pacer {
    /// The ends of the two latest steps.
    step_ends: [Event; 2],
}

impl Pacer {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { step_ends: [Event::new(context)?, Event::new(context)?] })
    }

    /// Marks the end of a step, and waits for the end of the one before it.
    pub fn end_step(&mut self) -> Result<()> {
        self.step_ends.swap(0, 1);
        self.step_ends[0].record()?;
        self.step_ends[1].wait()
    }
}
