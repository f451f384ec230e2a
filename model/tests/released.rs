//! The words that the releases write in their documents. The Rust types behind them may change freely.

#![allow(clippy::unwrap_used)]

use kube::Resource;
use portdrift_model::{
    Confidence, Datapath, Family, Kind, PortReport, Protocol, Severity, SocketState, SourceName, SourceState, View,
    why::{Filter, Verdict},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

/// Checks that each of `words` is read as a `T`, and is written and printed as the same word.
#[track_caller]
fn keeps_words<T: Serialize + DeserializeOwned + ToString>(words: &str) {
    for word in words.split_whitespace() {
        let value: T = serde_json::from_value(json!(word)).unwrap();
        assert_eq!((json!(value), value.to_string().as_str()), (json!(word), word));
    }
}

#[test]
fn names_keep_their_spelling() {
    keeps_words::<Kind>(
        "SchedulerStalePorts SchedulerStaleCache LeakedMapping MissingMapping PortSquatted ListenerShadowed
        PortClaimedTwice OrphanSandbox StaleUdpFlow RolloutDeadlock PortsExhausted KubeletRejectedPod
        NodeAnnotationStale AgentSilent KubeletSilent UndeclaredPort EphemeralOverlap PortBlocked NothingListening
        TrafficCaptured ProxyStale KubeletStale MirrorPodMissing UnexpectedListener",
    );
    keeps_words::<Verdict>("SchedulerRight SchedulerWrong MessageOld NotChecked Fits FitsNowhere Gated Bound");
    keeps_words::<Filter>(
        "NodeUnschedulable NodeName TaintToleration NodeAffinity NodePorts NodeResourcesFit PodTopologySpread
        InterPodAffinity",
    );
    keeps_words::<Family>("IPv4 IPv6");
    keeps_words::<Protocol>("TCP UDP SCTP");
    keeps_words::<Severity>("info warning critical");
    keeps_words::<Confidence>("suspected confirmed");
    keeps_words::<View>("api scheduler runtime kernel");
    keeps_words::<Datapath>("iptables-nft iptables-legacy nftables cilium");
    keeps_words::<SocketState>("listening bound connected");
    keeps_words::<SourceState>("ok absent failed");
    keeps_words::<SourceName>(
        "sockets owners links iptables-nft iptables-legacy nftables cilium runtime cni conntrack sysctl",
    );
}

#[test]
fn reports_keep_their_place_in_the_api() {
    assert_eq!(PortReport::url_path(&(), None), "/apis/portdrift.dev/v1/portreports");
}
