//! What a server's two data files hold. Both are streamed a few shards at a time, so neither needs a second table.

use alloc::format;
use alloc::vec::Vec;

use bytemuck::{cast_slice, pod_collect_to_vec};

use super::Directory;
use super::directory::data_name;
use super::record::{Hex, Part, Snapshot};
use super::tensors::{Header, TensorReader, TensorWriter};
use crate::optimizer::all_finite;
use crate::ports::{Threads, try_for_each};
use crate::store::{Config, Holding, VectorId};
use crate::table::rows::{HEAD_WORDS, LAST_SEEN, SHOW, STEP_MAX, floats, floats_mut, key_of};
use crate::table::{Rules, Shard};
use crate::{Result, error};

/// Shards that are encoded or decoded at once: at most a thirty-second of the table.
fn group_len(shards: usize, threads: &dyn Threads) -> usize {
    threads.count().min(shards / 32).max(1)
}

/// Writes the weights and the state, and with `with_vectors` the vectors that clients made.
pub(crate) async fn save(
    holding: &Holding,
    directory: &Directory<'_>,
    number: u64,
    writer: u64,
    with_vectors: bool,
    threads: &dyn Threads,
) -> Result<Part> {
    let vectors: Vec<VectorId> = holding.created().filter(|_| with_vectors).collect();
    write(holding, directory, number, writer, Some(&vectors), threads).await
}

/// Without `vectors`, no state file is written.
pub(super) async fn write(
    holding: &Holding,
    directory: &Directory<'_>,
    number: u64,
    writer: u64,
    vectors: Option<&[VectorId]>,
    threads: &dyn Threads,
) -> Result<Part> {
    let Holding { tables, dense, .. } = holding;
    let columns: Vec<usize> = vectors.unwrap_or_default().iter().map(|vector| holding.vectors[vector]).collect();
    let dense_states = if vectors.is_some() { holding.config.optimizer.dense_states() } else { 0 };
    let [weights_header, state_header] = headers(holding, vectors.unwrap_or_default());
    let name = |content| data_name(number, writer, holding.rank, content);

    let mut weights = TensorWriter::create(directory, name("weights"), weights_header).await?;
    weights.write(cast_slice(finite(&dense.weights)?)).await?;
    let mut state = None;
    if vectors.is_some() {
        let state = state.insert(TensorWriter::create(directory, name("state"), state_header).await?);
        for values in &dense.state[..dense_states] {
            state.write(cast_slice(finite(values)?)).await?;
        }
        for &column in &columns {
            let mut bytes = Vec::new();
            push_column(&mut bytes, dense.columns.get(column), dense.span.len());
            state.write(&bytes).await?;
        }
    }

    let mut digest = dense.digest(dense_states);
    let mut encoded = alloc::vec![Encoded::default(); group_len(tables.shards.len(), threads)];
    for shards in tables.shards.chunks(encoded.len()) {
        let columns = vectors.map(|_| &columns[..]);
        try_for_each(threads, shards.iter().zip(&mut encoded), |(shard, encoded)| {
            encoded.fill(shard, &tables.rules, columns)
        })?;
        for shard in &encoded[..shards.len()] {
            weights.write(&shard.weights).await?;
            if let Some(state) = &mut state {
                state.write(&shard.state).await?;
            }
            digest = digest.wrapping_add(shard.digest);
        }
    }

    let any_waiting = vectors.is_some() && tables.shards.iter().any(|shard| shard.waiting.len() > 0);
    Ok(Part {
        dense: dense.span.clone(),
        first_shard: tables.first_shard,
        rows: tables.shards.iter().map(|shard| shard.rows.len() as u32).collect(),
        waiting: tables.shards.iter().filter(|_| any_waiting).map(|shard| shard.waiting.len() as u32).collect(),
        vectors: vectors.unwrap_or_default().to_vec(),
        digest: Hex(digest),
        weights: weights.finish().await?,
        state: if let Some(state) = state { Some(state.finish().await?) } else { None },
    })
}

fn headers(holding: &Holding, vectors: &[VectorId]) -> [Header; 2] {
    let (rules, dense_len) = (&holding.tables.rules, holding.dense.span.len());
    let [mut weights, mut state] = <[Header; 2]>::default();
    weights.add("dense".into(), "F32", &[dense_len]);
    state.add("dense.state".into(), "F32", &[holding.config.optimizer.dense_states(), dense_len]);
    state.add("dense.vectors".into(), "F32", &[vectors.len(), dense_len]);
    for (number, shard) in (holding.tables.first_shard..).zip(&holding.tables.shards) {
        let (rows, name) = (shard.rows.len(), |content| format!("shard.{number}.{content}"));
        weights.add(name("keys"), "U64", &[rows]);
        weights.add(name("counts"), "U32", &[rows, HEAD_WORDS - SHOW]);
        weights.add(name("weights"), "F32", &[rows, rules.row.width()]);
        weights.add(name("tables"), "U16", &[rows]);
        state.add(name("state"), "F32", &[rows, rules.state_width()]);
        state.add(name("vectors"), "F32", &[vectors.len(), rows, rules.row.width()]);
        state.add(name("waiting"), "U64", &[shard.waiting.len()]);
    }
    [weights, state]
}

