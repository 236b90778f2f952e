//! TensorBoard's file format: `Event` messages in protobuf, each framed as a TFRecord.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

// Field numbers of TensorFlow's event.proto and summary.proto.
const EVENT_WALL_TIME: u8 = 1;
const EVENT_STEP: u8 = 2;
const EVENT_FILE_VERSION: u8 = 3;
const EVENT_SUMMARY: u8 = 5;
const EVENT_SESSION_LOG: u8 = 7;
const SESSION_STATUS: u8 = 1;
const STATUS_START: u64 = 1;
const SUMMARY_VALUE: u8 = 1;
const VALUE_TAG: u8 = 1;
const VALUE_SIMPLE: u8 = 2;

pub(super) struct EventFile(File);

impl EventFile {
    /// A new file in `folder`. TensorBoard reads a folder's files in the order of their names, so a name is a time.
    pub(super) fn create(folder: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let (now, process) = (now(), std::process::id());
        let name = format!("events.out.tfevents.{:010}.{:09}.oarlock.{process}", now.as_secs(), now.subsec_nanos());
        let mut file = Self(File::create_new(folder.join(name))?);
        file.write(0, EVENT_FILE_VERSION, b"brain.Event:2").map(|()| file)
    }

    /// Tells readers to forget the values of `step` and later, also those in earlier files.
    pub(super) fn restart_at(&mut self, step: u64) -> io::Result<()> {
        self.write(step, EVENT_SESSION_LOG, &Message::default().number(SESSION_STATUS, STATUS_START).0)
    }

    pub(super) fn scalars(&mut self, step: u64, values: &[(String, f64)]) -> io::Result<()> {
        let summary = values.iter().fold(Message::default(), |summary, (tag, value)| {
            let value = Message::default().bytes(VALUE_TAG, tag.as_bytes()).float(VALUE_SIMPLE, *value as f32);
            summary.bytes(SUMMARY_VALUE, &value.0)
        });
        self.write(step, EVENT_SUMMARY, &summary.0)
    }

    /// A record is one write, so that a reader sees it at once and a killed process leaves no half.
    fn write(&mut self, step: u64, field: u8, content: &[u8]) -> io::Result<()> {
        let event = Message::default().double(EVENT_WALL_TIME, now().as_secs_f64()).number(EVENT_STEP, step);
        let event = event.bytes(field, content).0;
        let length = (event.len() as u64).to_le_bytes();
        self.0.write_all(&[&length[..], &checksum(&length), &event, &checksum(&event)].concat())
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// CRC-32C, masked as TFRecords have it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let step = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
    let crc = !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step));
    crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// A protobuf message whose field numbers are below 16.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn number(self, field: u8, value: u64) -> Self {
        self.raw(&[field << 3]).varint(value)
    }

    fn double(self, field: u8, value: f64) -> Self {
        self.raw(&[field << 3 | 1]).raw(&value.to_le_bytes())
    }

    fn bytes(self, field: u8, value: &[u8]) -> Self {
        self.raw(&[field << 3 | 2]).varint(value.len() as u64).raw(value)
    }

    fn float(self, field: u8, value: f32) -> Self {
        self.raw(&[field << 3 | 5]).raw(&value.to_le_bytes())
    }

    fn varint(self, value: u64) -> Self {
        if value < 0x80 { self.raw(&[value as u8]) } else { self.raw(&[value as u8 | 0x80]).varint(value >> 7) }
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
}

#[test]
fn the_checksum_is_crc32c_under_its_mask() {
    let unmasked = u32::from_le_bytes(checksum(b"123456789")).wrapping_sub(0xa282_ead8).rotate_left(15);
    assert_eq!(unmasked, 0xe306_9283);
}
