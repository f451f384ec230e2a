//! The inventory as CSV, with cells that a spreadsheet takes for text.

use std::io;

use portdrift_audit::ports::NodeEntries;
use portdrift_model::{drift::Gap, printable};

const HEADER: [&str; 10] =
    ["node", "address", "port", "protocol", "holder", "kind", "namespace", "workload", "exposed", "note"];

/// One row for each address of each holder. What was not read has a row too, so that the file never looks complete.
pub fn write<'a>(nodes: impl Iterator<Item = NodeEntries<'a>>, gaps: impl Iterator<Item = Gap>) -> io::Result<()> {
    let mut file = csv::Writer::from_writer(io::stdout().lock());
    let mut row = |cells: [&str; HEADER.len()]| {
        file.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    };
    row(HEADER)?;
    for NodeEntries { node, is_read, entries } in nodes {
        let node = as_text(node);
        for entry in entries {
            let (holder, number, protocol) =
                (&entry.holder, entry.port.number.to_string(), entry.port.protocol.to_string());
            let [name, kind, namespace, workload] =
                [&holder.name, &holder.kind.to_string(), holder.namespace().unwrap_or_default(), &holder.workload]
                    .map(as_text);
            let note = if entry.is_in_kernel { "" } else { "no socket or rule was seen" };
            for (address, exposed) in entry.bindings {
                let (address, exposed) = (address.to_string(), exposed.to_string());
                row([&node, &address, &number, &protocol, &name, &kind, &namespace, &workload, &exposed, note])?;
            }
        }
        if !is_read {
            row([&node, "", "", "", "", "", "", "", "unknown", "its sockets and rules were not read in full"])?;
        }
    }
    for gap in gaps {
        row(["", "", "", "", "", "", "", "", "unknown", &as_text(&gap.reason)])?;
    }
    file.flush()
}

/// Puts an apostrophe before what a spreadsheet would run or convert. In many locales it also splits at `;`.
fn as_text(text: &str) -> String {
    let guard = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_active = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) || start.parse::<f64>().is_ok();
        if is_active { format!("'{part}") } else { part.to_owned() }
    };
    printable(text).split(';').map(guard).collect::<Vec<_>>().join(";")
}
