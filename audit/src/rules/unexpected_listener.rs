//! A port is exposed that the baseline does not list.

use crate::{baseline::Baseline, node_view::NodeView, output::RuleOutput};

pub(super) fn check(_: &NodeView<'_>, _: &Baseline, _: &mut RuleOutput) {}
