//! What a report calls each run: its model, and as little more as tells it from the others.

use crate::receipt::Stored;
use std::path::{Path, PathBuf};

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub fn of(receipts: &[(PathBuf, Stored)]) -> Vec<String> {
    // Each run's names, from the shortest to one that no other run can have.
    let choices = |((path, stored), place): (&(PathBuf, Stored), usize)| {
        let file = file_name(path);
        let model = stored.server["model"].as_str().unwrap_or(&file);
        let precision = stored.server["precision"].as_str().unwrap_or(&file);
        [
            model.to_string(),
            format!("{model} ({precision})"),
            format!("{model} ({file})"),
            format!("{model} (run {place})"),
        ]
    };
    let runs: Vec<[String; 4]> = receipts.iter().zip(1..).map(choices).collect();
    let name = |own: &[String; 4]| {
        let namesakes: Vec<_> = runs.iter().filter(|other| other[0] == own[0]).collect();
        let count = |name: &String, at: usize| namesakes.iter().filter(|other| other[at] == *name).count();
        let tells_apart = |&at: &usize| namesakes.iter().all(|run| count(&run[at], at) == 1);
        own[(0..3).find(tells_apart).unwrap_or(3)].clone()
    };
    runs.iter().map(name).collect()
}
