//! Where whole requests are answered or queued for the model, and where each is counted and logged.

use crate::access;
use crate::admission::Overload;
use crate::budget::{Budget, Lease, MAX_BUFFERED_BYTES, busy};
use crate::http::{Connection, Head, Message, Response};
use crate::log::{self, Log};
use crate::mailbox::Origin;
use crate::metrics::{self, Metrics, Timing};
use crate::pages::Pages;
use crate::routes::{self, OTHER, Routed, Situation};
use crate::workers::{Admitted, Outbox};
use crate::{Metric, Options, Reply};
use hunch_core::refusal::Refusal;
use hunch_core::request::IGNORED_FIELDS_HEADER;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// The status under which a request is counted whose client left first, as nginx has it.
const CLIENT_GONE: u16 = 499;

/// A client, without its socket.
pub struct Client {
    pub connection: Connection,
    /// Whether it was in the middle of a request when the drain began, and the drain waits for it.
    pub is_awaited: bool,
    key: usize,
    peer: SocketAddr,
    lease: Lease,
    open: Option<Open>,
}

/// The request that a client is owed a response to.
struct Open {
    method: &'static str,
    route: &'static str,
    body_bytes: usize,
    is_decision: bool,
    /// The origin of a page that may read the response.
    allowed_origin: Option<String>,
    arrived: Instant,
    /// The handle whose weak half tells the workers that the client still waits.
    presence: Arc<()>,
}

impl Open {
    fn new((method, route): (&'static str, &'static str), body_bytes: usize, arrived: Instant) -> Open {
        Open { method, route, body_bytes, is_decision: false, allowed_origin: None, arrived, presence: Arc::new(()) }
    }
}

/// Routes whole requests, admits them to the queue, and writes, counts and logs their responses.
pub struct Dispatcher {
    pub options: Options,
    pub pages: Option<Pages>,
    pub is_draining: bool,
    pub connections: usize,
    pub log: Log,
    is_on_loopback: bool,
    /// The requests that are waiting or running.
    queued: usize,
    budget: Budget,
    to_workers: Outbox,
    metrics: Metrics,
    rows: usize,
    reused_rows: usize,
    input_tokens: usize,
    /// A random number, so that request ids differ between restarts and replicas.
    run_id: u64,
    requests: u64,
}

impl Dispatcher {
    pub fn new(options: Options, address: SocketAddr, to_workers: Outbox) -> io::Result<Dispatcher> {
        Ok(Dispatcher {
            options,
            pages: None,
            is_draining: false,
            connections: 0,
            log: Log::start()?,
            is_on_loopback: address.ip().to_canonical().is_loopback(),
            queued: 0,
            budget: Budget::default(),
            to_workers,
            metrics: Metrics::default(),
            rows: 0,
            reused_rows: 0,
            input_tokens: 0,
            run_id: RandomState::new().hash_one(0),
            requests: 0,
        })
    }

    pub fn client(&self, key: usize, peer: SocketAddr, now: Instant) -> Client {
        let mut connection = Connection::new(now);
        if self.is_draining {
            connection.close_after_response();
        }
        Client { connection, is_awaited: false, key, peer, lease: self.budget.lease(), open: None }
    }

    fn route(&self, head: &Head, is_awaited: bool) -> Routed {
        let Dispatcher { ref options, is_on_loopback, is_draining, .. } = *self;
        let situation = Situation { options, is_on_loopback, pages: self.pages.as_ref(), is_draining, is_awaited };
        match routes::route(head, situation) {
            Routed::ToModel(..) if self.queued >= self.options.max_queue => {
                Routed::Refused(busy(&format!("The queue is full: it holds {} requests.", self.queued)))
            }
            routed => routed,
        }
    }

    fn open(&self, head: &Head, body_bytes: usize, now: Instant) -> Open {
        let allowed_origin = self.options.access.allowed_origin(head);
        Open { allowed_origin, ..Open::new(routes::labels(head), body_bytes, now) }
    }

