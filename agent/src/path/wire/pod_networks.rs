//! The networks of the pods, each read once for all the walks of a scan.

use std::{collections::HashMap, io, net::IpAddr, rc::Rc};

use super::pod_network::PodNetwork;
use crate::{links::Links, netlink::Netlink, path::namespaces::Namespaces};

#[derive(Default)]
pub struct PodNetworks {
    pub namespaces: Namespaces,
    by_address: HashMap<IpAddr, Option<Rc<PodNetwork>>>,
}

impl PodNetworks {
    /// Each reading names the node's links, so it holds only for one list of them.
    pub fn forget_readings(&mut self) {
        self.by_address.clear();
    }

    /// `None` if no process with `address` was found.
    pub fn get(&mut self, netlink: &mut Netlink, address: IpAddr, links: &Links) -> io::Result<Option<Rc<PodNetwork>>> {
        if let Some(pod) = self.by_address.get(&address) {
            return Ok(pod.clone());
        }
        let pod = match self.namespaces.find_current(address) {
            Some(found) => PodNetwork::read(netlink, found, address, links)?.map(Rc::new),
            None => None,
        };
        self.by_address.insert(address, pod.clone());
        Ok(pod)
    }
}
