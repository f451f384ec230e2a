//! The saved history: gzipped JSON in a ConfigMap.

use std::io::{BufReader, BufWriter, Read, Write};

use data_encoding::BASE64;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use portdrift_audit::history::Record;
use serde_json::{Value, json};

use crate::{Api, Collection, Error};

const KEY: &str = "history.json.gz";
/// A ConfigMap holds 1 MiB.
const MOST_BYTES: usize = 900 * 1024;
/// Several times what the record's own limits allow.
const MOST_UNPACKED_BYTES: u64 = 32 << 20;

/// A [`Record`] as it is stored. Packing and unpacking a large one takes a moment of CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackedHistory(String);

impl PackedHistory {
    /// Drops the oldest entries until it fits.
    pub fn pack(mut record: Record) -> std::io::Result<Self> {
        loop {
            let mut packer = GzEncoder::new(Vec::new(), Compression::default());
            let mut text = BufWriter::new(&mut packer);
            serde_json::to_writer(&mut text, &record)?;
            text.flush()?;
            drop(text);
            let bytes = packer.finish()?;
            if bytes.len() <= MOST_BYTES || !record.halve() {
                return Ok(Self(BASE64.encode(&bytes)));
            }
        }
    }

    /// Reads the ConfigMap `name`. `None` when it has no history.
    pub async fn read(api: &Api, namespace: &str, name: &str) -> Result<Option<Self>, Error> {
        let found: Value = api.get(&Collection::config_maps(namespace), name).await?.unwrap_or_default();
        Ok(found["binaryData"][KEY].as_str().map(|text| Self(text.to_owned())))
    }

    /// The record.
    pub fn unpack(&self) -> Result<Record, Error> {
        // The API server takes only valid base64.
        let bytes = BASE64.decode(self.0.as_bytes()).unwrap_or_default();
        serde_json::from_reader(BufReader::new(GzDecoder::new(&bytes[..]).take(MOST_UNPACKED_BYTES)))
            .map_err(|cause| Error::Garbled { action: "read the saved history".to_owned(), cause })
    }

    /// The fields of its ConfigMap.
    pub fn content(&self) -> Value {
        json!({"binaryData": {KEY: self.0}})
    }

    /// What a write sends.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_record_that_does_not_fit_loses_its_oldest_entries_and_says_so() -> Result<(), Box<dyn std::error::Error>> {
        let (mut random, at) = (fastrand::Rng::with_seed(1), |second: i64| Timestamp::from_second(second).ok());
        let ended = (1..=3000).rev().map(|second| {
            let name: String = std::iter::repeat_with(|| random.alphanumeric()).take(500).collect();
            json!({"port": {"number": 80, "protocol": "TCP"}, "node": "n1", "addresses": [], "declared": false,
                "holder": {"kind": "process", "name": name, "workload": ""}, "since": at(0), "until": at(second)})
        });
        let packed = PackedHistory::pack(serde_json::from_value(json!({"ended": ended.collect::<Vec<_>>()}))?)?;
        assert!(packed.bytes() * 3 / 4 <= MOST_BYTES);
        let history = packed.unpack()?.document(&Default::default(), Timestamp::UNIX_EPOCH);
        assert_eq!((history.total_holders, history.holders[0].until), (1500, at(3000)));
        assert_eq!(Some(history.recorded_since), at(1500));
        Ok(())
    }
}
