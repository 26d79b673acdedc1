//! Intern-Decision's temperature, which stands nowhere but in a line of its `inference.py`. The file is never run.

use crate::files;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;

const FILE: &str = "inference.py";
const NAME: &str = "DEFAULT_TEMPERATURE";

pub fn temperature(dir: &Path) -> Result<f64> {
    let path = dir.join(FILE);
    ensure!(
        path.exists(),
        "{FILE} is missing. An Intern-Decision model's temperature is read from its line `{NAME} = NUMBER`: copy the \
         file from the model's repository, or write that one line"
    );
    parse(&files::read_text(&path)?).context(FILE)
}

/// Takes the one unindented line that starts with the name. Anything but a plain number would have to be computed.
fn parse(source: &str) -> Result<f64> {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let mut lines = source
        .split(['\n', '\r'])
        .filter_map(|line| line.strip_prefix(NAME))
        .filter(|rest| !rest.starts_with(is_in_name));
    let Some(rest) = lines.next() else { bail!("no line is `{NAME} = NUMBER`") };
    ensure!(lines.next().is_none(), "more than one line starts with {NAME}");
    let statement = rest.split('#').next().unwrap_or_default();
    let is_assignment =
        |(annotation, _): &(&str, &str)| annotation.trim().is_empty() || annotation.trim().starts_with(':');
    let number = statement.split_once('=').filter(is_assignment).and_then(|(_, number)| number.trim().parse().ok());
    let number = number.filter(|number: &f64| number.is_normal() && *number > 0.0);
    number.with_context(|| format!("`{NAME}{}` does not set a positive number", statement.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn what_is_not_one_plain_number_is_named() {
        for (source, words) in [
            ("import os\n    DEFAULT_TEMPERATURE = 2\n# DEFAULT_TEMPERATURE = 2\nDEFAULT_TEMPERATURES = 2", "no line"),
            ("DEFAULT_TEMPERATURE = 2\nDEFAULT_TEMPERATURE *= 2", "more than one"),
            ("DEFAULT_TEMPERATURE = float(os.environ['T'])", "`DEFAULT_TEMPERATURE = float(os.environ['T'])`"),
            ("DEFAULT_TEMPERATURE = 2 * 3", "2 * 3"),
            ("DEFAULT_TEMPERATURE = 1,99", "1,99"),
            ("DEFAULT_TEMPERATURE += 2", "+= 2"),
            ("DEFAULT_TEMPERATURE == 2", "== 2"),
            ("DEFAULT_TEMPERATURE = 0", "positive"),
            ("DEFAULT_TEMPERATURE = inf", "positive"),
        ] {
            assert!(parse(source).unwrap_err().to_string().contains(words), "{source}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_number_is_read_exactly(
            temperature in 1e-3..1e3f64,
            before in "([a-z =#]{0,9}(\n|\r\n)|  DEFAULT_TEMPERATURE = 7\n){0,3}",
            sign in "( ?: float)? ?= ?",
            after in "( +# t = 3)?(\n|\r\n)?",
        ) {
            prop_assert_eq!(parse(&format!("{before}DEFAULT_TEMPERATURE{sign}{temperature}{after}")).unwrap(), temperature);
        }

        #[test]
        fn whatever_is_accepted_can_divide(source in "(DEFAULT_TEMPERATURE ?[:=]{0,2} ?(-?[0-9]?[.e]?[0-9]{0,3}|nan|é)\n?){1,2}") {
            prop_assert!(parse(&source).ok().is_none_or(|temperature| temperature > 0.0 && temperature.is_finite()));
        }
    }
}
