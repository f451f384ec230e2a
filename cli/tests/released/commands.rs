//! Flags, exit statuses, ids and output. Later releases may add to them, and may take nothing away.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::release::{FIRST, SECOND, findings};

/// The kind, id and severity of the finding in each file of `kinds/`. No file can show `KubeletSilent`, which needs
/// an agent's answer.
const FINDINGS: &[(&str, &str, &str)] = &[
    ("SchedulerStalePorts", "7c6eb472e5dc835d", "critical"),
    ("SchedulerStaleCache", "05d43e78ef771dcd", "critical"),
    ("LeakedMapping", "1100c68095e8685c", "critical"),
    ("MissingMapping", "e29a967bd68559e8", "critical"),
    ("PortSquatted", "c91302b33a7ddfc0", "critical"),
    ("ListenerShadowed", "1dc8e4b758ed55c7", "critical"),
    ("PortClaimedTwice", "595e7ab0bbd53be5", "critical"),
    ("OrphanSandbox", "a0ef746cfc77c7c3", "warning"),
    ("StaleUdpFlow", "07f7970a875a7007", "warning"),
    ("RolloutDeadlock", "307df9e80fd57bb4", "warning"),
    ("PortsExhausted", "50d48160308daef8", "warning"),
    ("KubeletRejectedPod", "c49b65a4fd68e3b3", "warning"),
    ("NodeAnnotationStale", "696fb33ddbd7cfe0", "warning"),
    ("AgentSilent", "9e9ed72863c697af", "warning"),
    ("UndeclaredPort", "44b8e070bf4bee02", "info"),
    ("EphemeralOverlap", "fe8c7c0008b6c8e0", "info"),
];

/// What a help text promises, without its prose: such as `--grace takes a value` and `--grace default 30s`.
fn promises(help: &str) -> BTreeSet<String> {
    let mut entries = Vec::<String>::new();
    for line in help.lines().filter(|line| line.starts_with("  ") && !line.starts_with("  portdrift")) {
        match entries.last_mut() {
            Some(entry) if line.starts_with("       ") => *entry += &format!(" {}", line.trim()),
            _ => entries.push(line.trim().to_owned()),
        }
    }
    let mut promises = BTreeSet::new();
    for entry in entries.iter().filter(|entry| entry.starts_with(['-', '<', '['])) {
        let (syntax, description) = entry.split_once("  ").unwrap_or((entry, ""));
        let name = syntax.split(' ').find(|word| word.starts_with("--")).unwrap_or("the argument");
        promises.insert(format!("{name} takes {}", if syntax.contains(['<', '[']) { "a value" } else { "no value" }));
        promises.extend(syntax.split_once(", ").map(|(short, _)| format!("{name} is also {short}")));
        let notes = description.split('[').skip(1).filter_map(|note| note.split_once(']')?.0.split_once(": "));
        for (what, values) in notes {
            let words: Vec<_> = values.split([',', ' ']).filter(|word| !word.is_empty()).collect();
            // A default that is described in a sentence is pinned by its numbers and names.
            let is_prose = what == "default" && words.len() > 1;
            let kept = words.iter().filter(|word| !is_prose || word.contains(|c: char| c == '-' || c.is_ascii_digit()));
            promises.extend(kept.map(|value| format!("{name} {what} {value}")));
        }
    }
    promises
}

/// How many flags and arguments the usage line requires.
fn required(help: &str) -> usize {
    help.lines().find(|line| line.starts_with("Usage:")).unwrap().matches('<').count()
}

#[test]
fn every_subcommand_keeps_its_flags_and_defaults() {
    for (release, count) in [(FIRST, 10), (SECOND, 12)] {
        let all = release.text("help.txt");
        let helps: Vec<_> = all.split("$ portdrift ").filter_map(|section| section.split_once('\n')).collect();
        assert_eq!(helps.len(), count);
        assert!(promises(helps[1].1).contains("--fail-on possible values never"), "the help text is not understood");
        for (args, then) in helps {
            let (status, now) = release.run(args);
            let lost: Vec<_> = promises(then).difference(&promises(&now)).cloned().collect();
            assert!(status == 0 && lost.is_empty(), "portdrift {args} exits {status} and has lost {lost:?}");
            assert!(required(&now) <= required(then), "portdrift {args} requires more than it did");
        }
    }
}

#[test]
fn exit_statuses_keep_their_meaning() {
    for (args, status) in [
        ("check --from kinds/LeakedMapping.json", 1),
        ("check --from kinds/LeakedMapping.json --fail-on critical", 1),
        ("check --from kinds/LeakedMapping.json --fail-on never", 0),
        ("check --from kinds/LeakedMapping.json -n shop", 1),
        ("check --from kinds/LeakedMapping.json -n bank", 0),
        ("check --from kinds/PortsExhausted.json", 1),
        ("check --from kinds/PortsExhausted.json --fail-on critical", 0),
        ("check --from kinds/PortsExhausted.json --fail-on never --require-coverage", 1),
        // That release read no firewall, which is a gap. The next test has the file without one.
        ("check --from kinds/UndeclaredPort.json --require-coverage", 1),
        ("check --from kinds/MissingMapping.json --grace 2h", 0),
        ("check --from missing.json", 2),
        ("check --from help.txt", 2),
        ("check --from snapshot.json --ignore-file help.txt", 2),
        ("check --from snapshot.json --grace soon", 2),
        ("check --from snapshot.json --no-such-flag", 2),
        ("ports --from snapshot.json", 0),
        ("ports 70000 --from snapshot.json", 2),
        ("why shop/sessions --from snapshot.json", 0),
        ("why -n shop ingress-that-is-not-there --from snapshot.json", 2),
        ("completions bash", 0),
        ("alive --file missing", 2),
        ("--version", 0),
        ("", 2),
    ] {
        assert_eq!(FIRST.run(args).0, status, "portdrift {args}");
    }
}

