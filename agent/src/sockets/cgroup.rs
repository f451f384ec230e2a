//! Reads a process's pod, container and systemd unit from its cgroup paths.
//!
//! Prefixes vary with the driver and the distribution, and a cgroup namespace turns them into `/../..`, so only
//! the shape of each segment counts.

use portdrift_model::Process;

/// What `paths`, one for each hierarchy, say of a process. The rest of the result is left empty.
pub fn membership<'a>(paths: impl Iterator<Item = &'a str>) -> Process {
    let detail = |found: &Process| (found.pod_uid.is_some(), found.container_id.is_some(), found.unit.is_some());
    paths.map(read_path).max_by_key(detail).unwrap_or_default()
}

fn read_path(path: &str) -> Process {
    let segments: Vec<_> = path.split(['/', ':']).collect();
    if let Some((at, uid)) = segments.iter().enumerate().rev().find_map(|(at, name)| Some((at, pod_uid(name)?))) {
        let container_id = segments[at..].iter().find_map(|name| container_id(name));
        return Process { pod_uid: Some(uid), container_id, ..Process::default() };
    }
    // The innermost one counts: a node may itself be a container, with units inside it.
    let innermost = (0..segments.len()).rev().find_map(|at| {
        let process = unit_or_container(segments[at], segments[..at].last().unwrap_or(&""))?;
        Some(Process { user_id: segments[..at].iter().rev().find_map(|name| user_id(name)), ..process })
    });
    innermost.unwrap_or_default()
}

fn unit_or_container(name: &str, parent: &str) -> Option<Process> {
    let Some(id) = container_id(name) else {
        let is_unit = name.ends_with(".service") || name.ends_with(".scope");
        return is_unit.then(|| Process { unit: Some(name.to_owned()), ..Process::default() });
    };
    let engine = match name.split('-').next() {
        // Podman's Quadlet keeps a container inside its service, which would start it again.
        Some("libpod") if parent.ends_with(".service") => return None,
        Some("libpod") => Some("podman"),
        Some("docker") => Some("docker"),
        _ => (parent == "docker").then_some("docker"),
    };
    Some(Process { container_id: Some(id), container_engine: engine.map(Into::into), ..Process::default() })
}

/// From `user@1000.service`, which is that user's own systemd.
fn user_id(segment: &str) -> Option<u32> {
    segment.strip_prefix("user@")?.strip_suffix(".service")?.parse().ok()
}

/// From `pod<uid>` or `kubepods-burstable-pod<uid_with_underscores>.slice`.
fn pod_uid(segment: &str) -> Option<String> {
    let uid = match segment.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
        None => segment.strip_prefix("pod")?.to_owned(),
    };
    (uid.len() >= 32 && uid.chars().all(|c| c.is_ascii_hexdigit() || c == '-')).then_some(uid)
}

/// From `<id>`, `crio-<id>` or `cri-containerd-<id>.scope`.
fn container_id(segment: &str) -> Option<String> {
    let id = segment.trim_end_matches(".scope").rsplit('-').next()?;
    (id.len() == 64 && id.chars().all(|c| c.is_ascii_hexdigit())).then(|| id.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0";

    fn read(paths: &[&str]) -> Process {
        let fill = |path: &&str| {
            path.replace("UID", UID).replace("U_D", &UID.replace('-', "_")).replace("CID", &"c".repeat(64))
        };
        membership(paths.iter().map(fill).collect::<Vec<_>>().iter().map(String::as_str))
    }

    #[test]
    fn every_driver_names_the_pod_and_container() {
        for path in [
            "/kubepods/burstable/podUID/CID",
            "/kubepods/podUID/crio-CID",
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podU_D.slice/cri-containerd-CID.scope",
            "/kubepods.slice/kubepods-podU_D.slice/crio-CID.scope/container",
            "/system.slice/containerd.service/kubepods-burstable-podU_D.slice:cri-containerd:CID",
            "/../../kubepods-burstable-podU_D.slice/docker-CID.scope",
        ] {
            let expected = Process { pod_uid: Some(UID.into()), container_id: Some("c".repeat(64)), ..read(&[]) };
            assert_eq!(read(&["/", path, "/system.slice/containerd.service"]), expected, "{path}");
        }
    }

    #[test]
    fn a_static_pod_is_named_by_its_hash() {
        let hash = "5f".repeat(16);
        assert_eq!(read(&[&format!("/kubepods/pod{hash}/CID")]).pod_uid, Some(hash));
    }

    #[test]
    fn a_namespace_that_hides_the_pod_leaves_the_container() {
        assert_eq!(
            read(&["/../cri-containerd-CID.scope"]),
            Process { container_id: Some("c".repeat(64)), ..read(&[]) }
        );
    }

    #[test]
    fn a_container_outside_pods_is_named_with_its_engine() {
        for (path, engine) in [
            ("/system.slice/docker-CID.scope", Some("docker")),
            ("/docker/CID", Some("docker")),
            ("/../../machine.slice/libpod-conmon-CID.scope", Some("podman")),
            ("/machine.slice/libpod-CID.scope/container", Some("podman")),
            ("/system.slice/nerdctl-CID.scope", None),
        ] {
            let found = read(&[path]);
            assert_eq!(
                (found.container_id, found.container_engine.as_deref()),
                (Some("c".repeat(64)), engine),
                "{path}"
            );
        }
        assert_eq!(read(&["/system.slice/web.service/libpod-payload-CID"]), read(&["/system.slice/web.service"]));
    }

    #[test]
    fn what_a_users_own_systemd_runs_is_named_with_the_user() {
        let user = |rest: &str| read(&[&format!("/user.slice/user-1000.slice/{rest}")]).user_id;
        assert_eq!(user("user@1000.service/app.slice/web.service"), Some(1000));
        assert_eq!(user("user@1000.service/user.slice/libpod-CID.scope/container"), Some(1000));
        assert_eq!((user("session-3.scope"), user("user@1000.service")), (None, None));
    }

    #[test]
    fn a_host_process_is_named_by_its_unit() {
        for path in ["/system.slice/ssh.service", "/../../../ssh.service", "/docker/CID/system.slice/ssh.service"] {
            assert_eq!(read(&["/", path]), Process { unit: Some("ssh.service".into()), ..read(&[]) }, "{path}");
        }
        assert_eq!(read(&["/podman", "/podruntime/kubelet"]), Process::default());
    }
}
