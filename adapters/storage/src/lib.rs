//! Data files and model directories, on local disks, S3 and HDFS.
//!
//! [`Storage`] turns what a user wrote into [`DataFile`]s to read, or into the [`Store`] of a model. Every call blocks
//! its thread until the storage has answered, also the store's futures: they need no runtime, and end at their first
//! poll.

mod data_file;
#[cfg(unix)]
mod hdfs;
mod local;
mod location;
mod names;
mod remote;
#[cfg(feature = "s3")]
mod s3;
mod selection;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, fmt};

use oarlock_core::ports::Store;
use oarlock_core::{Result, error};

pub use data_file::DataFile;
use location::{Location, Root};
use remote::Remote;

/// How remote storage is reached.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The file system of `hdfs:` and `afs:` paths that name none, such as `hdfs://namenode:8020`.
    pub hdfs_name: Option<String>,
    /// Hadoop's `user,password`. The default is the variable `OARLOCK_HDFS_UGI`.
    pub hdfs_ugi: Option<String>,
    /// What to read in place of the process's environment: the `AWS_` variables, `OARLOCK_HDFS_UGI`, and `HADOOP_HOME`.
    pub variables: Option<BTreeMap<String, String>>,
}

impl Settings {
    /// An empty variable counts as unset.
    fn variables(&self) -> BTreeMap<String, String> {
        let mut variables = self.variables.clone().unwrap_or_else(|| {
            let text = env::vars_os().map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
            text.flatten().collect()
        });
        variables.retain(|_, value| !value.is_empty());
        variables
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("hdfs_name", &self.hdfs_name).finish_non_exhaustive()
    }
}

/// Opens paths and URLs. Clones share their connections.
#[derive(Clone, Default)]
pub struct Storage {
    settings: Settings,
    remotes: Arc<Mutex<BTreeMap<Root, Arc<dyn Remote>>>>,
}

impl Storage {
    /// Reaches nothing until it is used.
    pub fn new(settings: Settings) -> Self {
        Self { settings, remotes: Arc::default() }
    }

    /// The model directory at a path or URL. Nothing is created until a file is written.
    pub fn store(&self, location: &str) -> Result<Box<dyn Store>> {
        Ok(match Location::parse(location, self.settings.hdfs_name.as_deref())? {
            Location::Local(path) => Box::new(local::Folder::new(location, path)),
            Location::Remote { root, path, .. } => Box::new(remote::Folder::new(self.remote(root)?, location, path)),
        })
    }

    /// The files that `pattern` stands for, in the byte order of their names. There is at least one.
    ///
    /// It is a file, a folder or a glob, as a path or a URL; a named pipe; or `-` for standard input. Folders are read
    /// to any depth, without the names that start with `_` or `.`.
    pub fn expand(&self, pattern: &str) -> Result<Vec<DataFile>> {
        let mut files = match Location::parse(pattern, self.settings.hdfs_name.as_deref())? {
            Location::Local(path) => local::expand(path)?,
            Location::Remote { root, prefix, path } => {
                remote::expand(&self.remote(root)?, prefix, &path).map_err(|cause| cause.about(pattern))?
            }
        };
        if files.is_empty() {
            return Err(error!(Input, "{pattern}: no data files were found"));
        }
        files.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        Ok(files)
    }

    fn remote(&self, root: Root) -> Result<Arc<dyn Remote>> {
        let mut remotes = lock(&self.remotes);
        if let Some(remote) = remotes.get(&root) {
            return Ok(remote.clone());
        }
        let remote: Arc<dyn Remote> = match &root {
            #[cfg(feature = "s3")]
            Root::S3 { bucket } => Arc::new(s3::Bucket::new(bucket, &self.settings.variables())?),
            #[cfg(not(feature = "s3"))]
            Root::S3 { bucket } => return Err(error!(Usage, "s3://{bucket}: this build lacks the `s3` feature")),
            #[cfg(unix)]
            Root::Hadoop { name } => Arc::new(hdfs::FileSystem::new(name, &self.settings)?),
            #[cfg(not(unix))]
            Root::Hadoop { name } => return Err(error!(Usage, "{name}: HDFS is supported only on Unix")),
        };
        remotes.insert(root, remote.clone());
        Ok(remote)
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// Every lock here guards a cache, which a panic leaves usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
