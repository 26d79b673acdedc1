//! What to do about the engine's errors, in the words of the command line. The engine itself knows no flag.

use hunch_runtime::ErrorKind;
use hunch_runtime::internal::{Alternative, classify};

/// The flag that sets this field of the engine's options.
pub fn flag_of(option: &str) -> String {
    match option {
        "kernel_check" => "--kernel-check-seconds".into(),
        "memory_budget_bytes" => "--memory-budget".into(),
        "temperatures" => "--temperature".into(),
        _ => format!("--{}", option.replace('_', "-")),
    }
}

/// An error's whole message, and then its remedy if it has one.
pub fn explain(error: anyhow::Error) -> String {
    let error = classify(error);
    let remedy = match error.kind() {
        ErrorKind::InvalidOption { option: "family" } => "Choose one with --family.".into(),
        ErrorKind::InvalidOption { option: "cache_dir" } => "Name a --cache-dir that can be written.".into(),
        ErrorKind::InvalidOption { option } => format!("Change {}, or leave it out.", flag_of(option)),
        ErrorKind::Unverifiable => "Mend it, or skip the check with --verify none.".into(),
        ErrorKind::UnsupportedQuantization => "Serve the BF16 model with --requantize instead.".into(),
        ErrorKind::GpuUnavailable => "Pass --device cpu to run without a GPU.".into(),
        ErrorKind::OutOfMemory { .. } => what_would_fit(error.alternatives()),
        ErrorKind::KernelCheckFailed { timed_out } => format!(
            "Please report these lines with the output of `hunch selftest`. {}--device cpu runs without the card.",
            if timed_out { "--kernel-check-seconds gives the check more time, and " } else { "" }
        ),
        ErrorKind::WarmupCheckFailed => "Run `hunch verify` on the model and `hunch selftest` on a GPU, and report \
                                         their output with these lines. --skip-warmup-check starts regardless."
            .into(),
        _ => return error.to_string(),
    };
    format!("{error}\n{remedy}")
}

fn what_would_fit(alternatives: &[Alternative]) -> String {
    if alternatives.is_empty() {
        return "Free some memory on the card, or try a smaller --model.".into();
    }
    let lines: Vec<_> = alternatives.iter().copied().map(as_flags).collect();
    format!("Each of these would fit:\n  {}", lines.join("\n  "))
}

/// The flags of an alternative, and then in brackets what it costs.
fn as_flags(alternative: Alternative) -> String {
    let mut flags = Vec::new();
    let mut remarks = Vec::new();
    match alternative {
        Alternative::Budget { least_bytes, full_speed_bytes } => {
            flags.push(format!("--memory-budget {}MiB", least_bytes >> 20));
            if full_speed_bytes > least_bytes {
                remarks.push(format!("{}MiB for full speed", full_speed_bytes >> 20));
            }
        }
        Alternative::Smaller { requantize, is_exact, max_context } => {
            if let Some(format) = requantize {
                flags.push(format!("--requantize {format}"));
                remarks.push("changes the answers".into());
            }
            if is_exact {
                flags.push("--precision exact".into());
                remarks.push("slower".into());
            }
            flags.extend(max_context.map(|tokens| format!("--max-context {tokens}")));
        }
    }
    if !remarks.is_empty() {
        flags.push(format!("({})", remarks.join("; ")));
    }
    flags.join(" ")
}

#[test]
fn what_would_fit_is_given_as_flags_with_its_cost() {
    use hunch_runtime::Requantize;
    let alternatives = [
        Alternative::Budget { least_bytes: 20 << 30, full_speed_bytes: 21 << 30 },
        Alternative::Smaller { requantize: None, is_exact: false, max_context: Some(9000) },
        Alternative::Smaller { requantize: Some(Requantize::Nvfp4), is_exact: true, max_context: None },
    ];
    assert_eq!(
        what_would_fit(&alternatives),
        "Each of these would fit:\n  --memory-budget 20480MiB (21504MiB for full speed)\n  --max-context 9000\n  \
         --requantize nvfp4 --precision exact (changes the answers; slower)"
    );
}
