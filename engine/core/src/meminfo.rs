//! Reads amounts of memory from the text of `/proc/meminfo` or `/proc/PID/status`.

/// The bytes in the line of this field, such as `MemAvailable` or `VmRSS`.
pub fn bytes(text: &str, field: &str) -> Option<u64> {
    let amount = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    amount.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}
