//! Operations on whole vectors. They run piece by piece, so their sums do not depend on who holds which piece.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Holding, VectorId};
use crate::layout::Role;
use crate::ports::{Backend, Threads, VectorOp, try_for_each};
use crate::protocol::DensePush;
use crate::table::Shard;
use crate::table::rows::{floats, floats_mut, key_of};
use crate::{Result, error};

/// The element-wise operations have the formulas of [`VectorOp`]. Penalties spare biases and the intercept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Operation {
    Dot {
        u: VectorId,
        v: VectorId,
    },
    Combine {
        w: VectorId,
        c: f32,
        u: Option<(f32, VectorId)>,
        v: Option<(f32, VectorId)>,
    },
    Fill {
        w: VectorId,
        value: f32,
    },
    SteepestDescent {
        d: VectorId,
        g: VectorId,
        x: VectorId,
        l1: f32,
    },
    FixDirectionSigns {
        d: VectorId,
        steepest: VectorId,
    },
    DirectionalDerivative {
        d: VectorId,
        g: VectorId,
        x: VectorId,
        l1: f32,
    },
    FixOrthant {
        new_x: VectorId,
        x: VectorId,
    },
    /// The server adds the trainers' cost.
    Cost {
        g: VectorId,
        x: VectorId,
        l1: f32,
        l2: f32,
    },
    /// Updates the weights from the gradient vector, and zeroes it.
    Optimize,
    StartPass,
    FinishPass,
    Randomize,
    /// Writes the mean of the weights over the pass, or the weights if no mean is kept.
    Apply {
        into: VectorId,
    },
}

/// A server's sums for one operation. A client adds all servers' `dense`, then all their `shards`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Partials {
    pub(crate) dense: Vec<f64>,
    pub(crate) shards: Vec<f64>,
}

impl Operation {
    /// The vector that is written, if one is, and those that are only read.
    fn operands(&self) -> (Option<VectorId>, [Option<VectorId>; 3]) {
        match *self {
            Self::Dot { u, v } => (None, [Some(u), Some(v), None]),
            Self::Combine { w, u, v, .. } => (Some(w), [u.map(|u| u.1), v.map(|v| v.1), None]),
            Self::Fill { w, .. } | Self::Apply { into: w } => (Some(w), [None; 3]),
            Self::SteepestDescent { d, g, x, .. } => (Some(d), [Some(g), Some(x), None]),
            Self::FixDirectionSigns { d: w, steepest: u } | Self::FixOrthant { new_x: w, x: u } => {
                (Some(w), [Some(u), None, None])
            }
            Self::DirectionalDerivative { d, g, x, .. } => (None, [Some(d), Some(g), Some(x)]),
            Self::Cost { g, x, .. } => (Some(g), [Some(x), None, None]),
            Self::Optimize | Self::StartPass | Self::FinishPass | Self::Randomize => (None, [None; 3]),
        }
    }

    fn run(&self, w: &mut [f32], [a, b, x]: &[Vec<f32>; 3], penalised: bool, backend: &dyn Backend) -> Result<f64> {
        let penalty = |amount: f32| if penalised { amount } else { 0.0 };
        backend.vector_op(match *self {
            Self::Dot { .. } => VectorOp::Dot { u: a, v: b },
            Self::Combine { c, u, v, .. } => {
                VectorOp::Combine { w, c, u: u.map(|u| (u.0, &a[..])), v: v.map(|v| (v.0, &b[..])) }
            }
            Self::SteepestDescent { l1, .. } => VectorOp::SteepestDescent { d: w, g: a, x: b, l1: penalty(l1) },
            Self::FixDirectionSigns { .. } => VectorOp::FixDirectionSigns { d: w, steepest: a },
            Self::DirectionalDerivative { l1, .. } => {
                VectorOp::DirectionalDerivative { d: a, g: b, x, l1: penalty(l1) }
            }
            // Only a weight under an L1 penalty has to stay in its orthant.
            Self::FixOrthant { .. } if !penalised => return Ok(0.0),
            Self::FixOrthant { .. } => VectorOp::FixOrthant { new_x: w, x: a },
            Self::Cost { l1, l2, .. } => VectorOp::Penalty { g: w, x: a, l1: penalty(l1), l2: penalty(l2) },
            Self::Fill { value, .. } => {
                w.fill(value);
                return Ok(0.0);
            }
            Self::Optimize | Self::StartPass | Self::FinishPass | Self::Randomize | Self::Apply { .. } => {
                return Ok(0.0);
            }
        })
    }

    pub(crate) fn has_sum(&self) -> bool {
        matches!(self, Self::Dot { .. } | Self::DirectionalDerivative { .. } | Self::Cost { .. })
    }
}

impl Holding {
    /// Refuses an operation on a vector that does not exist, so that a list fails before any of it runs.
    pub(crate) fn check_operation(&self, operation: &Operation) -> Result<()> {
        let (written, read) = operation.operands();
        read.into_iter().chain([written]).flatten().try_for_each(|vector| self.column(vector).map(drop))
    }

