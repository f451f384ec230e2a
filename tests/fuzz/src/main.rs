//! Fuzzes the decoder that `DECODER` names. Without that variable, it prints their names. See `tests/fuzz/run`.

#![no_main]

mod documents;

use std::{env, fs, path::Path, sync::OnceLock};

static DECODER: OnceLock<fn(&[u8]) -> bool> = OnceLock::new();

/// Chooses the decoder, and puts its valid samples into its corpus for the fuzzer to start from.
fn prepare() {
    let samples = [portdrift_agent::fuzzing::samples(), documents::samples()].concat();
    let Ok(wanted) = env::var("DECODER") else {
        samples.chunk_by(|one, next| one.0 == next.0).for_each(|same| println!("{}", same[0].0));
        std::process::exit(0);
    };
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(&wanted);
    for (number, (_, decoder, sample)) in samples.into_iter().filter(|(name, ..)| *name == wanted).enumerate() {
        DECODER.get_or_init(|| decoder);
        fs::write(corpus.join(format!("sample-{number}")), sample).expect("the corpus is a writable folder");
    }
    assert!(DECODER.get().is_some(), "there is no decoder {wanted}");
}

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| {
    DECODER.wait()(bytes);
});
