//! Sums kube-proxy's routes up by group, and lists only the groups that were asked about.

use portdrift_model::{Frontend, Proxy, ProxyEntry, ProxyRequest};

use super::chains::Routes;

/// So few frontends take less room when they are all listed, and then need no second request.
const FEW_FRONTENDS: usize = 4;
const FEW_ENDPOINTS: usize = 24;
const MOST_GROUPS: usize = 8;
const MOST_LEFT_OUT: usize = 512;
/// The listed frontends share this many endpoints.
const LISTED_ENDPOINTS: usize = 1024;

pub fn fill_in(proxy: &mut Proxy, routes: Routes, request: &ProxyRequest) {
    let routes = routes.into_iter().map(|(frontend, route)| (frontend, frontend.digest(&route.endpoints), route));
    let mut routes: Vec<_> = routes.filter(|(_, digest, _)| *digest != 0).collect();
    let endpoints: usize = routes.iter().map(|(.., route)| route.endpoints.len()).sum();
    if routes.len() > FEW_FRONTENDS || endpoints > FEW_ENDPOINTS {
        proxy.listed_groups = request.listed_groups.iter().copied().take(MOST_GROUPS).collect();
        proxy.left_out = request.left_out.iter().copied().take(MOST_LEFT_OUT).collect();
        proxy.digests = vec![0; Frontend::GROUPS];
        for (frontend, digest, _) in routes.iter().filter(|(frontend, ..)| !proxy.left_out.contains(frontend)) {
            let sum = &mut proxy.digests[usize::from(frontend.group())];
            *sum = Frontend::add_digests(*sum, *digest);
        }
        routes.retain(|(frontend, ..)| proxy.lists(frontend.group()));
    }
    let share = (LISTED_ENDPOINTS / routes.len().max(1)).max(1);
    let entries = routes.into_iter().map(|(frontend, digest, route)| ProxyEntry {
        frontend,
        service: route.service,
        digest,
        endpoint_count: route.endpoints.len() as u32,
        endpoints: route.endpoints.into_iter().take(share).collect(),
    });
    proxy.entries = entries.collect();
}