    pub(crate) fn operate(
        &mut self,
        operation: Operation,
        backend: &dyn Backend,
        threads: &dyn Threads,
    ) -> Result<Partials> {
        let combine = |w, c, u| Operation::Combine { w, c, u: Some(u), v: None };
        let element_wise = match operation {
            Operation::Optimize => {
                self.optimize_from_gradient(threads)?;
                if !self.config.averaging {
                    return Ok(Partials::default());
                }
                self.summed += 1;
                combine(VectorId::VALUE_SUM, if self.summed == 1 { 0.0 } else { 1.0 }, (1.0, VectorId::VALUE))
            }
            Operation::Apply { into } if self.summed == 0 => combine(into, 0.0, (1.0, VectorId::VALUE)),
            Operation::Apply { into } => combine(into, 0.0, (1.0 / self.summed as f32, VectorId::VALUE_SUM)),
            Operation::StartPass => {
                self.summed = 0;
                return Ok(Partials::default());
            }
            // A gradient that no step used does not leak into the next pass.
            Operation::FinishPass => Operation::Fill { w: VectorId::GRADIENT, value: 0.0 },
            Operation::Randomize => {
                self.randomize();
                return Ok(Partials::default());
            }
            other => other,
        };
        let partials = self.element_wise(element_wise, backend, threads)?;
        Ok(if operation.has_sum() { partials } else { Partials::default() })
    }

    /// Operands are copied out piece by piece, because any of them may also be the result.
    fn element_wise(&mut self, operation: Operation, backend: &dyn Backend, threads: &dyn Threads) -> Result<Partials> {
        let (written, read) = operation.operands();
        let column = |vector: Option<VectorId>| vector.map(|vector| self.column(vector)).transpose();
        let (written, read) = (column(written)?, [column(read[0])?, column(read[1])?, column(read[2])?]);
        let mut partials = Partials { dense: Vec::new(), shards: alloc::vec![0.0; self.tables.shards.len()] };

        for run in self.dense.runs.clone() {
            let span = self.dense.local(run.span)?;
            let inputs = read.map(|input| match input {
                Some(None) => self.dense.weights[span.clone()].to_vec(),
                Some(column) => self.dense.vector_mut(column)[span.clone()].to_vec(),
                None => Vec::new(),
            });
            let output = written.map(|column| &mut self.dense.vector_mut(column)[span]).unwrap_or_default();
            partials.dense.push(operation.run(
                output,
                &inputs,
                matches!(run.role, Role::Weight | Role::Linear),
                backend,
            )?);
        }

        let width = self.config.layout.row.width();
        let pieces =
            self.tables.shards.iter_mut().zip(&mut partials.shards).filter(|(shard, _)| shard.rows.len() * width > 0);
        try_for_each(threads, pieces, |(shard, sum)| {
            let inputs = read.map(|input| input.map(|column| copy_out(shard, column, width)).unwrap_or_default());
            *sum = match written {
                None => operation.run(&mut [], &inputs, true, backend)?,
                Some(Some(column)) => operation.run(shard.column_mut(column, width), &inputs, true, backend)?,
                Some(None) => {
                    let mut weights = copy_out(shard, None, width);
                    let sum = operation.run(&mut weights, &inputs, true, backend)?;
                    for (row, weights) in (0..).zip(weights.chunks_exact(width)) {
                        floats_mut(shard.rows.get_mut(row))[..width].copy_from_slice(weights);
                    }
                    sum
                }
            };
            Ok(())
        })?;
        Ok(partials)
    }

    /// Rows whose gradient is zero are left alone, as in a step that does not touch them.
    fn optimize_from_gradient(&mut self, threads: &dyn Threads) -> Result<()> {
        let (updates, column) = (self.next_updates(), self.vectors[&VectorId::GRADIENT]);
        let values = self.dense.vector_mut(Some(column)).to_vec().into();
        let whole = DensePush { offset: self.dense.span.start, values, ..DensePush::default() };
        self.dense.optimize(&[&whole], &updates, 0.0, threads)?;
        let rules = &self.tables.rules;
        try_for_each(threads, &mut self.tables.shards, |shard| {
            let gradients =
                shard.columns.get(column).map_or(&[][..], Vec::as_slice).chunks_exact(rules.row.width().max(1));
            let mut touched = (0..).zip(gradients).filter(|(_, gradient)| gradient.iter().any(|&g| g != 0.0));
            match touched
                .all(|(row, gradient)| rules.update_row(&updates, floats_mut(shard.rows.get_mut(row)), gradient))
            {
                true => Ok(()),
                false => Err(error!(Diverged, "a weight of a table row is no longer finite")),
            }
        })?;
        self.clear(column);
        Ok(())
    }

    fn randomize(&mut self) {
        self.dense.randomize(&self.config);
        let rules = &self.tables.rules;
        for shard in &mut self.tables.shards {
            for (row, table) in (0..).zip(shard.tables()) {
                let row = shard.rows.get_mut(row);
                rules
                    .first_weights(rules.placement.hash(table, key_of(row)), &mut floats_mut(row)[..rules.row.width()]);
            }
        }
    }
}

fn copy_out(shard: &Shard, column: Option<usize>, width: usize) -> Vec<f32> {
    let mut values = Vec::with_capacity(shard.rows.len() * width);
    match column {
        None => shard.rows.iter().for_each(|row| values.extend_from_slice(&floats(row)[..width])),
        Some(column) => values.extend(shard.columns.get(column).into_iter().flatten()),
    }
    values.resize(shard.rows.len() * width, 0.0);
    values
}
