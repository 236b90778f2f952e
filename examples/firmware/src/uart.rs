//! UART 0, a CMSDK APB UART. It holds one byte, so an interrupt receives while the worker computes.

#![allow(unsafe_code, reason = "registers are raw memory")]

use core::convert::Infallible;

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::pipe::Pipe;
use embedded_io_async::{ErrorType, Read, Write};
use futures_lite::future::yield_now;

const BAUD: u32 = 115_200;

const SEND_FULL: u32 = 1 << 0;
const RECEIVE_FULL: u32 = 1 << 1;
const ENABLE_SEND: u32 = 1 << 0;
const ENABLE_RECEIVE: u32 = 1 << 1;
const ENABLE_RECEIVE_INTERRUPT: u32 = 1 << 3;
const CLEAR_RECEIVE_INTERRUPT: u32 = 1 << 1;

static RECEIVED: Pipe<CriticalSectionRawMutex, 4096> = Pipe::new();

/// Turns the UART on, and gives its two directions.
pub fn start() -> (impl Read, impl Write) {
    Register::Divider.write(crate::time::CYCLES_PER_SECOND / BAUD);
    Register::Control.write(ENABLE_SEND | ENABLE_RECEIVE | ENABLE_RECEIVE_INTERRUPT);
    // SAFETY: no critical section here works by masking this one interrupt.
    unsafe { NVIC::unmask(ReceiveInterrupt) };
    (&RECEIVED, Sender)
}

/// No other interrupt is unmasked.
#[cortex_m_rt::exception]
unsafe fn DefaultHandler(_: i16) {
    Register::Interrupts.write(CLEAR_RECEIVE_INTERRUPT);
    while Register::State.read() & RECEIVE_FULL != 0 {
        // A byte that finds no room is lost, which the transport sees as a damaged frame.
        let _ = RECEIVED.try_write(&[Register::Data.read() as u8]);
    }
}

struct Sender;

impl ErrorType for Sender {
    type Error = Infallible;
}

impl Write for Sender {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let Some(&byte) = bytes.first() else { return Ok(0) };
        self.flush().await?;
        Register::Data.write(byte.into());
        Ok(1)
    }

    async fn flush(&mut self) -> Result<(), Infallible> {
        while Register::State.read() & SEND_FULL != 0 {
            yield_now().await;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
#[repr(usize)]
enum Register {
    Data = 0x4000_4000,
    State = 0x4000_4004,
    Control = 0x4000_4008,
    Interrupts = 0x4000_400c,
    Divider = 0x4000_4010,
}

impl Register {
    fn read(self) -> u32 {
        // SAFETY: the board has a register at this address, and no Rust value lives there.
        unsafe { (self as usize as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as for reading.
        unsafe { (self as usize as *mut u32).write_volatile(value) }
    }
}

#[derive(Clone, Copy)]
struct ReceiveInterrupt;

// SAFETY: it is always this number, which is UART 0's on this board.
unsafe impl InterruptNumber for ReceiveInterrupt {
    fn number(self) -> u16 {
        0
    }
}
