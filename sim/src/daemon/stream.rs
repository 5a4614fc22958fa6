//! A connection's bytes, buffered so that a client which stops reading or writing delays nobody.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;

use ferrule_protocol::client::framed;
use rustix::net::SendFlags;
use zerocopy::FromBytes;

/// The longest control request.
const MAX_MESSAGE: usize = 1 << 20;

pub struct Stream {
    pub socket: UnixStream,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Stream {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, input: Vec::new(), output: Vec::new() })
    }

    /// Reads some of what has arrived. Fails once the client has gone.
    pub fn fill(&mut self) -> io::Result<()> {
        let mut bytes = [0; 4096];
        match self.socket.read(&mut bytes) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => self.input.extend(&bytes[..len]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        if self.input.len() > MAX_MESSAGE { Err(ErrorKind::InvalidData.into()) } else { Ok(()) }
    }

    pub fn discard_input(&mut self) {
        self.input.clear();
    }

    pub fn take<T: FromBytes>(&mut self) -> Option<T> {
        let (value, _) = T::read_from_prefix(&self.input).ok()?;
        self.input.drain(..size_of::<T>());
        Some(value)
    }

    /// The next request, if it is whole and the last reply has gone.
    pub fn take_message(&mut self) -> Option<Vec<u8>> {
        let (len, rest) =
            u32::read_from_prefix(&self.input).ok().filter(|_| self.output.is_empty())?;
        let message = rest.get(..len as usize)?.to_vec();
        self.input.drain(..size_of::<u32>() + message.len());
        Some(message)
    }

    pub fn send_message(&mut self, message: &[u8]) -> io::Result<()> {
        self.output.extend(framed(message));
        self.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.has_output() {
            match rustix::net::send(&self.socket, &self.output, SendFlags::NOSIGNAL) {
                Ok(len) => drop(self.output.drain(..len)),
                Err(rustix::io::Errno::AGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty()
    }
}
