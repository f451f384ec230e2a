//! What the fuzz targets share.

use std::{fs, path::Path};

/// Puts the valid sample of `target` into its corpus, for the fuzzer to start from.
pub fn seed(target: &str) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    let samples = portdrift_agent::fuzzing::samples();
    let (.., sample) = samples.iter().find(|(name, ..)| *name == target).expect("each target has a sample");
    fs::create_dir_all(&corpus)
        .and_then(|()| fs::write(corpus.join("sample"), sample))
        .expect("the corpus is writable");
}
