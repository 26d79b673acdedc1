//! Amounts of memory, as flags take them.

const MIB: u64 = 1 << 20;
const UNITS: [(&str, u64); 5] = [("B", 1), ("MB", 1_000_000), ("MiB", MIB), ("GB", 1_000_000_000), ("GiB", 1 << 30)];

/// A number and a unit, rounded down to bytes. A bare number is refused: read in the wrong unit, it would bound nothing.
pub fn parse(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let expected = || "expected a number and one of MiB, GiB, MB, GB and B, such as 16851MiB or 16.5GiB".to_owned();
    let &(_, unit_bytes) =
        UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_start())).ok_or_else(expected)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u64 = format!("{whole}{fraction}").parse().map_err(|_| expected())?;
    let divisor = u32::try_from(fraction.len()).ok().and_then(|places| 10u128.checked_pow(places));
    let bytes = u128::from(digits) * u128::from(unit_bytes) / divisor.ok_or_else(expected)?;
    bytes.try_into().map_err(|_| format!("{text} is more than any machine has"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_size_has_a_unit_that_leaves_no_doubt() {
        let sizes = ["16851MiB", " 16851 mib ", "16GiB", "16.5GiB", "17GB", "0.0000000019GB", "900MB", "7B"].map(parse);
        assert_eq!(sizes, [16851 << 20, 16851 << 20, 16 << 30, 33 << 29, 17_000_000_000, 1, 900_000_000, 7].map(Ok));
        for text in ["16851", "16G", "GiB", ".GiB", "", "-1GiB", "1e3MiB", "1.2.3GB", "16,851MiB", "80%", "１GB"] {
            assert!(parse(text).unwrap_err().contains("such as 16851MiB"), "{text}");
        }
        assert!(parse("99999999999999GiB").unwrap_err().contains("more than any machine"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_a_message_gives_reads_back_no_larger(bytes: u64) {
            prop_assert_eq!(parse(&format!("{} MiB", bytes / MIB)), Ok(bytes / MIB * MIB));
        }

        #[test]
        fn any_text_is_read_or_refused(text in "[0-9]{0,22}\\.?[0-9]{0,44} ?(GiB|MB|B|\\PC{0,3})") {
            prop_assert!(parse(&text).is_err() || text.trim().to_lowercase().ends_with('b'));
        }
    }
}
