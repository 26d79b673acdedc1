//! `--calibration`: each `input_scale` from the largest activation that the source's projection reads.

use super::linear::{Linear, largest_value};
use super::recipe::Input;
use anyhow::{Result, anyhow, ensure};
use hunch_checkpoint::Checkpoint;
use hunch_core::backend::Backend;
use hunch_core::family::{Limits, SpecialTokens};
use hunch_core::formats::Precision;
use hunch_core::forward::Forward;
use hunch_core::model::{Experts, Layer, Routing};
use hunch_core::pass::Pass;
use hunch_core::request::Request;
use hunch_core::tensor::Tensor;
use hunch_core::watched::{Operation, Outcome, Watched};
use hunch_cpu::{Cpu, Work};
use rayon::prelude::*;
use std::{cell::Cell, collections::BTreeMap};

/// The least that an input's maximum counts as, so that no scale is zero.
const SMALLEST_MAXIMUM: f32 = 1e-30;

/// The largest magnitudes, by layer and input.
#[derive(Default)]
pub struct Maxima(BTreeMap<(usize, Input), f32>);

/// Every prompt is written before any is run, so that a refusal comes at once.
pub fn measure(
    Checkpoint { model, tokenizer, family, .. }: &Checkpoint,
    requests: &[(String, Request)],
    special_tokens: SpecialTokens,
    threads: Option<usize>,
) -> Result<Maxima> {
    let limits = Limits::new(family, None)?;
    let mut passes = Vec::new();
    for (place, request) in requests {
        let prompt = family.prompt(request, tokenizer, special_tokens, limits);
        let prompt = prompt.map_err(|refusal| anyhow!("{place}: {refusal}"))?;
        passes.extend(prompt.passes.into_iter().map(|pass| (place, pass)));
    }
    ensure!(!passes.is_empty(), "no request of --calibration has a question that the model is asked");
    let tokens: usize = passes.iter().map(|(_, pass)| pass.tokens().len()).sum();
    log::info!("calibrating on {} requests, {tokens} tokens", requests.len());

    let mut cpu = hunch_cpu::load(model, Precision::Exact, threads)?;
    let mut maxima = Maxima::default();
    let bar = indicatif::ProgressBar::new(tokens as u64);
    for (place, pass) in passes {
        let rows = pass.tokens().len();
        maxima.watch(&mut cpu, pass)?;
        ensure!(maxima.0.values().all(|largest| largest.is_finite()), "{place}: an activation is not finite");
        bar.inc(rows as u64);
    }
    bar.finish_and_clear();
    Ok(maxima)
}

impl Maxima {
    pub fn apply<'a, 'b: 'a>(&self, linears: impl Iterator<Item = &'a mut Linear<'b>>) {
        for linear in linears {
            let largest = self.0[&(linear.of.layer, linear.of.input)];
            linear.input_scale = Some(largest / largest_value(linear.format()));
        }
    }

    fn note(&mut self, layer: usize, input: Input, largest: f32) {
        let held = self.0.entry((layer, input)).or_insert(SMALLEST_MAXIMUM);
        *held = held.max(largest);
    }

    fn watch(&mut self, Forward { backend, model }: &mut Forward<Cpu>, pass: Pass) -> Result<()> {
        // The step's layer, and what its next norm feeds.
        let at = Cell::new((0, Input::Mixer));
        let geometry = model.geometry;
        let watcher = |cpu: &mut Cpu, work: &mut Work, Outcome { operation, panel, buffer, columns }: Outcome| {
            let (layer, normed) = at.get();
            let input = match operation {
                Operation::Norm => normed,
                Operation::Attend | Operation::Delta => {
                    at.set((layer, Input::Mlp));
                    Input::MixerOutput
                }
                Operation::ProjectGated => Input::Down,
                _ => return Ok(()),
            };
            let rows = cpu.inspect(work, panel, buffer, columns.end)?;
            let rows = rows.expect("the CPU writes every buffer");
            self.note(layer, input, largest(rows.iter().copied()));
            let experts = model.layers[layer].experts.as_ref().zip(geometry.experts);
            if let Some((experts, routing)) = experts.filter(|_| input == Input::Mlp) {
                self.note(layer, Input::ExpertsDown, largest_gated(experts, routing, &rows));
            }
            Ok(())
        };
        let mut forward = Forward { backend: Watched { backend, watcher, geometry }, model: model.clone() };
        let mut state = forward.begin(pass)?;
        loop {
            let layer = state.next_layer();
            at.set((layer.unwrap_or(0), Input::Mixer));
            if forward.step(&mut state)?.is_some() {
                model.embedding.values.release();
                return Ok(());
            }
            if let Some(done) = layer.filter(|_| state.next_layer() != layer) {
                release(&model.layers[done]);
            }
        }
    }
}

fn release(layer: &Layer) {
    let routed = layer.experts.iter().flat_map(|experts| [&experts.gate_up, &experts.down]);
    layer
        .projections()
        .into_iter()
        .chain(routed)
        .flat_map(|stack| stack.parts())
        .for_each(|part| part.values.release());
}

/// Infinite if any value is not finite.
fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, |largest, value| if value.is_nan() { f32::INFINITY } else { value.abs().max(largest) })
}

/// The largest value that any expert's down projection reads for these rows. No buffer of a back end keeps those.
fn largest_gated(experts: &Experts, routing: Routing, normed: &[f32]) -> f32 {
    let rows: Vec<&[f32]> = normed.chunks(experts.router.inputs()).collect();
    let mut members = vec![Vec::new(); routing.experts];
    let scores = products(&experts.router.parts()[0], &rows);
    for (index, &row) in rows.iter().enumerate() {
        let mut ranked: Vec<usize> = (0..routing.experts).collect();
        let score = |expert: &usize| scores[expert * rows.len() + index];
        ranked.sort_by(|a, b| score(b).total_cmp(&score(a)));
        for &expert in ranked[..routing.chosen].iter() {
            members[expert].push(row);
        }
    }
    let of_expert = |(pair, rows): (&[Tensor], Vec<&[f32]>)| {
        let both = products(&pair[0], &rows).into_iter().zip(products(&pair[1], &rows));
        largest(both.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up))
    };
    let chosen = experts.gate_up.parts().par_chunks(2).zip(members).filter(|(_, rows)| !rows.is_empty());
    chosen.map(of_expert).reduce(|| 0.0, f32::max)
}

/// `[outputs, rows]`.
fn products(matrix: &Tensor, rows: &[&[f32]]) -> Vec<f32> {
    const LANES: usize = 16;
    let mut weights = vec![0.0; matrix.columns];
    let mut products = Vec::new();
    for output in 0..matrix.rows {
        matrix.decode_row(output, &mut weights);
        products.extend(rows.iter().map(|row| {
            let mut sums = [0.0; LANES];
            for (weights, values) in weights.chunks(LANES).zip(row.chunks(LANES)) {
                for ((sum, weight), value) in sums.iter_mut().zip(weights).zip(values) {
                    *sum += weight * value;
                }
            }
            sums.iter().sum::<f32>()
        }));
    }
    products
}
