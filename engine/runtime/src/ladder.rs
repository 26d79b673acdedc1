//! The ladder of fallbacks. A way to run the model that fails either of a start's checks gives way to the next.

use crate::error::{Error, ErrorKind};
use crate::event::Event;
use anyhow::Result;

/// One of a start's two checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// A GPU's kernels against the CPU's on small random models, or a CPU's BF16 instructions on a known product.
    Kernel { timed_out: bool },
    /// The model's answers to obvious questions.
    WarmUp,
}

/// A check that a rung did not pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub check: Check,
    /// The rung's precision and kernels.
    pub path: String,
    /// What went wrong, in lines for a person.
    pub report: String,
}

/// What came of trying a rung. An error is not the rung's fault, and no other rung would mend it.
pub type Attempt<T> = Result<Result<T, Failure>>;

/// What `attempt` makes of the first rung that passes, with the failure of `first` if it is the `fallback`.
///
/// A failed attempt holds nothing, so the next has all of the device's memory.
pub fn climb<Rung, T>(
    first: Rung,
    fallback: Option<Rung>,
    tell: impl Fn(Event),
    mut attempt: impl FnMut(&Rung) -> Attempt<T>,
) -> Result<(T, Option<Failure>)> {
    let failure = match attempt(&first)? {
        Ok(passed) => return Ok((passed, None)),
        Err(failure) => failure,
    };
    let Some(fallback) = fallback else { return Err(refusal(failure.check, &failure.report).into()) };
    tell(warning(&failure));
    match attempt(&fallback) {
        Ok(Ok(passed)) => Ok((passed, Some(failure))),
        Ok(Err(second)) => Err(refusal(second.check, &format!("{}\n{}", failure.report, second.report)).into()),
        Err(error) => Err(error.context(format!("{}\nPortable exact could not be loaded", failure.report))),
    }
}

fn warning(Failure { check, report, .. }: &Failure) -> Event {
    let name = if *check == Check::WarmUp { "WARM-UP" } else { "KERNEL" };
    Event::Warning {
        message: format!("THE {name} CHECK FAILED. {report}\nFalling back to portable exact, which is slower."),
        option: (*check == Check::Kernel { timed_out: true }).then_some("kernel_check"),
    }
}

fn refusal(check: Check, reports: &str) -> Error {
    match check {
        Check::Kernel { timed_out } => Error::new(
            ErrorKind::KernelCheckFailed { timed_out },
            format!("the GPU's kernels fail their check, so their answers cannot be trusted.\n{reports}"),
        ),
        Check::WarmUp => Error::new(
            ErrorKind::WarmupCheckFailed,
            format!("the model fails its warm-up check, so its answers cannot be trusted.\n{reports}"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::classify;
    use std::cell::RefCell;

    #[derive(Clone, Copy)]
    enum Ending {
        Passes,
        Fails(Check),
        IsFull,
    }
    use Ending::{Fails, IsFull, Passes};

    const KERNEL: Check = Check::Kernel { timed_out: false };
    const FULL: ErrorKind = ErrorKind::OutOfMemory { needed_bytes: 2, available_bytes: 1 };

    /// The rung that serves and the one that it fell back from, or the error; and the warnings.
    fn start(first: Ending, fallback: Option<Ending>) -> (Result<(&'static str, Option<String>), Error>, String) {
        let warnings = RefCell::new(String::new());
        let tell = |event| warnings.borrow_mut().push_str(&format!("{event:?}"));
        let climbed =
            climb(("fast", first), fallback.map(|ending| ("slow", ending)), tell, |&(name, ending)| match ending {
                Passes => Ok(Ok(name)),
                Fails(check) => Ok(Err(Failure { check, path: name.into(), report: format!("{name} is wrong") })),
                IsFull => Err(Error::new(FULL, "no room").into()),
            });
        let outcome = climbed.map(|(name, failure)| (name, failure.map(|failure| failure.path)));
        (outcome.map_err(classify), warnings.into_inner())
    }

    #[test]
    fn a_first_rung_that_passes_is_kept_in_silence() {
        let (outcome, warnings) = start(Passes, Some(IsFull));
        assert_eq!((outcome.unwrap(), warnings.as_str()), (("fast", None), ""));
    }

    #[test]
    fn either_check_falls_back_loudly() {
        for (check, name) in [(KERNEL, "KERNEL"), (Check::WarmUp, "WARM-UP")] {
            let (outcome, warnings) = start(Fails(check), Some(Passes));
            assert_eq!(outcome.unwrap(), ("slow", Some("fast".into())));
            assert!(warnings.contains(&format!("THE {name} CHECK FAILED. fast is wrong")), "{warnings}");
        }
    }

    #[test]
    fn with_no_rung_that_passes_the_error_has_every_report() {
        for (fallback, kind, ending) in [
            (Some(Fails(KERNEL)), ErrorKind::KernelCheckFailed { timed_out: false }, "fast is wrong\nslow is wrong"),
            (Some(IsFull), FULL, "fast is wrong\nPortable exact could not be loaded: no room"),
            (None, ErrorKind::WarmupCheckFailed, "cannot be trusted.\nfast is wrong"),
        ] {
            let error = start(Fails(Check::WarmUp), fallback).0.unwrap_err();
            assert!(error.kind() == kind && error.to_string().ends_with(ending), "{error:?}");
        }
    }

    #[test]
    fn what_is_not_a_checks_failure_does_not_fall_back() {
        let (outcome, warnings) = start(IsFull, Some(Passes));
        assert_eq!((outcome.unwrap_err().kind(), warnings.as_str()), (FULL, ""));
    }
}
