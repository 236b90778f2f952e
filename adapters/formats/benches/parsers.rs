//! Each text format beside the `csv` crate with `str::parse`, on the same bytes and one thread.
//!
//! `cargo bench -p oarlock-formats`

use std::fmt::Write;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use oarlock_core::dataset::Batch;
use oarlock_core::hash::{mix, text_key};
use oarlock_core::ports::{Mark, Source};
use oarlock_formats::{FeedDesc, Format, MemoryInput, Options, Reader};

const ROWS: u64 = 50_000;
const CHUNK_ROWS: usize = 256;
const RUNS: usize = 15;

/// Turns the token at a place in its row into a key.
type Baseline = fn(usize, &str) -> u64;

fn main() {
    let table: Baseline = |place, cell| match place {
        0..=13 => cell.parse::<f32>().map_or(0, |value| value.to_bits().into()),
        _ => text_key(cell.as_bytes()),
    };
    let valued: Baseline = |_, token| {
        let (keys, value) = token.rsplit_once(':').unwrap_or(("0", token));
        let value = value.parse::<f32>().unwrap().to_bits().into();
        keys.split(':').fold(value, |sum, key| sum ^ key.parse::<u64>().unwrap())
    };
    let named: Baseline = |_, token| match token.split_once(':') {
        Some((name, value)) => text_key(name.as_bytes()) ^ u64::from(value.parse::<f32>().unwrap().to_bits()),
        None => text_key(token.as_bytes()),
    };
    let slotted: Baseline = |_, token| {
        let (slot, key) = token.split_once(':').unwrap();
        text_key(slot.as_bytes()) ^ key.parse::<u64>().unwrap()
    };
    let plain: Baseline = |_, token| token.parse().unwrap();

    println!(
        "{:<12}{:>12}{:>10}{:>14}{:>12}{:>8}",
        "ns a row", "bytes a row", "cutting", "cut and parse", "csv crate", "ratio"
    );
    for (name, format, separator, baseline) in [
        ("criteo", Format::Criteo, b'\t', table),
        ("csv", Format::Csv, b',', table),
        ("quoted csv", Format::Csv, b',', table),
        ("libsvm", Format::Libsvm, b' ', valued),
        ("libffm", Format::Libffm, b' ', valued),
        ("vw", Format::Vw, b' ', named),
        ("slots", Format::Slots, b' ', slotted),
        ("multislot", Format::Multislot, b' ', plain),
    ] {
        let text = generate(format, if name == "quoted csv" { "\"" } else { "" });
        let reader = reader(format, &text);
        let mut best = [f64::INFINITY; 3];
        for _ in 0..RUNS {
            let runs: [&dyn Fn(); 3] = [&|| read(&reader, false), &|| read(&reader, true), &|| {
                read_with_csv(&text, format, separator, baseline)
            }];
            for (best, run) in best.iter_mut().zip(runs) {
                let start = Instant::now();
                run();
                *best = best.min(start.elapsed().as_nanos() as f64 / ROWS as f64);
            }
        }
        let ([cutting, ours, theirs], bytes) = (best, text.len() as u64 / ROWS);
        println!("{name:<12}{bytes:>12}{cutting:>10.0}{ours:>14.0}{theirs:>12.0}{:>8.1}", theirs / ours);
    }
}

fn read(reader: &Reader, parses: bool) {
    let (mut batch, mut bad) = (Batch::new(reader.schema()), Vec::new());
    let mut stream = reader.open(0, 1, Mark::default()).unwrap();
    while let Some(chunk) = stream.cut(CHUNK_ROWS).unwrap() {
        if parses {
            batch.clear();
            chunk.parse(&mut batch, &mut bad);
        }
        black_box(&batch);
    }
    assert_eq!((stream.mark().row, bad), (ROWS, Vec::new()));
}

fn read_with_csv(text: &str, format: Format, separator: u8, key: Baseline) {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder.delimiter(separator).has_headers(format == Format::Csv).from_reader(text.as_bytes());
    let (mut record, mut keys) = (csv::StringRecord::new(), Vec::new());
    while reader.read_record(&mut record).unwrap() {
        keys.clear();
        keys.extend(record.iter().enumerate().map(|(place, token)| key(place, token)));
        black_box(&keys);
    }
}

fn reader(format: Format, text: &str) -> Reader {
    let mut options = Options::default();
    options.format = Some(format);
    if format == Format::Multislot {
        let names = ["click".into()].into_iter().chain((1..40).map(|slot| slot.to_string()));
        let slots: String =
            names.map(|name| format!("slots {{ name: '{name}' type: 'uint64' is_used: true }}")).collect();
        options.feed_desc = Some(FeedDesc::parse("feed", &format!("multi_slot_desc {{ {slots} }}")).unwrap());
    }
    Reader::learn(vec![Arc::new(MemoryInput::new("generated", text))], &options).unwrap()
}

/// Rows of a label and 39 features. As in Criteo's logs, 13 are counts of any size, and cells are missing at random.
fn generate(format: Format, quote: &str) -> String {
    let mut text = String::new();
    if format == Format::Csv {
        text = (1..40).fold("label".into(), |names, i| format!("{names},{}{i}", if i < 14 { 'I' } else { 'C' })) + "\n";
    }
    let separator = if format == Format::Csv { ',' } else { '\t' };
    for row in 0..ROWS {
        let prefix = match format {
            Format::Slots => "click:",
            Format::Multislot => "1 ",
            _ => "",
        };
        write!(text, "{prefix}{}", mix(row) % 2).unwrap();
        for slot in 1..40 {
            let draw = mix(row << 8 | slot);
            let (key, count) = ((draw >> 32) % 1_000_000, (draw >> 48) >> (draw >> 8 & 15));
            let value = if slot < 14 { format!("{:.4}", count as f32 / 65_536.0) } else { "1".into() };
            match format {
                Format::Libsvm => write!(text, " {key}:{value}"),
                Format::Libffm => write!(text, " {slot}:{key}:{value}"),
                Format::Vw if slot < 14 => write!(text, "{} I{slot}:{count}", if slot == 1 { " |i" } else { "" }),
                Format::Vw => write!(text, "{} {:08x}", if slot == 14 { " |c" } else { "" }, draw >> 32),
                Format::Slots => write!(text, " {slot}:{key}"),
                Format::Multislot => write!(text, " 1 {key}"),
                _ if slot % 3 == 0 && draw % 5 < 2 => write!(text, "{separator}"),
                _ if slot < 14 => write!(text, "{separator}{count}"),
                _ => write!(text, "{separator}{quote}{:08x}{quote}", draw >> 32),
            }
            .unwrap();
        }
        text.push('\n');
    }
    text
}