fn finite(values: &[f32]) -> Result<&[f32]> {
    if all_finite(values) {
        Ok(values)
    } else {
        Err(error!(Diverged, "a weight or its optimizer state is no longer finite"))
    }
}

fn push_column(bytes: &mut Vec<u8>, column: Option<&Vec<f32>>, len: usize) {
    let end = bytes.len() + 4 * len;
    bytes.extend_from_slice(cast_slice(column.map_or(&[][..], Vec::as_slice)));
    bytes.resize(end, 0);
}

/// One shard's bytes in each file.
#[derive(Clone, Default)]
struct Encoded {
    weights: Vec<u8>,
    state: Vec<u8>,
    digest: u128,
}

impl Encoded {
    /// Without `columns`, the state is left out.
    fn fill(&mut self, shard: &Shard, rules: &Rules, columns: Option<&[usize]>) -> Result<()> {
        let (width, tables) = (rules.row.width(), shard.tables());
        shard.rows.iter().try_for_each(|row| finite(floats(row)).map(drop))?;
        self.weights.clear();
        self.state.clear();
        shard.rows.iter().for_each(|row| self.weights.extend_from_slice(&key_of(row).to_le_bytes()));
        shard.rows.iter().for_each(|row| self.weights.extend_from_slice(cast_slice(&row[SHOW..HEAD_WORDS])));
        shard.rows.iter().for_each(|row| self.weights.extend_from_slice(cast_slice(&floats(row)[..width])));
        self.weights.extend_from_slice(cast_slice(&tables));
        self.digest = shard.digest(rules, &tables, columns.is_some());
        if let Some(columns) = columns {
            shard.rows.iter().for_each(|row| self.state.extend_from_slice(cast_slice(&floats(row)[width..])));
            columns
                .iter()
                .for_each(|&column| push_column(&mut self.state, shard.columns.get(column), tables.len() * width));
            let mut waiting: Vec<u64> = shard.waiting.iter().collect();
            waiting.sort_unstable();
            self.state.extend_from_slice(cast_slice(&waiting));
        }
        Ok(())
    }

    /// Adds the rows to an empty shard.
    fn drain(&self, shard: &mut Shard, number: usize, rules: &Rules, plan: &Reading) -> Result<()> {
        let width = rules.row.width();
        let rows = self.weights.len() / plan.row_bytes(width);
        let (keys, rest) = self.weights.split_at(8 * rows);
        let (counts, rest) = rest.split_at(4 * (HEAD_WORDS - SHOW) * rows);
        let (weights, tables) = rest.split_at(4 * width * rows);
        let (state, rest) = self.state.split_at(self.state.len().min(4 * plan.stored_state * rows));
        let (columns, waiting) = rest.split_at(rest.len().min(4 * width * rows * plan.columns.len()));
        shard.reserve(rows);
        for (place, (&key, &table)) in keys.as_chunks().0.iter().zip(tables.as_chunks().0).enumerate() {
            let (key, table) = (u64::from_le_bytes(key), u16::from_le_bytes(table));
            let hash = (usize::from(table) < plan.tables).then(|| rules.placement.hash(table, key));
            let hash = hash.filter(|&hash| rules.placement.shard_of(hash) == number);
            let row = shard.insert(hash.ok_or_else(|| error!(Model, "a key lies in the wrong shard"))?, table, key)?;
            let row = shard.rows.get_mut(row);
            copy_row(&mut row[SHOW..HEAD_WORDS], counts, place);
            if row[LAST_SEEN] > STEP_MAX {
                return Err(error!(Model, "a row was last seen at a step past {STEP_MAX}"));
            }
            let (row_weights, row_state) = floats_mut(row).split_at_mut(width);
            copy_row(row_weights, weights, place);
            if plan.keeps_row_state && !state.is_empty() {
                copy_row(row_state, state, place);
            }
        }
        for (&column, bytes) in plan.columns.iter().zip(columns.chunks_exact((4 * width * rows).max(1))) {
            copy_row(shard.column_mut(column, width), bytes, 0);
        }
        waiting.as_chunks().0.iter().for_each(|&counter| shard.waiting.restore(u64::from_le_bytes(counter)));
        Ok(())
    }
}

/// Fills `into` from row `place` of a tensor whose rows are as long.
fn copy_row<T: bytemuck::Pod>(into: &mut [T], tensor: &[u8], place: usize) {
    let into: &mut [u8] = bytemuck::cast_slice_mut(into);
    into.copy_from_slice(&tensor[place * into.len()..][..into.len()]);
}

/// How a part's tensors map to the server that loads them.
struct Reading {
    tables: usize,
    stored_state: usize,
    keeps_row_state: bool,
    columns: Vec<usize>,
}

