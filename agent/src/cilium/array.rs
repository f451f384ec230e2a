//! Splits a JSON array that arrives in pieces into its objects, so that only one is in memory at a time.

use std::io;

/// One frontend with about 50,000 backends.
const MAX_OBJECT: usize = 16 << 20;

/// The state between two pieces. It finds where each object ends, and leaves its syntax to the caller's parser.
#[derive(Default)]
pub struct Splitter {
    /// The start of an object that the last piece did not finish.
    object: Vec<u8>,
    /// What stands outside the objects, without commas and spaces.
    frame: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Splitter {
    /// Hands each object that ends in `piece` to `each`.
    pub fn feed(&mut self, piece: &[u8], mut each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut start = 0;
        for (at, &byte) in piece.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' if self.depth > 0 => self.depth += 1,
                b'{' if self.frame == b"[" => (self.depth, start) = (1, at),
                b'}' if self.depth == 1 => {
                    self.depth = 0;
                    self.object.extend_from_slice(&piece[start..=at]);
                    each(&self.object)?;
                    self.object.clear();
                }
                b'}' if self.depth > 1 => self.depth -= 1,
                _ if self.depth > 0 => {}
                b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
                _ if self.frame.len() < b"null".len() => self.frame.push(byte),
                _ => return Err(not_a_list()),
            }
        }
        if self.depth > 0 {
            self.object.extend_from_slice(&piece[start..]);
        }
        if self.object.len() > MAX_OBJECT {
            return Err(io::Error::other(format!("one Service in its answer is larger than {} MiB", MAX_OBJECT >> 20)));
        }
        Ok(())
    }

    /// Fails unless the array is complete. Go writes an empty one as `null`.
    pub fn finish(self) -> io::Result<()> {
        if matches!(&self.frame[..], b"[]" | b"null") { Ok(()) } else { Err(not_a_list()) }
    }
}

fn not_a_list() -> io::Error {
    io::Error::other("its answer is not a complete list of Services")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str, piece_length: usize) -> io::Result<Vec<String>> {
        let (mut splitter, mut objects) = (Splitter::default(), Vec::new());
        for piece in text.as_bytes().chunks(piece_length) {
            splitter.feed(piece, |object| {
                objects.push(String::from_utf8_lossy(object).into_owned());
                Ok(())
            })?;
        }
        splitter.finish().map(|()| objects)
    }

    #[test]
    fn objects_are_the_same_wherever_the_pieces_end() {
        let objects = [r#"{"a": "}\"{", "b": [{}, {"c": "\\"}]}"#, "{}"];
        let text = format!(" [{},\n{}]\n", objects[0], objects[1]);
        for length in 1..=text.len() {
            assert_eq!(split(&text, length).unwrap(), objects);
        }
    }

    #[test]
    fn only_a_complete_list_is_accepted() {
        for text in ["[]", "null\n"] {
            assert_eq!(split(text, 3).unwrap(), [""; 0]);
        }
        for text in ["", "[", "[{}", "[{},{", "{}", "[1]", "[]{}", "<html>"] {
            assert!(split(text, 3).is_err(), "{text}");
        }
    }
}
