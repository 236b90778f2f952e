//! The parameter server.
//!
//! [`serve`] drives a state machine that never blocks: it takes a call, runs its requests in order, and parks the call
//! at one that has to wait. Servers close steps themselves, so nothing of a step passes through the coordinator.

mod barriers;
mod handlers;
mod rounds;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use self::barriers::Barriers;
use self::rounds::Rounds;
use crate::ports::{Backend, Event, LINK_QUEUE_MIN, Link, Store, Threads, Transport};
use crate::protocol::{Answer, Checkpoint, Envelope, Message, REQUESTS_MAX, Recycler, Reply, Request};
use crate::store::Holding;
use crate::{Error, Result, error};

/// The adapters that a server runs on.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct ServerPorts<'a> {
    /// An endpoint of [`Service::Server`](crate::ports::Service::Server).
    pub transport: &'a dyn Transport,
    /// The server's own directory. No client can reach outside it.
    pub store: &'a dyn Store,
    /// Runs vector operations.
    pub backend: &'a dyn Backend,
    /// Reads and updates shards in parallel.
    pub threads: &'a dyn Threads,
    /// The directory of the model that the job goes on from, if there is one.
    pub parent: Option<&'a dyn Store>,
    /// A number that other servers are unlikely to have. It tells their vector handles from this one's.
    pub identity: u64,
}

impl<'a> ServerPorts<'a> {
    /// A server without a parent model, whose identity is 0.
    pub fn new(
        transport: &'a dyn Transport,
        store: &'a dyn Store,
        backend: &'a dyn Backend,
        threads: &'a dyn Threads,
    ) -> Self {
        Self { transport, store, backend, threads, parent: None, identity: 0 }
    }
}

/// Serves clients until the future is dropped. Whatever a client does wrong is that client's error.
pub async fn serve(ports: ServerPorts<'_>) -> core::convert::Infallible {
    let mut server = Server::new(ports.backend, ports.threads, ports.identity);
    loop {
        match ports.transport.receive().await {
            Event::Message(link, envelope) => server.handle_message(link, envelope),
            Event::Closed(link, _) => server.handle_closed(link),
        }
        while let Some(output) = server.poll_output() {
            match output {
                // The link's end is reported as an event.
                Output::Answer(link, envelope) => drop(ports.transport.send(link, envelope).await),
                Output::Drop(link) => ports.transport.close(link),
                Output::Store(call, checkpoint) => {
                    let result = server.checkpoint(checkpoint, ports.store, ports.parent).await;
                    server.handle_stored(call, result);
                }
            }
        }
    }
}

/// What the driver does for the state machine.
enum Output {
    Answer(Link, Envelope),
    /// The peer broke the protocol.
    Drop(Link),
    /// Run [`Server::checkpoint`] and pass its result to [`Server::handle_stored`].
    Store(Call, Checkpoint),
}

struct Call {
    link: Link,
    generation: u64,
    ticket: u64,
    requests: VecDeque<Request>,
    replies: Vec<Reply>,
}

/// What became of a request.
enum Handled {
    Done,
    Reply(Reply),
    /// Try this again when something has changed.
    Wait(Request),
    Store(Checkpoint),
}

struct Server<'a> {
    backend: &'a dyn Backend,
    threads: &'a dyn Threads,
    identity: u64,
    generation: u64,
    model: Option<Model>,
    ready: bool,
    parked: BTreeMap<Link, Vec<Call>>,
    outputs: VecDeque<Output>,
    row_buffers: Recycler<f32>,
}

struct Model {
    holding: Holding,
    rounds: Rounds,
    barriers: Barriers,
    /// Weights that are no longer finite must not be read or saved.
    failure: Option<Error>,
}

impl<'a> Server<'a> {
    fn new(backend: &'a dyn Backend, threads: &'a dyn Threads, identity: u64) -> Self {
        let (parked, outputs, row_buffers) = Default::default();
        Self { backend, threads, identity, generation: 0, model: None, ready: false, parked, outputs, row_buffers }
    }

