//! Asks a model three questions about a customer's message.
//!
//! `cargo run --release -p hunch-runtime --example decide -- FOLDER`, where `hunch fetch` prints a folder.

use hunch_runtime::{Answer, Engine, Event, Options, Request};
use std::error::Error;
use std::sync::Arc;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args_os().nth(1).ok_or("name the folder of a model")?;
    let mut options = Options::default();
    options.on_event = Some(Arc::new(|event| {
        if let Event::Warning { message, .. } = event {
            eprintln!("warning: {message}");
        }
    }));
    let engine = Engine::load(folder, options)?;

    let request = Request::new("The parcel came two weeks late.")
        .noul("unhappy", "Is the customer unhappy?")
        .choice("team", "Who should reply?", ["shipping", "billing"])
        .score("hurry", "How soon?", ["Next week", "Tomorrow", "At once"]);
    for (name, answer) in engine.decide(&request)?.iter() {
        match answer {
            Answer::Noul { yes } => println!("{name}: yes with a probability of {yes}"),
            Answer::Choice { choice, confidence, .. } => {
                println!("{name}: {choice}, with a confidence of {confidence}")
            }
            Answer::Score { score, .. } => println!("{name}: level {score}, counting from 0"),
            other => println!("{name}: {other:?}"),
        }
    }
    Ok(())
}
