//! Small, valid inputs for the decoders of text.

pub const SOCKET_ROWS: [&str; 3] = [
    "0: 0000000000000000FFFF00000100007F:0050 00:0000 0A 00000000:00000001 00:00000000 00000000 0 0 4711 1",
    "0 0 2 10 9 3868 0 4711 10.0.0.1 fd00::1",
    "0 0 2 1 3 0 7 0 0 0 4712 3868 9000 *10.0.0.1 <-> *10.0.0.9 7500 10 10",
];

pub const POD_TABLES: [&str; 4] = [
    "eth0\t0000010A\t0100010A\t0003\t0\t0\t0\t00FFFFFF\t0\t0\t0",
    "fd000000000000000000000000000000 40 00 00 fe800000000000000000000000000001 00000100 00000001 00000000 00000003 eth0",
    "10.1.0.1 0x1 0x2 02:00:00:00:00:01 * eth0",
    "     |-- 10.1.0.2\n        /32 host LOCAL\n",
];

pub const COUNTERS: [&str; 4] = [
    "TCP: inuse 1 orphan 0 tw 0 alloc 9 mem 0\nTCP6: inuse 2\n",
    "Ip: Forwarding ForwDatagrams\nIp: 1 7\n",
    "entries insert_failed drop\n00000040 00000001 0000000a\n",
    "32768\t60999\n80,30000-32767",
];

pub const CGROUPS: [&str; 2] = [
    "0::/kubepods.slice/kubepods-pod01234567_89ab_cdef_0123_456789abcdef.slice/cri-containerd-\
     0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef.scope",
    "5:net_cls:/\n0::/user@1000.service/user.slice/libpod-\
     0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef.scope",
];

pub const IPVS: &str = "TCP 0A4D0013:7581 rr\n -> 0A4E0902:0050 Masq 1 0 0\nFWM 00000001 rr\n\
                        SCTP [fd77::19]:7582 rr\n -> [fd78::2]:0F1C Masq 0 0 0\n";

pub const CNI: [&str; 2] = [
    r#"{"name":"pods","plugins":[{"type":"bridge","ipam":{"type":"host-local","dataDir":"/run","ranges":[
        [{"subnet":"10.1.0.0/24","rangeStart":"10.1.0.2","rangeEnd":"10.1.0.9","gateway":"10.1.0.1"}],
        [{"subnet":"fd00::/64"}]]}},{"type":"portmap","capabilities":{"portMappings":true}}]}"#,
    r#"{"Networks":[{"IFName":"eth0","Config":{"Source":"{\"name\":\"pods\",\"type\":\"flannel\"}"}}]}"#,
];

pub const RESOLVER: &str = "nameserver 10.96.0.10\nsearch shop.svc. local\noptions ndots:5\n10.0.0.1 api web # a\n";

pub const PROXY_SETTINGS: [&str; 2] =
    ["kube-proxy\0--hostname-override\0n1", "kube-proxy\0--config=/c\0\nhostnameOverride: 'n1' # ours\n"];

/// containerd's and CRI-O's.
pub const SANDBOX_INFO: [&str; 2] = [
    r#"{"config":{"port_mappings":[{"protocol":1,"container_port":53,"host_port":53,"host_ip":"10.0.0.1"}]}}"#,
    r#"{"runtimeSpec":{"annotations":{"io.kubernetes.cri-o.PortMappings":"[{\"HostPort\":80,\"Protocol\":\"TCP\"}]"}}}"#,
];

pub const CILIUM: &str = r#"[{"spec":{"frontend-address":{"ip":"0.0.0.0","port":80,"protocol":"TCP"},
    "backend-addresses":[{"ip":"10.1.0.2","port":80}],
    "flags":{"type":"HostPort","name":"web:host-port:80:12-34","namespace":"shop"}}},
    {"spec":{"frontend-address":{"ip":"10.0.0.1","port":30080},"flags":{"type":"NodePort","name":"a\"}"}}}]"#;
