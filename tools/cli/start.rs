//! From flags to an engine: finds the model, downloads it if need be, and hands it to the library.

use crate::bus_error;
use crate::flags::ModelArgs;
use crate::locate::{self, Located};
use crate::room::{self, GpuRoom};
use anyhow::Result;
use hunch_hub::Mode;
use hunch_runtime::internal::Start;
use hunch_runtime::{Engine, Options};

/// Progress and warnings go to standard error.
pub fn engine(model: &ModelArgs, options: Options) -> Result<Engine> {
    let family = options.advanced.family;
    let max_context = room::context_of(&options);
    let start = Start::new(options)?;
    let read = |located: Located| {
        bus_error::explain(&located.source.dir);
        (start.read(located.source.clone()), located)
    };
    // Files that are here are hashed while the driver starts. A download waits until the device's flags prove good.
    let at_hand = locate::at_hand(model).map(read);
    let hardware = start.choose_hardware()?;
    let gpu = || GpuRoom::of(hardware.clone(), max_context);
    let (files, located) = match at_hand {
        Some(reading) => reading,
        None => read(start.time("finding", || locate::obtain(model, family, gpu, Mode::Complete))?),
    };
    start.finish(&hardware, files).map_err(|error| located.advise(error))
}
