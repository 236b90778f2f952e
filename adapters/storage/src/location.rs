//! Which storage a path or URL leads to. As in the AWS and Hadoop shells, a URL's path is not percent-encoded.

use oarlock_core::{Result, error};

#[derive(Debug, PartialEq)]
pub(crate) enum Location<'a> {
    Local(&'a str),
    Remote {
        root: Root,
        /// The scheme and the authority, as the user wrote them.
        prefix: &'a str,
        /// From the root, with no empty part and no `/` at either end.
        path: String,
    },
}

/// What one client serves.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Root {
    S3 {
        bucket: String,
    },
    /// `name` is a scheme and an authority. With no authority, Hadoop's own configuration decides.
    Hadoop {
        name: String,
    },
}

impl<'a> Location<'a> {
    pub(crate) fn parse(text: &'a str, hdfs_name: Option<&str>) -> Result<Self> {
        if text.is_empty() {
            return Err(error!(Usage, "a path is empty"));
        }
        let Some((scheme, authority, path)) = split(text) else { return Ok(Self::Local(text)) };
        let prefix = &text[..text.len() - path.len()];
        let root = match (scheme.to_ascii_lowercase().as_str(), authority, hdfs_name) {
            (_, Some(authority), _) if authority.contains('@') => {
                return Err(error!(Usage, "a {scheme}:// URL cannot hold credentials; give them as variables"));
            }
            ("file", None | Some("" | "localhost"), _) if !path.is_empty() => return Ok(Self::Local(path)),
            ("s3" | "s3a" | "s3n", Some(bucket), _) if is_bucket(bucket) => Root::S3 { bucket: bucket.to_owned() },
            ("s3" | "s3a" | "s3n", ..) => return Err(error!(Usage, "an S3 URL needs a bucket: s3://BUCKET/PATH")),
            ("hdfs" | "afs" | "viewfs", None | Some(""), Some(name)) => match split(name) {
                Some((scheme, Some(authority), "" | "/")) => Root::Hadoop { name: format!("{scheme}://{authority}") },
                _ => return Err(error!(Usage, "{name} is not the name of a file system, such as hdfs://HOST:PORT")),
            },
            (scheme @ ("hdfs" | "afs" | "viewfs"), ..) => {
                Root::Hadoop { name: format!("{scheme}://{}", authority.unwrap_or_default()) }
            }
            (_, None, _) => return Ok(Self::Local(text)),
            _ => return Err(error!(Usage, "{prefix} cannot be opened: URLs start with s3, hdfs, afs, viewfs or file")),
        };
        let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") {
            return Err(error!(Usage, "{text}: a URL cannot hold `..`"));
        }
        Ok(Self::Remote { root, prefix, path: parts.join("/") })
    }
}

/// The scheme, the authority and the path of `scheme://authority/path` or `scheme:/path`.
pub(crate) fn split(url: &str) -> Option<(&str, Option<&str>, &str)> {
    let (scheme, rest) = url.split_once(':')?;
    // One letter is a drive on Windows.
    if scheme.len() < 2 || !scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) || !rest.starts_with('/') {
        return None;
    }
    let Some(rest) = rest.strip_prefix("//") else { return Some((scheme, None, rest)) };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    Some((scheme, Some(authority), path))
}

fn is_bucket(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_local_and_urls_find_their_root() {
        for (text, path) in
            [("-", "-"), ("a:b", "a:b"), ("C:/d", "C:/d"), ("./s3://a", "./s3://a"), ("file:///a", "/a")]
        {
            assert_eq!(Location::parse(text, None), Ok(Location::Local(path)));
        }
        let hadoop = |name: &str| Root::Hadoop { name: name.into() };
        for (text, name, root, prefix) in [
            ("S3://b//x/./y/", None, Root::S3 { bucket: "b".into() }, "S3://b"),
            ("hdfs://h:1/x/y", Some("afs://other"), hadoop("hdfs://h:1"), "hdfs://h:1"),
            ("afs:/x/y", Some("afs://h:2/"), hadoop("afs://h:2"), "afs:"),
            ("hdfs:///x/y", None, hadoop("hdfs://"), "hdfs://"),
        ] {
            assert_eq!(Location::parse(text, name), Ok(Location::Remote { root, prefix, path: "x/y".into() }));
        }
    }

    #[test]
    fn a_bad_url_is_refused_and_its_secret_not_repeated() {
        for text in ["", "s3://", "s3:/b/x", "gs://b/x", "hdfs://h/a/../b", "s3://id:secret@b/x", "s3://id:sec/ret@b/x"]
        {
            assert!(!Location::parse(text, None).unwrap_err().message().contains("sec"), "{text}");
        }
        assert!(Location::parse("hdfs:/x", Some("namenode:8020")).is_err());
    }
}
