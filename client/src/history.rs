//! The saved history: gzipped JSON in a ConfigMap.

use std::io::{BufReader, Read, Write};

use data_encoding::BASE64;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use portdrift_audit::history::Record;
use portdrift_model::upgrade;
use serde_json::{Value, json};

use crate::{Api, Collection, Error};

const KEY: &str = "history.json.gz";
/// A ConfigMap holds 1 MiB.
const MOST_BYTES: usize = 900 * 1024;
/// A reader unpacks no more than this.
const MOST_UNPACKED_BYTES: u64 = 32 << 20;

/// A [`Record`] as it is stored. Packing and unpacking a large one takes a moment of CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackedHistory(String);

impl PackedHistory {
    /// Drops the oldest entries of the busiest nodes until it fits.
    pub fn pack(mut record: Record) -> std::io::Result<Self> {
        loop {
            let text = serde_json::to_vec(&record)?;
            let mut packer = GzEncoder::new(Vec::new(), Compression::default());
            packer.write_all(&text)?;
            let bytes = packer.finish()?;
            let fits = bytes.len() <= MOST_BYTES && text.len() as u64 <= MOST_UNPACKED_BYTES;
            if fits || !record.shrink() {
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
        let garbled = |cause| Error::Garbled { action: "read the saved history".to_owned(), cause };
        let text = BufReader::new(GzDecoder::new(&bytes[..]).take(MOST_UNPACKED_BYTES));
        let mut record = serde_json::from_reader(text).map_err(garbled)?;
        upgrade::history(&mut record);
        serde_json::from_value(record).map_err(garbled)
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
    use portdrift_audit::history::HistoryQuery;

    use super::*;

    #[test]
    fn a_record_that_does_not_fit_loses_the_oldest_entries_of_its_busiest_node_and_says_so()
    -> Result<(), Box<dyn std::error::Error>> {
        let (mut random, at) = (fastrand::Rng::with_seed(1), |second: i64| Timestamp::from_second(second).ok());
        let mut held = |node: &str, second| {
            let name: String = std::iter::repeat_with(|| random.alphanumeric()).take(500).collect();
            json!({"port": {"number": 80, "protocol": "TCP"}, "node": node, "addresses": [], "declared": false,
                "holder": {"kind": "process", "name": name, "workload": ""}, "since": at(0), "until": at(second)})
        };
        let mut record = json!(Record::default());
        record["ended"] = (1..=3100).rev().map(|second| held(if second > 100 { "n2" } else { "n1" }, second)).collect();
        record["open"] = json!({"n1": [held("n1", 1)], "n2": [held("n2", 1)]});
        let packed = PackedHistory::pack(serde_json::from_value(record)?)?;
        assert!(packed.bytes() * 3 / 4 <= MOST_BYTES);

        let record = packed.unpack()?;
        let of = |node: &str| {
            record.document(&HistoryQuery { nodes: vec![node.into()], ..Default::default() }, Timestamp::UNIX_EPOCH)
        };
        let (quiet, busy) = (of("n1"), of("n2"));
        assert_eq!((quiet.total_holders, Some(quiet.recorded_since)), (101, at(0)));
        assert_eq!((busy.total_holders, busy.holders[0].until), (1501, at(3100)));
        assert_eq!((Some(busy.recorded_since), busy.trimmed_nodes), (at(1600), vec!["n2".to_owned()]));
        Ok(())
    }
}
