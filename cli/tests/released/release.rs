//! The recorded files of one release, and today's binary run on them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

/// Named by its commit.
#[derive(Clone, Copy, Debug)]
pub struct Release(&'static str);

pub const FIRST: Release = Release("34e88c2");
pub const SECOND: Release = Release("4b38fd9");
pub const RELEASES: [Release; 2] = [FIRST, SECOND];

impl Release {
    pub fn folder(self) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released").join(self.0)
    }

    pub fn text(self, name: &str) -> String {
        fs::read_to_string(self.folder().join(name)).unwrap()
    }

    pub fn json(self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// The exit status and standard output of a run in its folder.
    pub fn run(self, args: &str) -> (i32, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_portdrift"));
        command.args(args.split_whitespace()).current_dir(self.folder()).env_remove("NODE_NAME");
        let output = command.output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    pub fn document(self, args: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{args} -o json")).1).unwrap()
    }

    /// The document that `args` give for a snapshot that the test has changed.
    pub fn document_from(self, snapshot: &Value, args: &str) -> Value {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, snapshot.to_string()).unwrap();
        self.document(&format!("{args} --from {}", file.path().display()))
    }

    /// Its snapshot without the controller's findings and settings, so that each finding is worked out again.
    pub fn bare_snapshot(self) -> Value {
        let mut snapshot = self.json("snapshot.json");
        for key in ["established", "ignoreFile", "baselineFile"] {
            snapshot.as_object_mut().unwrap().remove(key);
        }
        snapshot
    }
}

pub fn findings(document: &Value) -> &[Value] {
    document["findings"].as_array().unwrap()
}

#[test]
fn every_recorded_release_is_tested() {
    let entries = fs::read_dir(FIRST.folder().join("..")).unwrap();
    assert_eq!(entries.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), RELEASES.len());
}
