//! The name that a running kube-proxy takes its node to have. With another, it finds none of the node's endpoints.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use portdrift_model::Scan;

const MOST_CONFIG_BYTES: u64 = 1 << 20;

/// `None` if no process of that name has a socket, or if its settings cannot be read.
pub fn read(scan: &Scan) -> Option<String> {
    let mut processes = scan.listeners.iter().filter_map(|socket| socket.process.as_ref());
    let folder = format!("/proc/{}", processes.find(|process| process.name == "kube-proxy")?.pid);
    let command_line = fs::read_to_string(format!("{folder}/cmdline")).ok()?;
    let read_config = |path: &str| {
        let file = format!("{folder}/{}/{path}", if path.starts_with('/') { "root" } else { "cwd" });
        // Opening a pipe would never end.
        let file = File::open(Some(Path::new(&file)).filter(|it| it.is_file())?).ok()?;
        io::read_to_string(file.take(MOST_CONFIG_BYTES)).ok()
    };
    let host_name = || fs::read_to_string("/proc/sys/kernel/hostname").ok();
    choose(&Vec::from_iter(command_line.split('\0')), read_config, host_name)
}

/// The flag goes before the configuration file, and that before the machine's name.
pub fn choose(
    arguments: &[&str],
    read_config: impl FnOnce(&str) -> Option<String>,
    host_name: impl FnOnce() -> Option<String>,
) -> Option<String> {
    let given = match (flag(arguments, "--hostname-override"), flag(arguments, "--config")) {
        (Some(name), _) => Some(name.to_owned()),
        (None, Some(path)) => setting(&read_config(path)?, "hostnameOverride").map(str::to_owned),
        (None, None) => None,
    };
    let name = given.or_else(host_name)?.trim().to_lowercase();
    // Any other text is no name, and must not leave the node.
    let is_name = name.len() <= 253 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._$()".contains(c));
    is_name.then_some(name)
}

/// Its last value, unless that is empty.
fn flag<'a>(arguments: &[&'a str], name: &str) -> Option<&'a str> {
    let value_at = |at: usize| match arguments[at].strip_prefix(name)? {
        "" => arguments.get(at + 1).copied(),
        rest => rest.strip_prefix('='),
    };
    (0..arguments.len()).rev().find_map(value_at).filter(|value| !value.is_empty())
}

/// The value of `key` in YAML or JSON, unless it is empty.
fn setting<'a>(config: &'a str, key: &str) -> Option<&'a str> {
    let mut lines = config.lines().filter_map(|line| line.split('#').next());
    let (_, rest) = lines.find_map(|line| line.split_once(key))?;
    let value = rest.split_once(':')?.1.split([',', '}']).next()?;
    Some(value.trim().trim_matches(['"', '\''])).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::choose;

    #[test]
    fn the_flag_goes_before_the_file_and_the_file_before_the_machines_name() {
        let name = |arguments: &[&str], config: Option<&str>| {
            choose(arguments, |_| config.map(str::to_owned), || Some("Machine\n".to_owned()))
        };
        let named = |config| name(&["--config", "/c"], Some(config)).unwrap();
        assert_eq!(name(&["--hostname-override=a", "--config=/c", "--hostname-override", "b"], None).unwrap(), "b");
        assert_eq!(named("mode: ipvs\r\nhostnameOverride: 'n1' # ours\r\n"), "n1");
        assert_eq!(named(r#"{"hostnameOverride":"n1","mode":"ipvs"}"#), "n1");
        assert_eq!(named("# hostnameOverride: old\nhostnameOverride: \"\"\n"), "machine");
        assert_eq!(name(&["--v=2"], None).unwrap(), "machine");
        assert_eq!(name(&["--config=/unreadable"], None), None);
    }
}
