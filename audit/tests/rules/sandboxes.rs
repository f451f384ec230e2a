//! A pod whose sandbox fails over its hostPorts, and pods that only look like one.

use portdrift_cluster::{EventSubject, SandboxAttempt};
use portdrift_model::{Finding, Kind::*};
use serde_json::{Value, json};

use crate::world::*;

fn with_attempt(objects: impl IntoIterator<Item = Value>, attempt: SandboxAttempt) -> World {
    let mut world = World::of(objects);
    let subject = EventSubject::of(&world.cluster.pods.on("n1")[0]);
    world.cluster.set_sandbox_attempt(&subject, attempt, at(NOW));
    world
}

fn with_events(events: &[Value]) -> World {
    with_attempt([starting("web", 9000), report(json!({}), &[])], last_attempt(events))
}

fn fails_with(error: &str) -> Finding {
    with_events(&[sandbox_failure("web", "portmap", error, NOW - 5)]).only(MissingMapping)
}

#[test]
fn each_of_portmaps_errors_has_its_fix() {
    let dnat =
        |said: &str| format!("unable to setup DNAT: running [/usr/sbin/iptables -t nat -C CNI-DN-0bc9 --wait]: {said}");
    let no_chain =
        dnat("exit status 2: iptables v1.8.10 (nf_tables): Chain 'KUBE-MARK-MASQ' does not exist\nTry `iptables -h'");
    let no_target = dnat("exit status 2: iptables v1.8.9 (legacy): Couldn't load target `KUBE-MARK-MASQ':No such file");
    let no_module = dnat("exit status 1: iptables: No chain/target/match by that name.");
    for (error, cause, fix) in [
        (NO_IPTABLES, "portmap needs the program iptables, which the node lacks", "Install iptables on n1"),
        (&no_chain, "the chain KUBE-MARK-MASQ, which does not exist", "Take externalSetMarkChain out"),
        (&no_target, "the chain KUBE-MARK-MASQ, which does not exist", "Take externalSetMarkChain out"),
        (&no_module, "seems to lack a netfilter module", "  modprobe -a xt_"),
        (r#"failed to find plugin "portmap" in path [/opt/cni/bin]"#, "portmap is not installed", "Copy portmap"),
        ("something new", ": something new", "Fix this error on n1"),
    ] {
        let finding = fails_with(error);
        assert!(finding.summary.contains(cause) && finding.remedy.contains(fix), "{finding:#?}");
        assert!(!finding.summary.contains("CNI-DN"), "the summary would change at each attempt");
    }
}

#[test]
fn it_is_the_same_finding_as_that_of_the_running_pod() {
    let running = World::of([pod("web", 9000), report(json!({"sandboxes": [sandbox("web")]}), &[])]);
    let finding = fails_with(NO_IPTABLES);
    assert_eq!((finding.id, finding.port.unwrap().number), (running.only(MissingMapping).id, 9000));
}

#[test]
fn cri_o_fails_a_sandbox_in_its_own_words() {
    let message = "Failed create pod sandbox: rpc error: code = Unknown desc = failed to add hostport mapping for sandbox \
        k8s_web_shop_436f_0(7993b3): cannot open hostport 9000 for pod k8s_web_shop_436f_0_: listen tcp :9000: bind: address already in use";
    let finding = with_events(&[event("web", "FailedCreatePodSandBox", message, NOW)]).only(MissingMapping);
    assert!(
        finding.summary.ends_with("CRI-O cannot bind port 9000") && finding.remedy.contains("\nportdrift ports 9000\n")
    );
}

#[test]
fn a_slow_start_and_another_failure_are_no_fault_of_the_host_port() {
    let of_portmap = sandbox_failure("web", "portmap", NO_IPTABLES, NOW - 60);
    let other = sandbox_failure("web", "calico", "error parsing the annotation ipAddrs", NOW - 5);
    for events in [
        vec![],
        vec![event("web", "FailedMount", "configmap \"portmap\" not found", NOW)],
        vec![other.clone()],
        vec![other, of_portmap.clone()],
        vec![event("web", "Pulling", "Pulling image", NOW - 60), of_portmap],
    ] {
        let world = with_events(&events);
        assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec![]), "{events:?}");
    }
}

#[test]
fn a_sandbox_that_has_failed_once_has_time_for_the_kubelets_next_attempt() {
    // portmap says this when two pods race to make its chains.
    let race = "iptables v1.8.9 (nf_tables): CHAIN_USER_ADD failed (File exists): chain CNI-HOSTPORT-DNAT";
    for (plugin, error, kind) in [("portmap", race, MissingMapping), ("calico", "connection refused", PodNetworkBroken)]
    {
        let once = |age: i64| sandbox_failure("web", plugin, error, NOW - age).with(json!({"count": 1}));
        assert_eq!(with_events(&[once(45)]).kinds(), []);
        assert_eq!(with_events(&[once(45), once(45)]).kinds(), [], "a dump can have one Event twice");
        assert_eq!(with_events(&[once(60)]).kinds(), [kind]);
        assert_eq!(with_events(&[once(12), once(1)]).kinds(), [kind]);
        assert_eq!(with_events(&[once(1), once(12), once(1)]).kinds(), [kind]);
        assert_eq!(with_events(&[once(1).with(json!({"count": 2}))]).kinds(), [kind]);
    }
    let after_another_failure =
        [sandbox_failure("web", "calico", "not ready", NOW - 12), sandbox_failure("web", "portmap", race, NOW - 1)];
    assert_eq!(with_events(&after_another_failure.map(|it| it.with(json!({"count": 1})))).kinds(), []);
}

#[test]
fn a_failure_is_over_once_there_is_a_sandbox() {
    let failure = |second| last_attempt(&[sandbox_failure("web", "portmap", NO_IPTABLES, second)]);
    let pulling = [starting("web", 9000), report(json!({"sandboxes": [sandbox("web")]}), &[])];
    assert_eq!(with_attempt(pulling, failure(NOW)).kinds(), []);
    let with_no_agent = |second| with_attempt([starting("web", 9000)], failure(second)).kinds();
    assert_eq!((with_no_agent(NOW - 300), with_no_agent(NOW - 3000)), (vec![MissingMapping], vec![]));
}

#[test]
fn unread_events_are_a_gap_only_for_a_pod_that_is_late() {
    let gaps = |pod| {
        let forbidden = SandboxAttempt::unread("forbidden".into(), at(NOW));
        with_attempt([pod, report(json!({}), &[])], forbidden).gap_sources()
    };
    assert_eq!(gaps(starting("web", 9000)), ["events"]);
    assert!(gaps(starting("web", 0)).is_empty());
    assert!(gaps(starting("web", 9000).with(json!({"metadata": {"creationTimestamp": at(NOW - 2)}}))).is_empty());
}

#[test]
fn a_late_pod_whose_events_cannot_be_read_is_named_as_not_judged() {
    let forbidden = SandboxAttempt::unread("forbidden".into(), at(NOW));
    let look = with_attempt([starting("web", 0), report(json!({}), &[])], forbidden).look_at(NOW);
    assert!(look.not_judged[0].what.starts_with("why pods wait for a sandbox"));
}
