//! A set of any size in 288 bytes, from which a small difference to another set can be read.
//!
//! It is an invertible Bloom lookup table. Each key is XORed into four cells, so adding a key that is there removes it.
//! When two sketches are XORed, what both have cancels out, and a cell that is left with one key shows that key.

use std::fmt::Display;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

const PARTS: usize = 4;
const CELLS_OF_A_PART: usize = 12;
const CELLS: usize = PARTS * CELLS_OF_A_PART;
/// Four bytes of the key, and two that tell one key from the XOR of several.
const CELL_BYTES: usize = 6;

type Cell = [u8; CELL_BYTES];

/// One member of a [`Sketch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SketchKey(u32);

/// The summary of a set of keys. About 25 differing keys can be read from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sketch(Option<Box<[Cell; CELLS]>>);

/// The keys that only one of two sets has.
#[derive(Debug)]
pub struct Difference {
    /// Those that could be read.
    pub keys: Vec<SketchKey>,
    /// All others. It is empty unless the sets differ in too many keys.
    pub rest: Sketch,
}

impl SketchKey {
    /// Agents and controllers of different releases must agree on this.
    pub fn of(name: impl Display, value: impl Display) -> Self {
        let digest = Sha256::digest(format!("{name} {value}"));
        Self(u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]))
    }

    /// The finaliser of SplitMix64, which spreads the key over 64 bits.
    fn mixed(self) -> [u8; 8] {
        let mut bits = u64::from(self.0).wrapping_add(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (bits ^ (bits >> 31)).to_be_bytes()
    }

    fn cell(self) -> Cell {
        let ([a, b, c, d], [e, f, ..]) = (self.0.to_be_bytes(), self.mixed());
        [a, b, c, d, e, f]
    }

    fn positions(self) -> [usize; PARTS] {
        let mixed = self.mixed();
        std::array::from_fn(|part| part * CELLS_OF_A_PART + usize::from(mixed[4 + part]) % CELLS_OF_A_PART)
    }

    /// The key of the cell at `position`, if that holds exactly one.
    fn alone_in(cell: Cell, position: usize) -> Option<Self> {
        let key = Self(u32::from_be_bytes([cell[0], cell[1], cell[2], cell[3]]));
        (key.cell() == cell && key.positions().contains(&position)).then_some(key)
    }
}

fn xor(cell: &mut Cell, other: &Cell) {
    cell.iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
}

impl Sketch {
    /// Whether its set has no key.
    pub fn is_empty(&self) -> bool {
        self.cells().iter().all(|cell| *cell == Cell::default())
    }

    /// Adds `key`, or removes it if it is there.
    pub fn toggle(&mut self, key: SketchKey) {
        let cells = self.cells_mut();
        key.positions().into_iter().for_each(|position| xor(&mut cells[position], &key.cell()));
    }

    /// False only if the set does not have `key`. A large set may have any.
    pub fn may_have(&self, key: SketchKey) -> bool {
        key.positions().into_iter().all(|position| self.cells()[position] != Cell::default())
    }

    /// The keys that are in this set or in `other`, and not in both.
    pub fn difference(&self, other: &Self) -> Difference {
        let (mut rest, mut keys) = (self.clone(), Vec::new());
        rest.cells_mut().iter_mut().zip(other.cells()).for_each(|(cell, other)| xor(cell, other));
        // Each key empties a cell for good, so the bound only matters for a sketch that is malformed.
        while let Some(key) = rest.lone_key().filter(|_| keys.len() < CELLS) {
            rest.toggle(key);
            keys.push(key);
        }
        Difference { keys, rest }
    }

    fn lone_key(&self) -> Option<SketchKey> {
        let mut filled = self.cells().iter().enumerate().filter(|(_, cell)| **cell != Cell::default());
        filled.find_map(|(position, cell)| SketchKey::alone_in(*cell, position))
    }

    fn cells(&self) -> &[Cell; CELLS] {
        self.0.as_deref().unwrap_or(&[[0; CELL_BYTES]; CELLS])
    }

    fn cells_mut(&mut self) -> &mut [Cell; CELLS] {
        self.0.get_or_insert_with(|| Box::new([Cell::default(); CELLS]))
    }
}

impl FromIterator<SketchKey> for Sketch {
    fn from_iter<Keys: IntoIterator<Item = SketchKey>>(keys: Keys) -> Self {
        let mut sketch = Self::default();
        keys.into_iter().for_each(|key| sketch.toggle(key));
        sketch
    }
}

impl Serialize for Sketch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&data_encoding::BASE64.encode(self.cells().as_flattened()))
    }
}

impl<'de> Deserialize<'de> for Sketch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let bytes = data_encoding::BASE64.decode(text.as_bytes()).map_err(serde::de::Error::custom)?;
        match bytes.as_chunks::<CELL_BYTES>() {
            (cells, []) if let Ok(cells) = <[Cell; CELLS]>::try_from(cells) => Ok(Self(Some(Box::new(cells)))),
            _ => Err(serde::de::Error::invalid_length(bytes.len(), &"a sketch of 288 bytes")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn keys(seed: usize, numbers: impl Iterator<Item = usize>) -> impl Iterator<Item = SketchKey> {
        numbers.map(move |number| SketchKey::of(seed, number))
    }

    #[test]
    fn ten_differences_between_sets_of_5000_are_read() {
        let (here, there): (Sketch, Sketch) = (keys(0, 0..5000).collect(), keys(0, 5..5005).collect());
        let here: Sketch = serde_json::from_value(serde_json::json!(here)).unwrap();
        let difference = here.difference(&there);
        assert!(difference.rest.is_empty());
        assert_eq!(BTreeSet::from_iter(difference.keys), keys(0, (0..5).chain(5000..5005)).collect());
    }

    #[test]
    fn twenty_differences_are_nearly_always_read_and_no_key_is_lost() {
        let mut whole = 0;
        for seed in 0..300 {
            let Difference { keys: read, rest } = Sketch::from_iter(keys(seed, 0..20)).difference(&Sketch::default());
            assert!(keys(seed, 0..20).all(|key| read.contains(&key) || rest.may_have(key)));
            whole += usize::from(rest.is_empty());
        }
        assert!(whole >= 285, "{whole}");
    }

    #[test]
    fn too_large_a_difference_is_not_taken_for_none() {
        assert!(!Sketch::from_iter(keys(0, 0..200)).difference(&Sketch::default()).rest.is_empty());
    }

    #[test]
    fn a_key_is_the_same_in_every_release() {
        assert_eq!(SketchKey::of("10.78.2.0/24", "10.77.0.12"), SketchKey(0x129c_3cf5));
    }

    #[test]
    fn a_sketch_of_another_length_is_refused() {
        assert!(serde_json::from_str::<Sketch>(r#""AAAA""#).is_err());
    }
}
