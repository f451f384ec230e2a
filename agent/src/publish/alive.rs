//! The file through which the kubelet's exec probes learn how the agent is doing, since it opens no port.

use std::{fs, io, path::Path, time::Duration};

use crate::Error;

const MAX_AGE: Duration = Duration::from_secs(120);
const PUBLISHED: &str = "published";
const SCANNING: &str = "scanning";

/// Replaces the file in one step, so that a probe never reads half of it.
pub fn write(file: &Path, published: bool) -> Result<(), Error> {
    let draft = file.with_added_extension("new");
    fs::write(&draft, if published { PUBLISHED } else { SCANNING })
        .and_then(|()| fs::rename(&draft, file))
        .map_err(|cause| Error::WriteAlive { file: file.into(), cause })
}

/// Fails unless an agent wrote `file` in the last two minutes, and if `published`, unless its report is current.
pub fn check_alive(file: &Path, published: bool) -> Result<(), Error> {
    let read = || -> io::Result<_> { Ok((fs::metadata(file)?.modified()?, fs::read_to_string(file)?)) };
    let (written, content) = read().map_err(|cause| Error::ReadAlive { file: file.into(), cause })?;
    match written.elapsed().unwrap_or_default() {
        age if age > MAX_AGE => Err(Error::Stalled { age }),
        _ if published && content != PUBLISHED => Err(Error::NotPublished),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn liveness_needs_a_recent_file_and_readiness_a_published_report() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("alive");
        assert!(matches!(check_alive(&file, false), Err(Error::ReadAlive { .. })));
        write(&file, false).unwrap();
        assert!(check_alive(&file, false).is_ok());
        assert!(matches!(check_alive(&file, true), Err(Error::NotPublished)));
        write(&file, true).unwrap();
        assert!(check_alive(&file, true).is_ok());
        fs::File::open(&file).unwrap().set_modified(SystemTime::now() - 2 * MAX_AGE).unwrap();
        assert!(matches!(check_alive(&file, false), Err(Error::Stalled { .. })));
    }
}
