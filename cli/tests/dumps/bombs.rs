//! Input that is small and costs much gets a refusal that names the limit. Ordinary anchors work.

use crate::{
    layouts::SNAPSHOT,
    pack::{gzip, tar, zip},
    run::{Run, check_one, file, run},
};

const MIB: usize = 1 << 20;
const NODE: &str = "kind: Node\nmetadata: {name: n1}\n";

fn why(manifest: &str) -> Run {
    run("why -o json -f manifest --from snapshot", &[file("manifest", manifest), file("snapshot", SNAPSHOT)])
}

#[track_caller]
fn assert_refused_everywhere(text: &str, limit: &str) {
    check_one(text).assert_refused(limit);
    check_one(tar(&[file("dump/nodes.yaml", NODE), file("dump/pods.yaml", text)])).assert_refused(limit);
    why(text).assert_refused(limit);
    run("check --from snapshot --ignore-file rules", &[file("rules", text), file("snapshot", SNAPSHOT)])
        .assert_refused(limit);
}

#[test]
fn one_anchor_can_be_used_120_times() {
    let container = |index| format!("  - {{<<: *app, name: c{index}}}\n");
    let manifest = format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\nspec:\n  containers:\n  - &app {{name: c, image: c, resources: {{requests: {{cpu: 1}}}}}}\n{}",
        (0..120).map(container).collect::<String>()
    );
    let answer = why(&manifest).json().to_string();
    assert!(answer.contains("requests 121 cpu"), "{answer}");

    let node = |index| format!("- {{kind: Node, metadata: {{name: m{index}, labels: *labels}}}}\n");
    let first = "- {kind: Node, metadata: {name: first, labels: &labels {pool: a}}}\n";
    let dump = format!("items:\n{first}{}kind: List\n", (0..120).map(node).collect::<String>());
    assert_eq!(check_one(dump).json()["coverage"]["nodes"], 121);
}

#[test]
fn a_long_value_with_5000_aliases_is_refused() {
    let anchor = format!("kind: List\nlong: &a {}\n", "x".repeat(MIB));
    let limit = "aliases expand past the limit of 128 MiB";
    assert_refused_everywhere(&format!("{anchor}uses: [{}]\n", "*a, ".repeat(5000)), limit);
    check_one(format!("{anchor}items:\n{}", "- {kind: Secret, data: *a}\n".repeat(5000))).assert_refused(limit);
}

#[test]
fn aliases_of_aliases_are_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let text = format!("kind: Pod\na0: &a0 x\n{}", (1..12).map(level).collect::<String>());
    check_one(&text).assert_refused("aliases expand past the limit of 1000000 values");
    why(&text).assert_refused("aliases expand past the limit of 1000000 values");
}

#[test]
fn deep_nesting_is_refused() {
    let block: String = (0..200).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    let brackets = "[".repeat(100_000);
    for text in [format!("kind: Pod\n{block}"), format!("kind: {brackets}"), format!(r#"{{"kind": {brackets}"#)] {
        assert_refused_everywhere(&text, "nested deeper than the limit of 64 levels");
    }
}

#[test]
fn a_gzip_bomb_is_refused() {
    let gigabyte = gzip(vec![b' '; MIB]).repeat(1024);
    check_one([gzip(r#"{"kind": "#), gigabyte.clone()].concat()).assert_refused("limit of 200 times its size");

    let mut log = tar::Header::new_gnu();
    log.set_path("dump/shop/web/logs.txt").unwrap();
    log.set_size(1 << 30);
    log.set_cksum();
    check_one([gzip(log.as_bytes()), gigabyte].concat()).assert_refused("limit of 200 times its size");
}

#[test]
fn a_log_that_repeats_one_line_is_no_bomb() {
    let files = [file("dump/shop/web/logs.txt", "retrying\n".repeat(MIB / 2)), file("dump/nodes.yaml", NODE)];
    assert_eq!(check_one(gzip(tar(&files))).json()["coverage"]["nodes"], 1);
}

#[test]
fn a_huge_object_is_refused() {
    check_one(format!(r#"{{"kind": "{}"}}"#, "x".repeat(17 * MIB))).assert_refused("over the limit of 16 MiB");
}

#[test]
fn a_zip_bomb_is_refused_by_the_size_that_it_states() {
    let mut archive = zip(&[file("nodes.yaml", NODE)]);
    let index = archive.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    archive[index + 24..index + 28].copy_from_slice(&(1_u32 << 30).to_le_bytes());
    check_one(archive).assert_refused("limit of 200 times its size");
}

#[test]
fn archives_in_archives_end_at_four_layers() {
    let layers = |count| (0..count).fold(NODE.as_bytes().to_vec(), |inner, _| zip(&[file("inner", inner)]));
    assert_eq!(check_one(layers(4)).json()["coverage"]["nodes"], 1);
    check_one(layers(5)).assert_refused("limit of 4 layers");
}

#[test]
fn a_huge_name_in_a_tar_is_refused() {
    check_one(tar(&[file(&"a".repeat(3 * MIB), NODE)])).assert_refused("header is over the limit of 1 MiB");
}

#[test]
fn too_many_pods_on_one_node_are_refused() {
    let pod = |n| format!(r#"{{"kind":"Pod","metadata":{{"name":"{n:05}"}},"spec":{{"nodeName":"n1"}}}}"#);
    check_one((0..20_100).map(pod).collect::<String>()).assert_refused("limit of 20000 pods");
}
