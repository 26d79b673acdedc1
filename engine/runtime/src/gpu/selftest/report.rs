//! The lines that a self-test gives, and their count.

use anyhow::{Result, ensure};
use std::fmt;

/// A line of a self-test's report.
pub enum Line {
    /// What the next checks run on.
    Heading(String),
    /// A check that passed.
    Passed(String),
    /// A check that failed.
    Failed(String),
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Heading(text) => f.write_str(text),
            Self::Passed(text) => write!(f, "  ok     {text}"),
            Self::Failed(text) => write!(f, "  FAILED {text}"),
        }
    }
}

/// Counts the checks, and hands each line on as it comes.
pub struct Report<'a> {
    say: &'a mut dyn FnMut(&Line),
    checks: usize,
    failures: usize,
}

impl<'a> Report<'a> {
    pub fn new(say: &'a mut dyn FnMut(&Line)) -> Self {
        Self { say, checks: 0, failures: 0 }
    }

    pub fn heading(&mut self, text: String) {
        (self.say)(&Line::Heading(text));
    }

    pub fn check(&mut self, passed: bool, text: String) {
        self.checks += 1;
        self.failures += usize::from(!passed);
        (self.say)(&if passed { Line::Passed(text) } else { Line::Failed(text) });
    }

    pub fn same_bits(&mut self, how: &str, got: &[f32], wanted: &[f32]) {
        let same = got.iter().map(|x| x.to_bits()).eq(wanted.iter().map(|x| x.to_bits()));
        self.check(same, format!("same bits {how}"));
    }

    /// A check that passes if no exception is listed.
    pub fn same_bits_but(&mut self, how: &str, exceptions: &[String]) {
        let but = if exceptions.is_empty() { String::new() } else { format!(", but for {}", exceptions.join("; ")) };
        self.check(exceptions.is_empty(), format!("same bits {how}{but}"));
    }

    pub fn has_failures(&self) -> bool {
        self.failures > 0
    }

    /// The number of checks, if all passed.
    pub fn finish(self) -> Result<usize> {
        let Self { checks, failures, .. } = self;
        ensure!(failures == 0, "{failures} of {checks} checks failed. Please report this output as a bug.");
        Ok(checks)
    }
}
