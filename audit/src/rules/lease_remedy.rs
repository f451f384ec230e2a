//! The fix for `LeakedAddress`. It judges each lease again when it runs, so it never frees one that is in use.

use portdrift_cluster::Node;
use portdrift_model::{LeakedLeases, Runtime};

use crate::remedy::{Remedy, command, say, shell::Guard};

pub(super) fn free_leases(node: &Node, runtime: &Runtime, leaks: &LeakedLeases) -> Remedy {
    let unlisted =
        Guard::new(format!("! sandboxes=$({})", list_sandboxes(runtime)), "the runtime did not list its sandboxes");
    let (enter, newest) = (command(["cd", &leaks.directory]), leaks.newest.as_second());
    // The plugin takes the same lock. A later lease may be that of a sandbox which is starting, and is not listed yet.
    let script = format!(
        r#"(
  {enter} && exec 9>>lock && flock 9 || exit
  in_use=$(ip -all netns exec ip -o address show 2>/dev/null || true)
  for lease in *.*.*.* *:*; do
    [ -f "$lease" ] && [ "$(stat -c %Y "$lease")" -le {newest} ] || continue
    id=$(head -n 1 "$lease" | tr -d '\r')
    echo "$id" | grep -qxE '([0-9a-f]{{64}})?' || continue
    if [ -n "$id" ] && echo "$sandboxes" | grep -qxF "$id"; then continue; fi
    if echo "$in_use" | grep -qF " $lease/"; then
      echo "Kept $lease, because a network namespace still has this address."
    else
      rm "$lease" && echo "Freed $lease."
    fi
  done
)"#
    );
    say("This frees a lease only if the runtime does not have its sandbox when you run it. Waiting pods then start.")
        .on_node_unless(node, "Free the leases", [unlisted], [script])
        .say("Leases leak when a node loses power or the runtime's state is wiped. If more appear, read the runtime's log.")
}

/// Prints the id of every sandbox, stopped ones too. Some nodes with containerd have no crictl.
fn list_sandboxes(runtime: &Runtime) -> String {
    let endpoint = format!("unix://{}", runtime.socket);
    let crictl = command(["crictl", "--runtime-endpoint", &endpoint, "pods", "--quiet", "--no-trunc"]);
    if runtime.name != "containerd" {
        return crictl;
    }
    let ctr = command(["ctr", "--address", &runtime.socket, "--namespace", "k8s.io", "containers", "list", "--quiet"]);
    format!("{crictl} 2>/dev/null ||\n     {ctr}")
}
