//! Prose that bears on no question, to make a state long.

const THINGS: [&str; 7] = ["moss", "gravel", "heather", "bracken", "sand", "clover", "slate"];
const PLACES: [&str; 5] = ["ridge", "meadow", "valley", "shore", "slope"];
const SIDES: [&str; 4] = ["north", "east", "south", "west"];

/// Whole lines, of about `bytes` in all and never more.
pub fn lines(bytes: usize) -> Vec<String> {
    let line = |number: usize| {
        let thing = THINGS[number % 7];
        let place = PLACES[number % 5];
        let side = SIDES[number % 4];
        format!("Some {thing} lies on the {side} side of the {place}.\n")
    };
    let mut left = bytes;
    (0..).map(line).map_while(|line| left.checked_sub(line.len()).map(|rest| left = rest).map(|()| line)).collect()
}

/// `evidence` as a paragraph of its own, after `percent` of `lines`.
pub fn around(evidence: &str, lines: &[String], percent: usize) -> String {
    let (before, after) = lines.split_at(lines.len() * percent / 100);
    let parts = [before.concat(), evidence.into(), after.concat()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_evidence_stands_whole_at_its_depth() {
        let lines = lines(100_000);
        assert!((99_940..=100_000).contains(&lines.concat().len()));
        for percent in [0, 25, 100] {
            let at = around("<é>", &lines, percent).find("<é>").unwrap();
            assert!(at.abs_diff(percent * 1000) < 200, "{at}");
        }
    }
}
