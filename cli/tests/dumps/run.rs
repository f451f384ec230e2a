//! Runs the binary in a folder of files.

use std::{fs, process::Command};

use serde_json::Value;

/// Each file's path and content.
pub type Files = Vec<(String, Vec<u8>)>;

pub fn file(path: &str, content: impl AsRef<[u8]>) -> (String, Vec<u8>) {
    (path.to_owned(), content.as_ref().to_vec())
}

#[derive(Debug)]
pub struct Run {
    status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// The file `stdin` is the standard input. Fails if the binary leaves a file behind.
pub fn run(args: &str, files: &[(String, Vec<u8>)]) -> Run {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in [file("stdin", "")].iter().chain(files) {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let entries = || walkdir::WalkDir::new(&folder).into_iter().count();
    let (before, stdin) = (entries(), fs::File::open(folder.path().join("stdin")).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_portdrift"));
    let output = command.args(args.split(' ')).current_dir(&folder).env("TMPDIR", folder.path()).stdin(stdin).output();
    let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(entries(), before);
    Run { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn check(path: &str, files: &[(String, Vec<u8>)]) -> Run {
    run(&format!("check -o json --from {path}"), files)
}

pub fn check_one(content: impl AsRef<[u8]>) -> Run {
    check("dump", &[file("dump", content)])
}

impl Run {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 2, "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// One field of each finding.
    #[track_caller]
    pub fn findings(&self, field: &str) -> Vec<String> {
        self.json()["findings"].as_array().unwrap().iter().map(|it| it[field].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn has_gap(&self, words: &str) -> bool {
        self.json()["coverage"]["gaps"].to_string().contains(words)
    }

    #[track_caller]
    pub fn assert_gap(&self, words: &str) {
        assert!(self.has_gap(words), "{words:?} is not in {}", self.json()["coverage"]["gaps"]);
    }

    #[track_caller]
    pub fn assert_refused(&self, cause: &str) {
        assert!(self.status == 2 && self.stdout.is_empty() && self.stderr.contains(cause), "{cause:?} in {self:?}");
    }
}
