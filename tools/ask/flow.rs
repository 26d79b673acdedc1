//! Keeps the scheduler fed with a bounded window of rows, and hands their answers back in order.
//!
//! Another thread reads and tokenizes. A pass takes the rows that are ready and never waits for more.

use super::source::{Place, Source};
use crate::engine::Engine;
use anyhow::{Result, anyhow};
use hunch_core::answer::Usage;
use hunch_core::family::Prompt;
use hunch_core::refusal::Refusal;
use hunch_core::request::Request;
use hunch_core::schedule::Scheduler;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// More than one pass holds of the shortest requests. As many again wait in the channel.
const WINDOW_ROWS: usize = 128;

pub type Answer = Result<Vec<u8>, Refusal>;
type Prepared = Result<(Request, Prompt), Refusal>;

enum Stage {
    Waiting(Box<(Request, Prompt)>),
    Done(Answer),
}

pub struct Flow {
    engine: Arc<Engine>,
    scheduler: Scheduler,
    prepared: Receiver<(Place, Prepared)>,
    /// Joined only once it has ended: after an error here it may be waiting on a terminal.
    reader: Option<JoinHandle<Result<()>>>,
    window: VecDeque<(Place, Stage)>,
    /// The scheduler's id for the window's first row.
    first_id: u64,
}

impl Flow {
    pub fn start(engine: Arc<Engine>, mut source: Source) -> Flow {
        let (sender, prepared) = mpsc::sync_channel(WINDOW_ROWS);
        let shared = engine.clone();
        let reader = thread::spawn(move || {
            while let Some((place, body)) = source.read()? {
                let request = body.and_then(|body| Request::from_value(body, &shared.info().model));
                let prepared = request.and_then(|request| shared.prepare(&request).map(|prompt| (request, prompt)));
                if sender.send((place, prepared)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        let scheduler = Scheduler::new(engine.device().room());
        Flow { engine, scheduler, prepared, reader: Some(reader), window: VecDeque::new(), first_id: 0 }
    }

    pub fn passes(&self) -> u64 {
        self.scheduler.passes()
    }

    /// An error in reading comes after the answers of all the rows before it.
    pub fn next(&mut self) -> Result<Option<(Place, Answer)>> {
        loop {
            match self.window.pop_front() {
                Some((place, Stage::Done(answer))) => {
                    self.first_id += 1;
                    return Ok(Some((place, answer)));
                }
                Some(waiting) => {
                    self.window.push_front(waiting);
                    self.step()?;
                }
                None => match self.prepared.recv() {
                    Ok(row) => self.admit(row),
                    Err(_) => {
                        let ended = self.reader.take().map_or(Ok(Ok(())), JoinHandle::join);
                        return ended.map_err(|_| anyhow!("the reader of the rows failed"))?.map(|()| None);
                    }
                },
            }
        }
    }

    fn admit(&mut self, (place, prepared): (Place, Prepared)) {
        let stage = match prepared {
            Ok((request, mut prompt)) => {
                self.scheduler.submit(self.first_id + self.window.len() as u64, prompt.take_job());
                Stage::Waiting(Box::new((request, prompt)))
            }
            Err(refusal) => Stage::Done(Err(refusal)),
        };
        self.window.push_back((place, stage));
    }

    fn step(&mut self) -> Result<()> {
        while self.window.len() < WINDOW_ROWS {
            match self.prepared.try_recv() {
                Ok(row) => self.admit(row),
                Err(TryRecvError::Empty | TryRecvError::Disconnected) => break,
            }
        }
        // The scheduler only reports times, and nothing here reads them.
        for (id, outcome) in self.scheduler.step(&mut **self.engine.device(), &|| Duration::ZERO)? {
            let (_, stage) = &mut self.window[(id - self.first_id) as usize];
            let Stage::Waiting(waiting) = stage else { unreachable!("the scheduler ends a job once") };
            let (request, prompt) = &**waiting;
            let usage = Usage { input_tokens: prompt.input_tokens, ..Usage::default() };
            let outcome = outcome.map_err(Refusal::from);
            *stage = Stage::Done(outcome.and_then(|outcome| self.engine.body(request, prompt, &outcome.logits, usage)));
        }
        Ok(())
    }
}
