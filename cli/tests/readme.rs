//! What the README shows is what the binary prints.

#![allow(clippy::unwrap_used)]

use std::process::Command;

use serde_json::Value;

const README: &str = include_str!("../../README.md");

/// Runs the binary in the root of the repository, as a reader does.
fn run(arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_portdrift"));
    let output = command.args(arguments.split(' ')).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn each_sample_is_todays_output() {
    let samples: Vec<_> = README.split("```console\n$ portdrift ").skip(1).collect();
    assert!(samples.len() >= 3, "the samples were not found");
    for sample in samples {
        let (arguments, shown) = sample.split_once("```").unwrap().0.split_once('\n').unwrap();
        let output = run(arguments);
        let matches = shown.strip_suffix("...\n").map_or(output == shown, |start| output.starts_with(start));
        assert!(matches, "run `tests/record --samples`, as `portdrift {arguments}` now prints:\n{output}");
    }
}

#[test]
fn the_example_snapshot_is_read_in_full() {
    let drift: Value = serde_json::from_str(&run("check -o json --from examples/lab-snapshot.json")).unwrap();
    let (coverage, advice) = (&drift["coverage"], "record it again with `sudo tests/record`");
    assert_eq!((&coverage["readInFull"], &coverage["totalGaps"]), (&2.into(), &0.into()), "{advice}: {coverage}");
    assert!(!coverage["notJudged"].to_string().contains("older agent"), "{advice}: {coverage}");
}