    /// Acts on whatever the client's input and the time have brought.
    pub fn attend(&mut self, client: &mut Client, now: Instant) {
        let is_awaited = client.is_awaited;
        match client.connection.poll(now, |head| matches!(self.route(head, is_awaited), Routed::ToModel(..))) {
            Some(Ok(message)) => self.take(client, message, now),
            Some(Err(refusal)) => self.turn_away(client, refusal, now),
            None => {}
        }
        if let Err(refusal) = client.lease.hold(client.connection.buffered_bytes())
            && client.connection.is_reading_body()
        {
            self.turn_away(client, refusal, now);
            let _ = client.lease.hold(0);
        }
    }

    fn take(&mut self, client: &mut Client, Message { head, body }: Message, now: Instant) {
        let routed = self.route(&head, client.is_awaited);
        let open = client.open.insert(self.open(&head, body.len(), now));
        let response = match routed {
            Routed::Answered(response) => response,
            Routed::Refused(refusal) => return self.refuse(client, refusal, now),
            Routed::Metrics => Response::of(metrics::CONTENT_TYPE, self.metrics_page().into()),
            Routed::ToModel(call, encoding, key_number) => {
                open.is_decision = call.is_decision();
                let lease = std::mem::replace(&mut client.lease, self.budget.lease());
                let presence = Arc::downgrade(&open.presence);
                let origin = Origin { client: client.key, key_number, arrived: now, presence, lease };
                let Head { reuses, multipart_type, .. } = head;
                self.queued += 1;
                let admitted = Admitted { origin, call, reuses, encoding, multipart_type, body };
                return self.to_workers.send(admitted, self.queued == 1);
            }
        };
        self.respond(client, response, "", now);
    }

    /// Ends the connection with a refusal, wherever in a request it is.
    pub fn turn_away(&mut self, client: &mut Client, refusal: Refusal, now: Instant) {
        if let Some(head) = client.connection.interrupt() {
            client.open = Some(self.open(&head, 0, now));
        }
        self.refuse(client, refusal, now);
    }

    /// Frees a place in the queue.
    pub fn release(&mut self) {
        self.queued -= 1;
    }

    pub fn refuse(&mut self, client: &mut Client, refusal: Refusal, now: Instant) {
        let (response, fields) = self.refusing(client, refusal);
        self.respond(client, response, &fields, now);
    }

    pub fn refuse_for_load(&mut self, client: &mut Client, overload: Overload, now: Instant) {
        let [wait, allowed] = [overload.wait, overload.allowed].map(|time| time.as_secs_f64());
        let cause = format!("The work ahead of this request takes about {wait:.1} s, and it can wait {allowed:.1} s.");
        let (response, fields) = self.refusing(client, busy(&cause));
        let response = response.with("Retry-After", overload.retry_after_seconds().to_string());
        self.respond(client, response, &format!("{fields} wait_ms={:.3}", ms(overload.wait)), now);
    }

    /// A refusal's response, and its fields for the log.
    fn refusing(&self, client: &Client, mut refusal: Refusal) -> (Response, String) {
        if refusal.is_over_token_limit() {
            refusal.status = self.options.over_limit_status;
        }
        // A refusal is its client's business and may quote the request. A fault is the operator's.
        let mut fields = refusal.kind().map(|kind| format!(" error={kind}")).unwrap_or_default();
        if refusal.status == 500 {
            fields += &format!(" cause={}", log::quoted(&refusal.to_string()));
        }
        let is_decisions = client.open.as_ref().is_some_and(|open| open.route == routes::DECISIONS);
        let body = if is_decisions { refusal.decisions_body() } else { refusal.body() };
        (Response::refusing(refusal.status, body), fields)
    }

