//! Names the likely cause of a syntax error. A parser says only what it expected.

pub(super) const UNRENDERED: &str =
    "`{{ ... }}` looks like a template that was not rendered. Render it first, for example with `helm template`";

/// For an error at `line` of `text`, counted from 1. The mistake is often on the line before.
pub fn likely_cause(text: &str, line: usize) -> Option<&'static str> {
    let mut nearby = text.lines().skip(line.saturating_sub(2)).take(line.min(2));
    nearby.find_map(|line| match line.trim_start_matches(' ') {
        line if line.starts_with("```") => Some("the file has a Markdown fence (```). Remove those lines"),
        line if line.starts_with('\t') => Some("a line is indented with a tab. Use spaces"),
        line if line.contains('\u{a0}') => Some(
            "there is a no-break space (U+00A0), which often comes from a web page. Replace it with a normal space",
        ),
        line if line.contains(": {{") || line.starts_with("{{") => Some(UNRENDERED),
        _ => None,
    })
}