impl Reading {
    fn row_bytes(&self, width: usize) -> usize {
        4 * (HEAD_WORDS + width) + 2
    }
}

/// Loads an empty server's share of `snapshot`, which any number of servers wrote under `stored`.
///
/// Optimizer state is taken `with_state`, where the methods are the same.
pub(crate) async fn load(
    holding: &mut Holding,
    stored: &Config,
    snapshot: &Snapshot,
    directory: &Directory<'_>,
    with_state: bool,
    threads: &dyn Threads,
) -> Result<()> {
    if stored.layout != holding.config.layout || stored.shards != holding.config.shards {
        return Err(error!(
            Usage,
            "{}: it has other tables, parameters or shards than the servers",
            directory.location()
        ));
    }
    let (shards, dense) = (holding.config.shards_of(holding.rank, holding.servers), holding.dense.span.clone());
    let overlaps = |a: &core::ops::Range<usize>, b: &core::ops::Range<usize>| a.start.max(b.start) < a.end.min(b.end);
    for part in &snapshot.parts {
        part.vectors.iter().filter(|_| with_state).try_for_each(|&vector| holding.create(Some(vector), 1).map(drop))?;
    }
    // Every file is opened before any is read, because a job that goes on removes the files that it outdates.
    let mut open = Vec::new();
    for part in &snapshot.parts {
        if overlaps(&part.dense, &dense)
            || overlaps(&(part.first_shard..part.first_shard.saturating_add(part.rows.len())), &shards)
        {
            let weights = TensorReader::open(directory, &part.weights).await?;
            let state = match part.state.as_ref().filter(|_| with_state) {
                Some(state) => Some(TensorReader::open(directory, state).await?),
                None => None,
            };
            open.push((part, weights, state));
        }
    }
    for (part, mut weights, mut state) in open {
        load_part(holding, stored, part, &mut weights, state.as_mut(), threads).await?;
        weights.finish().await?;
        if let Some(state) = state {
            state.finish().await?;
        }
    }
    Ok(())
}

async fn load_part(
    holding: &mut Holding,
    stored: &Config,
    part: &Part,
    weights: &mut TensorReader,
    mut state: Option<&mut TensorReader>,
    threads: &dyn Threads,
) -> Result<()> {
    let [keeps_row_state, keeps_dense_state] = holding.config.optimizer.shares_state_with(&stored.optimizer);
    let columns = part.vectors.iter().filter(|_| state.is_some()).map(|vector| holding.vectors[vector]).collect();
    let stored_state = stored.optimizer.row_state(stored.layout.row).iter().sum();
    let plan = Reading { tables: stored.layout.tables.len(), stored_state, keeps_row_state, columns };

    let (dense, dense_bytes) = (&mut holding.dense, (part.dense.len() as u64).saturating_mul(4));
    let mine = dense.span.clone();
    let take = |into: &mut [f32], bytes: Vec<u8>| {
        let (start, end) = (part.dense.start.max(mine.start), part.dense.end.min(mine.end));
        if start < end {
            let values: Vec<f32> =
                pod_collect_to_vec(&bytes[4 * (start - part.dense.start)..4 * (end - part.dense.start)]);
            into[start - mine.start..end - mine.start].copy_from_slice(&values);
        }
    };
    take(dense.vector_mut(None), weights.read(dense_bytes).await?);
    if let Some(state) = &mut state {
        for index in 0..stored.optimizer.dense_states() {
            let bytes = state.read(dense_bytes).await?;
            if keeps_dense_state {
                take(&mut dense.state[index], bytes);
            }
        }
        for &column in &plan.columns {
            take(dense.vector_mut(Some(column)), state.read(dense_bytes).await?);
        }
    }

    let (tables, width) = (&mut holding.tables, stored.layout.row.width());
    let (group_len, mut group) = (group_len(tables.shards.len(), threads), Vec::new());
    for (place, &rows) in part.rows.iter().enumerate() {
        let mut encoded = Encoded {
            weights: weights.read(u64::from(rows) * plan.row_bytes(width) as u64).await?,
            ..Encoded::default()
        };
        if let Some(state) = &mut state {
            let (floats, waiting) =
                (stored_state + plan.columns.len() * width, part.waiting.get(place).copied().unwrap_or(0));
            encoded.state = state.read(4 * u64::from(rows) * floats as u64 + 8 * u64::from(waiting)).await?;
        }
        let local = part
            .first_shard
            .saturating_add(place)
            .checked_sub(tables.first_shard)
            .filter(|&local| local < tables.shards.len());
        group.extend(local.map(|local| (local, encoded)));
        if let Some(&(first, _)) = group.first().filter(|_| group.len() == group_len || place + 1 == part.rows.len()) {
            let (rules, first_shard) = (&tables.rules, tables.first_shard);
            try_for_each(threads, group.drain(..).zip(&mut tables.shards[first..]), |((local, encoded), shard)| {
                encoded.drain(shard, first_shard + local, rules, &plan)
            })
            .map_err(|cause| weights.damaged(cause))?;
        }
    }
    Ok(())
}
