//! The library's own check of the kernels, which runs inside the program that loads a model.

use super::{DRIVER, SPARK_WITH_A_FULL_PAGE_CACHE, is_built_for};
use crate::common::{succeeds, tiny_model};
use hunch_runtime::{Answer, Device, Engine, Event, Options, Precision, Request};
use std::process::Command;
use std::sync::{Arc, mpsc};

/// The stand-in driver must be on the library path when a process starts, so the test runs again in a child.
#[test]
fn a_wrong_kernel_is_caught_in_process_and_the_portable_ones_answer() {
    if std::env::var_os("EMULATED_CARD").is_some() {
        return load_and_ask();
    }
    if is_built_for("sm_121a") {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.arg("emulated_gpu::library::").env("LD_LIBRARY_PATH", &*DRIVER);
        again.env("EMULATED_CARD", SPARK_WITH_A_FULL_PAGE_CACHE).env("EMULATED_FAULT", "wrong:sm121_gemm_w8a8");
        let said = succeeds(again.arg("--nocapture"));
        assert!(said.contains(" 1 passed"), "{said}");
    }
}

fn load_and_ask() {
    let model = tiny_model("d3-ultra-nvfp4");
    let (send, events) = mpsc::channel();
    let mut options = Options::default();
    options.max_context = Some(1024);
    options.on_event = Some(Arc::new(move |event| send.send(event.clone()).unwrap()));
    let yes_on = |device, precision| {
        let mut options = options.clone();
        options.device = device;
        options.precision = precision;
        let answers =
            Engine::load(&model, options).unwrap().decide(&Request::new("Late.").noul("q", "Is it?")).unwrap();
        let Answer::Noul { yes } = answers["q"] else { panic!("{answers:?}") };
        yes
    };
    let gpu = yes_on(Device::Auto, None);
    let cpu = yes_on(Device::Cpu, Some(Precision::Exact));
    // The GPU rounds to BF16 between operations, so equal answers would mean that it was not used.
    assert!(gpu != cpu && (gpu - cpu).abs() < 0.02, "{gpu}, {cpu}");

    let events: Vec<Event> = events.try_iter().collect();
    let names_the_kernel =
        |message: &str| message.contains("KERNEL CHECK FAILED") && message.contains("FAILED Project ");
    let is_the_warning = |event: &Event| matches!(event, Event::Warning { message, .. } if names_the_kernel(message));
    assert!(events.iter().any(is_the_warning), "{events:?}");
}
