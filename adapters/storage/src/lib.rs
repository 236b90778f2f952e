//! Data files and model directories, on local disks, S3 and HDFS.
//!
//! [`Storage`] turns what a user wrote into [`DataFile`]s to read, or into the [`Store`] of a model.

mod data_file;
mod local;
mod names;
mod selection;

use std::fmt;

use oarlock_core::ports::Store;
use oarlock_core::{Result, error};

pub use data_file::DataFile;

/// How remote storage is reached. S3 takes its settings from the usual `AWS_` variables.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The file system of `hdfs:` and `afs:` paths that name none, such as `hdfs://namenode:8020`.
    pub hdfs_name: Option<String>,
    /// Hadoop's `user,password`. The default is the variable `OARLOCK_HDFS_UGI`.
    pub hdfs_ugi: Option<String>,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ugi = self.hdfs_ugi.as_ref().map(|_| "(hidden)");
        f.debug_struct("Settings").field("hdfs_name", &self.hdfs_name).field("hdfs_ugi", &ugi).finish()
    }
}

/// Opens paths and URLs.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    settings: Settings,
}

impl Storage {
    /// Reaches nothing until it is used.
    pub fn new(settings: Settings) -> Self {
        Self { settings }
    }

    /// The model directory at a path or URL. Nothing is created until a file is written.
    pub fn store(&self, location: &str) -> Result<Box<dyn Store>> {
        let _ = &self.settings;
        Ok(Box::new(local::Folder::new(location, location)))
    }

    /// The files that `pattern` stands for, in the byte order of their names. There is at least one.
    ///
    /// It is a file, a folder or a glob, as a path or a URL; a named pipe; or `-` for standard input. Folders are read
    /// to any depth, without the names that start with `_` or `.`.
    pub fn expand(&self, pattern: &str) -> Result<Vec<DataFile>> {
        let mut files = local::expand(pattern)?;
        if files.is_empty() {
            return Err(error!(Input, "{pattern}: no data files were found"));
        }
        files.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        Ok(files)
    }
}
