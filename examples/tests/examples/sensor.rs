//! The examples that put the sensor's job together by hand, against a trainer that runs the same job.

use std::sync::Arc;

use oarlock_examples::sensor;
use oarlock_runtime::{Data, Job, Preset, Shuffle, Trainer};
use tempfile::tempdir;

use crate::Example;

/// A trainer that has run the job, and the digest of its model.
pub(crate) fn reference() -> (Trainer<'static>, String) {
    let job = Job::new().model(Preset::DeepFm).dim(4).hidden([8]).batch_size(32).shuffle(Shuffle::None).epochs(3);
    let mut trainer = Trainer::new(job);
    let report = trainer.run_on(Data::source(Arc::new(sensor::readings()))).unwrap();
    assert!(report.history[2].train.auc > Some(0.8), "{:?}", report.history);
    (trainer, report.digest)
}

#[test]
fn local_cpu_gives_the_trainers_model() {
    let folder = tempdir().unwrap();
    assert_eq!(Example::start(env!("CARGO_BIN_EXE_local_cpu"), folder.path(), &["model"]).lines(), [reference().1]);
}
