//! `--gemms`: each GEMM of a model, against what the card was measured to do at best.

use super::ceilings::Ceilings;
use anyhow::Result;
use hunch_core::formats::Format;
use hunch_core::forward::Forward;
use hunch_core::pass::{Mask, Pass};
use hunch_cuda::{Cuda, Encoding, GemmTime};

const ROWS: [usize; 3] = [96, 288, 1152];
/// Rows at which a GEMM is bound by memory on every card.
const STREAM_ROWS: usize = 96;

pub fn run(forward: &mut Forward<Cuda>, ceilings: &Ceilings) -> Result<()> {
    let read = ceilings.read_gb_per_s * 1e9;
    let print = |time: &GemmTime, name: &str, rows: usize, multiplies: bool| {
        let bytes = time.weight_bytes as f64 / time.seconds;
        let operations = 2.0 * (time.features * time.inputs * rows) as f64 / time.seconds;
        let (format, terms) = time.encoding.map_or((Format::Bf16, 1), |encoding| (encoding.format(), encoding.terms()));
        let ceiling = ceilings.tflops(format).map(|most| most * 1e12 / terms as f64);
        let share = ceiling.map_or("-".into(), |ceiling| format!("{:.0}%", 100.0 * operations / ceiling));
        let rate = if multiplies { format!("{:>7.0} {share:>7}", operations / 1e12) } else { String::new() };
        let shape = format!("{} x {}", time.features, time.inputs);
        let micros = time.seconds * 1e6;
        println!(
            "{name:<9} {shape:>13} {rows:>5} {micros:>9.1} {:>6.0} {:>6.0}% {rate}",
            bytes / 1e9,
            100.0 * bytes / read
        );
    };
    println!(
        "\n{:<9} {:>13} {:>5} {:>9} {:>6} {:>7} {:>7} {:>7}",
        "GEMM", "shape", "rows", "us", "GB/s", "of peak", "TFLOPS", "of peak"
    );
    let mut sizes = ROWS.map(|rows| rows.min(forward.backend.most_gemm_rows())).to_vec();
    sizes.dedup();
    for rows in sizes {
        // A pass leaves real activations behind; zeros would let the card run faster.
        let mut pass = Pass::default();
        let tokens: Vec<_> = (0..rows).map(|row| (row * 7919 % forward.model.embedding.rows) as u32).collect();
        let segment = pass.push(&tokens, None, Mask::Causal);
        pass.read_last(segment);
        forward.run(pass)?;

        let times = forward.backend.time_gemms(rows)?;
        times.iter().for_each(|time| print(time, time.encoding.map_or("plain", Encoding::name), rows, true));
        let all: f64 = times.iter().map(|time| time.seconds * time.count as f64).sum();
        println!("all of a pass's GEMMs at {rows} rows: {:.2} ms\n", all * 1e3);
    }
    for time in forward.backend.time_stream(STREAM_ROWS, ceilings.multiprocessors)? {
        print(&time, "no MMA", STREAM_ROWS, false);
    }
    Ok(())
}
