//! A small job for the examples that need no files: will a pump fail, given its load and how much it shakes?

use alloc::sync::Arc;
use alloc::vec;

use oarlock_core::Result;
use oarlock_core::cluster::Plan;
use oarlock_core::dataset::{Batch, Dealing, DenseSlot, Label, LabelKind, Rows, Schema};
use oarlock_core::model::Record;
use oarlock_core::ports::Backend;
use oarlock_core::program::{Preset, PresetOptions, Program};
use oarlock_core::random::{KeyedRng, Purpose};
use oarlock_core::store::Config;
use oarlock_core::worker::{Assignment, Equipment};

/// What a reading holds.
pub fn schema() -> Schema {
    let (dense, labels) = (vec![DenseSlot::new("vibration", 1)], vec![Label::new("fault", LabelKind::Binary)]);
    Schema::new(vec!["pump".into(), "load".into()], dense, labels)
}

/// 512 made-up readings. Odd pumps fail at high loads, and any pump fails when it shakes.
pub fn readings() -> Rows {
    let (mut rng, mut batch) = (KeyedRng::new(1, Purpose::Data, &[]), Batch::new(&schema()));
    for _ in 0..512 {
        let (pump, load, vibration) = (rng.below(6), rng.below(4), rng.symmetric(2.0));
        batch.push_key(0, pump);
        batch.push_key(1, load);
        batch.dense_mut()[0] = vibration;
        batch.labels_mut()[0] = f32::from((pump % 2 == 1 && load >= 2) || vibration > 1.2);
        batch.end_row(1.0);
    }
    Rows::new(schema(), batch)
}

/// The coordinator's side: an untrained DeepFM, and three epochs in steps of 32 rows.
pub fn job() -> Result<(Record, Plan)> {
    let mut options = PresetOptions::default();
    (options.dim, options.hidden) = (Some(4), Some(vec![8]));
    let program = Program::new(Preset::DeepFm.graph(&schema(), &options)?, &schema())?;
    let record = Record::new(Config::new(program.layout().clone()), Some(&program), Default::default());
    let mut plan = Plan::new(Dealing::new(32, 1));
    plan.epochs = 3;
    Ok((record, plan))
}

/// The worker's side: its own rows, and the program that the coordinator has sent, compiled.
pub fn equip(assignment: &Assignment<'_>, backend: &dyn Backend) -> Result<Equipment> {
    Ok(Equipment::new(Arc::new(readings()), backend.compile(assignment.program, &Default::default())?))
}
