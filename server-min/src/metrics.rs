//! What has been answered, in Prometheus's text format. No label's value comes from a request.

use crate::Metric;
use std::collections::BTreeMap;
use std::time::Duration;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const BOUNDS_SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.25, 2.5, 5.0, 10.0, 30.0, 120.0];

/// Where an answer's time went.
#[derive(Clone, Copy)]
pub struct Timing {
    pub render: Duration,
    pub backend: Duration,
    pub total: Duration,
}

impl Timing {
    const PHASES: [&str; 4] = ["render", "queue", "backend", "total"];

    pub fn phases(self) -> impl Iterator<Item = (&'static str, Duration)> {
        let Timing { render, backend, total } = self;
        Self::PHASES.into_iter().zip([render, total.saturating_sub(render + backend), backend, total])
    }
}

#[derive(Default)]
struct Histogram {
    /// The count of each bucket alone. The last has no bound.
    counts: [u64; BOUNDS_SECONDS.len() + 1],
    sum: Duration,
}

/// The counts and times of the requests so far.
#[derive(Default)]
pub struct Metrics {
    /// The count of requests by route and status.
    requests: BTreeMap<(&'static str, u16), u64>,
    phases: [Histogram; 4],
}

impl Metrics {
    pub fn count(&mut self, route: &'static str, status: u16) {
        *self.requests.entry((route, status)).or_default() += 1;
    }

    pub fn time(&mut self, timing: Timing) {
        for (histogram, (_, time)) in self.phases.iter_mut().zip(timing.phases()) {
            histogram.counts[BOUNDS_SECONDS.partition_point(|&bound| bound < time.as_secs_f64())] += 1;
            histogram.sum += time;
        }
    }

    pub fn page(&self, others: impl Iterator<Item = Metric>) -> String {
        let heading = |name: &str, kind: &str, help: &str| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        let mut page = heading("hunch_requests_total", "counter", "Requests by route and status; 499: client gone.");
        for ((route, status), count) in &self.requests {
            page += &format!("hunch_requests_total{{route=\"{route}\",status=\"{status}\"}} {count}\n");
        }
        let name = "hunch_request_seconds";
        page += &heading(name, "histogram", "The time of answered decisions, by the phases of Server-Timing.");
        for (phase, Histogram { counts, sum }) in Timing::PHASES.iter().zip(&self.phases) {
            let mut total = 0;
            for (bound, count) in BOUNDS_SECONDS.iter().map(f64::to_string).chain(["+Inf".into()]).zip(counts) {
                total += count;
                page += &format!("{name}_bucket{{phase=\"{phase}\",le=\"{bound}\"}} {total}\n");
            }
            page += &format!("{name}_sum{{phase=\"{phase}\"}} {}\n", sum.as_secs_f64());
            page += &format!("{name}_count{{phase=\"{phase}\"}} {total}\n");
        }
        for Metric { name, help, is_counter, value } in others {
            page += &heading(name, if is_counter { "counter" } else { "gauge" }, help);
            page += &format!("{name} {value}\n");
        }
        page
    }
}

/// The process's memory, from the text of `/proc/self/status`.
pub fn process_memory(status: &str) -> impl Iterator<Item = Metric> {
    let fields = [
        ("VmRSS", "hunch_resident_memory_bytes", "The process's resident memory, mapped weights included."),
        ("RssAnon", "hunch_anonymous_memory_bytes", "The resident memory that no file backs."),
    ];
    fields.into_iter().filter_map(|(field, name, help)| {
        let bytes = hunch_core::meminfo::bytes(status, field)?;
        Some(Metric { name, help, is_counter: false, value: bytes as f64 })
    })
}

#[test]
fn buckets_are_cumulative_and_include_their_bound() {
    let mut metrics = Metrics::default();
    for total in [10, 11, 500_000].map(Duration::from_millis) {
        metrics.time(Timing { render: Duration::from_millis(1), backend: Duration::from_millis(4), total });
    }
    let page = metrics.page(process_memory("VmHWM:\t9 kB\nVmRSS:\t    3 kB\n"));
    for line in [
        r#"hunch_request_seconds_bucket{phase="total",le="0.005"} 0"#,
        r#"hunch_request_seconds_bucket{phase="total",le="0.01"} 1"#,
        r#"hunch_request_seconds_bucket{phase="total",le="120"} 2"#,
        r#"hunch_request_seconds_bucket{phase="total",le="+Inf"} 3"#,
        r#"hunch_request_seconds_bucket{phase="queue",le="0.005"} 1"#,
        r#"hunch_request_seconds_sum{phase="backend"} 0.012"#,
        r#"hunch_request_seconds_count{phase="render"} 3"#,
        "hunch_resident_memory_bytes 3072",
    ] {
        assert!(page.lines().any(|found| found == line), "{line} is not in {page}");
    }
}