    pub fn answer(&mut self, client: &mut Client, reply: Reply, render: Duration, now: Instant) {
        let Some(open) = &client.open else { return };
        let Reply { body, rows, reused_rows, input_tokens, backend, merged, pack, ignored_fields } = reply;
        let timing = Timing { render, backend, total: now - open.arrived };
        if open.is_decision {
            self.metrics.time(timing);
        }
        self.rows += rows;
        self.reused_rows += reused_rows;
        self.input_tokens += input_tokens;

        let mut header: Vec<_> = timing.phases().map(|(name, time)| format!("{name};dur={:.3}", ms(time))).collect();
        let mut fields = format!(" rows={rows} input_tokens={input_tokens} merged={merged}");
        fields.extend(timing.phases().take(3).map(|(name, time)| format!(" {name}_ms={:.3}", ms(time))));
        if reused_rows > 0 {
            fields += &format!(" reused_rows={reused_rows}");
        }
        if let Some(pack) = pack {
            header.push(format!("pack;desc={pack}"));
            fields += &format!(" pack={pack}");
        }
        let mut response = Response::ok(body)
            .with("Server-Timing", header.join(", "))
            .with("X-Hunch-Rows", rows.to_string())
            .with("X-Hunch-Reused-Rows", reused_rows.to_string())
            .with("X-Hunch-Merged", merged.to_string());
        if !ignored_fields.is_empty() {
            response = response.with(IGNORED_FIELDS_HEADER, ignored_fields.join(", "));
        }
        self.respond(client, response, &fields, now);
    }

    fn respond(&mut self, client: &mut Client, mut response: Response, fields: &str, now: Instant) {
        if let Some(origin) = client.open.as_mut().and_then(|open| open.allowed_origin.take()) {
            response = access::share(response, origin);
        }
        let id = self.record(client, response.status, fields, now);
        let response = response
            .with("Date", httpdate::fmt_http_date(SystemTime::now()))
            .with("x-typesafe-request-id", &id)
            .with("x-request-id", id);
        client.connection.respond(&response, now);
    }

    pub fn forget(&mut self, mut client: Client, now: Instant) {
        if client.open.is_some() {
            self.record(&mut client, CLIENT_GONE, "", now);
        }
    }

    /// Closes the client's open request, which lets its work go, and returns its id.
    fn record(&mut self, client: &mut Client, status: u16, fields: &str, now: Instant) -> String {
        let Open { method, route, body_bytes, arrived, .. } =
            client.open.take().unwrap_or_else(|| Open::new((OTHER, OTHER), 0, now));
        self.requests += 1;
        self.metrics.count(route, status);
        let id = format!("{:016x}-{}", self.run_id, self.requests);
        if self.options.logs_requests || status == 500 {
            self.log.write(&format!(
                "id={id} client={} method={method} route={route} status={status} body_bytes={body_bytes} \
                 total_ms={:.3}{fields}",
                client.peer,
                ms(now - arrived),
            ));
        }
        id
    }

    fn metrics_page(&self) -> String {
        let gauge = |name, help, value: usize| Metric { name, help, is_counter: false, value: value as f64 };
        let counter = |name, help, value| Metric { is_counter: true, ..gauge(name, help, value) };
        let is_ready = self.pages.is_some() && !self.is_draining;
        let own = [
            gauge("hunch_ready", "1 unless the server is loading or draining.", is_ready.into()),
            gauge("hunch_queue_requests", "Requests that are waiting or running.", self.queued),
            gauge("hunch_queue_limit_requests", "--max-queue.", self.options.max_queue),
            gauge("hunch_connections", "Open connections.", self.connections),
            gauge("hunch_connections_limit", "--max-connections.", self.options.max_connections),
            gauge("hunch_buffered_bytes", "Held for large requests and responses.", self.budget.used_bytes()),
            gauge("hunch_buffered_limit_bytes", "The most that hunch_buffered_bytes admits.", MAX_BUFFERED_BYTES),
            counter("hunch_rows_total", "Rows that ran for answered requests.", self.rows),
            counter("hunch_reused_rows_total", "Rows of answered requests that were held.", self.reused_rows),
            counter("hunch_input_tokens_total", "The input tokens of answered requests.", self.input_tokens),
            counter("hunch_log_dropped_lines_total", "Lost to a log that was not read.", self.log.dropped_lines),
        ];
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let engine = self.pages.iter().flat_map(|pages| (pages.engine_metrics)());
        self.metrics.page(own.into_iter().chain(metrics::process_memory(&status)).chain(engine))
    }
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
