//! Keeps the session fed with a bounded window of rows, and hands their responses back in order.
//!
//! Another thread reads and tokenizes. A pass takes the rows that are ready and never waits for more.

use super::source::{Place, Source};
use anyhow::{Result, anyhow};
use hunch_core::refusal::Refusal;
use hunch_core::response::Response;
use hunch_eval::IgnoredFields;
use hunch_runtime::Engine;
use hunch_runtime::internal::{Prepared, Session};
use indicatif::ProgressBar;
use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, MutexGuard};
use std::thread::{self, JoinHandle};

/// The most rows with pictures between the reader and the writer. A picture takes megabytes.
const WINDOW_PICTURE_ROWS: usize = 16;

/// A row that has been read and tokenized.
type Row = (Place, Result<Prepared, Refusal>);
type Outcome = Result<Response, Refusal>;

/// The rows between the reader and the writer.
pub struct Flow<'a> {
    session: MutexGuard<'a, Session>,
    /// The session's passes before the first row.
    passes_before: u64,
    rows: Receiver<Row>,
    /// Has an entry for each row with pictures that has not ended, and so holds the reader back.
    picture_rows: Receiver<()>,
    /// The reading thread. It is joined only once it has ended: after an error here it may be waiting on a terminal.
    reader: Option<JoinHandle<Result<()>>>,
    /// The rows in order, each with its outcome once it has one.
    window: VecDeque<(Place, Option<Outcome>)>,
    /// The session's id for the window's first row.
    first_id: u64,
}

/// Prepares every row, until nobody wants more. Warnings are written above `bar`.
fn read(
    engine: &Engine,
    mut source: Source,
    rows: &SyncSender<Row>,
    picture_rows: &SyncSender<()>,
    bar: &ProgressBar,
) -> Result<()> {
    let mut ignored = IgnoredFields::default();
    let reader = engine.prompter().reader(std::slice::from_ref(&engine.info().model));
    while let Some((place, body)) = source.read()? {
        let request = body.and_then(|body| reader.system_one(body, Vec::new()));
        let prepared = request.and_then(|request| engine.prompter().prepare(request));
        let names = prepared.iter().flat_map(|prepared| &prepared.request.ignored_fields);
        if let Some(warning) = ignored.warning(names.map(String::as_str)) {
            bar.suspend(|| eprintln!("warning: {warning}"));
        }
        let has_pictures = prepared.as_ref().is_ok_and(|prepared| !prepared.request.images.files.is_empty());
        if (has_pictures && picture_rows.send(()).is_err()) || rows.send((place, prepared)).is_err() {
            break;
        }
    }
    Ok(())
}

impl<'a> Flow<'a> {
    pub fn start(engine: &'a Arc<Engine>, source: Source, bar: ProgressBar) -> Self {
        let (sender, rows) = mpsc::sync_channel(Session::WINDOW_REQUESTS);
        let (picture_sender, picture_rows) = mpsc::sync_channel(WINDOW_PICTURE_ROWS);
        let shared = engine.clone();
        let reader = thread::spawn(move || read(&shared, source, &sender, &picture_sender, &bar));
        let session = engine.session();
        Flow {
            passes_before: session.passes(),
            session,
            rows,
            picture_rows,
            reader: Some(reader),
            window: VecDeque::new(),
            first_id: 0,
        }
    }

    /// How many passes the rows have taken.
    pub fn passes(&self) -> u64 {
        self.session.passes() - self.passes_before
    }

    /// The next row's outcome. An error in reading comes after the outcomes of all the rows before it.
    pub fn next(&mut self) -> Result<Option<(Place, Outcome)>> {
        loop {
            match self.window.pop_front() {
                Some((place, Some(outcome))) => {
                    self.first_id += 1;
                    if outcome.as_ref().is_ok_and(|response| !response.request.images.files.is_empty()) {
                        let _ = self.picture_rows.try_recv();
                    }
                    return Ok(Some((place, outcome)));
                }
                Some(waiting) => {
                    self.window.push_front(waiting);
                    self.step()?;
                }
                None => match self.rows.recv() {
                    Ok(row) => self.admit(row),
                    Err(_) => return self.join_reader().map(|()| None),
                },
            }
        }
    }

    fn join_reader(&mut self) -> Result<()> {
        let Some(reader) = self.reader.take() else { return Ok(()) };
        reader.join().map_err(|_| anyhow!("the reader of the rows failed"))?
    }

    fn admit(&mut self, (place, prepared): Row) {
        let id = self.first_id + self.window.len() as u64;
        match prepared {
            Ok(prepared) => {
                self.session.submit(id, prepared);
                self.window.push_back((place, None));
            }
            Err(refusal) => self.window.push_back((place, Some(Err(refusal)))),
        }
    }

    fn step(&mut self) -> Result<()> {
        while self.window.len() < Session::WINDOW_REQUESTS
            && let Ok(row) = self.rows.try_recv()
        {
            self.admit(row);
        }
        for (id, finished) in self.session.step()? {
            let (_, outcome) = &mut self.window[(id - self.first_id) as usize];
            *outcome = finished.map(|finished| finished.response).map_err(Refusal::from).transpose();
        }
        Ok(())
    }
}