#[test]
fn trace_and_diff_keep_their_exit_statuses() {
    for (args, status) in [
        ("trace n2:6379 --from snapshot.json", 0),
        ("trace n1:7001 --from snapshot.json", 1),
        ("trace n9:6379 --from snapshot.json", 2),
        ("diff snapshot.json snapshot.json", 0),
        ("diff snapshot-before.json snapshot.json", 1),
        ("diff snapshot.json missing.json", 2),
        ("check --from snapshot.json --baseline help.txt", 2),
    ] {
        assert_eq!(SECOND.run(args).0, status, "portdrift {args}");
    }
}

#[test]
fn require_coverage_passes_with_no_gap() {
    let mut snapshot = FIRST.json("kinds/UndeclaredPort.json");
    let reports = snapshot["items"].as_array_mut().unwrap().iter_mut().filter(|item| item["kind"] == "PortReport");
    reports.for_each(|report| report["status"]["paths"] = serde_json::json!({}));
    snapshot["kinds"] = "Node Namespace Service EndpointSlice Deployment DaemonSet PortReport Pod".split(' ').collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, snapshot.to_string()).unwrap();
    assert_eq!(FIRST.run(&format!("check --from {} --require-coverage", file.path().display())).0, 0);
}

#[test]
fn each_kind_keeps_its_id_and_severity() {
    assert_eq!(FINDINGS.len(), fs::read_dir(FIRST.folder().join("kinds")).unwrap().count());
    for (kind, id, severity) in FINDINGS {
        let drift = FIRST.document(&format!("check --from kinds/{kind}.json"));
        let of_kind = findings(&drift).iter().filter(|finding| finding["kind"] == *kind);
        let found: Vec<_> = of_kind.map(|finding| json!([finding["id"], finding["severity"]])).collect();
        assert_eq!(found, [json!([id, severity])], "{kind}");
    }
}

/// The path and type of each value that is not null, such as `.findings[].id: string`.
fn fields(value: &Value, path: &str) -> BTreeSet<String> {
    let leaf = |kind| BTreeSet::from([format!("{path}: {kind}")]);
    match value {
        Value::Object(object) => {
            let children = object.iter().flat_map(|(key, value)| fields(value, &format!("{path}.{key}")));
            children.chain(object.keys().map(|key| format!("{path}.{key}"))).collect()
        }
        Value::Array(items) => {
            items.iter().flat_map(|item| fields(item, &format!("{path}[]"))).chain(leaf("array")).collect()
        }
        Value::String(_) => leaf("string"),
        Value::Number(_) => leaf("number"),
        Value::Bool(_) => leaf("boolean"),
        Value::Null => BTreeSet::new(),
    }
}

#[test]
fn json_output_keeps_its_fields_and_their_types() {
    for (release, args, file) in [
        (FIRST, "check --from snapshot.json", "drift.json"),
        (FIRST, "ports 6379 --from snapshot.json", "ports.json"),
        (FIRST, "why shop/sessions --from snapshot.json", "why.json"),
        (SECOND, "check --from snapshot.json", "check.json"),
        (SECOND, "ports 6379 --from snapshot.json", "ports.json"),
        (SECOND, "why shop/sessions --from snapshot.json", "why.json"),
        (SECOND, "why -n shop --from snapshot.json", "waiting.json"),
        (SECOND, "trace n1:7001 --from snapshot.json", "trace.json"),
        (SECOND, "diff snapshot-before.json snapshot.json", "diff.json"),
    ] {
        let (then, now) = (release.json(file), release.document(args));
        let lost: Vec<_> = fields(&then, "").difference(&fields(&now, "")).cloned().collect();
        assert!(lost.is_empty(), "{args} has lost {lost:?} of {release:?}");
        assert_eq!((&now["apiVersion"], &now["verdict"]), (&then["apiVersion"], &then["verdict"]), "{args}");
    }
}

#[test]
fn the_csv_keeps_its_columns_and_holders() {
    let (then, now) = (SECOND.text("ports.csv"), SECOND.run("ports --from snapshot.json -o csv").1);
    assert!(now.starts_with(then.lines().next().unwrap()), "{now}");
    // From the node to the holder's namespace.
    let holders = |csv: &str| -> BTreeSet<String> {
        csv.lines().map(|row| row.split(',').take(7).collect::<Vec<_>>().join(",")).collect()
    };
    assert_eq!(holders(&now), holders(&then));
}
