//! One entry for each of the agent's decoders, shared by `tests/fuzz` and the property tests below.
//!
//! Each takes any bytes, and says whether they decoded to something.

mod daemons;
mod kernel;
mod routing;
mod samples;
mod text;
mod text_samples;

/// One of the entries.
pub type Decoder = fn(&[u8]) -> bool;

/// A decoder's name, the decoder, and bytes that it accepts, from which mutations reach its depths.
pub type Sample = (&'static str, Decoder, Vec<u8>);

/// One or more for each decoder.
pub fn samples() -> Vec<Sample> {
    let mut all: Vec<Sample> = vec![
        ("netlink", kernel::netlink, samples::netlink()),
        ("socket", kernel::socket, samples::socket()),
        ("link", kernel::link, samples::link()),
        ("conntrack", kernel::conntrack, samples::conntrack()),
        ("xtables", kernel::xtables, samples::translation()),
        ("legacy", kernel::legacy, samples::legacy()),
        ("nftables", kernel::nftables, samples::nftables()),
        ("ipset", routing::ipset, samples::ipset()),
        ("route", routing::route, samples::route()),
        ("policy-rule", routing::policy_rule, samples::policy_rule()),
        ("neighbour", routing::neighbour, samples::neighbour()),
        ("queue", routing::queue, samples::queue()),
        ("ipsec-policy", routing::ipsec_policy, samples::ipsec_policy()),
    ];
    for info in text_samples::SANDBOX_INFO {
        all.push(("cri", daemons::cri, samples::sandbox_status(info)));
    }
    let of_text: [(&str, Decoder, &[&str]); _] = [
        ("cilium", daemons::cilium, &[text_samples::CILIUM]),
        ("socket-table", text::socket_table, &text_samples::SOCKET_ROWS),
        ("pod-tables", text::pod_tables, &text_samples::POD_TABLES),
        ("counters", text::counters, &text_samples::COUNTERS),
        ("cgroups", text::cgroups, &text_samples::CGROUPS),
        ("ipvs", text::ipvs, &[text_samples::IPVS]),
        ("cni", text::cni, &text_samples::CNI),
        ("resolver", text::resolver, &[text_samples::RESOLVER]),
        ("proxy-settings", text::proxy_settings, &text_samples::PROXY_SETTINGS),
    ];
    for (name, decoder, texts) in of_text {
        all.extend(texts.iter().map(|text| (name, decoder, text.as_bytes().to_vec())));
    }
    all
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::samples;

    #[test]
    fn each_decoder_accepts_its_sample_and_survives_every_truncation() {
        for (name, decode, sample) in samples() {
            assert!(decode(&sample), "{name}");
            assert!(!decode(&sample[..3]), "{name}");
            for length in 0..sample.len() {
                decode(&sample[..length]);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 500,
            failure_persistence: None,
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_decoder_panics_on_damaged_bytes(
            damage in vec((any::<Index>(), prop_oneof![0..32u8, b'0'..=b'9', any::<u8>()]), 1..6),
        ) {
            for (_, decode, mut sample) in samples() {
                for (at, byte) in &damage {
                    *at.get_mut(&mut sample) = *byte;
                }
                decode(&sample);
            }
        }
    }
}
