//! Basic regular expressions by which a shell recognises a rule before it changes the firewall next to it.

use portdrift_model::Family;

use crate::{
    ipsets::IpSets,
    nat::{
        quote::iptables,
        rule::{Action, Rule},
    },
};

/// The rule as `iptables -S` prints it. A comment that needs quotes may hold any byte, so it is left open.
pub fn of_iptables(rule: &Rule, family: Family, ipsets: &mut IpSets) -> String {
    let quoted = iptables::arguments(rule, family, &mut |index| ipsets.get(index).name.clone());
    let is_bare = |word: &str| word.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
    let mut words = Vec::new();
    for (at, word) in quoted.words.iter().enumerate() {
        let is_comment = at > 0 && quoted.words[at - 1] == "--comment";
        words.push(if is_comment && !is_bare(word) {
            r#"".*""#.to_owned()
        } else {
            literal(word.trim_end_matches("...").trim())
        });
    }
    words.join(if quoted.is_partial { ".*" } else { " " })
}

/// nft's handles name the rule, so this only sees that it was not replaced by one of another kind.
pub fn of_nft(rule: &Rule) -> String {
    match &rule.action {
        _ if rule.is_element => String::new(),
        Action::Drop => "drop.*".into(),
        Action::Reject(_) => "reject.*".into(),
        Action::Jump(chain) | Action::Goto(chain) => format!("{}.*", literal(chain)),
        _ => "notrack.*".into(),
    }
}

/// A dot matches itself too, and reads better without a backslash.
fn literal(word: &str) -> String {
    let is_literal = |it: char| it.is_ascii_alphanumeric() || " _-.,:/+!@".contains(it);
    word.chars().map(|it| if is_literal(it) { it.to_string() } else { ".*".to_owned() }).collect()
}
