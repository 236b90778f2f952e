//! Looking at the start of an input that can be read only once.

use std::io::{self, Cursor, Read};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::file::Visit;
use crate::limits::SAMPLE_BYTES_MAX;

/// Records what is looked at, and plays it again before the rest.
#[derive(Clone, Default)]
pub(crate) struct Tape(Arc<Mutex<State>>);

#[derive(Default)]
enum State {
    #[default]
    Unopened,
    Recording {
        seen: Vec<u8>,
        rest: Box<dyn Read + Send>,
    },
    Spent,
}

impl Tape {
    pub(crate) fn play(
        &self,
        visit: Visit,
        open: impl FnOnce() -> io::Result<Box<dyn Read + Send>>,
    ) -> io::Result<Box<dyn Read + Send>> {
        let mut state = self.state();
        let (seen, rest) = match mem::replace(&mut *state, State::Spent) {
            State::Unopened => (Vec::new(), open()?),
            State::Recording { seen, rest } => (seen, rest),
            State::Spent => return Err(spent()),
        };
        if visit == Visit::Read {
            return Ok(Box::new(Cursor::new(seen).chain(rest)));
        }
        *state = State::Recording { seen, rest };
        Ok(Box::new(Look { tape: self.clone(), at: 0 }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn spent() -> io::Error {
    io::Error::other("this input can be read only once, and the job needs it again; save it as a file")
}

struct Look {
    tape: Tape,
    at: usize,
}

impl Read for Look {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let State::Recording { seen, rest } = &mut *self.tape.state() else { return Err(spent()) };
        let count = if self.at < seen.len() {
            (&seen[self.at..]).read(buffer)?
        } else if seen.len() > 2 * SAMPLE_BYTES_MAX {
            return Err(io::Error::other("its start holds little but blank lines"));
        } else {
            let count = rest.read(buffer)?;
            seen.extend_from_slice(&buffer[..count]);
            count
        };
        self.at += count;
        Ok(count)
    }
}
