//! The page's two plots, as inline SVG. Only numbers go into them.

use crate::receipt::{self, Answer, Bin};
use crate::statistics::quantile;

/// The edges of the plotted area, in a picture of 440 by 330.
const LEFT: f64 = 62.0;
const RIGHT: f64 = 420.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 286.0;

/// A place on both axes, each from 0 to 1.
type Point = (f64, f64);

fn place((x, y): Point) -> Point {
    (LEFT + x * (RIGHT - LEFT), BOTTOM - y * (BOTTOM - TOP))
}

fn line(class: &str, from: Point, to: Point) -> String {
    let (x1, y1) = place(from);
    let (x2, y2) = place(to);
    format!(r#"<line class="{class}" x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}"/>"#)
}

fn curve(points: impl Iterator<Item = Point>) -> String {
    let points: Vec<String> = points.map(place).map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!(r#"<polyline points="{}"/>"#, points.join(" "))
}

fn text((x, y): Point, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}

fn percent_ticks() -> Vec<(f64, String)> {
    (0..=5).map(|fifth| (f64::from(fifth) / 5.0, format!("{}%", 20 * fifth))).collect()
}

struct Plot {
    title: &'static str,
    caption: &'static str,
    axes: [&'static str; 2],
    /// The other axis is always a share.
    x_ticks: Vec<(f64, String)>,
    backdrop: String,
    series: [String; 2],
}

impl Plot {
    fn figure(self) -> String {
        let Self { title, caption, axes: [x_name, y_name], x_ticks, backdrop, series } = self;
        let mut parts = Vec::new();
        for (x, label) in x_ticks {
            parts.push(line("grid", (x, 0.0), (x, 1.0)) + &text((place((x, 0.0)).0, BOTTOM + 17.0), "middle", &label));
        }
        for (y, label) in percent_ticks() {
            parts.push(line("grid", (0.0, y), (1.0, y)) + &text((LEFT - 7.0, place((0.0, y)).1 + 4.0), "end", &label));
        }
        parts.push(text(((LEFT + RIGHT) / 2.0, BOTTOM + 37.0), "middle", x_name));
        parts.push(format!(
            r#"<g transform="rotate(-90)">{}</g>"#,
            text((-(TOP + BOTTOM) / 2.0, 12.0), "middle", y_name)
        ));
        parts.push(backdrop);
        for (class, marks) in ["a", "b"].into_iter().zip(series) {
            parts.push(format!(r#"<g class="{class}">{marks}</g>"#));
        }
        format!(
            "<figure><h2>{title}</h2>\n<svg viewBox=\"0 0 440 330\" role=\"img\" aria-label=\"{title}\">\n{}\n</svg>\n\
             <figcaption>{caption}</figcaption></figure>\n",
            parts.join("\n")
        )
    }
}

/// `None` if no labelled row has an answer.
pub fn reliability(scored: [Vec<(usize, Option<&Answer>)>; 2]) -> Option<String> {
    let bins = scored.map(|scored| receipt::bins(&scored));
    let fullest = bins.iter().flatten().map(|bin| bin.count).max().filter(|&count| count > 0)?;
    let centre = |bin: &Bin| (bin.confidence_sum / bin.count as f64, bin.right as f64 / bin.count as f64);
    let series = bins.map(|bins| {
        let filled = || bins.iter().filter(|bin| bin.count > 0);
        let dots = filled().map(|bin| {
            let (x, y) = place(centre(bin));
            let radius = (9.0 * (bin.count as f64 / fullest as f64).sqrt()).max(2.0);
            format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius:.1}"><title>{} answers</title></circle>"#, bin.count)
        });
        curve(filled().map(centre)) + &dots.collect::<String>()
    });
    let plot = Plot {
        title: "Reliability",
        caption: "Answers in ten bins; a dot's area is its bin's count. Under the diagonal, a run is too sure.",
        axes: ["Probability of the prediction", "Share right"],
        x_ticks: percent_ticks(),
        backdrop: line("ideal", (0.0, 0.0), (1.0, 1.0)),
        series,
    };
    Some(plot.figure())
}

pub fn latency(latencies_ms: [Vec<f64>; 2]) -> String {
    // A receipt counts in microseconds, and a 0 has no place on this axis.
    let logarithms = latencies_ms.map(|each| each.iter().map(|ms| ms.clamp(1e-3, 1e9).log10()).collect::<Vec<_>>());
    let all = logarithms.concat();
    let low = quantile(&all, 0.0).unwrap_or(0.0).floor();
    let decades = (quantile(&all, 1.0).unwrap_or(0.0).ceil() - low).max(1.0);
    let steps: &[f64] = if decades <= 3.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let tick = |decade: i32, step: f64| {
        let power = low as i32 + decade;
        let places = (-(low as i32) - decade).max(0) as usize;
        ((f64::from(decade) + step.log10()) / decades, format!("{:.places$}", step * 10_f64.powi(power)))
    };
    let ticks = (0..=decades as i32).flat_map(|decade| steps.iter().map(move |&step| tick(decade, step)));
    let series = logarithms.map(|mut each| {
        each.sort_by(f64::total_cmp);
        let shares = (0..=200).map(|step| f64::from(step) / 200.0);
        curve(shares.filter_map(|share| Some(((quantile(&each, share)? - low) / decades, share))))
    });
    let plot = Plot {
        title: "Latency",
        caption: "The client's time for each paired request. Further left is faster.",
        axes: ["Milliseconds, on a logarithmic scale", "Share of requests done"],
        x_ticks: ticks.filter(|(x, _)| *x <= 1.0).collect(),
        backdrop: String::new(),
        series,
    };
    plot.figure()
}
