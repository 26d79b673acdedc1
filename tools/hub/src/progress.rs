//! How far a download has come: a bar on a terminal, a line for each tenth in a log.

use indicatif::{DecimalBytes, HumanCount, ProgressBar, ProgressStyle};
use std::sync::atomic::{AtomicU64, Ordering};

/// A number with commas between the thousands.
pub fn grouped(number: u64) -> HumanCount {
    HumanCount(number)
}

pub struct Progress {
    bar: ProgressBar,
    total_bytes: u64,
    tenths_logged: AtomicU64,
}

impl Progress {
    pub fn new(done_bytes: u64, total_bytes: u64) -> Progress {
        let template = "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is constant");
        let bar = ProgressBar::new(total_bytes).with_style(style).with_position(done_bytes);
        // The tick records what was held already, which would otherwise count as the first moment's speed.
        bar.tick();
        bar.reset_eta();
        Progress { bar, total_bytes, tenths_logged: AtomicU64::new(0) }
    }

    pub fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
        let done_bytes = self.bar.position();
        let tenths = done_bytes / self.total_bytes.div_ceil(10).max(1);
        if self.bar.is_hidden() && self.tenths_logged.fetch_max(tenths, Ordering::Relaxed) < tenths {
            log::info!("downloaded {} of {}", DecimalBytes(done_bytes), DecimalBytes(self.total_bytes));
        }
    }

    /// Takes back bytes that have to be downloaded again.
    pub fn retreat(&self, bytes: u64) {
        self.bar.dec(bytes);
    }

    pub fn note(&self, line: &str) {
        self.bar.suspend(|| log::info!("{line}"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