    fn handle_message(&mut self, link: Link, Envelope { generation, message }: Envelope) {
        let waiting = self.parked.get(&link).map_or(0, Vec::len);
        let (ticket, requests) = match message {
            Message::Call { ticket, requests } if requests.len() <= REQUESTS_MAX && waiting < LINK_QUEUE_MIN => {
                (ticket, requests)
            }
            _ => {
                self.handle_closed(link);
                return self.outputs.push_back(Output::Drop(link));
            }
        };
        if generation > self.generation && matches!(requests.first(), Some(Request::Configure { .. })) {
            self.generation = generation;
            self.parked.clear();
        }
        if generation == self.generation {
            self.advance(Call { link, generation, ticket, requests: requests.into(), replies: Vec::new() });
            self.wake();
        }
    }

    fn handle_closed(&mut self, link: Link) {
        self.parked.remove(&link);
    }

    fn handle_stored(&mut self, mut call: Call, result: Result<Option<Reply>>) {
        match result {
            Ok(reply) => {
                call.replies.extend(reply);
                self.advance(call);
            }
            Err(error) => self.answer(call, Err(error)),
        }
        self.wake();
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Runs a call until it ends or has to wait.
    fn advance(&mut self, mut call: Call) {
        while let Some(request) = call.requests.pop_front() {
            match self.dispatch(request) {
                Ok(Handled::Done) => {}
                Ok(Handled::Reply(reply)) => call.replies.push(reply),
                Ok(Handled::Wait(request)) => {
                    call.requests.push_front(request);
                    return self.parked.entry(call.link).or_default().push(call);
                }
                Ok(Handled::Store(checkpoint)) => return self.outputs.push_back(Output::Store(call, checkpoint)),
                Err(error) => return self.answer(call, Err(error)),
            }
        }
        self.answer(call, Ok(()));
    }

    /// Tries the parked calls again for as long as anything that they can wait for has changed.
    fn wake(&mut self) {
        while self.model.as_mut().is_some_and(|model| model.rounds.take_changed() | model.barriers.take_changed()) {
            core::mem::take(&mut self.parked).into_values().flatten().for_each(|call| self.advance(call));
        }
    }

    fn answer(&mut self, call: Call, result: Result<()>) {
        let (step, stop_at) =
            self.model.as_ref().map_or((0, None), |model| (model.rounds.step(), model.rounds.stop_at()));
        let result = result.map(|()| Answer { step, stop_at, replies: call.replies });
        let message = Message::Answer { ticket: call.ticket, result };
        self.outputs.push_back(Output::Answer(call.link, Envelope { generation: call.generation, message }));
    }

    fn dispatch(&mut self, request: Request) -> Result<Handled> {
        let request = match request {
            Request::Configure { config, rank, servers } => return self.configure(*config, rank, servers),
            Request::Status => return Ok(self.status()),
            Request::CountKeys => {
                return Ok(Handled::Reply(Reply::Keys(
                    self.model.as_ref().map_or(0, |model| model.holding.tables.len()),
                )));
            }
            Request::Checkpoint(checkpoint) => return Ok(Handled::Store(checkpoint)),
            Request::SetReady(ready) => {
                self.ready = ready;
                return Ok(Handled::Done);
            }
            other => other,
        };
        let model = usable(&mut self.model)?;
        let handled = match request {
            Request::Send(push) => model.send(push, self.threads),
            Request::Get { step, get } => model.get(step, get),
            Request::GetNoBarrier(get) => model.get_no_barrier(&get),
            Request::Prefetch { step: Some(step), .. } if !model.rounds.may_begin(step) => Ok(Handled::Wait(request)),
            Request::Prefetch { vector, missing, lists, .. } => {
                model.prefetch(vector, missing, &lists, &mut self.row_buffers, self.threads)
            }
            Request::Notify { step, batches } => model.notify(step, batches),
            Request::Operate { operations, flags } => model.operate(operations, flags, self.backend, self.threads),
            other => model.control(other),
        };
        if let Err(error) = &handled
            && error.kind() == crate::ErrorKind::Diverged
        {
            model.failure = Some(error.clone());
            model.rounds.touch();
        }
        handled
    }
}

fn usable(model: &mut Option<Model>) -> Result<&mut Model> {
    match model {
        Some(Model { failure: Some(failure), .. }) => Err(failure.clone()),
        Some(model) => Ok(model),
        None => Err(error!(Usage, "the server holds no model yet; one client has to configure it first")),
    }
}
