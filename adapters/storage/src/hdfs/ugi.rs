//! Hadoop's `user,password`, which reaches the command through a private file and never as an argument.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;

use tempfile::{NamedTempFile, TempPath};

pub(super) const UGI_VARIABLE: &str = "OARLOCK_HDFS_UGI";

pub(super) struct Ugi {
    user: String,
    password: String,
    path: PathBuf,
    _file: (File, Option<TempPath>),
}

impl Ugi {
    pub(super) fn new(ugi: &str) -> io::Result<Self> {
        let (mut file, name) = NamedTempFile::new()?.into_parts();
        // Where the file can be reached through this process, it needs no name, and not even a crash leaves it behind.
        let (path, name) = match std::fs::canonicalize("/proc/self/fd") {
            Ok(descriptors) => name.close().map(|()| (descriptors.join(file.as_raw_fd().to_string()), None))?,
            Err(_) => (name.to_path_buf(), Some(name)),
        };
        let value = ugi.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        write!(
            file,
            "<configuration><property><name>hadoop.job.ugi</name><value>{value}</value></property></configuration>"
        )?;
        let (user, password) = ugi.split_once(',').unwrap_or((ugi, ""));
        Ok(Self { user: user.to_owned(), password: password.to_owned(), path, _file: (file, name) })
    }

    /// Forks such as AFS read the setting, and Apache Hadoop the variable.
    pub(super) fn apply(&self, command: &mut Command) {
        command.arg("-conf").arg(&self.path).env("HADOOP_USER_NAME", &self.user);
    }

    pub(super) fn hide(&self, text: &str) -> String {
        if self.password.is_empty() { text.to_owned() } else { text.replace(&self.password, "(hidden)") }
    }
}
