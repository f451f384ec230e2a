//! A quick, seeded run of the fuzz target's decoders of reports, objects and manifests.

#[path = "../../../tests/fuzz/src/documents.rs"]
mod documents;

const CASES: usize = 12;

/// Most other changes would only break the syntax, and never reach our own code.
fn damage(sample: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut damaged = sample.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..damaged.len());
        match damaged[start..].iter_mut().find(|byte| byte.is_ascii_digit()) {
            Some(digit) if random.bool() => *digit = random.digit(10) as u8,
            _ => damaged[start] = random.alphanumeric() as u8,
        }
    }
    damaged
}

#[test]
fn each_decoder_accepts_its_samples_and_survives_their_damage() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, decode, sample) in documents::samples() {
        assert!(decode(&sample), "{name}: {}", String::from_utf8_lossy(&sample));
        assert!(!decode(&sample[..3]), "{name}");
        for _ in 0..CASES {
            decode(&damage(&sample, &mut random));
        }
    }
}
