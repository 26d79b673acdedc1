//! The time of whole requests with one picture, at the sizes whose times SparkScore has published.

use super::filler;
use super::timing::{Repetition, median_ms};
use crate::client::Client;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use hunch_core::json::Value;
use serde::Serialize;
use std::time::{Duration, SystemTime};

const REQUESTS: Repetition = Repetition { min: 1, max: 7, budget: Duration::from_secs(2) };
const QUESTIONS: [usize; 2] = [1, 5];
/// Each width and height, with SparkScore's engine milliseconds for d3-ultra-NVFP4 on a DGX Spark, by [`QUESTIONS`].
/// They are from `results/2026-11-18-image-scoring/README.md` in Enntity/sparkscore.
const SIZES: [([u32; 2], [u32; 2]); 5] = [
    ([224, 224], [132, 192]),
    ([512, 384], [185, 261]),
    ([1024, 576], [329, 434]),
    ([1280, 720], [478, 576]),
    ([1600, 900], [773, 899]),
];

#[derive(Debug, Serialize)]
pub struct Point {
    pub width: u32,
    pub height: u32,
    pub questions: usize,
    pub rows: usize,
    /// The client's time, with a picture that the server has not seen.
    pub median_ms: f64,
    pub latencies_ms: Vec<f64>,
    /// The part of that in the tower and the language model.
    pub pass_ms: f64,
    /// The part in which the server read the body, wrote the prompt, and decoded and resized the picture.
    pub render_ms: f64,
    /// What `pass_ms` is when the last picture is asked about again.
    pub repeated_pass_ms: f64,
    /// What SparkScore has published for `pass_ms`, on a DGX Spark. It was not measured here.
    pub sparkscore_ms: u32,
}

/// Hands over each point as it is measured.
pub fn run(client: &Client, model: &str, mut on_point: impl FnMut(Point)) -> Result<()> {
    for ([width, height], published) in SIZES {
        for (questions, sparkscore_ms) in QUESTIONS.into_iter().zip(published) {
            let mut latest = Value::Null;
            let (requests, outcome) = REQUESTS.run(|_| {
                latest = request(model, &new_picture(width, height)?, questions);
                client.time(&latest)
            });
            let repeated = outcome
                .and_then(|()| client.time(&latest))
                .with_context(|| format!("--images could not time {width} x {height}"))?;
            on_point(Point {
                width,
                height,
                questions,
                rows: requests[0].rows,
                median_ms: median_ms(&requests, |timed| timed.latency_ms),
                latencies_ms: requests.iter().map(|timed| timed.latency_ms).collect(),
                pass_ms: median_ms(&requests, |timed| timed.pass_ms),
                render_ms: median_ms(&requests, |timed| timed.render_ms),
                repeated_pass_ms: repeated.pass_ms,
                sparkscore_ms,
            });
        }
    }
    Ok(())
}

fn request(model: &str, file: &[u8], questions: usize) -> Value {
    Value::object([
        ("state", "A photo.".into()),
        ("model", model.into()),
        (
            "images",
            Value::Array(vec![Value::String(format!("data:image/png;base64,{}", BASE64_STANDARD.encode(file)))]),
        ),
        ("questions", Value::Object(filler::questions(questions))),
    ])
}

/// A PNG of smooth colours whose first pixels spell the time, so that no server has kept anything of it.
fn new_picture(width: u32, height: u32) -> Result<Vec<u8>> {
    let colour = |pixel: u32| [pixel % width / 7, pixel / width / 4, (pixel % width + pixel / width) / 10];
    let mut rgb: Vec<u8> = (0..width * height).flat_map(colour).map(|value| value as u8).collect();
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().to_le_bytes();
    rgb[..now.len()].copy_from_slice(&now);

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder.write_header()?.write_image_data(&rgb)?;
    Ok(file)
}
