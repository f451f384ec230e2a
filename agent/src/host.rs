//! The node's file system, and which of its kernel modules a request would load.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Component, Path, PathBuf},
};

/// As many links as the kernel follows.
const MAX_LINKS: usize = 40;

/// The node's root directory, as this process reaches it.
pub struct Host {
    root: PathBuf,
    /// Whether a module is loadable and was not loaded when last looked for.
    dormant: HashMap<&'static str, bool>,
}

impl Host {
    pub fn new(root: PathBuf) -> Self {
        Self { root, dormant: HashMap::new() }
    }

    /// Where this process finds the node's `path`. Links are followed here, since the kernel would take an absolute
    /// one, such as `/var/run`, to this process's own root.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let mut resolved = PathBuf::new();
        self.follow(path.as_ref(), &mut resolved, &mut { MAX_LINKS });
        self.root.join(resolved)
    }

    fn follow(&self, path: &Path, resolved: &mut PathBuf, links_left: &mut usize) {
        for component in path.components() {
            match component {
                Component::RootDir => resolved.clear(),
                Component::ParentDir => drop(resolved.pop()),
                Component::Normal(name) => match fs::read_link(self.root.join(&resolved).join(name)) {
                    Ok(target) if *links_left > 0 => {
                        *links_left -= 1;
                        self.follow(&target, resolved, links_left);
                    }
                    _ => resolved.push(name),
                },
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }

    /// Whether `module` is installed and not loaded, so that asking the kernel for its data would load it.
    pub fn would_load(&mut self, module: &'static str) -> bool {
        let was_dormant = self.dormant.get(module).copied();
        let dormant =
            was_dormant != Some(false) && !is_loaded(module) && (was_dormant.is_some() || self.is_loadable(module));
        self.dormant.insert(module, dormant);
        dormant
    }

    fn is_loadable(&self, module: &str) -> bool {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let index = File::open(self.path(format!("/lib/modules/{}/modules.dep", release.trim())));
        let file_name = format!("/{module}.ko");
        index.is_ok_and(|index| {
            let mut lines = BufReader::new(index).lines().map_while(Result::ok);
            lines.any(|line| line.split(':').next().is_some_and(|path| path.contains(&file_name)))
        })
    }
}

/// A kernel without the list has no modules: all that it can do is built in.
fn is_loaded(module: &str) -> bool {
    fs::read_to_string("/proc/modules")
        .map_or(true, |modules| modules.lines().any(|line| line.split(' ').next() == Some(module)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_under_the_root() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("var")).unwrap();
        symlink("/run", root.path().join("var/run")).unwrap();
        symlink("../../../srv", root.path().join("var/up")).unwrap();
        symlink("loop", root.path().join("loop")).unwrap();
        let host = Host::new(root.path().into());
        assert_eq!(host.path("/var/run/crio/crio.sock"), root.path().join("run/crio/crio.sock"));
        assert_eq!(host.path("/var/up/x"), root.path().join("srv/x"));
        assert_eq!(host.path("/loop"), root.path().join("loop"));
    }

    #[test]
    fn a_module_is_loadable_only_if_it_has_its_own_line() {
        let root = tempfile::tempdir().unwrap();
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let directory = root.path().join("lib/modules").join(release.trim());
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("modules.dep"), "kernel/nf_tables.ko.zst: kernel/nfnetlink.ko.zst\n").unwrap();
        let host = Host::new(root.path().into());
        assert!(host.is_loadable("nf_tables"));
        assert!(!host.is_loadable("nfnetlink"));
    }
}
